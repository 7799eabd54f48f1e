"""The compiled Unigram encoder and SentencePiece's compiled normalization, against the two libraries."""

import json
import random

import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st
from sentencepiece.sentencepiece_model_pb2 import ModelProto, NormalizerSpec
from support import CORPUS_LINES, mutated, naive

from bart_prep.base.batch import TextBatch
from bart_prep.base.workers import Workers
from bart_prep.tokenizer.loading import load_tokenizer
from bart_prep.tokenizer.sentence_piece import SentencePieceTokenizer, make_model_normalizer
from bart_prep.unigram.unigram_encoding import UnigramEncoder, make_normalizer, make_tokenizers_normalizer

Piece = ModelProto.SentencePiece
XLMR, T5, FLAN = "FacebookAI/xlm-roberta-base", "google-t5/t5-small", "google/flan-t5-small"
CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
AWKWARD = [
    *"ae.-0 \t\r\n\0é▁ｶﾞ한ªﬁ²\u3000\xa0\x85\u2028\u200c\u200d\u0301\u0323\u0600\ufe0f🙂🏽ﷺЖ日ำ",
    *["  ", "....", "---", "000", "www", "\u1112\u1161", "<s>", "<unk>", "<0x41>", " the"],
]


def awkward_lines(count):
    generator = random.Random(0)
    return ["".join(generator.choices(AWKWARD, k=generator.randrange(9))) for _ in range(count)]


def table_of(**source):
    sentencepiece.set_min_log_level(2)
    rules = sentencepiece.SentencePieceNormalizer(**source).serialized_normalizer_spec()
    return NormalizerSpec.FromString(rules).precompiled_charsmap


def model_of(pieces, byte_fallback=False, prefix=True, squeeze=False, suffix=False):
    model = ModelProto()
    model.trainer_spec.byte_fallback, model.trainer_spec.treat_whitespace_as_suffix = byte_fallback, suffix
    model.normalizer_spec.add_dummy_prefix, model.normalizer_spec.remove_extra_whitespaces = prefix, squeeze
    model.pieces.add(piece="<unk>", type=Piece.UNKNOWN)
    model.pieces.extend(Piece(piece=f"<0x{byte:02X}>", type=Piece.BYTE) for byte in range(256 * byte_fallback))
    model.pieces.extend(pieces)
    return model


def assert_as_the_library(content, lines):
    tokenizer = SentencePieceTokenizer(content, "m.model", "")
    assert tokenizer.fallback_notice is None
    expected = sentencepiece.SentencePieceProcessor(model_proto=content).encode(lines)
    assert tokenizer.encoder()(TextBatch.of(lines), None).to_lists() == expected


@settings(max_examples=200)
@given(st.integers(0, 2**32), st.tuples(*[st.booleans()] * 4), st.sampled_from([1, 30, 3000]))
def test_any_model_with_near_ties_on_long_lines(seed, options, scale):
    """Scores lie within rounding of a coarse grid, and the larger scales pass the sum at which the library restarts."""
    generator = random.Random(seed)
    texts = {"".join(generator.choices("aab▁é日🙂 ", k=generator.randint(1, 4))) for _ in range(40)} - {"▁"}
    kinds = [Piece.NORMAL] * 12 + [Piece.USER_DEFINED, Piece.UNUSED, Piece.CONTROL]
    pieces = [Piece(piece=text, type=generator.choice(kinds)) for text in sorted(texts)] + [Piece(piece="▁")]
    for piece in pieces:
        noise = generator.choice([0, 1e-7, 1e-5, 1e-3]) * generator.random()
        piece.score = -scale * (generator.randint(-1, 6) * 0.7 + noise)
    words = ["".join(generator.choices("aaab▁é日🙂c\0", k=generator.randrange(12))) for _ in range(15)]
    lines = [" ".join(generator.choices(words, k=length)) for length in (0, 1, 2, 5, 50, 1000)]
    assert_as_the_library(model_of(pieces, *options).SerializeToString(), [*lines, "a" * 500])


def test_a_tie_is_settled_by_the_sum_of_the_line_before_it():
    pieces = [Piece(piece="a", score=-2.0), Piece(piece="aa", score=-3.1), Piece(piece="▁", score=-0.37)]
    content = model_of(pieces).SerializeToString()
    lines = [" ".join(["aaa"] * 200)]
    [ids] = sentencepiece.SentencePieceProcessor(model_proto=content).encode(lines)
    assert {tuple(ids[at : at + 3]) for at in range(0, 600, 3)} == {(3, 1, 2), (3, 2, 1)}
    assert_as_the_library(content, lines)


@pytest.mark.parametrize(("name", "file"), [(XLMR, "sentencepiece.bpe.model"), (T5, "spiece.model")])
def test_pretrained_models_for_every_code_point(hub, name, file):
    lines = ["e".join(CHARACTERS[at : at + 97]) for at in range(0, len(CHARACTERS), 97)]
    lines += [*CORPUS_LINES, *awkward_lines(5000), " ".join(CORPUS_LINES), "".join(CORPUS_LINES).replace(" ", "")]
    assert_as_the_library(hub(name, file).read_bytes(), lines)


@pytest.mark.parametrize("name", [XLMR, T5, FLAN])
def test_pretrained_tokenizer_json(hub, name):
    used = [one for one in CHARACTERS if one < "\u3400" or "\ufb00" <= one < "\U00010000" or ord(one) % 61 == 0]
    lines = [f"e{one} {one}é²{one}\u0301 ª{one}" for one in used if name == T5] + [f"e{one}s {one}" for one in used]
    lines += [*CORPUS_LINES[::3], *awkward_lines(5000), " ".join(CORPUS_LINES[::5])]
    lines = [line for line in lines if "<s>" not in line and "<unk>" not in line]
    tokenizer = load_tokenizer(hub(name))
    assert tokenizer.fallback_notice is None
    assert tokenizer.encoder()(TextBatch.of(lines), None).to_lists() == naive.hf_ids(hub(name), lines)


def test_ordinary_text_is_not_handed_to_tokenizers():
    normalize = make_tokenizers_normalizer(table_of(rule_name="nmt_nfkc"), keeps_last_space=False)
    lines = [*CORPUS_LINES, "हिन्दी में लिखा", "می\u200cروم", "ภาษาไทย น้ำ", "один\nдва ", "e\u0301", "a\r\nb", "a\x85b"]
    assert normalize(TextBatch.of(lines))[1].tolist() == list(range(len(lines) - 3, len(lines)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda spec: spec["model"].update(byte_fallback=True), "unknown characters"),
        (lambda spec: spec["model"]["vocab"][9].__setitem__(1, 25.0), "its scores"),
        (lambda spec: spec.update(normalizer={"type": "NFKC"}), "its normalizer"),
        (lambda spec: spec["pre_tokenizer"]["pretokenizers"][1].update(split=False), "its pre-tokenizer"),
        (lambda spec: spec["pre_tokenizer"]["pretokenizers"].pop(0), "its normalizer"),
        (lambda spec: spec["added_tokens"][5].update(special=False), "its added tokens"),
    ],
)
def test_any_other_tokenizer_json_is_left_to_the_library(hub, tmp_path, change, cause):
    spec = json.loads(hub(T5).read_bytes())
    change(spec)
    (tmp_path / "t.json").write_text(json.dumps(spec))
    assert cause in load_tokenizer(tmp_path / "t.json").fallback_notice


@given(st.data(), st.tuples(*[st.booleans()] * 3))
def test_any_rules_normalize_as_in_the_library(data, options):
    text = st.text("ab é▁日", min_size=1, max_size=3)
    rules = data.draw(st.dictionaries(text, st.text("ab ▁語", max_size=40), min_size=1, max_size=6))
    protected = data.draw(st.lists(text, unique=True, max_size=2))
    model = model_of([Piece(piece=piece, type=Piece.USER_DEFINED) for piece in protected], False, *options)
    model.pieces.add(piece="z")
    model.normalizer_spec.precompiled_charsmap = table_of(
        norm_map=[("x", "y"), *(one for one in rules.items() if one[0] != one[1])]
    )
    lines = data.draw(st.lists(st.text("abc  é▁日", max_size=30), min_size=1, max_size=30))
    library = sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())
    found = make_model_normalizer(model, protected)(TextBatch.of(lines)).to_strings()
    assert found == [library.normalize(line).replace("▁", " ") for line in lines]


def test_a_damaged_table_or_text_is_never_overrun():
    """`make sanitize` is what would notice."""
    generator, table = random.Random(0), table_of(norm_map=[("a", "b c"), ("é日", "")])
    texts = TextBatch.of([mutated("a é日 🙂".encode(), generator) for _ in range(50)] + [b"\xf0"])
    encoder = UnigramEncoder(["▁", "é"], [-1, -2], unknown=2, lowest_score=-2, byte_ids=range(256), whole_line=True)
    for _ in range(200):
        damaged = table[:4] + mutated(table[4:], generator).ljust(len(table))
        assert len(encoder.encode(make_normalizer(damaged, prefix=True)(texts))) == len(texts)


def test_threads_and_a_tiny_cache_change_nothing(hub):
    pieces = ModelProto.FromString(hub(T5, "spiece.model").read_bytes()).pieces
    batch = make_normalizer(b"", prefix=True)(TextBatch.of(CORPUS_LINES))

    def encoder(bits):
        texts, scores = zip(*((one.piece, one.score) for one in pieces), strict=True)
        return UnigramEncoder(texts, scores, unknown=2, lowest_score=-14, whole_line=True, cache_bits=bits)

    with Workers(3) as workers:
        parts = list(workers.map(encoder(2).encode, batch.split_by_size(5000)))
    assert [ids for part in parts for ids in part.to_lists()] == encoder(16).encode(batch).to_lists()
