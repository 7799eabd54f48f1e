"""From what was found in a source to the filters that are worth switching on."""

from collections.abc import Mapping
from typing import Any

from bart_prep.corpus.inspect.results import Finding
from bart_prep.corpus.inspect.signs import SIGNS
from bart_prep.settings.filtering import FilterSettings

_LEAST_SHARE, _MOST_SHARE = 0.001, 0.5
_DENSE_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Yi")  # 20 of their characters are a whole sentence


def advice_for(
    signs: Mapping[str, Finding], scripts: Mapping[str, float], dropped: Mapping[str, Finding], given: FilterSettings
) -> tuple[dict[str, Any], list[str]]:
    """The settings to change, and notes on what filters cannot mend."""
    recommended: dict[str, Any] = {}
    notes = [
        f'The filter "{reason}" drops {finding.share:.0%} of the documents. Check that it should.'
        for reason, finding in dropped.items()
        if finding.share > _MOST_SHARE
    ]
    is_dense = sum(scripts.get(script, 0) for script in _DENSE_SCRIPTS) > 1 / 3
    for name, sign in SIGNS.items():
        share, setting = signs[name].share, getattr(given, sign.key)
        is_set = sign.value in setting if sign.key == "drop" else setting != getattr(FilterSettings, sign.key)
        if share < _LEAST_SHARE or is_set or name == ("short" if is_dense else "very_short"):
            continue
        if share > _MOST_SHARE:
            notes.append(f"{sign.label}: {share:.0%} of the documents, too many to drop. {sign.remedy}".strip())
        elif sign.key == "drop":
            recommended.setdefault("drop", list(given.drop)).append(sign.value)
        else:
            recommended[sign.key] = sign.value
    return recommended, notes
