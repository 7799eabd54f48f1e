"""Reading and writing tokenizer.json without importing `tokenizers`."""

import json
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from bart_prep.base.errors import DataError
from bart_prep.bpe.patterns import PRETOKENIZERS, pattern_of
from bart_prep.bpe.vocabulary import Vocabulary
from bart_prep.tokenizer.interface import TokenList

Spec = dict[str, Any]

PRESETS = {
    "bart": {
        "bos_token": "<s>",
        "pad_token": "<pad>",
        "eos_token": "</s>",
        "unk_token": "<unk>",
        "mask_token": "<mask>",
        "cls_token": "<s>",
        "sep_token": "</s>",
    },
    "chatml": {
        "pad_token": "<|endoftext|>",
        "unk_token": "<|endoftext|>",
        "bos_token": "<|im_start|>",
        "eos_token": "<|im_end|>",
    },
}
_LARGEST_ID = 50_000_000


class Splitting(NamedTuple):
    """How a byte-level BPE cuts text before it merges."""

    pretokenizer: str = "gpt2"
    prefix_space: bool = False
    phrases: bool = False


class AddedToken(msgspec.Struct):
    id: int
    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False
    special: bool = False


def broken(path: Path, cause: object) -> DataError:
    return DataError(
        f"{path} is not a usable tokenizer: {str(cause).rstrip('.')}. Give a tokenizer.json, a SentencePiece .model "
        "or the folder that holds one; if it is one, copy or train it again."
    )


def parse_json(content: bytes, path: Path) -> Spec:
    try:
        return msgspec.json.decode(content.removeprefix(b"\xef\xbb\xbf"), type=dict[str, Any])
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        raise broken(path, error) from None


def added_tokens(spec: Spec) -> list[AddedToken]:
    return msgspec.convert(spec.get("added_tokens") or [], list[AddedToken])


def merges_of(model: Spec) -> list[tuple[str, str]]:
    """Older files write a merge as "a b", newer ones as ["a", "b"]."""
    merges = model["merges"]
    if merges and isinstance(merges[0], str):
        merges = [merge.split(" ") for merge in msgspec.convert(merges, list[str])]
    return msgspec.convert(merges, list[tuple[str, str]])


def merges_with_results(model: Spec) -> list[tuple[tuple[str, str], str]]:
    prefix = model.get("continuing_subword_prefix") or ""
    return [((left, right), left + right[len(prefix) :]) for left, right in merges_of(model)]


def tokens_by_id(ids: Any) -> list[str | None]:
    ids = msgspec.convert(ids, dict[str, int])
    if not ids or not 0 <= min(ids.values()) <= max(ids.values()) <= _LARGEST_ID:
        raise ValueError(f"it needs tokens, with ids from 0 to {_LARGEST_ID:,}")
    tokens: list[str | None] = [None] * (max(ids.values()) + 1)
    for token, id in ids.items():
        if tokens[id] is not None:
            raise ValueError(f"{tokens[id]!r} and {token!r} both have id {id}")
        tokens[id] = token
    return tokens


def token_list_of(spec: Spec) -> TokenList:
    model = spec["model"]
    ids, unknown = model["vocab"], model.get("unk_token")
    if isinstance(ids, list):  # Unigram. Of a piece that is listed twice, only the later one is ever used.
        unknown = None if model.get("unk_id") is None else ids[model["unk_id"]][0]
        ids = {piece: id for id, (piece, _) in enumerate(ids)}
    tokens = tokens_by_id(ids)
    for added in {token.content: token for token in added_tokens(spec) if token.content not in ids}.values():
        if 0 <= added.id <= _LARGEST_ID:
            tokens += [None] * (added.id + 1 - len(tokens))
        if 0 <= added.id < len(tokens) and tokens[added.id] is None:
            tokens[added.id] = added.content
        else:
            tokens.append(added.content)
    return TokenList(tokens, unknown if unknown in tokens else None)


def special_tokens_of(preset: str, extra: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*PRESETS[preset].values(), *extra]))


def _byte_level(prefix_space: bool, use_regex: bool = True) -> Spec:
    return {"type": "ByteLevel", "add_prefix_space": prefix_space, "trim_offsets": True, "use_regex": use_regex}


def pre_tokenizer_spec(splitting: Splitting) -> Spec:
    pretokenizer, prefix_space, phrases = splitting
    if pretokenizer == "gpt2" and not phrases:
        return _byte_level(prefix_space)
    pattern = {"Regex": pattern_of(pretokenizer, phrases)}
    split = {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
    # ByteLevel's own prefix would go before every piece of the split, so Metaspace puts it before the text alone.
    prefix = [{"type": "Metaspace", "replacement": " ", "prepend_scheme": "always", "split": False}]
    return {"type": "Sequence", "pretokenizers": [*(prefix if prefix_space else []), split, _byte_level(False, False)]}


def splitting_of(spec: Spec) -> Splitting | None:
    """None for a pre-tokenizer that the scanner does not know."""
    found: Any = spec.get("pre_tokenizer") or {}
    if found.get("type") == "Sequence" and len(found["pretokenizers"]) == 1:
        found = found["pretokenizers"][0]
    if found.get("type") == "ByteLevel" and found.get("use_regex", True):
        return Splitting(prefix_space=msgspec.convert(found["add_prefix_space"], bool))
    known = map(Splitting._make, product(PRETOKENIZERS, (False, True), (False, True)))
    return next((one for one in known if found == pre_tokenizer_spec(one)), None)


def new_spec(vocabulary: Vocabulary, special: Sequence[str], normalize: str, splitting: Splitting) -> Spec:
    """A byte-level BPE. It frames text as `<s> ... </s>` if it has those tokens."""
    ids, prefix_space = vocabulary.ids, splitting.prefix_space
    framing = _byte_level(prefix_space) | {"trim_offsets": False}
    if "<s>" in special[:1]:
        ends = {"sep": ["</s>", ids["</s>"]], "cls": ["<s>", ids["<s>"]]}
        framing = {"type": "RobertaProcessing", **ends, "trim_offsets": True, "add_prefix_space": prefix_space}
    unused = dict.fromkeys(["dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix"])
    off = dict.fromkeys(["fuse_unk", "byte_fallback", "ignore_merges"], False)
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [msgspec.to_builtins(AddedToken(ids[token], token, special=True)) for token in special],
        "normalizer": None if normalize == "none" else {"type": normalize.upper()},
        "pre_tokenizer": pre_tokenizer_spec(splitting),
        "post_processor": framing,
        "decoder": _byte_level(True),
        "model": {"type": "BPE", **unused, **off, "vocab": ids, "merges": vocabulary.merges},
    }


def new_config(roles: dict[str, str], special: Sequence[str], prefix_space: bool) -> Spec:
    others = [token for token in special if token not in roles.values()]
    return {
        # BartTokenizer would put its own pre-tokenizer and normalizer in place of the saved ones.
        "tokenizer_class": "PreTrainedTokenizerFast",
        **roles,
        **({"additional_special_tokens": others} if others else {}),
        "add_prefix_space": prefix_space,
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": 1024,
    }


def byte_level_files(spec: Spec, config: Spec) -> dict[str, bytes]:
    """The four files of a tokenizer folder."""
    merges = "".join([f"{left} {right}\n" for left, right in spec["model"]["merges"]])
    return {
        "tokenizer.json": msgspec.json.format(msgspec.json.encode(spec), indent=2) + b"\n",
        "vocab.json": msgspec.json.encode(spec["model"]["vocab"]),
        "merges.txt": f"#version: 0.2\n{merges}".encode(),
        "tokenizer_config.json": f"{json.dumps(config, indent=2, ensure_ascii=False)}\n".encode(),
    }
