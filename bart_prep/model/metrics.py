"""BLEU, chrF and ROUGE, with a way to find words that suits the references' script."""

import unicodedata
from collections.abc import Sequence
from importlib.metadata import version
from statistics import fmean

import regex
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

_ROUGES = ("rouge1", "rouge2", "rougeL")
_SAMPLE = 2000  # the references that show the script
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
_WORD = regex.compile(
    rf"[[{_UNSPACED}]&&\p{{L}}]\p{{M}}*|(?:[\p{{L}}\p{{N}}--[[{_UNSPACED}]&&\p{{L}}]][\p{{M}}\u200c\u200d]*)+", regex.V1
)
_ENGLISH_NAME = regex.compile(r"(?i)(en|eng|english)([_-].*)?")
_ENGLISH_WORDS = {"the", "of", "and", "to", "for", "with", "that", "it", "you", "not"}


def scores_of(
    outputs: Sequence[str], references: Sequence[str], language: str = ""
) -> tuple[dict[str, float], dict[str, str]]:
    """The scores from 0 to 100, and their signatures. `language` is the user's name for the references' side."""
    outputs, references = ([" ".join(text.splitlines()) for text in texts] for texts in (outputs, references))
    sample = " ".join(references[:: max(1, len(references) // _SAMPLE)])
    scores, signatures = {}, {}
    for name, metric in (("bleu", BLEU(tokenize=_bleu_tokenizer(sample), force=True)), ("chrf", CHRF())):
        scores[name] = metric.corpus_score(outputs, [references]).score
        signatures[name] = str(metric.get_signature())
    english = bool(_ENGLISH_NAME.fullmatch(language)) or _looks_english(sample)
    scorer = RougeScorer(_ROUGES, use_stemmer=True) if english else RougeScorer(_ROUGES, tokenizer=_AnyScript())
    rouges = [scorer.score(reference, output) for reference, output in zip(references, outputs, strict=True)]
    scores |= {name: 100 * fmean(one[name].fmeasure for one in rouges) for name in _ROUGES}
    words = "tok:ascii|stem:porter" if english else "tok:unicode|stem:no"
    return scores, signatures | {"rouge": f"{words}|measure:f1|version:{version('rouge-score')}"}


class _AnyScript:
    """rouge-score's own tokenizer drops all but ASCII. In a script without spaces, each letter counts as a word."""

    def tokenize(self, text: str) -> list[str]:
        return list(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def _share(letters: str, text: str) -> float:
    """Of the text's letters, the share that is in a character class."""
    found = "".join(regex.findall(r"\p{L}+", text))
    return len(regex.findall(f"[{letters}]", found)) / max(len(found), 1)


def _bleu_tokenizer(text: str) -> str:
    """`13a` is the usual one, but it splits only at spaces and at ASCII punctuation."""
    if (unspaced := _share(_UNSPACED, text)) > 0.1:
        return "zh" if _share(r"\p{Han}", text) > 0.9 * unspaced else "char"
    return "13a" if _share(r"\p{Latin}\p{Cyrillic}\p{Greek}\p{Hebrew}\p{Hangul}", text) > 0.8 else "intl"


def _looks_english(text: str) -> bool:
    """By its commonest words; or, where it is too short to be sure to have them, by its letters."""
    words, plain = _AnyScript().tokenize(text), _share("a-zA-Z", text)
    common = sum(word in _ENGLISH_WORDS for word in words)
    return (plain > 0.97 and common > 0.04 * len(words)) or (plain == 1 and len(words) < 100)
