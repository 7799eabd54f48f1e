"""Encoding and dictionaries, for tokenizers that users bring."""

import json

import pytest
import sentencepiece
from support import CORPUS_LINES, cli, naive, read_lines, read_sequences, write_lines
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from bart_prep.base.batch import TextBatch
from bart_prep.data.dictionary import escape_token, unescape_symbol
from bart_prep.tokenizer.loading import load_tokenizer

BART, ROBERTA, GPT2 = "facebook/bart-large-cnn", "FacebookAI/roberta-base", "openai-community/gpt2"
XLMR, BERT, T5 = "FacebookAI/xlm-roberta-base", "google-bert/bert-base-cased", "google-t5/t5-small"
LINES = CORPUS_LINES[::12] + CORPUS_LINES[-5:]
LITERAL = "a <s> b</s> <pad><unk> <mask> [CLS] [MASK] [UNK] <|endoftext|> c"


def symbols_of(path):
    return ["<s>", "<pad>", "</s>", "<unk>", *(line.rsplit(" ", 1)[0] for line in read_lines(path))]


def encoded(tmp_path, tokenizer, lines, *flags):
    """Each line's symbols, by way of the .bin and its dictionary; and the messages."""
    corpus = write_lines(tmp_path / "text.txt", lines)
    result = cli("encode", corpus, "--tokenizer", tokenizer, "-o", tmp_path / "data", "--max-length", 0, *flags)
    symbols = symbols_of(tmp_path / "data/text/dict.txt")
    return [[symbols[id] for id in ids] for ids in read_sequences(tmp_path / "data/text/train")], result.stderr


def library_tokens(path, lines, unknown=None):
    tokens = {id: token for token, id in Tokenizer.from_file(str(path)).get_vocab().items()}
    return [["<unk>" if tokens[id] == unknown else tokens[id] for id in ids] for ids in naive.hf_ids(path, lines)]


@pytest.mark.parametrize("name", [None, BART, ROBERTA, GPT2])
def test_compiled_ids_are_hugging_faces_for_every_code_point(hub, bpe, name):
    path = hub(name) if name else bpe / "tokenizer.json"
    characters = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
    # In ours, each stands by a letter, a digit, a sign and a space: a wrong class moves a boundary, and shows in ids.
    spaced = characters if name else [f"e{one}s 1{one}0 ({one}) {one}" for one in characters if one < "\U00032400"]
    lines = [
        "".join(part[at : at + 97])
        for part in (spaced, characters[0x32000:] * (not name))
        for at in range(0, len(part), 97)
    ]
    lines += [*LINES, LITERAL]
    tokenizer = load_tokenizer(path)
    assert tokenizer.fallback_notice is None
    assert tokenizer.encoder()(TextBatch.of(lines), None).to_lists() == naive.hf_ids(path, lines)


@pytest.mark.parametrize(
    ("name", "unknown", "compiled"),
    [(BART, None, True), (GPT2, None, True), (XLMR, None, True), (BERT, "[UNK]", False)],
)
def test_pretrained_tokenizers(hub, tmp_path, name, unknown, compiled):
    path = hub(name)
    found, messages = encoded(tmp_path, path, [*LINES, LITERAL])
    assert found[:-1] == library_tokens(path, LINES, unknown)
    assert not {*naive.BART_TOKENS, "[CLS]", "[MASK]", "<|endoftext|>"}.intersection(found[-1])
    assert ("tokenizers library" in messages) != compiled


def test_a_pretrained_sentencepiece_model(hub, tmp_path):
    model = sentencepiece.SentencePieceProcessor(str(hub(T5, "spiece.model")))
    found, messages = encoded(tmp_path, hub(T5, "spiece.model"), [*LINES, LITERAL])
    assert found == [[model.id_to_piece(id) for id in ids] for ids in model.encode([*LINES, LITERAL])]
    assert "sentencepiece library" not in messages
    assert "are <unk>" in messages


def test_a_hub_name_stands_for_its_tokenizer(hub, tmp_path):
    ids = Tokenizer.from_file(str(hub(BART))).get_vocab()
    result = cli("make-dict", BART, "-o", tmp_path / "dict.txt")
    assert symbols_of(tmp_path / "dict.txt") == sorted(ids, key=ids.get)
    assert "50,265 symbols" in result.stderr
    assert "<mask> at id 50264" in result.stderr
    assert "differ" not in result.stderr


@pytest.mark.parametrize(
    ("name", "token"), [(BART, "<mask>"), (BART, "</s>"), (GPT2, "<|endoftext|>"), (XLMR, "<mask>"), (BERT, "[MASK]")]
)
def test_allow_special_matches_as_tokenizers_does(hub, tmp_path, name, token):
    alone = f"{token}." if name == GPT2 else token  # a line of only that token ends a document
    lines = [f"a  {token} b{token}{token}", "none here", alone, f"{token}c \u3000{token} "]
    library = Tokenizer.from_file(str(hub(name)))
    expected = [
        list(map(library.id_to_token, one.ids)) for one in library.encode_batch(lines, add_special_tokens=False)
    ]
    found, _ = encoded(tmp_path, hub(name), [*lines, "<pad> [PAD]"], "--allow-special", token)
    assert found[:-1] == expected
    assert not {"<pad>", "[PAD]"}.intersection(found[-1])


def test_a_user_defined_mask_stays_text_unless_it_is_allowed(corpus, tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        input=corpus,
        model_prefix=tmp_path / "m",
        vocab_size=500,
        model_type="bpe",
        user_defined_symbols=["<mask>", "<x>"],
        minloglevel=2,
    )
    [plain], _ = encoded(tmp_path, tmp_path / "m.model", ["a <mask> b <x>"])
    assert "<mask>" not in plain
    assert "<x>" in plain
    [allowed], _ = encoded(
        tmp_path, tmp_path / "m.model", ["a <mask> b</s>"], "--allow-special", "<mask>", "--allow-special", "</s>"
    )
    assert allowed == ["▁a", "▁", "<mask>", "▁b", "</s>"]


@pytest.mark.parametrize(("token", "cause"), [("<s>", "cannot name <s>"), ("<x>", "no such special token")])
def test_allow_special_refusals(corpus, bpe, tmp_path, token, cause):
    assert cause in cli("encode", corpus, "--tokenizer", bpe, "-o", tmp_path, "--allow-special", token, status=2).stderr


def trained(model, trainer, pre_tokenizer, lines=LINES, normalizer=None):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.train_from_iterator(lines, trainer)
    return tokenizer


@pytest.mark.parametrize("custom", [False, True])
def test_saved_truncation_padding_dropout_and_framing_are_switched_off(tmp_path, custom):
    steps = [pre_tokenizers.Whitespace(), pre_tokenizers.Punctuation()] * custom + [pre_tokenizers.ByteLevel()]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer = trained(
        models.BPE(),
        trainers.BpeTrainer(
            vocab_size=600, special_tokens=naive.BART_TOKENS, initial_alphabet=alphabet, show_progress=False
        ),
        pre_tokenizers.Sequence(steps),
        normalizer=normalizers.Sequence([normalizers.Nmt(), normalizers.NFKC()]) if custom else None,
    )
    tokenizer.save(str(tmp_path / "plain.json"))
    tokenizer.enable_truncation(5)
    tokenizer.enable_padding(length=50)
    tokenizer.model.dropout = 0.5
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.save(str(tmp_path / "saved.json"))
    found, messages = encoded(tmp_path, tmp_path / "saved.json", [*LINES, LITERAL])
    assert found == library_tokens(tmp_path / "plain.json", [*LINES, LITERAL])
    assert ("tokenizers library" in messages) == custom


@pytest.mark.parametrize("kind", ["BPE", "WordPiece", "WordLevel", "Unigram"])
def test_no_model_reaches_a_control_token_through_its_vocabulary(tmp_path, kind):
    unknown = {"unk_token": "<unk>"}
    model = getattr(models, kind)(**({} if kind == "Unigram" else unknown))
    options = {"vocab_size": 400, "special_tokens": naive.BART_TOKENS, "show_progress": False}
    trainer = getattr(trainers, f"{kind.replace('BPE', 'Bpe')}Trainer")(
        **options, **(unknown if kind == "Unigram" else {})
    )
    tokenizer = trained(model, trainer, pre_tokenizers.WhitespaceSplit(), [*LINES, *["<s> </s> <pad> <mask>"] * 500])
    tokenizer.save(str(tmp_path / "t.json"))
    [found], _ = encoded(tmp_path, tmp_path / "t.json", ["the <s> </s> <pad> <mask>"])
    assert not {"<s>", "</s>", "<pad>", "<mask>"}.intersection(found)
    assert len(found) >= 5


@pytest.mark.parametrize("name", [BART, XLMR, BERT])
def test_a_file_without_the_keys_of_newer_versions_gives_the_same_ids(hub, tmp_path, name):
    spec = json.loads(hub(name).read_bytes())
    for key in ("type", "byte_fallback", "fuse_unk", "ignore_merges", "dropout"):
        spec["model"].pop(key, None)
    for key in ("use_regex", "prepend_scheme", "split"):
        spec["pre_tokenizer"].pop(key, None)
    (tmp_path / "old.json").write_text(json.dumps(spec))
    old = load_tokenizer(tmp_path / "old.json")
    assert (old.fallback_notice is None) == (name != BERT)
    for allowed in ([], old.special):
        assert old.encoder(allow_special=allowed)(TextBatch.of(LINES), None).to_lists() == naive.hf_ids(
            hub(name), LINES
        )


def test_characters_that_a_tokenizer_drops_are_reported(tmp_path):
    trained(models.BPE(), trainers.BpeTrainer(show_progress=False), pre_tokenizers.Whitespace(), ["ab ab"]).save(
        str(tmp_path / "t.json")
    )
    found, messages = encoded(tmp_path, tmp_path / "t.json", ["axb", "y"])
    assert found == [["ab"]]
    assert "no token for 2 characters" in messages
    assert "1 (no tokens)" in messages


def test_added_tokens_match_and_their_white_space_is_escaped_everywhere(bpe, tmp_path):
    tokenizer = Tokenizer.from_file(str(bpe / "tokenizer.json"))
    tokenizer.add_tokens(["New York", "a\u0085b", "<U+0020>"])
    tokenizer.save(str(tmp_path / "t.json"))
    lines = ["in New York, a\u0085b <U+0020> <s>"]
    [found], _ = encoded(tmp_path, tmp_path / "t.json", lines)
    assert read_sequences(tmp_path / "data/text/train") == naive.hf_ids(tmp_path / "t.json", lines)
    assert {"New<U+0020>York", "a<U+0085>b", "<U+003C>U+0020>"} <= set(found)
    cli(
        "encode", tmp_path / "text.txt", "--tokenizer", tmp_path / "t.json", "-o", tmp_path / "text", "--format", "text"
    )
    assert (tmp_path / "text/text.bpe").read_text().split() == found
    assert cli("decode", tmp_path / "data").stdout == f"{lines[0]}\n"


@pytest.mark.parametrize("token", ["", " ", "a\tb\n", "<U+>", "<U+ >", "<<U+0020> ", "<U+003C>U+0020>", "\x1c\u2028"])
def test_escaping_is_reversible(token):
    assert escape_token(token).split() == [escape_token(token)]
    assert unescape_symbol(escape_token(token)) == token


def test_make_dict_from_a_vocab_json_with_gaps_and_misplaced_special_tokens(tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({"b": 7, "</s>": 0, "a": 1, "model": 9, "<unk>": 5}))
    result = cli("make-dict", tmp_path / "vocab.json", "-o", tmp_path / "dict.txt", "--count", 1)
    assert read_lines(tmp_path / "dict.txt") == ["a 1", "b 1", "model 1", "<mask> 1"]
    assert "<mask> at id 7" in result.stderr
    assert "ids differ" in result.stderr


def test_a_tokenizer_with_gaps_and_an_added_token(tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "a": 3, "b": 9}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    spec = json.loads(tokenizer.to_str())
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    (tmp_path / "t.json").write_text(json.dumps(spec | {"added_tokens": [{"id": 12, "content": "new", **flags}]}))
    assert encoded(tmp_path, tmp_path / "t.json", ["b new a z"])[0] == [["b", "new", "a", "<unk>"]]


def test_make_dict_from_a_vocab_equals_that_from_its_model(spm, tmp_path):
    for suffix in ("model", "vocab"):
        cli("make-dict", spm / f"spm.bpe.{suffix}", "-o", tmp_path / suffix)
    assert (tmp_path / "model").read_bytes() == (tmp_path / "vocab").read_bytes()
    (tmp_path / "odd.vocab").write_bytes(b"<unk>\t0\n\t\t-1\n\n\t-2.5\n\r\t-3e-05\n")
    cli("make-dict", tmp_path / "odd.vocab", "-o", tmp_path / "odd")
    assert symbols_of(tmp_path / "odd")[4:] == ["<U+0009>", "<U+000A>", "<U+000D>", "<mask>"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "",
        lambda text: "[1, 2]",
        lambda text: '{"model": 3}',
        lambda text: text.replace('"vocab"', '"vocabulary"'),
        lambda text: text.replace('"Ġthe":', '"gone":'),
        lambda text: text.replace('"ByteLevel"', '"Unheard"'),
        lambda text: text.replace('"!": 5', '"!": 6'),
    ],
)
def test_a_broken_tokenizer_is_named_and_nothing_is_written(corpus, bpe, tmp_path, damage):
    (tmp_path / "t.json").write_text(damage((bpe / "tokenizer.json").read_text()))
    result = cli("encode", corpus, "--tokenizer", tmp_path / "t.json", "-o", tmp_path / "data", status=1)
    assert "t.json is not a usable tokenizer" in result.stderr
    assert not (tmp_path / "data").exists()


def test_a_truncated_model_is_named(spm, tmp_path):
    (tmp_path / "t.model").write_bytes((spm / "spm.bpe.model").read_bytes()[:999])
    assert "t.model is not a usable" in cli("make-dict", tmp_path / "t.model", "-o", tmp_path / "d", status=1).stderr
