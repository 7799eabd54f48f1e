"""Training a SentencePiece model whose ids are fairseq's."""

import io
import re
import sys
import tempfile
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from bart_prep.base import report
from bart_prep.base.batch import TextBatch
from bart_prep.base.errors import DataError
from bart_prep.corpus.sampling import Sample
from bart_prep.settings.training import TrainSettings
from bart_prep.tokenizer.kinds.interface import CONTROL_TOKENS

_THREADS = 8  # fixed, since the model depends on it
_LONGEST_LINE = 4000  # the trainer leaves out lines over 4,192 bytes
_LEFT_OUT = re.compile("\n|▅".encode())  # and lines that hold U+2585


def train_with_sentencepiece(sample: Sample, settings: TrainSettings) -> tuple[dict[str, bytes], int]:
    """The model's files, and its size."""
    batches = list(sample.in_order("Reading the sample", _lines))  # the trainer holds it all anyway
    sample.require_text()
    written = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch, report.progress("Training SentencePiece", 1):
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=(line for batch in batches for line in batch.to_bytes()),
                model_writer=written,
                model_type=settings.model_type,
                vocab_size=settings.vocab_size,
                hard_vocab_limit=False,
                **dict(zip(["bos_id", "pad_id", "eos_id", "unk_id"], range(4), strict=True)),
                control_symbols=["<mask>", *(one for one in settings.special_token if one not in CONTROL_TOKENS)],
                byte_fallback=True,
                remove_extra_whitespaces=False,
                allow_whitespace_only_pieces=True,
                **_normalization(settings.normalize, Path(scratch)),
                train_extremely_large_corpus=sample.text_bytes > 10**9,
                num_threads=_THREADS,
                minloglevel=2,
            )
        except (RuntimeError, ValueError, OSError) as error:
            raise _refusal(str(error), settings) from None
    model = sentencepiece_model_pb2.ModelProto.FromString(written.getvalue())
    model.normalizer_spec.ClearField("normalization_rule_tsv")  # a path, which would make each run's bytes differ
    for piece in model.pieces:  # sums of such scores are exact, so an exported tokenizer breaks ties as this one does
        piece.score = round(piece.score * 256) / 256
    vocab = "".join(f"{piece.piece}\t{piece.score:g}\n" for piece in model.pieces).encode()
    stem = f"spm.{settings.model_type}"
    return {f"{stem}.model": model.SerializeToString(), f"{stem}.vocab": vocab}, len(model.pieces)


def _lines(batch: TextBatch) -> TextBatch:
    return TextBatch.of(part for text in batch.to_bytes() for line in _LEFT_OUT.split(text) for part in _parts(line))


def _parts(line: bytes) -> Iterator[bytes]:
    """Cut at spaces where there are any; the trainer puts one back before each part."""
    start = 0
    while len(line) - start > _LONGEST_LINE:
        cut = line.rfind(b" ", start + 1, start + _LONGEST_LINE)
        if cut < 0:
            cut = start + _LONGEST_LINE
            while line[cut] & 0xC0 == 0x80:
                cut -= 1
        yield line[start:cut]
        start = cut + (line[cut] == 0x20)
    if start < len(line):
        yield line[start:]


def _normalization(normalize: str, scratch: Path) -> dict[str, Any]:
    if normalize != "nfc":
        return {"normalization_rule_name": "identity" if normalize == "none" else "nfkc"}
    # The library comes with no rules for NFC. These map each way of spelling a composed character to it.
    rules = {}
    for code in range(0x80, sys.maxunicode + 1):
        decomposed = unicodedata.normalize("NFD", chr(code))
        if decomposed != chr(code):
            for spelling in (chr(code), *_spellings(decomposed)):
                if (composed := unicodedata.normalize("NFC", spelling)) != spelling:
                    rules[spelling] = composed
    lines = ("\t".join(" ".join(f"{ord(one):X}" for one in side) for side in rule) for rule in sorted(rules.items()))
    (scratch / "nfc.tsv").write_text("\n".join(lines) + "\n")
    return {"normalization_rule_tsv": str(scratch / "nfc.tsv")}


def _spellings(decomposed: str) -> Iterator[str]:
    """The marks in either order, and any number of them composed already."""
    for order in (decomposed, decomposed[0] + decomposed[:0:-1]):
        for done in range(1, len(order) + 1):
            yield unicodedata.normalize("NFC", order[:done]) + order[done:]


def _refusal(message: str, settings: TrainSettings) -> DataError:
    if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", message):
        return DataError(
            f"--vocab-size {settings.vocab_size} is smaller than SentencePiece's alphabet for this corpus: its "
            f"characters, the 256 bytes and the special tokens. Ask for at least {needed[1]}."
        )
    return DataError(f"SentencePiece could not train on this corpus: {' '.join(message.split())}")
