"""Declares a setting once. Its flag, its config key and its place in a manifest all follow from that.

The seed, which several groups of settings have in common.
"""

import dataclasses
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

from bart_prep.base.errors import UsageError

T = TypeVar("T")
S = TypeVar("S", bound="Settings")

_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.IGNORECASE)


class Option(NamedTuple):
    """All that is known about one setting."""

    help: str
    short: str | None = None
    minimum: float | None = None
    maximum: float | None = None
    metavar: str | None = None  # "SIZE" makes an integer accept units, as in 1500MB
    affects_output: bool = True  # False keeps it out of manifests, so that changing it redoes nothing
    name: str = ""
    default: Any = None
    kind: Any = str
    repeated: bool = False
    choices: tuple[str, ...] = ()

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    def convert(self, value: Any) -> Any:
        """The checked value, from what a flag, a config file or a caller gave."""
        if value is None and self.default is None:
            return None
        if not self.repeated:
            return self._convert_one(value)
        if isinstance(value, str | os.PathLike):
            value = str(value).split(",") if self.kind is int else [value]
        if not isinstance(value, list | tuple):
            raise self._refusal(value, "a list")
        return tuple(map(self._convert_one, value))

    def _convert_one(self, value: Any) -> Any:
        if self.choices and value not in self.choices:
            raise self._refusal(value, "one of " + ", ".join(self.choices))
        if self.kind in (int, float):
            return self._convert_number(value)
        if self.kind is Path and isinstance(value, str | os.PathLike):
            return Path(value)
        if not isinstance(value, self.kind):
            raise self._refusal(value, "true or false" if self.kind is bool else "text")
        return value

    def _convert_number(self, value: Any) -> float:
        wanted = "a whole number" if self.kind is int else "a number"
        if self.metavar == "SIZE":
            wanted = "a size such as 1500MB or 2GiB"
            if isinstance(value, str) and (size := _SIZE.fullmatch(value.strip())):
                power = " kmgt".index((size[2] or " ").lower())
                value = round(float(size[1]) * (1024 if size[3] else 1000) ** power)
        try:
            number: float = self.kind(str(value))
        except ValueError:
            raise self._refusal(value, wanted) from None
        if self.minimum is not None and not number >= self.minimum:
            raise self._refusal(value, f"at least {self.minimum}")
        if self.maximum is not None and not number <= self.maximum:
            raise self._refusal(value, f"at most {self.maximum}")
        return number

    def _refusal(self, value: Any, wanted: str) -> UsageError:
        return UsageError(f"{self.flag} must be {wanted}, not {value!r}.")


def setting(default: T, help: str, **details: Any) -> T:
    """A field of a `Settings` class. `details` are fields of `Option`."""
    return dataclasses.field(default=default, metadata={"option": Option(help, **details)})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of settings that checks its values when it is made."""

    def __post_init__(self) -> None:
        for option in self._options():
            object.__setattr__(self, option.name, option.convert(getattr(self, option.name)))

    @classmethod
    @cache
    def _options(cls) -> list[Option]:
        options = []
        for field in dataclasses.fields(cls):
            origin, arguments = get_origin(field.type), get_args(field.type)
            choices = arguments if origin is Literal else ()
            kind = str if choices else arguments[0] if arguments else field.type
            option = field.metadata["option"]._replace(name=field.name, default=field.default)
            options.append(option._replace(kind=kind, repeated=origin is tuple, choices=choices))
        return options


def options_of(*groups: type[Settings]) -> list[Option]:
    """The options of the groups; one that several share, such as the seed, comes once."""
    return list({option.name: option for group in groups for option in group._options()}.values())


def settings_from(group: type[S], values: Mapping[str, Any]) -> S:
    """The group's settings, from a mapping that may hold other groups' too."""
    return group(**{option.name: values[option.name] for option in options_of(group) if option.name in values})


def recorded_settings(*groups: Settings) -> dict[str, Any]:
    """What a manifest keeps of the settings: every one that bears on the output."""
    names = ((group, option.name) for group in groups for option in group._options() if option.affects_output)
    values = {name: getattr(group, name) for group, name in names}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


@dataclass(frozen=True, kw_only=True)
class SeedSettings(Settings):
    seed: int = setting(0, "The seed of every random choice.", minimum=0, maximum=2**63 - 1)
