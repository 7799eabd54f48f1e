"""Language tags, which dict.txt spells as `[sv]`, and the ones that the released mBART models have."""

import re
from collections.abc import Iterable, Sequence

from bart_prep.base.errors import UsageError
from bart_prep.base.manifest import digest_of

_CODES = """
ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV my_MM ne_NP nl_XX ro_RO
ru_RU si_LK tr_TR vi_VN zh_CN af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF
pt_XX sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI
"""
MBART_50 = tuple(_CODES.split())  # in the order of their ids
MBART_25 = MBART_50[:25]
MBART_PIECES = 249_997  # without fairseq's four. XLM-R has the same ones.
_MBART_DIGEST = "663f96fcc1e1c14a"
_TAG = re.compile(r"\[([A-Za-z][A-Za-z0-9_-]*)\]")


def tag_of(language: str) -> str:
    return f"[{language}]"


def language_of(symbol: str) -> str | None:
    """The language, if the symbol has the form of a tag."""
    match = _TAG.fullmatch(symbol)
    return match[1] if match else None


def checked_languages(languages: str | Iterable[str]) -> tuple[str, ...]:
    """Each language once, from a list or from `sv,en`."""
    names = [name for part in ([languages] if isinstance(languages, str) else languages) for name in part.split(",")]
    for name in names:
        if not language_of(tag_of(name)):
            raise UsageError(
                f"{name!r} cannot name a language. Start with a letter, and use only A-Z, a-z, 0-9, _ and -, "
                "as in sv or en_XX."
            )
    return tuple(dict.fromkeys(names))


def starts_with_mbart_pieces(symbols: Sequence[str]) -> bool:
    """Whether these symbols, without fairseq's four, start with mBART's SentencePiece vocabulary."""
    return len(symbols) >= MBART_PIECES and digest_of("\n".join(symbols[:MBART_PIECES]).encode()) == _MBART_DIGEST
