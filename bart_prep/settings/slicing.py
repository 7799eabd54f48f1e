"""How tasks share out a large file."""

from dataclasses import dataclass

from bart_prep.base.options import Settings, setting


@dataclass(frozen=True, kw_only=True)
class SliceSettings(Settings):
    slice_size: int = setting(
        10**9, "Tasks share out a larger file in slices of this size.", metavar="SIZE", minimum=1, affects_output=False
    )
