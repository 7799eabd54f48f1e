"""Which documents are dropped."""

import re
from dataclasses import dataclass

from bart_prep.base.errors import UsageError
from bart_prep.base.options import Settings, setting

_MOST_PATTERNS = 200  # a document's reason is kept in one byte


@dataclass(frozen=True, kw_only=True)
class FilterSettings(Settings):
    """Which documents are dropped. The defaults keep all."""

    min_chars: int = setting(0, "Drop a document with fewer characters.", minimum=0, maximum=2**31)
    min_letter_share: float = setting(
        0.0, "Drop a document if letters are less than this share of it, spaces aside.", minimum=0, maximum=1
    )
    max_repeat_share: float = setting(
        1.0, "Drop a document if more than this share of it repeats its own earlier text.", minimum=0, maximum=1
    )
    drop: tuple[str, ...] = setting(
        (), "Drop a document if this Python regular expression matches anywhere in it. Repeatable.", metavar="REGEX"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.drop) > _MOST_PATTERNS:
            raise UsageError(f"--drop takes at most {_MOST_PATTERNS} patterns. Join some with |, as in 'this|that'.")
        for pattern in self.drop:
            try:
                pattern.encode()
                re.compile(pattern)
            except UnicodeEncodeError:
                raise UsageError(f"--drop {pattern!a} is not UTF-8. Check the terminal's encoding.") from None
            except (re.error, OverflowError, RecursionError) as error:
                raise UsageError(
                    f"--drop {pattern!r} is not a regular expression: {error}. "
                    "To match one of ()[]{}*+?.|^$ itself, put a backslash before it."
                ) from None
