"""What the files beside a tokenizer say about it, read as transformers' AutoTokenizer reads them."""

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from bart_prep.base.errors import DataError
from bart_prep.bpe.vocabulary import bytes_of
from bart_prep.tokenizer.interface import CONTROL_TOKENS, TokenList
from bart_prep.tokenizer.tokenizer_json import (
    PRESETS,
    AddedToken,
    Spec,
    Splitting,
    broken,
    parse_json,
    splitting_of,
    token_list_of,
)

COMPANIONS = ("added_tokens.json", "tokenizer_config.json", "special_tokens_map.json")
TAGGED_CLASS = "tokenization_tagged.py"  # export-hf writes it for a model with tags of our own
UNSET_TAG = "<no src_lang>"  # stands for the tag in such a model's tokenizer.json, where no tag would be right
GENERIC = "PreTrained"  # the class that takes a tokenizer.json as it is
KEPT_PIECES = "Bartpho"
# The classes that cut text as GPT-2 does, and as BERT does.
LIKE_GPT2 = ("GPT2", "Roberta", "Bart", "LED", "Longformer", "Mvp", "Deberta", "Blenderbot", "CodeGen", "Whisper")
LIKE_BERT = ("Bert", "DistilBert", "Electra", "MobileBert", "SqueezeBert", "ConvBert", "LayoutLM", "MPNet")
_CODES = """
ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV my_MM ne_NP nl_XX ro_RO
ru_RU si_LK tr_TR vi_VN zh_CN af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF
pt_XX sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI
"""
MBART_50 = tuple(_CODES.split())  # in the order of their ids
MBART_25 = MBART_50[:25]

_USUAL_SPECIAL = (*CONTROL_TOKENS, "<|endoftext|>", "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_READ_BY_TRANSFORMERS = re.compile(
    r"tokenizer\.json|.*vocab\.(json|txt)|encoder\.json|(spiece|sentencepiece\.bpe)\.model"
)
_STAND_INS = {  # for a token that a model lacks: the settings that may name another, and BERT's
    "<s>": (("cls_token", "bos_token"), "[CLS]"),
    "<pad>": (("pad_token",), "[PAD]"),
    "</s>": (("sep_token", "eos_token"), "[SEP]"),
    "<mask>": (("mask_token",), "[MASK]"),
}
_PUBLISHED_TAG = re.compile(r"<2([a-z]{2,3})>|([a-z]{2,3}_[A-Z]{2})")  # IndicBART's and mBART's


@dataclass(frozen=True)
class Declared:
    settings: Spec = field(default_factory=dict)  # tokenizer_config.json and special_tokens_map.json
    model: Spec = field(default_factory=dict)  # config.json
    added: Mapping[str, int] = field(default_factory=dict)  # added_tokens.json

    @classmethod
    def beside(cls, main: Path) -> "Declared":
        return cls.of(main.parent) if _READ_BY_TRANSFORMERS.fullmatch(main.name) else cls()

    @classmethod
    def of(cls, folder: Path) -> "Declared":
        added, settings, roles = (json_in(folder, name) for name in COMPANIONS)
        if not all(isinstance(id, int) for id in added.values()):
            raise broken(folder / "added_tokens.json", "it must give each token a whole number")
        model = {}
        with suppress(DataError):  # a file of that name may belong to any program
            model = json_in(folder, "config.json")
        return cls(settings | roles, model, added)

    @property
    def bart_type(self) -> str | None:
        """`bart` or `mbart`, if the tokenizer is such a model's. One that we rewrote says so itself."""
        found = self.model.get("model_type") or self.settings.get("made_for")
        return found if found in ("bart", "mbart") else None

    @property
    def family(self) -> str:
        """The tokenizer's class, such as `MBart50` for MBart50TokenizerFast; empty if nothing tells."""
        named = self.settings.get("tokenizer_class") or (self.bart_type and self.model.get("tokenizer_class"))
        if named:
            family = str(named).partition("Tokenizer")[0]
            return GENERIC if family in ("", "Tagged") else family  # TokenizersBackend, and our own
        return {"bart": "Bart", "mbart": "MBart"}.get(self.bart_type or "", "")

    @property
    def renumbers_pieces(self) -> bool:
        """Whether `published_pieces.py` has to make the ids of a SentencePiece model."""
        family = self.family
        return family in ("MBart", "MBart50", "Barthez", KEPT_PIECES) or bool(family == "Albert" and self.bart_type)

    def control_tokens(self) -> set[str]:
        """The special tokens that start, end, pad or mask a text, in any common spelling."""
        named = (value for key, value in self.settings.items() if key in PRESETS["bart"])
        return {*_USUAL_SPECIAL, *PRESETS["chatml"].values(), *texts_of(list(named))}

    def added_tokens(self, ids: Mapping[str, int]) -> list[AddedToken]:
        """Those of a tokenizer.json that is made of a vocabulary with these ids."""
        named = [value for key, value in self.settings.items() if re.fullmatch(r"\w+_token|\w+_special_tokens", key)]
        special = dict.fromkeys([*_USUAL_SPECIAL, *texts_of(named)])
        listed = {**self.added, **{token: ids[token] for token in special if token in ids}}
        added = {
            token: AddedToken(id, token, normalized=token not in special, special=token in special)
            for token, id in listed.items()
        }
        for id, details in (self.settings.get("added_tokens_decoder") or {}).items():
            token = added[details["content"]] = msgspec.convert(details | {"id": int(id)}, AddedToken)
            token.special |= token.content in special
        return sorted(added.values(), key=lambda token: token.id)

    def contradiction(self, spec: Spec) -> str | None:
        """Where AutoTokenizer would not follow this tokenizer.json: a class takes only its vocabulary."""
        family, setting, model = self.family, self.settings.get, spec["model"]
        normalizer = spec.get("normalizer") or {}
        fits, values = True, Spec()  # for each setting: what the file does, and the class's default
        if family in LIKE_GPT2:
            splitting, alike = splitting_of(spec), [Splitting(), Splitting(prefix_space=True)]
            fits = not normalizer and (splitting in alike or (splitting == Splitting("marks") and not _has_marks(spec)))
            values["add_prefix_space"] = (bool(splitting and splitting.prefix_space), False)
        elif family in LIKE_BERT:
            fits = normalizer.get("type") == "BertNormalizer" and "continuing_subword_prefix" in model
            values["do_lower_case"] = (normalizer.get("lowercase"), True)
            values["strip_accents"] = (normalizer.get("strip_accents"), None)
            values["tokenize_chinese_chars"] = (normalizer.get("handle_chinese_chars"), True)
        elif self.renumbers_pieces:
            fits, steps = isinstance(model["vocab"], list), [one["type"] for one in normalizer.get("normalizers", ())]
            if family == "Albert":
                values["do_lower_case"] = ("Lowercase" in steps, True)
                values["keep_accents"] = ("StripAccents" not in steps, False)
        if not fits:
            return f'its tokenizer_class is {family}Tokenizer, and the file needs "PreTrainedTokenizerFast"'
        for key, (own, default) in values.items():
            if setting(key, default) != own:
                return f"its {key} is {json.dumps(setting(key, default))}, and the file needs {json.dumps(own)}"
        tokens = token_list_of(spec).tokens
        if len(tokens) < self.model.get("vocab_size", 0):
            added = setting("added_tokens_decoder", list(self.added))
            named = texts_of([added, setting("additional_special_tokens"), setting("extra_special_tokens")])
            if lacking := set(named).difference(tokens):
                return f"it adds the token {min(lacking)!r}, which the file lacks"
        return None

    def with_roles(self, token_list: TokenList, added: list[AddedToken]) -> TokenList:
        """The list, knowing which tokens a BART has in place of fairseq's, and which are its language tags."""
        if not self.bart_type:
            return token_list
        known, stand_ins = set(token_list.tokens), {}
        for symbol, (keys, usual) in _STAND_INS.items():
            candidates = [*texts_of([self.settings.get(key) for key in keys]), usual]
            if symbol not in known and (token := next(filter(known.__contains__, candidates), None)):
                stand_ins[token] = symbol
        matches = filter(None, (_PUBLISHED_TAG.fullmatch(token.content) for token in added))
        tags = {match[0]: match[1] or match[2] for match in matches}
        tags |= {token: language for language, token in self.settings.get("languages", {}).items() if token in known}
        return replace(token_list, stand_ins=stand_ins, tags=tags)


def _has_marks(spec: Spec) -> bool:
    """A byte-level BPE without a token for any mark or joiner gives the same ids under `marks` as under `gpt2`."""
    text = b" ".join(map(bytes_of, spec["model"]["vocab"])).decode(errors="ignore")
    return any(unicodedata.category(one).startswith("M") or one in "\u200c\u200d" for one in set(text))


def json_in(folder: Path, name: str) -> Spec:
    """Empty if there is no such file."""
    path = folder / name
    return parse_json(path.read_bytes(), path) if path.is_file() else {}


def texts_of(role: Any) -> Iterator[str]:
    """A special token is written as its text or as an object, and several as a list or an object of those."""
    if isinstance(role, str):
        yield role
    elif isinstance(role, dict) and "content" in role:
        yield role["content"]
    elif isinstance(role, list | dict):
        for one in role.values() if isinstance(role, dict) else role:
            yield from texts_of(one)
