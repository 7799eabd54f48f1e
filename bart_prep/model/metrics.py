"""Computes BLEU, chrF and ROUGE, with a way to find words that suits the script of the references."""

import unicodedata
from collections.abc import Sequence
from importlib.metadata import version
from statistics import fmean

import regex
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

_ROUGES = ("rouge1", "rouge2", "rougeL")
_SAMPLE_SIZE = 2000  # about so many references are looked at to tell the script
# The scripts that put no spaces between words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
_UNSPACED_LETTER = rf"[[{_UNSPACED}]&&\p{{L}}]"
# A word is one letter of such a script with its marks, or a run of other letters and digits with marks and joiners.
_WORD = regex.compile(
    rf"{_UNSPACED_LETTER}\p{{M}}*|(?:[\p{{L}}\p{{N}}--{_UNSPACED_LETTER}][\p{{M}}\u200c\u200d]*)+", regex.V1
)
_ENGLISH_NAME = r"(?i)(en|eng|english)([_-].*)?"
_COMMON_ENGLISH_WORDS = {"the", "of", "and", "to", "for", "with", "that", "it", "you", "not"}


def score_outputs(
    outputs: Sequence[str], references: Sequence[str], language: str
) -> tuple[dict[str, float], dict[str, str]]:
    """Returns the scores, from 0 to 100, and their signatures. `language` is the user's name for the target side."""
    outputs, references = ([" ".join(text.splitlines()) for text in texts] for texts in (outputs, references))
    sample = " ".join(references[:: max(1, len(references) // _SAMPLE_SIZE)])
    scores = {}
    signatures = {}
    for name, metric in ("bleu", BLEU(tokenize=_choose_bleu_tokenizer(sample), force=True)), ("chrf", CHRF()):
        scores[name] = metric.corpus_score(outputs, [references]).score
        signatures[name] = str(metric.get_signature())
    if regex.fullmatch(_ENGLISH_NAME, language) or _looks_english(sample):
        scorer = RougeScorer(_ROUGES, use_stemmer=True)
        method = "tok:ascii|stem:porter"
    else:
        scorer = RougeScorer(_ROUGES, tokenizer=_AnyScriptTokenizer())
        method = "tok:unicode|stem:no"
    rouges = list(map(scorer.score, references, outputs))
    scores |= {name: 100 * fmean(rouge[name].fmeasure for rouge in rouges) for name in _ROUGES}
    return scores, signatures | {"rouge": f"{method}|measure:f1|version:{version('rouge-score')}"}


class _AnyScriptTokenizer:
    """Finds words in any script, for rouge-score. Its own tokenizer drops everything but ASCII."""

    def tokenize(self, text: str) -> list[str]:
        return list(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def _share_of_letters(character_class: str, text: str) -> float:
    """Returns the share of the text's letters that are in a character class."""
    letters = "".join(regex.findall(r"\p{L}+", text))
    return len(regex.findall(f"[{character_class}]", letters)) / max(len(letters), 1)


def _choose_bleu_tokenizer(text: str) -> str:
    """Names the tokenizer of sacrebleu that suits the text. The usual `13a` splits only at spaces and ASCII signs."""
    unspaced = _share_of_letters(_UNSPACED, text)
    if unspaced > 0.1:
        return "zh" if _share_of_letters(r"\p{Han}", text) > 0.9 * unspaced else "char"
    return "13a" if _share_of_letters(r"\p{Latin}\p{Cyrillic}\p{Greek}\p{Hebrew}\p{Hangul}", text) > 0.8 else "intl"


def _looks_english(text: str) -> bool:
    """Tells by the commonest English words. A text that is too short to be sure to have them is told by its letters."""
    words = _AnyScriptTokenizer().tokenize(text)
    ascii_share = _share_of_letters("a-zA-Z", text)
    common = sum(word in _COMMON_ENGLISH_WORDS for word in words)
    return (ascii_share > 0.97 and common > 0.04 * len(words)) or (ascii_share == 1 and len(words) < 100)
