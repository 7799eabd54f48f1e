"""The seed, which several groups of settings have in common."""

from dataclasses import dataclass

from bart_prep.base.options import Settings, setting


@dataclass(frozen=True, kw_only=True)
class Seeded(Settings):
    seed: int = setting(0, "The seed of every random choice.", minimum=0, maximum=2**63 - 1)
