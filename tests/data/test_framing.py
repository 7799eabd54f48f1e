"""The kernel that cuts long documents, against a search that spells the text at every place."""

import re
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from bart_prep.base.batch import IdBatch
from bart_prep.data.id_mapping import IdMapping
from bart_prep.data.sequences import SequenceBuilder
from bart_prep.tokenizer.interface import TokenList

WORDS = [
    'a"',
    '.")',
    '")',
    "a",
    " a",
    "word",
    " Word.",
    "3",
    "é",
    "a.",
    ".",
    "?",
    " ",
    "\n",
    ".\n",
    '"',
    ")",
    "。",
    "」",
    "語",
    " 語",
    "।",
    "។",
    "\u200b",
    "។\u200b",
    "।।",
]
SURFACES = [b"", b"", b"", b"", *(word.encode() for word in WORDS), b"\xe3\x80", b"\x82"]  # the last two spell 。
SPELLINGS = [[id] for id in range(4, 4 + len(WORDS))] + [[len(SURFACES) - 2, len(SURFACES) - 1]]
TOKENS = TokenList(["<s>", "<pad>", "</s>", "<unk>", *map(repr, SURFACES[4:])])


def quality(before, following, rest):
    if following[0] & 0xC0 == 0x80:
        return 0
    closers, ends = '")」\u200b', "。।។"
    text, ahead = before[-24:].decode(errors="replace"), following.decode(errors="replace")[0]
    spaced = ahead in " \n"
    at_line_break = ahead == "\n"
    if not spaced and text.endswith("\n"):
        spaced, at_line_break, text = True, True, text.rstrip(" \n")
    is_closed = text.endswith(tuple(closers))
    text = text.rstrip(closers)
    unspaced_end = text[-1:] in list(ends) or (text.endswith("?") and 0xE3 <= following[0] <= 0xE9)
    if spaced and re.search(r"[.?]\Z", text):
        word = re.search(f"([a-zW語é।។]*|[{closers}]) ?.\\Z", text)[1].replace("語", "xx")
        is_long = len(word) >= 4 + word.startswith("W") or word.endswith(tuple(closers))
        first = rest.decode(errors="replace").lstrip(" \n")[:1]
        if first.isdigit() or not (at_line_break or not is_closed if text.endswith("?") else is_long or is_closed):
            return 2
        return 2.5 if first.islower() else 3
    if unspaced_end and ahead not in closers + ends:
        return 3
    return 2 if spaced else 1


def naive_pieces(ids, limit, truncate):
    while len(ids) > limit:
        spelled = [SURFACES[id] for id in ids]
        ranks = {
            cut: quality(b"".join(spelled[:cut]), spelled[cut], b"".join(spelled[cut:])) for cut in range(1, limit + 1)
        }
        cut = max(ranks, key=lambda cut: (min(ranks[cut], 2 if truncate else 3), cut))
        yield ids[:cut]
        ids = [] if truncate else ids[cut:]
    if ids:
        yield ids


@settings(max_examples=400)
@given(st.lists(st.sampled_from(SPELLINGS), min_size=8, max_size=60), st.integers(2, 20), st.booleans())
def test_cuts_are_the_naive_ones(spellings, limit, truncate):
    ids = [id for spelling in spellings for id in spelling]
    tokenizer = SimpleNamespace(token_list=TOKENS, token_bytes=lambda: SURFACES)
    found = SequenceBuilder(tokenizer, IdMapping(tokenizer.token_list), limit, truncate=truncate).build(
        IdBatch.of([ids])
    )
    assert found.ids.tolist() == [id for piece in naive_pieces(ids, limit, truncate) for id in (*piece, 2)]
