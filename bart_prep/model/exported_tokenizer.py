"""The exported tokenizer: the one that encoded the training data, with fairseq's ids and the model's framing."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from bart_prep.base.errors import DataError
from bart_prep.data.dictionary import BOS, BUILT_IN, DUMMY_COUNT, EOS, MASK, MBART_50, Dictionary, tag_of
from bart_prep.data.id_mapping import tokens_by_symbol
from bart_prep.data.model_description import AS_BART, CLASS_FORMS, Framing
from bart_prep.model.tokenization_tagged import REFUSAL
from bart_prep.tokenizer import tokenizer_json
from bart_prep.tokenizer.auto_tokenizer import TAGGED_CLASS, UNSET_TAG, Declared
from bart_prep.tokenizer.byte_level import ByteLevelTokenizer
from bart_prep.tokenizer.hugging_face import HuggingFaceTokenizer
from bart_prep.tokenizer.interface import Tokenizer
from bart_prep.tokenizer.pieces_as_json import NEVER_CHOSEN, spec_of
from bart_prep.tokenizer.published_pieces import KeptPiecesTokenizer
from bart_prep.tokenizer.sentence_piece import SentencePieceTokenizer
from bart_prep.tokenizer.tokenizer_json import AddedToken, Spec

_AS_BART = Framing()
_NO_ROW = 999_999_999  # an id that makes the model fail, even if it has gained tokens


def tokenizer_files(
    tokenizer: Tokenizer, tokens: Sequence[str], max_length: int, framing: Framing = _AS_BART
) -> dict[str, bytes]:
    """The files of a tokenizer that cuts text as this one does, and gives `tokens[i]` the id i."""
    if isinstance(tokenizer, KeptPiecesTokenizer):
        return _kept_pieces_files(tokenizer, tokens, max_length, framing)
    spelling = tokens_by_symbol(tokenizer.token_list) | dict(zip(BUILT_IN, tokens, strict=False))
    mask, ids = spelling.get(MASK, MASK), {token: id for id, token in enumerate(tokens)}
    tags = {language: spelling.get(tag_of(language), tag_of(language)) for language in framing.languages}
    roles = {role: spelling.get(symbol, symbol) for role, symbol in tokenizer_json.PRESETS["bart"].items()}
    special = {*roles.values(), *tags.values(), *tokenizer.special}
    if isinstance(tokenizer, SentencePieceTokenizer):
        source = spec_of(tokenizer)
    else:
        assert isinstance(tokenizer, ByteLevelTokenizer | HuggingFaceTokenizer)
        source = tokenizer.spec
    added = _added_tokens(source, ids, special, mask)
    byte_level = isinstance(tokenizer, ByteLevelTokenizer)
    prefix_space = isinstance(tokenizer, ByteLevelTokenizer) and tokenizer.prefix_space
    form = [spelling.get(word, word) for word in framing.form.replace("TEXT", "$A").split()]
    source_language = framing.source_language or (framing.languages[0] if len(tags) == 1 else None)
    translates = source_language is not None and framing.target_language not in (None, source_language)
    typed = any(tag.startswith("<2") for tag in tags.values())  # IndicBART's users type its tags, and need no class
    if framing.form == AS_BART:
        ends = {"sep": [tokens[EOS], EOS], "cls": [tokens[BOS], BOS]}
        framer = {"type": "RobertaProcessing", **ends, "trim_offsets": byte_level, "add_prefix_space": prefix_space}
    else:
        tag = UNSET_TAG if translates and typed else tags.get(source_language or "", UNSET_TAG)
        framer = _template([tag if word == "TAG" else word for word in form], tokens[EOS], ids | {UNSET_TAG: _NO_ROW})
    content = source | {
        "truncation": None,
        "padding": None,
        "added_tokens": msgspec.to_builtins(added),
        "post_processor": framer,
        "model": _renumbered(source["model"], ids),
    }
    config = tokenizer_json.new_config(roles, [token.content for token in added if token.special], prefix_space)
    config["model_max_length"] = max_length
    files = {}
    direction = {"src_lang": framing.source_language, "tgt_lang": framing.target_language}
    if family := stock_family(tokenizer, framing):
        config |= {key: tags[language] for key, language in direction.items() if language}
        config |= {"tokenizer_class": f"{family}Tokenizer", "languages": tags}
    elif tags:
        config |= {key: language for key, language in direction.items() if language}
        config["languages"] = tags
        if len(tags) > 1:
            slow_and_fast = [f"{Path(TAGGED_CLASS).stem}.TaggedTokenizer"] * 2
            config |= {"form": form, "auto_map": {"AutoTokenizer": slow_and_fast}}
            if translates and not typed:
                config["padding_side"] = REFUSAL
            files[TAGGED_CLASS] = Path(__file__).with_name(TAGGED_CLASS).read_bytes()
    if byte_level:
        return tokenizer_json.byte_level_files(content, config) | files
    if b'"add_prefix_space":true' in msgspec.json.encode(content.get("pre_tokenizer")):
        config["add_prefix_space"] = True  # transformers imposes this setting on the pre-tokenizer
    return {"tokenizer.json": _json(content), "tokenizer_config.json": _json(config)} | files


def stock_family(tokenizer: Tokenizer, framing: Framing) -> str | None:
    """The class of transformers that sets the model's tags, if the tokenizer came with one that still does.

    No other tokenizer can borrow one: in transformers 5 each cuts text in its own way, whatever tokenizer.json says.
    """
    family = Declared.beside(tokenizer.path).family
    known = family == "MBart" or framing.source_language in (None, *MBART_50)  # MBart50 cannot load with another
    return family if CLASS_FORMS.get(family) == framing.form and known else None


def _kept_pieces_files(
    tokenizer: KeptPiecesTokenizer, tokens: Sequence[str], max_length: int, framing: Framing
) -> dict[str, bytes]:
    """No tokenizer.json can turn a piece into `<unk>` after cutting with it, so BARTpho keeps its own class."""
    if framing.form != AS_BART:
        raise DataError(f"BARTpho's tokenizer frames a text as {AS_BART}, not as {framing.form}. Train without tags.")
    added = {str(tokens.index(one.content)): msgspec.to_builtins(one) for one in tokenizer.added}
    for token in added.values():
        del token["id"]
    config = {"tokenizer_class": "BartphoTokenizer", "model_max_length": max_length, "added_tokens_decoder": added}
    return {
        "sentencepiece.bpe.model": tokenizer.path.read_bytes(),
        "dict.txt": Dictionary(tokens, [DUMMY_COUNT] * len(tokens)).to_bytes(),
        "tokenizer_config.json": _json(config),
    }


def _template(form: list[str], end: str, ids: dict[str, int]) -> Spec:
    def parts(words: list[str]) -> list[Spec]:
        named = (("Sequence", word[1:]) if word in ("$A", "$B") else ("SpecialToken", word) for word in words)
        return [{kind: {"id": name, "type_id": 0}} for kind, name in named]

    at = form.index("$A") + 1
    return {
        "type": "TemplateProcessing",
        "single": parts(form),
        "pair": parts([*form[:at], end, "$B", *form[at:]]),
        "special_tokens": {one: {"id": one, "ids": [ids[one]], "tokens": [one]} for one in [*form, end] if one != "$A"},
    }


def _added_tokens(source: Spec, ids: dict[str, int], special: set[str], mask: str) -> list[AddedToken]:
    added = {token: AddedToken(0, token) for token in special}
    added.update((token.content, token) for token in tokenizer_json.added_tokens(source))
    for token in added.values():
        token.id, token.special = ids[token.content], token.content in special
    added[mask].lstrip = True  # in training it stands for whole words, with the space that comes before them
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
