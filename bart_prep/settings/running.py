"""The settings that only `run` has."""

from dataclasses import dataclass

from bart_prep.base.options import Settings, setting


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    keep_shards: bool = setting(
        True, "Store the shuffled text. Without it, the same data takes less disk and time.", affects_output=False
    )
