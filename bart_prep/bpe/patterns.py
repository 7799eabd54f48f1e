"""The regular expressions that cut text into words, as `tokenizers` reads them. The scanner gives the same cuts.

    gpt2          |He| said|,| "|don|'t|."|      |ह|ि|न|्|द|ी|
    marks         |He| said|,| "|don|'t|."|      |हिन्दी|
    punctuation   |He| said,| "don't."|          |हिन्दी|

A phrase is a run of words with single spaces between them. No sentence ends inside one.
"""

PRETOKENIZERS = ("gpt2", "marks", "punctuation")

_LETTERS_AND_MARKS = r"\p{L}\p{M}\u200C\u200D"  # the last two are the zero-width non-joiner and joiner
_CONTRACTIONS = "'s|'t|'re|'ve|'m|'ll|'d"
_WHITE_SPACE = r"\s+(?!\S)|\s+"


def pattern_of(pretokenizer: str, phrases: bool) -> str:
    """Returns the regular expression that matches the pre-tokenizer's words, or with `phrases` its phrases.

    Saved tokenizers are recognized by these very strings, so they must never change.
    """
    if pretokenizer == "gpt2":
        letters = letter = r"\p{L}"
    else:
        letters = _LETTERS_AND_MARKS
        letter = f"[{letters}]"
    digit = r"\p{N}"
    sign = rf"[^\s{letters}\p{{N}}]"
    if pretokenizer == "punctuation":
        word = f"(?:{letter}+(?:['’]{letter}+)*|{digit}+)"
        more_words = f"(?:[,;:]? {word})*" if phrases else ""
        # No word starts with < or [, so that no merge spells a special token such as <s> or [sv].
        opener = rf"[^\s{letters}\p{{N}}<\[]"
        return f" ?{opener}?{word}{more_words}{sign}*| ?{sign}+|{_WHITE_SPACE}"
    words = f" ?(?:{letter}+|{digit}+)(?: {letter}+| {digit}+)*" if phrases else f" ?{letter}+| ?{digit}+"
    return f"{_CONTRACTIONS}|{words}| ?{sign}+|{_WHITE_SPACE}"
