import random
import unicodedata

import mmh3
from hypothesis import given
from hypothesis import strategies as st
from support import CORPUS_LINES
from support.naive_cleaning import folded

from bart_prep.base.batch import TextBatch
from bart_prep.cleaning.characters import signatures

PIECES = ["a", "Z", "@[`{", "Plain Text", " ", "  ", "\t", "\x1f", "\x7f", "\u00a0", "\u2028", "É", "ß", "İ", "ΐ", "ᾷ"]
PIECES += ["\u0301", "\u0323", "\u0345", "\u0f73", "¨", "ﬁ", "\ufdfa", "각", "가", "Ａ", "ｶﾞ", "𝐀", "🙂"]


def ours(texts, normalized):
    return list(map(tuple, signatures(TextBatch.of(texts), normalized).tolist()))


def assert_folded_as_naive(texts):
    assert ours(texts, True) == [mmh3.mmh3_x64_128_utupledigest(folded(text).encode(), 42) for text in texts]


def test_exact_signatures_are_murmur3_at_every_size():
    generator = random.Random(0)
    texts = [generator.randbytes(size) for size in [*range(2200), *range(20), 100_000]]
    assert ours(texts, False) == [mmh3.mmh3_x64_128_utupledigest(text, 42) for text in texts]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=20).map("".join), max_size=20))
def test_normalized_signatures_equal_the_naive_ones(texts):
    assert_folded_as_naive(texts)


def test_every_character_and_real_text_fold_as_in_python():
    # Planes 0 to 2 hold all that folds. Characters newer than the stored table's Unicode 14 are left as they are.
    database = unicodedata if unicodedata.unidata_version <= "14.0.0" else unicodedata.ucd_3_2_0
    known = [chr(code) for code in range(0x30000) if database.category(chr(code)) not in ("Cn", "Cs")]
    assert_folded_as_naive([*known, "".join(known), *CORPUS_LINES])


def test_case_spacing_and_form_are_ignored_but_not_accents_or_word_breaks():
    same = ours(["Große Straße é", " GROSSE\u00a0 STRASSE\nE\u0301\n", "ｇrosse strasse É"], True)
    assert len(set(same)) == 1
    assert len(set(ours(["é", "e", "12 3", "1 23"], True))) == 4


def test_an_empty_batch_has_no_rows():
    assert signatures(TextBatch.of([]), True).shape == signatures(TextBatch.of([]), False).shape == (0, 2)
