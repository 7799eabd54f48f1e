"""Which tokens a trimmed vocabulary keeps.

A BPE reaches a token only through its two halves. If a corpus has "hugs" 5 times and "hug" 10 times, and "hugs" is
made of "hug" and "s", then "hug" is used 15 times. So a half is never rarer than the token that it makes, and keeping
the most used tokens keeps every merge that they need.

Cutting a tokenizer down to the tokens that a corpus uses. They keep their order, and get new ids without gaps.
"""

import math
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from sentencepiece import sentencepiece_model_pb2

from bart_prep.base import report
from bart_prep.base.batch import Ints
from bart_prep.base.errors import DataError, UsageError
from bart_prep.bpe.vocabulary import ALPHABET
from bart_prep.corpus.sampling import Sample
from bart_prep.settings.tokenizer_settings import TrimSettings
from bart_prep.tokenizer.byte_level import ByteLevelTokenizer
from bart_prep.tokenizer.hugging_face import HuggingFaceTokenizer
from bart_prep.tokenizer.interface import Tokenizer
from bart_prep.tokenizer.loading import load_tokenizer
from bart_prep.tokenizer.published_pieces import KeptPiecesTokenizer
from bart_prep.tokenizer.resizing import json_files, named_tokens, piece_files, usage_of
from bart_prep.tokenizer.sentence_piece import SentencePieceTokenizer
from bart_prep.tokenizer.tokenizer_json import Spec, added_tokens, merges_with_results, parse_json, token_list_of

Pair = tuple[str, str]

_ASCII = "".join(map(chr, range(0x21, 0x7F)))


class Merges:
    """`merges` gives each one's rank, halves and result. The lowest rank merges first, and of equals the leftmost."""

    def __init__(self, merges: Iterable[tuple[float, Pair, str]]) -> None:
        self._ranks: dict[Pair, tuple[float, str]] = {}
        self._ways: dict[str, list[Pair]] = defaultdict(list)
        for rank, pair, token in merges:
            self._ranks[pair] = rank, token
            self._ways[token].append(pair)

    def steps(self, token: str) -> list[str]:
        """The symbols that the token starts from, and then the result of each merge, so the token is last."""
        symbols, first_way = self._unfolded(token)
        steps = symbols[:]
        # Inside a token, the merges come in the same order whatever text is around it.
        while found := [(self._ranks[pair][0], at) for at, pair in enumerate(pairwise(symbols)) if pair in self._ranks]:
            at = min(found)[1]
            symbols[at : at + 2] = [self._ranks[symbols[at], symbols[at + 1]][1]]
            steps.append(symbols[at])
        return steps if symbols == [token] else first_way

    def _unfolded(self, token: str) -> tuple[list[str], list[str]]:
        """Its symbols, and the steps of one way to merge them."""
        symbols, steps, waiting = [], [], [[token]]
        while waiting:
            *wholes, part = path = waiting.pop()
            steps.append(part)
            if part in self._ways and part not in wholes:  # with the prefix ##, "###" can be made of itself
                waiting += [[*path, half] for half in self._ways[part][0]]
            else:
                symbols.append(part)
        return symbols[::-1], steps[::-1]


@dataclass(frozen=True)
class Kind:
    """What trimming needs to know of a model."""

    always: Collection[str]  # special tokens and bytes, and a BPE's alphabet
    merges: Merges | None = None  # of a BPE
    scores: Mapping[str, float] | None = None  # of a Unigram's ordinary pieces


def choose(tokens: Sequence[str | None], counts: Sequence[int], kind: Kind, settings: TrimSettings) -> list[int]:
    """The ids to keep, in their order."""
    ids = {token: id for id, token in enumerate(tokens) if token is not None}
    used = {token: counts[id] for token, id in ids.items() if counts[id]}
    always = ids.keys() & {*kind.always, *(_unigram_needs(kind.scores, used) if kind.scores else ())}
    steps: Callable[[str], list[str]] = kind.merges.steps if kind.merges else lambda token: [token]
    uses: dict[str, float] = defaultdict(float)
    for token, count in (used | dict.fromkeys(always, math.inf)).items():
        for step in steps(token):
            uses[step] += count
    uses = {token: count for token, count in uses.items() if token in ids and count >= settings.min_count}

    size, smallest = settings.vocab_size or len(uses), sum(count == math.inf for count in uses.values())
    if size < smallest:
        raise UsageError(
            f"--vocab-size {size} is smaller than the special tokens and the alphabet, which always stay. "
            f"Ask for at least {smallest}."
        )
    best = list(uses)
    if size < len(best):  # of equally used tokens, the halves come before what they make
        best.sort(key=lambda token: (-uses[token], len(steps(token)), ids[token]))
    return sorted(ids[token] for token in best[:size])


def _unigram_needs(scores: Mapping[str, float], used: Iterable[str]) -> set[str]:
    """Single characters spell what the dropped pieces did. The extreme scores set those of unknown and added text."""
    return {*_ASCII, *"".join(used), min(scores, key=scores.__getitem__), max(scores, key=scores.__getitem__)}


_BYTE_PIECES = [f"<0x{byte:02X}>" for byte in range(256)]


@dataclass(frozen=True)
class Trimmed:
    files: dict[str, bytes]
    tokenizer: Tokenizer  # the new one
    old_ids: Ints  # by new id. Both are the tokenizers' own ids, not fairseq's.
    entries_before: int
    entries_after: int
    characters: int
    tokens_before: int
    tokens_after: int

    @property
    def chars_per_token_before(self) -> float:
        return self.characters / max(self.tokens_before, 1)

    @property
    def chars_per_token_after(self) -> float:
        return self.characters / max(self.tokens_after, 1)


def trim_tokenizer(old: Tokenizer, sample: Sample, settings: TrimSettings, *, keep: Collection[str] = ()) -> Trimmed:
    """`keep` names more tokens that must stay. Nothing is written."""
    tokens, kind = old.token_list.tokens, _kind_of(old)
    [before] = usage_of(sample, old)
    kept = choose(tokens, before.counts.tolist(), replace(kind, always={*kind.always, *old.special, *keep}), settings)
    files = _files(old, kept)
    new = _loaded(files, old.path)
    [after] = usage_of(sample, new)
    if settings.vocab_size is None and settings.min_count == 1 and (after.counts != before.counts[kept]).any():
        report.warn(f"The trimmed tokenizer cuts some of the corpus otherwise than {old.path} does.")
    entries = sum(token is not None for token in tokens)
    return Trimmed(files, new, np.array(kept), entries, len(kept), before.characters, before.tokens, after.tokens)


def trimmed_file_names(old: Tokenizer) -> list[str]:
    always = {*_kind_of(old).always, *old.special}
    return list(_files(old, [id for id, token in enumerate(old.token_list.tokens) if token in always]))


def _kind_of(old: Tokenizer) -> Kind:
    if isinstance(old, SentencePieceTokenizer):
        if old.model.trainer_spec.model_type in (old.model.trainer_spec.BPE, old.model.trainer_spec.UNIGRAM):
            return _kind_of_pieces(old.model)
    elif isinstance(old, ByteLevelTokenizer | HuggingFaceTokenizer) and (
        "merges" in old.spec["model"] or isinstance(old.spec["model"]["vocab"], list)
    ):
        return _kind_of_json(old.spec, old.path)
    if isinstance(old, KeptPiecesTokenizer):
        raise DataError(f"{old.path} cannot be trimmed: BARTpho's dict.txt has trimmed it already. Use it as it is.")
    raise DataError(f"{old.path} cannot be trimmed, because its model is neither BPE nor Unigram. Give one that is.")


def _kind_of_pieces(model: Any) -> Kind:
    scores = {one.piece: one.score for one in model.pieces if one.type == one.NORMAL}
    others = {one.piece: one.score for one in model.pieces if one.type != one.NORMAL}
    if model.trainer_spec.model_type == model.trainer_spec.UNIGRAM:
        return Kind({"▁", *others}, scores=scores)
    alphabet = [] if model.trainer_spec.byte_fallback else [piece for piece in scores if len(piece) == 1]
    unused = {one.piece: one.score for one in model.pieces if one.type == one.UNUSED}  # merged, and then taken apart
    return Kind({"▁", *others, *alphabet}, Merges(_cuts(scores | unused)))


def _cuts(scores: dict[str, float]) -> Iterator[tuple[float, Pair, str]]:
    """SentencePiece joins any two neighbours that spell a piece. A character need not be a piece for that."""
    for piece, score in scores.items():
        for cut in range(1, len(piece)):
            if all(len(half) == 1 or half in scores for half in (piece[:cut], piece[cut:])):
                yield -score, (piece[:cut], piece[cut:]), piece


def _kind_of_json(spec: Spec, path: Path) -> Kind:
    model = spec["model"]
    always = {"▁", *_BYTE_PIECES, *(token.content for token in added_tokens(spec)), *named_tokens(spec, path)}
    if "merges" not in model:
        return Kind(
            {*always, *(ALPHABET if "ByteLevel" in str(spec.get("pre_tokenizer")) else "")}, scores=dict(model["vocab"])
        )
    if not (model.get("byte_fallback") and set(_BYTE_PIECES) <= model["vocab"].keys()):
        prefix, suffix = (
            re.escape(model.get(key) or "") for key in ("continuing_subword_prefix", "end_of_word_suffix")
        )
        always.update(filter(re.compile(f"(?:{prefix})?.(?:{suffix})?", re.DOTALL).fullmatch, model["vocab"]))
    return Kind(always, Merges((rank, pair, token) for rank, (pair, token) in enumerate(merges_with_results(model))))


def _files(old: Tokenizer, kept: Sequence[int]) -> dict[str, bytes]:
    tokens = [old.token_list.tokens[id] or "" for id in kept]
    if not isinstance(old, SentencePieceTokenizer):
        assert isinstance(old, ByteLevelTokenizer | HuggingFaceTokenizer)
        return _json_files(old.spec, old.path, tokens)
    # Loading has made the special pieces control symbols, so the file is read again.
    files = piece_files(sentencepiece_model_pb2.ModelProto.FromString(old.path.read_bytes()), old.path.stem, kept)
    twin = old.path.with_name("tokenizer.json")  # train-tokenizer writes one for AutoTokenizer, with the same ids
    if old.path.match("spm.*.model") and twin.is_file():
        spec = parse_json(twin.read_bytes(), twin)
        if token_list_of(spec).tokens == old.token_list.tokens:
            files |= _json_files(spec, twin, tokens)
    return files


def _json_files(spec: Spec, path: Path, tokens: Sequence[str]) -> dict[str, bytes]:
    model, ids = spec["model"], {token: id for id, token in enumerate(tokens)}
    if "merges" in model:
        merges = [pair for pair, token in merges_with_results(model) if ids.keys() >= {*pair, token}]
        return json_files(spec, path, ids, {"vocab": ids, "merges": merges})
    scores, unknown = dict(model["vocab"]), model.get("unk_id")
    # Tokens that are only added ones follow the model's, where `tokenizers` numbers them in their order.
    vocab = [[token, scores[token]] for token in tokens if token in scores]
    return json_files(spec, path, ids, {"vocab": vocab, "unk_id": unknown and ids[model["vocab"][unknown][0]]})


def _loaded(files: dict[str, bytes], path: Path) -> Tokenizer:
    name, content = next(iter(files.items()))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content)
        tokenizer = load_tokenizer(Path(folder, name))
    tokenizer.path = path
    return tokenizer
