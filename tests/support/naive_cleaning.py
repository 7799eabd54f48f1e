"""The filters and the normalized form, in the plainest Python."""

import re
import unicodedata


def folded(text):
    return " ".join(unicodedata.normalize("NFKD", text).casefold().split())


def letter_share(text):
    kinds = [unicodedata.category(one) for one in text if not one.isspace() and one not in "\u0f0b\u0f0c\u1361"]
    kinds = [kind for kind in kinds if kind != "Cf"]
    return sum(kind[0] in "LM" for kind in kinds) / max(len(kinds), 1)


def repeat_share(text):
    seen, repeated = set(), set()
    for start in range(len(text) - 19):
        section = start // 10_000
        if (start + 19) // 10_000 == section:
            if (section, text[start : start + 20]) in seen:
                repeated.update(range(start, start + 20))
            seen.add((section, text[start : start + 20]))
    return len(repeated) / max(len(text), 1)


def reason_to_drop(text, min_chars=0, min_letter_share=0, max_repeat_share=1, drop=()):
    if len(text) < min_chars:
        return "too short"
    if letter_share(text) < min_letter_share:
        return "too few letters"
    if repeat_share(text) > max_repeat_share:
        return "repetitive"
    return next((f"pattern: {pattern}" for pattern in drop if re.search(pattern, text)), None)
