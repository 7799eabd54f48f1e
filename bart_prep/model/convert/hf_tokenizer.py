"""The exported tokenizer: the one that encoded the training data, with fairseq's ids and the model's framing."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from bart_prep.formats.dictionary import BOS, EOS, MASK, UNK
from bart_prep.model.convert.framing import Framing, tag_id
from bart_prep.tokenizer.kinds import tokenizer_json
from bart_prep.tokenizer.kinds.byte_level import ByteLevelTokenizer
from bart_prep.tokenizer.kinds.hugging_face import HuggingFaceTokenizer
from bart_prep.tokenizer.kinds.interface import Tokenizer
from bart_prep.tokenizer.kinds.pieces_as_json import NEVER_CHOSEN, spec_of
from bart_prep.tokenizer.kinds.sentence_piece import SentencePieceTokenizer
from bart_prep.tokenizer.kinds.tokenizer_json import AddedToken, Spec

_AS_BART = Framing()


def tokenizer_files(
    tokenizer: Tokenizer, tokens: Sequence[str], max_length: int, framing: Framing = _AS_BART
) -> dict[str, bytes]:
    """The files of a tokenizer that cuts text as this one does, and gives `tokens[i]` the id i."""
    if isinstance(tokenizer, SentencePieceTokenizer):
        source = spec_of(tokenizer)
    else:
        assert isinstance(tokenizer, ByteLevelTokenizer | HuggingFaceTokenizer)
        source = tokenizer.spec
    ids = {token: id for id, token in enumerate(tokens)}
    tags = [tokens[tag_id(tokens, language)] for language in framing.languages]
    added = _added_tokens(source, ids, {*tokens[: UNK + 1], MASK, *tags, *tokenizer.special})
    byte_level = isinstance(tokenizer, ByteLevelTokenizer)
    prefix_space = isinstance(tokenizer, ByteLevelTokenizer) and tokenizer.prefix_space
    content = source | {
        "truncation": None,
        "padding": None,
        "added_tokens": msgspec.to_builtins(added),
        "post_processor": _post_processor(framing, tokens, byte_level, prefix_space),
        "model": _renumbered(source["model"], ids),
    }
    roles = tokenizer_json.PRESETS["bart"] | {"unk_token": tokens[UNK]}
    config = tokenizer_json.new_config(roles, [token.content for token in added if token.special], prefix_space)
    config["model_max_length"] = max_length
    if framing.source_language and framing.target_language:  # under the names that mBART's tokenizer gives them
        config |= {"src_lang": framing.source_language, "tgt_lang": framing.target_language}
    if byte_level:
        return tokenizer_json.byte_level_files(content, config)
    if b'"add_prefix_space":true' in msgspec.json.encode(content.get("pre_tokenizer")):
        config["add_prefix_space"] = True  # transformers imposes this setting on the pre-tokenizer
    return {"tokenizer.json": _json(content), "tokenizer_config.json": _json(config)}


def _post_processor(framing: Framing, tokens: Sequence[str], byte_level: bool, prefix_space: bool) -> Spec:
    if framing == _AS_BART:
        ends = {"sep": [tokens[EOS], EOS], "cls": [tokens[BOS], BOS]}
        return {"type": "RobertaProcessing", **ends, "trim_offsets": byte_level, "add_prefix_space": prefix_space}
    before, after = framing.around_source(tokens)

    def template(*parts: int | str) -> list[Spec]:
        named = (("Sequence", part) if isinstance(part, str) else ("SpecialToken", tokens[part]) for part in parts)
        return [{kind: {"id": name, "type_id": 0}} for kind, name in named]

    return {
        "type": "TemplateProcessing",
        "single": template(*before, "A", *after),
        "pair": template(*before, "A", EOS, "B", *after),
        "special_tokens": {
            tokens[id]: {"id": tokens[id], "ids": [id], "tokens": [tokens[id]]} for id in before + after
        },
    }


def _added_tokens(source: Spec, ids: dict[str, int], special: set[str]) -> list[AddedToken]:
    added = {token: AddedToken(0, token) for token in special}
    added.update((token.content, token) for token in tokenizer_json.added_tokens(source))
    for token in added.values():
        token.id, token.special = ids[token.content], token.content in special
    added[MASK].lstrip = True  # in training it stands for whole words, with the space that comes before them
    return sorted(added.values(), key=lambda token: token.id)


def _renumbered(model: Spec, ids: dict[str, int]) -> Spec:
    """Every token goes into the model, since `tokenizers` chooses the id of one that is only an added token."""
    if isinstance(model["vocab"], list):
        scores, unknown = dict(model["vocab"]), model.get("unk_id")
        vocab = [[token, scores.get(token, NEVER_CHOSEN)] for token in ids]
        return model | {"vocab": vocab, "unk_id": None if unknown is None else ids[model["vocab"][unknown][0]]}
    if "merges" in model:
        return model | {"vocab": ids, "merges": tokenizer_json.merges_of(model), "dropout": None}
    return model | {"vocab": ids}


def _json(content: Any) -> bytes:
    return f"{json.dumps(content, indent=2, ensure_ascii=False)}\n".encode()
