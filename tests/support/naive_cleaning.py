"""Filters, similarity and the removal of lines, in the plainest Python."""

import re
import unicodedata
from collections import Counter

ALONE = "\u0e01-\u0e3a\u0e40-\u0e4e\u3041-\u3096\u4e00-\u9fff"  # each of these characters is a token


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


def tokens(text):
    return re.findall(f"[{ALONE}]|(?:(?![{ALONE}])[^\\W_]|[\u0300-\u036f\u093e-\u094d])+", folded(text))


def shingles(text):
    """Runs of five words, or of five characters of Chinese, Japanese or Thai."""
    listed = tokens(text)
    return {tuple(listed[at : at + 5]) for at in range(len(listed) - 4)}


def runs(text):
    """The shortest run of eight words that ends at each token, where a character is half a word; or else the text."""
    listed = tokens(text)
    weights = [0.5 if re.match(f"[{ALONE}]", token) else 1 for token in listed]
    starts = {
        end: [at for at in range(max(end - 16, 0), end) if sum(weights[at:end]) >= 8] for end in range(len(listed) + 1)
    }
    return [tuple(listed[max(found) : end]) for end, found in starts.items() if found] or [tuple(listed) or text]


def shares_a_passage(document, held_out):
    own, other = runs(document), set(runs(held_out))
    return 2 * len(other.intersection(own)) >= len(other) or 2 * sum(run in other for run in own) >= len(own)


def similarity(one, other):
    one, other = shingles(one), shingles(other)
    return len(one & other) / max(len(one | other), 1)


def without_lines(text, goes):
    return "\n".join(line for line in text.split("\n") if not (line.strip() and goes(line)))


def without_repeated_lines(texts, limit, near=False):
    def identity(lines):
        short = [line for line in lines if len(line.encode()) < 80]
        ignores_short = near and 5 * len("".join(short).encode()) < len("".join(lines).encode())
        return tuple(sorted(line for line in lines if not (ignores_short and line in short)))

    documents = (list(filter(None, map(str.strip, text.split("\n")))) for text in texts)
    counts = Counter(line for line, _ in {(line, identity(lines)) for lines in documents for line in lines})
    return [without_lines(text, lambda line: counts[line.strip()] > limit) for text in texts]
