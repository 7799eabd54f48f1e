"""The `decode` command: turns the sequences of data folders back into text."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice, pairwise

from bart_prep.base.batch import offsets_of
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.paths import PathLike
from bart_prep.data.bin_idx import IndexedDataset
from bart_prep.data.dictionary import EOS
from bart_prep.data.folders import DataFolder, Split, find_data_folders
from bart_prep.data.id_mapping import read_id_mapping
from bart_prep.data.python_tokenizer import Tokenizer
from bart_prep.tokenizer.interface import LoadedTokenizer
from bart_prep.tokenizer.loading import load_tokenizer

# One decoded sequence or pair. It has `text`, and `language` if there are several; or it has `source` and `target`.
Record = dict[str, str]


def decode(
    data: PathLike, *, tokenizer: PathLike | None = None, split: str = "train", limit: int | None = None
) -> Iterator[str]:
    """Yields the text of each sequence in the data folders at or below `data`. A pair is source, tab, target.

    Without `tokenizer`, it uses the one that the folder keeps, that `run` put beside it or that `encode` was given.
    """
    return ("\t".join(texts_of_record(record)) for record in decode_records(data, tokenizer, split, limit))


def texts_of_record(record: Record) -> list[str]:
    """Returns a record's one text, or its source and its target."""
    return [text for key, text in record.items() if key != "language"]


def decode_records(data: PathLike, tokenizer: PathLike | None, split_name: str, limit: int | None) -> Iterator[Record]:
    """Does the same as `decode`, but yields records."""
    folders = [DataFolder.read(path) for path in find_data_folders(data)]
    first = folders[0]
    splits = [split for folder in folders for split in folder.splits if split_name in (split.name, split.kind)]
    if len({split.pair for split in splits}) != 1:
        present = ", ".join(split.name for split in first.splits)
        raise UsageError(f"--split {split_name} does not name one split of {first.path}. It has: {present}.")
    loaded = load_tokenizer(tokenizer) if tokenizer else first.find_tokenizer()
    if loaded is None:
        raise UsageError(f"The tokenizer of {first.path} is not known. Name it with --tokenizer.")
    if splits[0].kind != "train":  # every folder holds a copy, and fairseq reads only the first
        splits = [split for split in splits if split.folder == splits[0].folder]
    return islice(_decode_splits(splits, loaded), limit)


def _decode_splits(splits: Sequence[Split], tokenizer: LoadedTokenizer) -> Iterator[Record]:
    """Yields the records of each split in turn. The two sides of a pair are read together."""
    for _, sides in groupby(splits, lambda split: (split.folder, split.pair or split.name)):
        first, *others = sorted(sides, key=lambda split: split.is_target)
        texts = _decode_dataset(first, tokenizer)
        if others:
            second = others[0]
            if IndexedDataset.open(first.prefix).sequences != IndexedDataset.open(second.prefix).sequences:
                raise DataError(
                    f"{first.prefix}.bin and {second.prefix}.bin differ in length, so the pairs are out of step. "
                    f"Write both with bart-prep pairs; to see one side, pass --split {first.name}."
                )
            for source, target in zip(texts, _decode_dataset(second, tokenizer), strict=True):
                yield {"source": source, "target": target}
        else:
            language = {"language": first.language} if first.language else {}
            for text in texts:
                yield language | {"text": text}


def _decode_dataset(split: Split, tokenizer: LoadedTokenizer) -> Iterator[str]:
    """Yields each sequence's text. It follows the split's dictionary, which may be reordered, or list numbers."""
    mapping = read_id_mapping(split.dictionary_path, tokenizer)
    spell = Tokenizer(tokenizer, mapping).decode
    dataset = IndexedDataset.open(split.prefix)
    for first, batch, sizes in dataset.read_batches():
        ids = batch.tolist()
        for number, (start, end) in enumerate(pairwise(offsets_of(sizes).tolist()), first):
            sequence = ids[start:end]
            if sequence[-1:] == [EOS]:
                sequence.pop()
            try:
                yield spell(sequence)
            except DataError:
                raise DataError(
                    f"{dataset.ids_path}: sequence {number} has an id outside {split.dictionary_path}."
                ) from None
