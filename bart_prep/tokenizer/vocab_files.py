"""Tokenizers that were saved without a tokenizer.json, read as the tokenizer.json that transformers makes of them.

A byte-level BPE is vocab.json with merges.txt, or encoder.json with vocab.bpe. BERT's WordPiece is vocab.txt. Files
beside them name the added and the special tokens.
"""

import re
from contextlib import suppress
from pathlib import Path

import msgspec

from bart_prep.base.batch import TextBatch
from bart_prep.base.errors import DataError
from bart_prep.bpe._scanner import Scanner
from bart_prep.bpe.vocabulary import ALPHABET, Vocabulary, bytes_of
from bart_prep.tokenizer.auto_tokenizer import COMPANIONS, LIKE_BERT, LIKE_GPT2, Declared, texts_of
from bart_prep.tokenizer.tokenizer_json import Spec, Splitting, broken, new_spec, parse_json

MAIN_FILES = ("*vocab.json", "encoder.json", "*vocab.txt")  # `save_model` may put a prefix before a name
_MERGES = {"vocab.json": "merges.txt", "encoder.json": "vocab.bpe"}


def how_to_convert(folder: Path) -> str:
    return (
        f"write a tokenizer.json with transformers: AutoTokenizer.from_pretrained({str(folder)!r}).save_pretrained(...)"
    )


def main_file(path: Path) -> Path:
    """The vocabulary, for the name of its merges."""
    for vocab, merges in _MERGES.items():
        if path.name.endswith(merges) and (main := path.with_name(path.name.removesuffix(merges) + vocab)).is_file():
            return main
    return path


def is_main(path: Path) -> bool:
    if not any(map(path.match, MAIN_FILES)):
        return False
    return path.suffix == ".txt" or is_bare(parse_json(path.read_bytes(), path))


def is_bare(content: Spec) -> bool:
    """Whether JSON is only tokens and their ids."""
    return bool(content) and all(isinstance(id, int) for id in content.values())


def files_with(main: Path) -> list[Path]:
    """All that the tokenizer is made of."""
    beside = [_merges_path(main)] if main.suffix == ".json" else []
    return [main, *filter(Path.is_file, [*beside, *map(main.with_name, COMPANIONS)])]


def tokens_spec(main: Path, declared: Declared) -> Spec:
    """As much of a tokenizer.json as says which tokens there are."""
    if main.suffix == ".txt":
        ids = {token: id for id, token in enumerate(lines_of(main))}
        unknown = next(texts_of(declared.settings.get("unk_token") or "[UNK]"))
        if unknown not in ids:
            raise broken(main, f"BERT's vocab.txt has a token on each line, and one of them is {unknown}")
        model: Spec = {"vocab": ids, "unk_token": unknown}
    else:
        model = {"vocab": parse_json(main.read_bytes(), main)}
    return {"model": model, "added_tokens": msgspec.to_builtins(declared.added_tokens(model["vocab"]))}


def whole_spec(main: Path, declared: Declared) -> Spec:
    spec, config = tokens_spec(main, declared), declared.settings
    if declared.family not in ("", *(LIKE_BERT if main.suffix == ".txt" else LIKE_GPT2)):
        raise _unclear(main, f"its class is {config.get('tokenizer_class') or declared.family + 'Tokenizer'}")
    if declared.bart_type:
        config = {"do_lower_case": True} | config  # as AutoTokenizer assumes, also for a vocabulary with capitals
    whole = _word_piece(spec["model"], config) if main.suffix == ".txt" else _byte_level(main, spec["model"], config)
    return whole | {"added_tokens": spec["added_tokens"]}


def _byte_level(main: Path, model: Spec, config: Spec) -> Spec:
    ids, path = model["vocab"], _merges_path(main)
    if not path.is_file():
        raise DataError(f"{main} only lists tokens. To encode with it, put its {path.name} beside it.")
    merges = []
    for number, line in enumerate(lines_of(path), 1):
        if line and not line.startswith("#version"):
            left, _, right = line.partition(" ")
            if not (left in ids and right in ids and left + right in ids):
                raise DataError(f"{path}:{number}: {line!r} is no merge of two tokens of {main.name}. Copy both again.")
            merges.append((left, right))
    if not all(byte in ids for byte in ALPHABET) or "e</w>" in ids:
        raise _unclear(main, "it is not a plain byte-level BPE")
    if _cut_by_gpt2([left + right for left, right in merges]) > max(len(merges) / 100, 5):
        raise _unclear(main, "its merges were not learned under GPT-2's pattern")
    framed = [token for token in ("<s>", "</s>") if "<s>" in ids and "</s>" in ids]
    return new_spec(
        Vocabulary(ids, merges), framed, "none", Splitting(prefix_space=bool(config.get("add_prefix_space")))
    )


def _cut_by_gpt2(tokens: list[str]) -> int:
    texts = []
    for token in tokens:
        with suppress(UnicodeDecodeError):
            texts.append(bytes_of(token).decode())
    return sum(len(words) > 1 for words in Scanner(False, False).split(TextBatch.of(texts)))


def _word_piece(model: Spec, config: Spec) -> Spec:
    cased = any(re.fullmatch(r"(##)?[A-Z][a-z]*", token) for token in model["vocab"])
    return {
        "version": "1.0",
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": config.get("tokenize_chinese_chars", True),
            "strip_accents": config.get("strip_accents"),
            "lowercase": config.get("do_lower_case", not cased),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {"type": "WordPiece", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100, **model},
    }


def _unclear(main: Path, cause: str) -> DataError:
    return DataError(
        f"{main} does not say how text is cut into words, and {cause}. Give the tokenizer.json that it came with, or "
        f"{how_to_convert(main.parent)}."
    )


def _merges_path(main: Path) -> Path:
    vocab = "encoder.json" if main.name == "encoder.json" else "vocab.json"
    return main.with_name(main.name.removesuffix(vocab) + _MERGES[vocab])


def lines_of(path: Path) -> list[str]:
    try:
        return path.read_text("utf-8-sig").removesuffix("\n").split("\n")
    except UnicodeDecodeError as error:
        raise broken(path, error) from None
