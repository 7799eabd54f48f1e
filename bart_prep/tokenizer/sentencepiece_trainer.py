"""The memory that SentencePiece's trainer needs, from measurements on text with and without spaces.

It varies twofold with the text. So a sample is refused only where the low estimate does not fit, and the smaller
sample that is named fits by the high one.

Training a SentencePiece model whose ids are fairseq's.
"""

import json
import math
import os
import re
import resource
import select
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sentencepiece import sentencepiece_model_pb2

from bart_prep.base import report
from bart_prep.base.batch import TextBatch
from bart_prep.base.errors import DataError
from bart_prep.base.report import format_size
from bart_prep.base.workers import Workers, memory_limit
from bart_prep.bpe.word_counting import WordCounter, too_large
from bart_prep.corpus.sampling import TrainingText
from bart_prep.settings.tokenizer_settings import TrainSettings
from bart_prep.tokenizer.interface import CONTROL_TOKENS
from bart_prep.tokenizer.piece_models import alphabet_refusal, files_of_model, nfc_rules

_START = 250e6  # for both processes, before any text
_SUFFIX_ARRAY_TEXT = 400e6  # Unigram's suffix arrays take 13 bytes a byte, for about this much of the text at a time


class MemoryBudget:
    def __init__(self, model_type: str) -> None:
        self._unigram, self._limit = model_type == "unigram", memory_limit()
        self._text = 0
        self._distinct = 0  # the bytes of the distinct words, or an upper bound

    def held(self, batches: Iterable[TextBatch]) -> deque[TextBatch]:
        """The batches, unless the trainer is sure to run out of memory on them."""
        kept: deque[TextBatch] = deque()
        for batch in batches:
            self._text = self._distinct = self._text + len(batch.data)
            kept.append(batch)
            if 2 * self._text > self._limit:  # too much for either model; the rest is only measured
                kept.clear()
        if kept and not self._unigram and self._most(1) > self._limit:
            self._distinct = _distinct_bytes(kept) or self._distinct
        if self._least() > self._limit:
            raise self.refusal(f"needs at least {format_size(self._least())} of memory")
        return kept

    def refusal(self, problem: str) -> DataError:
        shares = (0.95**step for step in range(5, 400))
        share = next((share for share in shares if self._most(share) <= self._limit), 0)
        return too_large(
            f"On {format_size(self._text)} of text, SentencePiece's trainer {problem}",
            share * self._text,
            ", or use --backend builtin, which needs less",
        )

    def _least(self) -> float:
        return 2 * self._text + (13 * min(self._text, _SUFFIX_ARRAY_TEXT) if self._unigram else 30 * self._distinct)

    def _most(self, share: float) -> float:
        """For that share of the sample. A quarter of a text has at most about half its distinct words."""
        distinct = min(self._text * share, self._distinct * math.sqrt(share))
        return _START + (24 * self._text * share if self._unigram else 3 * self._text * share + 70 * distinct)


def _distinct_bytes(batches: Iterable[TextBatch]) -> int | None:
    """None if even counting them takes too much memory."""
    counter = WordCounter(pretokenizer="marks")
    try:
        for batch in batches:
            counter.add(batch)
    except DataError:
        return None
    with Workers(1) as workers:
        return len(counter.finish(workers).words.data)


_THREADS = 8  # fixed, since the model depends on it
_LONGEST_LINE = 4000  # the trainer leaves out lines over 4,192 bytes
_LEFT_OUT = re.compile("\n|▅".encode())  # and lines that hold U+2585
# How far the training has come, in percent, at these lines of the library's log. Merging or pruning takes the rest.
_STAGES = {"Normalizing sentences": 2, "Done! preprocessed": 10, "Initialized": 20, "Tokenizing input": 20}
_OUT_OF_MEMORY = re.compile(
    "MemoryError|bad_alloc|[Cc]annot allocate|temporarily unavailable|terminate called recursively"
)
_PREPARED = max(_STAGES.values())


def train_with_sentencepiece(sample: TrainingText, settings: TrainSettings) -> tuple[dict[str, bytes], int]:
    """The model's files, and its size."""
    budget = MemoryBudget(settings.model_type)
    batches = budget.held(sample.in_order("Reading the sample", _lines))
    sample.require_text()
    with tempfile.TemporaryDirectory() as scratch:
        options = {
            "model_type": settings.model_type,
            "vocab_size": settings.vocab_size,
            "hard_vocab_limit": False,
            **dict(zip(["bos_id", "pad_id", "eos_id", "unk_id"], range(4), strict=True)),
            "control_symbols": ["<mask>", *(one for one in settings.special_token if one not in CONTROL_TOKENS)],
            "byte_fallback": True,
            "remove_extra_whitespaces": False,
            "allow_whitespace_only_pieces": True,
            **_normalization(settings.normalize, Path(scratch)),
            "train_extremely_large_corpus": sample.text_bytes > 10**9,
            "num_threads": _THREADS,
        }
        Path(scratch, "options.json").write_text(json.dumps(options))
        with report.progress("Training SentencePiece", 100) as advance:
            status, log_end = _run(scratch, batches, _Progress(settings.vocab_size, advance))
            if status:
                raise _refusal(status, log_end, budget, settings)
        model = sentencepiece_model_pb2.ModelProto.FromString(Path(scratch, "model").read_bytes())
    model.normalizer_spec.ClearField("normalization_rule_tsv")  # a path, which would make each run's bytes differ
    return files_of_model(model, settings), len(model.pieces)


def _run(folder: str, batches: deque[TextBatch], progress: "_Progress") -> tuple[int, list[str]]:
    """The exit status, and the log's last lines. Each batch is freed once the trainer has its own copy."""
    command, env = [sys.executable, str(Path(__file__).with_name("sentencepiece_process.py")), folder], dict(os.environ)
    if resource.getrlimit(resource.RLIMIT_AS)[0] > 0:  # malloc would reserve 64 MB of that limit for each thread
        env.setdefault("MALLOC_ARENA_MAX", "1")
    log_end: deque[str] = deque(maxlen=_THREADS)  # each may have its say
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, env=env) as process:
        assert process.stdin and process.stderr
        try:
            with suppress(BrokenPipeError), process.stdin:
                while batches:
                    process.stdin.write(batches.popleft().join(b"\n").data)
            for line in _log_lines(process.stderr.fileno()):
                progress.show(line)
                log_end.extend(filter(None, [line]))
        except BaseException:
            process.kill()
            raise
    return process.returncode, list(log_end)


def _log_lines(log: int) -> Iterator[str]:
    """With an empty one for each second of silence."""
    unfinished = b""
    while True:
        if not select.select([log], [], [], 1)[0]:
            yield ""
        elif more := os.read(log, 1 << 16):
            *lines, unfinished = (unfinished + more).split(b"\n")
            yield from (line.decode(errors="replace").strip() for line in lines)
        else:
            return


class _Progress:
    def __init__(self, vocab_size: int, advance: report.Advance) -> None:
        self._wanted, self._advance, self._seeds, self._shown = vocab_size, advance, 0, 0

    def show(self, line: str) -> None:
        more = max(self._percent(line) - self._shown, 0)
        self._shown += more
        self._advance(more)

    def _percent(self, line: str) -> int:
        """The percentage that a line of the log shows, or 0."""
        if merged := re.search(r"Merged: freq=\d+ merges=(\d+)", line):
            done = int(merged[1]) / self._wanted
        elif left := re.search(r"EM sub_iter=0 size=(\d+)", line):  # each round drops the same share of the pieces
            self._seeds = self._seeds or int(left[1])
            done = math.log(self._seeds / int(left[1])) / math.log(max(self._seeds / self._wanted, 2))
        else:
            return next((percent for stage, percent in _STAGES.items() if stage in line), 0)
        return min(_PREPARED + int((100 - _PREPARED) * done), 99)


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
    lines = ("\t".join(" ".join(f"{ord(one):X}" for one in side) for side in rule) for rule in nfc_rules())
    (scratch / "nfc.tsv").write_text("\n".join(lines) + "\n")
    return {"normalization_rule_tsv": str(scratch / "nfc.tsv")}


def _refusal(status: int, log_end: list[str], budget: MemoryBudget, settings: TrainSettings) -> DataError:
    last_line = log_end[-1] if log_end else ""
    if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", last_line):
        return alphabet_refusal(settings, int(needed[1]))
    if status == -signal.SIGKILL or any(map(_OUT_OF_MEMORY.search, log_end)):
        return budget.refusal("was killed or ran out of memory")
    cause = f"it was ended by signal {-status}, after: {last_line}" if status < 0 else last_line
    return DataError(f"SentencePiece could not train on this corpus: {cause}")
