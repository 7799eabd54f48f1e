"""Reads bytes as a file of a corpus."""

import json
from pathlib import Path

import numpy as np

from bart_prep import ReadSettings
from bart_prep.base.batch import TextBatch
from bart_prep.base.workers import Workers
from bart_prep.corpus.documents import Documents, InputFile
from bart_prep.corpus.read_counts import total_counts
from bart_prep.corpus.reader import Reader, ReadPosition
from bart_prep.corpus.slices import cut_into_slices


def written(folder, content, name="a.txt"):
    """Writes the bytes, and returns the file as an input."""
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content)
    return InputFile(folder / name, name, needs_documents=True)


def read(folder, content, name="a.txt", block_size=None, **settings):
    """Returns the documents, and the reader's counts."""
    with Workers(2) as workers:
        reader = Reader(written(folder, content, name), ReadSettings(**settings), workers, block_size=block_size)
        return [text for texts in reader.map(lambda batch: batch.texts.to_strings()) for text in texts], reader.counts


def read_records(folder, content, name, fields, block_size=None, **settings):
    """Returns (line, *values) of each record, and the reader's counts."""

    def records(documents):
        return zip(documents.lines.tolist(), *(column.to_strings() for column in documents.columns), strict=True)

    file, flags = written(folder, content, name), {f"--field-{at}": field for at, field in enumerate(fields)}
    with Workers(2) as workers:
        reader = Reader(file, ReadSettings(**settings), workers, block_size=block_size, fields=flags)
        return [record for batch in reader.map(records) for record in batch], reader.counts


def described(documents):
    return list(zip(documents.texts.to_bytes(), documents.positions.tolist(), documents.lines.tolist(), strict=True))


def read_in_slices(file, settings, size, lines_known=True):
    found, tallies, lines, progress = [], [], 0, []
    with Workers(2) as workers:
        for part in cut_into_slices(file, settings, size) or [None]:
            start = ReadPosition(lines, len(found)) if lines_known else None
            reader = Reader(file, settings, workers, progress.append, file_slice=part, start=start)
            found += [document for batch in reader.map(described) for document in batch]
            tallies.append(reader.counts)
            lines += reader.lines
    total_counts(tallies).refuse_losing_most(file.name)
    assert sum(progress) == file.size
    return found, total_counts(tallies), lines


def shard_texts(folder, prefix="shard-"):
    """The documents in a folder's shards, or in its valid file."""
    lines = [
        (path, line) for path in sorted(Path(folder).glob(f"{prefix}*")) for line in path.read_bytes().split(b"\n")[:-1]
    ]
    return [json.loads(line)["text"] if path.suffix == ".jsonl" else line.decode() for path, line in lines]


def documents_of(texts, name="a.txt", source=""):
    positions = np.arange(len(texts))
    return Documents(TextBatch.of(texts), InputFile(Path(name), name, source=source), positions, positions + 1)
