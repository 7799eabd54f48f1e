"""How often a sample of text uses each token.

The files of a tokenizer that is an old one in all but its vocabulary.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from bart_prep.base.batch import Ints, TextBatch
from bart_prep.base.workers import PerThread
from bart_prep.corpus.sampling import Sample
from bart_prep.tokenizer import tokenizer_json
from bart_prep.tokenizer.auto_tokenizer import TAGGED_CLASS, Declared, json_in
from bart_prep.tokenizer.byte_level import obstacle
from bart_prep.tokenizer.interface import Tokenizer
from bart_prep.tokenizer.loading import files_of
from bart_prep.tokenizer.published_pieces import albert_options
from bart_prep.tokenizer.tokenizer_json import AddedToken, Spec


@dataclass(frozen=True)
class Usage:
    characters: int
    counts: Ints  # by id

    @property
    def tokens(self) -> int:
        return int(self.counts.sum())


def usage_of(sample: Sample, *tokenizers: Tokenizer) -> list[Usage]:
    """One for each tokenizer, from one reading of the sample."""
    encoders = [tokenizer.encoder() for tokenizer in tokenizers]
    sizes = [len(tokenizer.token_list.tokens) for tokenizer in tokenizers]
    totals = PerThread(lambda: [np.zeros(size, np.int64) for size in (1, *sizes)])

    def count(batch: TextBatch) -> None:
        characters, *counts = totals.get()
        characters += batch.count_characters()
        for encode, uses in zip(encoders, counts, strict=True):
            uses += np.bincount(encode(batch, None).ids, minlength=len(uses))

    sample.feed("Counting tokens", count)
    sample.require_text()
    characters, *counts = (np.sum(column, axis=0) for column in zip(*totals.drain(), strict=True))
    return [Usage(int(characters[0]), uses) for uses in counts]


MASK = "<mask>"


def json_files(old: Spec, path: Path, ids: dict[str, int], model: Spec) -> dict[str, bytes]:
    """`old` is the tokenizer at `path`, and `model` has what changes in its model. `ids` includes the added tokens."""
    added = [msgspec.structs.replace(token, id=ids[token.content]) for token in tokenizer_json.added_tokens(old)]
    gains_mask = MASK in ids and MASK not in tokenizer_json.token_list_of(old).tokens
    if gains_mask:
        added.append(AddedToken(ids[MASK], MASK, special=True))
    spec = old | {"added_tokens": msgspec.to_builtins(added), "model": old["model"] | model}
    spec |= {key: _renumbered(old[key], ids) for key in ("post_processor", "padding") if key in old}

    companions, declared = files_of(path), Declared.beside(path)
    config = json_in(path.parent, "tokenizer_config.json") if "tokenizer_config.json" in companions else {}
    if declared.family in ("MBart", "MBart50", "Albert"):  # the new folder may lack the config.json that says this
        config = {"tokenizer_class": f"{declared.family}Tokenizer"} | config
        config |= albert_options(declared) if declared.family == "Albert" and path.suffix == ".model" else {}
        config |= {"made_for": declared.bart_type} if declared.bart_type else {}
    if "tokenizer_class" not in config:  # a model's folder leaves that to its config.json
        presets = (preset.items() for preset in reversed(tokenizer_json.PRESETS.values()))
        roles = {role: token for preset in presets for role, token in preset if token in ids}
        prefix_space = b'"add_prefix_space":true' in msgspec.json.encode(old.get("pre_tokenizer"))
        prefix_space |= (tokenizer_json.splitting_of(old) or tokenizer_json.Splitting()).prefix_space
        config = tokenizer_json.new_config(roles, [one.content for one in added if one.special], prefix_space) | config
    if gains_mask and not config.get("mask_token"):
        config["mask_token"] = MASK
    if (splitting := tokenizer_json.splitting_of(old)) and splitting.pretokenizer != "gpt2":
        config["tokenizer_class"] = "PreTrainedTokenizerFast"  # BART's class would put GPT-2's pattern back
    if listed := config.get("added_tokens_decoder"):
        config["added_tokens_decoder"] = {
            str(ids[one["content"]]): one for one in listed.values() if one["content"] in ids
        }
    if obstacle(old):
        content = {"tokenizer.json": spec, "tokenizer_config.json": config}
        files = {name: f"{json.dumps(one, indent=2, ensure_ascii=False)}\n".encode() for name, one in content.items()}
    else:
        files = tokenizer_json.byte_level_files(spec, config)
    unchanged = companions.keys() & {"special_tokens_map.json", TAGGED_CLASS}
    return files | {name: companions[name].read_bytes() for name in sorted(unchanged)}


def named_tokens(spec: Spec, path: Path) -> set[str]:
    """The tokens that a tokenizer.json's framing, padding and configuration name."""
    beside = (
        one for name, one in files_of(path).items() if name in ("tokenizer_config.json", "special_tokens_map.json")
    )
    configs = [tokenizer_json.parse_json(one.read_bytes(), one) for one in beside]
    return set(_tokens_in([configs, spec.get("post_processor"), spec.get("padding")], ""))


def _tokens_in(value: Any, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _tokens_in(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _tokens_in(item, key)
    elif isinstance(value, str) and key.endswith(("token", "tokens", "content", "sep", "cls")):
        yield value


def _renumbered(step: Spec | None, ids: Mapping[str, int]) -> Spec | None:
    """A post-processor or the padding. Both give tokens by their text and by their id."""
    if not step:
        return step
    step = dict(step)
    if "processors" in step:
        step["processors"] = [_renumbered(one, ids) for one in step["processors"]]
    for key in step.keys() & {"sep", "cls"}:
        step[key] = [step[key][0], ids.get(*step[key])]
    if "special_tokens" in step:
        step["special_tokens"] = {
            name: one | {"ids": list(map(ids.get, one["tokens"], one["ids"]))}
            for name, one in step["special_tokens"].items()
        }
    if "pad_token" in step:
        step["pad_id"] = ids.get(step["pad_token"], step["pad_id"])
    return step


def piece_files(model: Any, stem: str, kept: Sequence[int]) -> dict[str, bytes]:
    """A SentencePiece model with only the pieces that had these ids."""
    smaller = type(model)()
    for name in ("trainer_spec", "normalizer_spec", "denormalizer_spec"):  # and no self-test, which would fail
        if model.HasField(name):
            getattr(smaller, name).CopyFrom(getattr(model, name))
    smaller.pieces.extend(model.pieces[id] for id in kept)
    smaller.trainer_spec.vocab_size = len(kept)
    for name in ("unk_id", "bos_id", "eos_id", "pad_id"):
        if (id := getattr(model.trainer_spec, name)) in kept:
            setattr(smaller.trainer_spec, name, kept.index(id))
    vocab = "".join(f"{piece.piece}\t{piece.score:g}\n" for piece in smaller.pieces)
    return {f"{stem}.model": smaller.SerializeToString(), f"{stem}.vocab": vocab.encode()}
