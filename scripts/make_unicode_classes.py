"""Prints bart_prep/bpe/unicode_classes.txt from the installed `tokenizers`.

Its regular expressions follow their own Unicode version, not Python's, so the table is read off the library itself.
"""

from tokenizers import Regex, pre_tokenizers

CLASSES = {"L": r"\p{L}+", "N": r"\p{N}+", "W": r"\s+", "M": r"[\p{M}\u200C\u200D]+"}


def table() -> str:
    # Surrogates cannot be in a string. A full stop stands in for them, so that offsets stay code points.
    everything = "".join("." if 0xD800 <= code < 0xE000 else chr(code) for code in range(0x110000))
    lines = ["# Letters, numbers, white space and marks: class, first, last. See scripts/make_unicode_classes.py."]
    for name, pattern in CLASSES.items():
        matches = pre_tokenizers.Split(Regex(pattern), "removed", invert=True).pre_tokenize_str(everything)
        lines += [f"{name} {start:X} {end - 1:X}" for _, (start, end) in matches]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(table(), end="")
