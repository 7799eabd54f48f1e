"""One tokenizer's pass over the text. It keeps a count for each token, and nothing that grows with the text.

Tokens that no text is encoded to, such as BERT's `[unused1]`, or a BPE token that another merge always forestalls.

Each token's own text is encoded, alone and then between characters that might let it stand by itself. That goes
through the normalizer, the pre-tokenizer and the model alike, whatever their kind.

A BPE at a smaller size. Training is greedy, so leaving out the last merges gives what stopping earlier would.

What `compare` reports of a tokenizer, worked out from its counts.
"""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from bart_prep.base import report
from bart_prep.base.batch import Ids, Ints, TextBatch
from bart_prep.base.errors import DataError
from bart_prep.base.workers import Workers
from bart_prep.corpus.files import InputFile
from bart_prep.corpus.read_counts import ReadCounts, total_counts
from bart_prep.corpus.reader import Reader
from bart_prep.settings.corpus_settings import ReadSettings
from bart_prep.settings.tokenizer_settings import CompareSettings
from bart_prep.tokenizer.byte_level import ByteLevelTokenizer
from bart_prep.tokenizer.hugging_face import HuggingFaceTokenizer
from bart_prep.tokenizer.interface import Encode, Tokenizer
from bart_prep.tokenizer.sentence_piece import SentencePieceTokenizer
from bart_prep.tokenizer.tokenizer_json import added_tokens, merges_with_results

_OPENING_DOCUMENTS = 200


@dataclass
class TokenUse:
    uses: Ints  # by token id
    totals: Counter[str] = field(default_factory=Counter)  # characters, words and round_trip_failures
    tally: ReadCounts = field(default_factory=total_counts)
    opening: list[str] = field(default_factory=list)  # the first documents


def count_text(
    tokenizer: Tokenizer,
    encode: Encode,
    sources: Sequence[InputFile],
    reading: ReadSettings,
    workers: Workers,
    advance: report.Advance,
) -> TokenUse:
    def work(batch: TextBatch) -> tuple[Ids, dict[str, int], list[str]]:
        encoded, texts = encode(batch, None), batch.to_strings()
        decoded = map(tokenizer.decode, encoded.to_lists())
        totals = {
            "characters": batch.count_characters(),
            "words": sum(len(text.split()) for text in texts),
            # The space that --add-prefix-space puts before a document is no loss.
            "round_trip_failures": sum(
                back not in (text, " " + text) for back, text in zip(decoded, texts, strict=True)
            ),
        }
        return encoded.ids, totals, texts[:_OPENING_DOCUMENTS]

    counts = TokenUse(np.zeros(len(tokenizer.token_list.tokens), np.int64))
    readers = [Reader(source, reading, workers, advance) for source in sources]
    for reader in readers:
        for ids, totals, texts in reader.map(lambda documents: work(documents.texts)):
            counts.uses += np.bincount(ids, minlength=len(counts.uses))
            counts.totals.update(totals)
            counts.opening += texts[: _OPENING_DOCUMENTS - len(counts.opening)]
    counts.tally = total_counts(reader.counts for reader in readers)
    counts.tally.require_text(sources)
    return counts


_NEVER_IN_UTF8 = frozenset([0xC0, 0xC1, *range(0xF5, 0x100)])
_NEIGHBOURS_A_CLASS = 8


def unreachable_ids(tokenizer: Tokenizer, encode: Encode, seen: NDArray[np.bool_]) -> list[int]:
    """Special tokens are not among them. A part of a character cannot be tried alone, and passes if UTF-8 allows it."""
    texts: dict[int, str] = {}
    impossible = []
    for id, (token, surface) in enumerate(zip(tokenizer.token_list.tokens, tokenizer.surfaces(), strict=True)):
        if token is None or token in tokenizer.special:
            continue
        try:
            texts[id] = surface.decode()
        except UnicodeDecodeError:
            if not _NEVER_IN_UTF8.isdisjoint(surface):
                impossible.append(id)
    reached, left = seen.copy(), list(texts)
    for before, after in _contexts(list(texts.values())):
        left = [id for id in left if not reached[id]]
        for piece in TextBatch.of(before + texts[id] + after for id in left).split_by_size(1 << 16):
            with suppress(DataError):  # a model with no unknown token refuses what it cannot spell
                reached[encode(piece, None).ids] = True
    return sorted(impossible + [id for id in left if not reached[id]])


def _contexts(texts: Sequence[str]) -> Iterator[tuple[str, str]]:
    """What to put before and after a token: letters, numbers and signs from all over the tokenizer's alphabet."""
    yield "", ""
    alphabet = sorted({text.strip() for text in texts if len(text.strip()) == 1}, reverse=True)
    for classes in ("L", "N", "PS"):
        characters = [character for character in alphabet if unicodedata.category(character)[0] in classes]
        for character in characters[:: max(1, len(characters) // _NEIGHBOURS_A_CLASS)]:
            yield from ((character, ""), ("", character), (character, character))


def size_of(tokenizer: Tokenizer) -> int:
    return sum(token is not None for token in tokenizer.token_list.tokens)


def learned_tokens(tokenizer: Tokenizer) -> list[str]:
    """The tokens that merges made, the earliest first. A model that is no BPE has none."""
    if isinstance(tokenizer, SentencePieceTokenizer):
        model = tokenizer.model
        if model.trainer_spec.model_type != model.trainer_spec.BPE:
            return []
        merged = [piece for piece in model.pieces if piece.type == piece.NORMAL and len(piece.piece) > 1]
        return [piece.piece for piece in sorted(merged, key=lambda piece: -piece.score)]
    if isinstance(tokenizer, ByteLevelTokenizer | HuggingFaceTokenizer) and "merges" in tokenizer.spec["model"]:
        added = {token.content for token in added_tokens(tokenizer.spec)}
        made = dict.fromkeys(token for _, token in merges_with_results(tokenizer.spec["model"]))
        return [token for token in made if token not in added]
    return []


def shrunk(tokenizer: Tokenizer, size: int) -> Tokenizer:
    """The BPE with `size` tokens: fewer than it has, and no fewer than it has without `learned_tokens`."""
    dropped = set(learned_tokens(tokenizer)[size - size_of(tokenizer) :])
    if isinstance(tokenizer, SentencePieceTokenizer):
        smaller = type(tokenizer.model)()
        smaller.CopyFrom(tokenizer.model)
        smaller.ClearField("pieces")
        smaller.pieces.extend(piece for piece in tokenizer.model.pieces if piece.piece not in dropped)
        return SentencePieceTokenizer(smaller.SerializeToString(), tokenizer.path, tokenizer.digest)
    assert isinstance(tokenizer, ByteLevelTokenizer | HuggingFaceTokenizer)
    model = tokenizer.spec["model"]
    vocab = {token: id for token, id in model["vocab"].items() if token not in dropped}
    merges = [merge for merge, result in merges_with_results(model) if dropped.isdisjoint((*merge, result))]
    spec = tokenizer.spec | {"model": model | {"vocab": vocab, "merges": merges}}
    if isinstance(tokenizer, ByteLevelTokenizer):
        return ByteLevelTokenizer(spec, tokenizer.path, tokenizer.digest)
    return HuggingFaceTokenizer(spec, tokenizer.path, tokenizer.digest, "its full size needs that")


RENYI_ORDER = 2.5
RARE_BELOW = 10
LONGEST = 16  # bytes; the histogram's last bar also holds the longer tokens
_SAMPLES = 3
_SAMPLE_CHARACTERS = range(60, 161)


@dataclass(frozen=True, kw_only=True)
class TokenizerMetrics:
    """One tokenizer, at one size, on one text. Line ends, `<s>` and `</s>` are not counted. Shares are from 0 to 1."""

    tokenizer: str  # as it was named
    vocab_size: int
    documents: int
    characters: int
    bytes: int
    words: int  # separated by white space
    tokens: int
    chars_per_token: float
    bytes_per_token: float
    tokens_per_word: float
    vocab_used_share: float
    rare_tokens: int  # entries that the text uses 1 to 9 times
    unreachable_tokens: int
    unknown_rate: float
    round_trip_failures: int  # documents
    multiword_vocab_share: float
    multiword_token_share: float
    renyi_efficiency: float
    renyi_order: float
    model_width: int
    embedding_parameters: int
    bits_per_char: float | None
    bits_per_byte: float | None
    token_lengths: list[int]  # the text's tokens of 1, 2, ... and of 16 or more bytes, without the unknown ones
    samples: list[list[str]]  # each sample's tokens; a part of a character is spelled as in \xe4


def metrics_of(
    name: str, tokenizer: Tokenizer, encode: Encode, counts: TokenUse, settings: CompareSettings, loss: float | None
) -> TokenizerMetrics:
    uses, size, surfaces = counts.uses, size_of(tokenizer), tokenizer.surfaces()
    tokens, characters, text_bytes = int(uses.sum()), counts.totals["characters"], counts.tally.text_bytes
    if not tokens:
        raise DataError(f"{name} makes no token of this text: it leaves all of it out. Give other text.")
    known = uses.copy()
    if tokenizer.token_list.unknown is not None:
        known[tokenizer.token_list.tokens.index(tokenizer.token_list.unknown)] = 0
    spanning = np.array([len(surface.decode(errors="replace").split()) > 1 for surface in surfaces])
    lengths = np.clip([len(surface) for surface in surfaces], 1, LONGEST)
    bits = None if loss is None else tokens * loss / (1 if settings.loss_base == "2" else math.log(2))
    samples = encode(TextBatch.of(settings.sample or _choose_samples(counts.opening)), None).to_lists()
    return TokenizerMetrics(
        tokenizer=name,
        vocab_size=size,
        documents=counts.tally.documents,
        characters=characters,
        bytes=text_bytes,
        words=counts.totals["words"],
        tokens=tokens,
        chars_per_token=characters / tokens,
        bytes_per_token=text_bytes / tokens,
        tokens_per_word=tokens / max(counts.totals["words"], 1),
        vocab_used_share=int(np.count_nonzero(uses)) / size,
        rare_tokens=int(np.count_nonzero((uses > 0) & (uses < RARE_BELOW))),
        unreachable_tokens=len(unreachable_ids(tokenizer, encode, uses > 0)),
        unknown_rate=(tokens - int(known.sum())) / tokens,
        round_trip_failures=counts.totals["round_trip_failures"],
        multiword_vocab_share=int(spanning.sum()) / size,
        multiword_token_share=int(uses[spanning].sum()) / tokens,
        renyi_efficiency=_renyi_efficiency(uses, size),
        renyi_order=RENYI_ORDER,
        model_width=settings.model_width,
        embedding_parameters=size * settings.model_width,
        bits_per_char=None if bits is None else bits / characters,
        bits_per_byte=None if bits is None else bits / text_bytes,
        token_lengths=[int(known[lengths == length].sum()) for length in range(1, LONGEST + 1)],
        samples=[[surfaces[id].decode(errors="backslashreplace") for id in ids] for ids in samples],
    )


def _renyi_efficiency(uses: Ints, size: int) -> float:
    """The Rényi entropy of the tokens, over that of a vocabulary whose entries are all used equally often."""
    entropy = abs(math.log(float(np.sum((uses / uses.sum()) ** RENYI_ORDER)))) / (RENYI_ORDER - 1)
    return entropy / math.log(max(size, 2))


def _choose_samples(documents: Sequence[str]) -> list[str]:
    """The first, last and middle of those that are about a sentence long, else of all, cut short."""
    fitting = [document for document in documents if len(document) in _SAMPLE_CHARACTERS] or documents
    rows = sorted({(len(fitting) - 1) * step // (_SAMPLES - 1) for step in range(_SAMPLES)})
    return [fitting[row][: _SAMPLE_CHARACTERS[-1]] for row in rows]
