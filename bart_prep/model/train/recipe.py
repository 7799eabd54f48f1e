"""Recipes: training settings under the names of fairseq-train's flags, in layers with the user's own on top."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from bart_prep.base.errors import DataError, UsageError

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
_NOT_WITH_FP16 = ("cpu", "tpu", "amp", "bf16", "memory-efficient-bf16")


@dataclass(frozen=True)
class Recipe:
    tokens_per_update: int
    flags: Flags

    @classmethod
    def load(cls, config: Path | None, built_in: Sequence[str] = PRETRAINING) -> "Recipe":
        """`config` is a TOML file, or the name of a built-in recipe."""
        files = {name: Path(__file__).with_name(f"recipe-{name}.toml") for name in built_in}
        recipe = cls(0, {})._with_file(files[built_in[0]])
        if config is None:
            return recipe
        if str(config) in files and not config.is_file():
            return recipe._with_file(files[str(config)])
        if not config.exists() or config.is_dir():
            raise DataError(f"The recipe {config} does not exist. Check the path, or name {' or '.join(built_in)}.")
        return recipe._with_file(config)

    def under(self, flags: Mapping[str, str | bool]) -> "Recipe":
        """The recipe with these flags laid over it."""
        dropped = {"fp16"} if any(flags.get(name) for name in _NOT_WITH_FP16) else set()
        for choice, names in _BELONGING.items():
            if choice in flags and flags[choice] != self.flags.get(choice):
                dropped.update(names)
        kept = {name: value for name, value in self.flags.items() if name not in dropped}
        return Recipe(self.tokens_per_update, kept | dict(flags))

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

    def _with_file(self, path: Path) -> "Recipe":
        content = _read_toml(path)
        tokens, table = content.pop("tokens_per_update", self.tokens_per_update), content.pop("fairseq", {})
        for key in content:
            raise UsageError(
                f"{_place(key, path)}: unknown key {key}. A recipe has tokens_per_update, and then fairseq's flags "
                "in a [fairseq] table."
            )
        if type(tokens) is not int or tokens < 1:
            place = _place("tokens_per_update", path)
            raise UsageError(f"{place}: tokens_per_update must be a whole number above 0, not {tokens!r}.")
        if not isinstance(table, dict):
            raise UsageError(f"{_place('fairseq', path)}: fairseq must be a table. Write [fairseq] above the flags.")
        flags: Flags = {}
        for key, value in table.items():
            name = key.replace("_", "-")
            if name == "tokens-per-update":
                raise UsageError(f"{_place(key, path)}: {key} is no flag of fairseq's. Move it above [fairseq].")
            if not _FLAG_NAME.fullmatch(name) or isinstance(value, dict):
                raise UsageError(f"{_place(key, path)}: {key} is no flag. Write a flag's name without its dashes.")
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            flags[_ALIASES.get(name, name)] = value if isinstance(value, bool) else text
        return Recipe(tokens, self.under(flags).flags)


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


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return msgspec.toml.decode(path.read_bytes().removeprefix(b"\xef\xbb\xbf"), type=dict[str, Any])
    except (ValueError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None


def _place(key: str, path: Path) -> str:
    lines = path.read_bytes().decode(errors="replace").split("\n")
    found = (number for number, line in enumerate(lines, 1) if line.partition("=")[0].strip(" \t\r[]\"'") == key)
    return next((f"{path}:{number}" for number in found), str(path))
