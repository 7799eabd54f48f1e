"""Recipes: training settings under the names of fairseq-train's flags, in layers with the user's own on top."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from bart_prep.base.errors import DataError, UsageError

T = TypeVar("T")

# By a flag's name without dashes: its value; True if it takes none; False if it is to be left out.
Flags = dict[str, str | bool]

# The built-in recipes of each command. The first is its default, and lies under all others.
PRETRAINING = ("base", "large", "mbart")
FINETUNING = ("summarization", "translation")

_FLAG_NAME = re.compile(r"[a-z][a-z0-9-]*")
_ALIASES = {"max-sentences": "batch-size", "learning-rate": "lr", "wd": "weight-decay", "a": "arch"}
# fairseq knows these flags only beside the choice that they belong to, so they go when a higher layer changes it.
_BELONGING = {
    "optimizer": ("adam-betas", "adam-eps"),
    "criterion": ("label-smoothing",),
    "lr-scheduler": ("total-num-update", "power", "end-learning-rate"),
}
_POSITIONS = ("max-source-positions", "max-target-positions")
_NOT_WITH_FP16 = ("cpu", "tpu", "amp", "bf16", "memory-efficient-bf16")


@dataclass(frozen=True)
class Recipe:
    name: str  # of the built-in recipe that it is, or that lies under it
    tokens_per_update: int
    flags: Flags
    own: frozenset[str] = frozenset()  # what the user has set, and the plan leaves alone

    @classmethod
    def load(cls, config: Path | None, built_in: Sequence[str] = PRETRAINING) -> "Recipe":
        """`config` is a TOML file, or the name of a built-in recipe. An unchanged copy of one counts as that recipe."""
        if config is None or (str(config) in built_in and not config.is_file()):
            return cls._named(str(config or built_in[0]))
        if not config.exists() or config.is_dir():
            raise DataError(f"The recipe {config} does not exist. Check the path, or name {' or '.join(built_in)}.")
        content = config.read_bytes()
        copied = next((name for name in built_in if _file_of(name).read_bytes() == content), None)
        return cls._named(copied) if copied else cls._named(built_in[0])._with_file(config, content)

    @classmethod
    def _named(cls, name: str) -> "Recipe":
        recipe = cls(name, 0, {})
        for path in map(_file_of, ((PRETRAINING if name in PRETRAINING else FINETUNING)[0], name)):
            recipe = recipe._with_file(path, path.read_bytes())
        return replace(recipe, own=frozenset())

    def built_in(self) -> "Recipe":
        return self._named(self.name)

    def under(self, flags: Mapping[str, str | bool]) -> "Recipe":
        """The recipe with these flags laid over it, as the user's own."""
        dropped = {"fp16"} if any(flags.get(name) for name in _NOT_WITH_FP16) else set()
        for choice, names in _BELONGING.items():
            if choice in flags and flags[choice] != self.flags.get(choice):
                dropped.update(names)
        kept = {name: value for name, value in self.flags.items() if name not in dropped}
        return replace(self, flags=kept | dict(flags), own=self.own.union(flags))

    def filled(self, flags: Mapping[str, str | bool], tokens_per_update: int | None = None) -> "Recipe":
        """The recipe with these values wherever the user has set none."""
        decays = self.flags.get("lr-scheduler") == "polynomial_decay"
        closed = self.own.union(() if decays else _BELONGING["lr-scheduler"])
        tokens = (None if "tokens_per_update" in closed else tokens_per_update) or self.tokens_per_update
        new = {name: value for name, value in flags.items() if name not in closed}
        return replace(self, tokens_per_update=tokens, flags=self.flags | new)

    def value(self, name: str, kind: Callable[[str], T], default: T) -> T:
        text = self.flags.get(name, False)
        try:
            return default if text is False else kind(str(text))
        except ValueError:
            raise UsageError(f"The setting {name} cannot be {text}. Give it a value like {default}.") from None

    def count(self, name: str) -> int | None:
        """The value of a flag that counts something, if it is there."""
        value = self.flags.get(name, False)
        if value is False:
            return None
        if value is True or not value.isdecimal() or not int(value):
            raise UsageError(f"--{name} must be followed by a whole number above 0.")
        return int(value)

    def batch_tokens(self) -> int:
        """The most tokens in one GPU's batch."""
        by_samples = (self.count("batch-size") or 0) * (self.count("tokens-per-sample") or 1024)
        limits = [limit for limit in (self.count("max-tokens"), by_samples) if limit]
        if not limits:
            raise UsageError("The recipe has no batch size. Give max-tokens or batch-size.")
        return min(limits)

    def sample_limit(self) -> int:
        """The most tokens in a sample of text."""
        limits = [self.count(name) or 1024 for name in ("tokens-per-sample", *_POSITIONS)]
        return min(*limits, self.count("max-tokens") or limits[0])

    def _with_file(self, path: Path, text: bytes) -> "Recipe":
        try:
            content = msgspec.toml.decode(text.removeprefix(b"\xef\xbb\xbf"), type=dict[str, Any])
        except (ValueError, msgspec.DecodeError) as error:
            raise UsageError(f"{path} is not valid TOML: {error}.") from None
        own = self.own | (content.keys() & {"tokens_per_update"})
        tokens, table = content.pop("tokens_per_update", self.tokens_per_update), content.pop("fairseq", {})
        for key in content:
            raise UsageError(
                f"{path}: unknown key {key}. A recipe has tokens_per_update, and then fairseq's flags in a [fairseq] "
                "table."
            )
        if type(tokens) is not int or tokens < 1:
            raise UsageError(f"{path}: tokens_per_update must be a whole number above 0, not {tokens!r}.")
        if not isinstance(table, dict):
            raise UsageError(f"{path}: fairseq must be a table. Write [fairseq] above the flags.")
        flags: Flags = {}
        for key, value in table.items():
            name = key.replace("_", "-")
            if name == "tokens-per-update":
                raise UsageError(f"{path}: {key} is no flag of fairseq's. Move it above [fairseq].")
            if not _FLAG_NAME.fullmatch(name) or isinstance(value, dict):
                raise UsageError(f"{path}: {key} is no flag. Write a flag's name without its dashes.")
            words = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            flags[_ALIASES.get(name, name)] = value if isinstance(value, bool) else words
        recipe = replace(self, tokens_per_update=tokens, own=own).under(flags)
        recipe.sample_limit()  # refuses what is no number
        return recipe


def _file_of(name: str) -> Path:
    return Path(__file__).with_name(f"recipe-{name}.toml")


def flags_among(words: Sequence[str]) -> Flags:
    """["--lr", "0.1", "--cpu", "--seed=3"] gives {"lr": "0.1", "cpu": True, "seed": "3"}."""
    flags: Flags = {}
    for word, following in zip(words, [*words[1:], "--"], strict=False):
        if word.startswith("--") or word == "-a":
            name, equals, value = word.lstrip("-").partition("=")
            bare = following.startswith("--") or following == "-a"
            flags[_ALIASES.get(name, name)] = value if equals else bare or following
    return flags


def words_of(flags: Mapping[str, str | bool]) -> list[str]:
    words = []
    for name, value in flags.items():
        if isinstance(value, str):
            words += [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
        elif value:
            words.append(f"--{name}")
    return words
