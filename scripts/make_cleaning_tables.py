"""Writes the two Unicode tables in bart_prep/cleaning. Needs the `regex` package.

They are stored so that no Python version drops other documents than another. Writing them anew from a later Unicode
changes what the filters and `--dedup normalized` keep.
"""

import unicodedata
from pathlib import Path

import regex

FOLDER = Path(__file__).parents[1] / "bart_prep/cleaning"
SCRIPTS = """Latin Arabic Armenian Bengali Canadian_Aboriginal Cherokee Cyrillic Devanagari Ethiopic Georgian Greek
Gujarati Gurmukhi Han Hangul Hebrew Hiragana Kannada Katakana Khmer Lao Malayalam Mongolian Myanmar Nko Ol_Chiki Oriya
Sinhala Syriac Tamil Telugu Thaana Thai Tibetan Tifinagh Yi"""
EVERYTHING = "".join(map(chr, range(0x110000)))
HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)  # the kernel takes them apart by arithmetic


def classes() -> str:
    letters = r"[\p{L}\p{M}]"
    named = {script: rf"\p{{Script={script}}}" for script in SCRIPTS.split()}
    shared = r"\p{Script=Common}\p{Script=Inherited}"
    # Tibetan puts a dot after each syllable, and Ethiopic two between words, where others put a space.
    sets = {"Spacing": r"[\s\x1c-\x1f\p{Cf}\u0f0b\u0f0c\u1361]", "Shared": f"[{letters}&&[{shared}]]"}
    sets |= {script: f"[{letters}&&{pattern}]" for script, pattern in named.items()}
    sets["Other"] = f"[{letters}--[{shared}{''.join(named.values())}]]"
    lines = ["# Spacing, and the letters and marks of each script, as ranges. See scripts/make_cleaning_tables.py."]
    for name, pattern in sets.items():
        matches = regex.finditer(f"(?V1){pattern}+", EVERYTHING)
        lines.append(" ".join([name, *(f"{match.start():X}-{match.end() - 1:X}" for match in matches)]))
    return "\n".join(lines) + "\n"


def foldings() -> str:
    lines = [
        f"# Unicode {unicodedata.unidata_version}: a character, and its NFKD with the case folded. A mark has its "
        "combining class times 2^24 added."
    ]
    for code, character in enumerate(EVERYTHING):
        parts = [
            (32 if folded.isspace() else ord(folded)) | unicodedata.combining(part) << 24
            for part in unicodedata.normalize("NFKD", character)
            for folded in part.casefold()
        ]
        if parts != [code] and code not in HANGUL_SYLLABLES:
            lines.append(" ".join(f"{number:X}" for number in (code, *parts)))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    (FOLDER / "classes.txt").write_text(classes())
    (FOLDER / "foldings.txt").write_text(foldings())
