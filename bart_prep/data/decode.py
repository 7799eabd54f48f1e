"""The `decode` command: sequences back to text."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice, pairwise

from bart_prep.base.batch import offsets_of
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.paths import PathLike
from bart_prep.data.bin_idx import Dataset
from bart_prep.data.dictionary import EOS, unescape
from bart_prep.data.folders import DataFolder, Split, find_data_folders
from bart_prep.data.id_mapping import mapping_of
from bart_prep.tokenizer.interface import Tokenizer
from bart_prep.tokenizer.loading import load_tokenizer


def decode(
    data: PathLike, *, tokenizer: PathLike | None = None, split: str = "train", limit: int | None = None
) -> Iterator[str]:
    """The text of each sequence in the data folders at or below `data`; of a pair, the source, a tab and the target.

    Without `tokenizer`, it uses the one that the folder keeps, that `run` put beside it or that `encode` was given.
    """
    return ("\t".join(texts_in(record)) for record in decode_records(data, tokenizer, split, limit))


def texts_in(record: dict[str, str]) -> list[str]:
    return [text for key, text in record.items() if key != "language"]


def decode_records(
    data: PathLike, tokenizer: PathLike | None, split: str, limit: int | None
) -> Iterator[dict[str, str]]:
    """A record has `text`, and with many languages `language`; or it has `source` and `target`."""
    folders = [DataFolder.of(path) for path in find_data_folders(data)]
    splits = [one for folder in folders for one in folder.splits if split in (one.name, one.kind)]
    if len({one.pair for one in splits}) != 1:
        present = ", ".join(one.name for one in folders[0].splits)
        raise UsageError(f"--split {split} does not name one split of {folders[0].path}. It has: {present}.")
    loaded = load_tokenizer(tokenizer) if tokenizer else folders[0].tokenizer()
    if loaded is None:
        raise UsageError(f"The tokenizer of {folders[0].path} is not known. Name it with --tokenizer.")
    if splits[0].kind != "train":  # every folder holds a copy, and fairseq reads only the first
        splits = [one for one in splits if one.folder == splits[0].folder]
    return islice(_records(splits, loaded), limit)


def _records(splits: Sequence[Split], tokenizer: Tokenizer) -> Iterator[dict[str, str]]:
    for _, together in groupby(splits, lambda one: (one.folder, one.pair or one.name)):
        first, *others = sorted(together, key=lambda one: one.pair is not None and one.side != one.pair[0])
        if not others:
            language = {"language": first.language} if first.language else {}
            yield from (language | {"text": text} for text in _texts(first, tokenizer))
            continue
        if len({Dataset.open(one.prefix).sequences for one in (first, *others)}) > 1:
            raise DataError(
                f"{first.prefix}.bin and {others[0].prefix}.bin differ in length, so the pairs are out of step. "
                f"Write both with bart-prep pairs; to see one side, pass --split {first.name}."
            )
        both = zip(_texts(first, tokenizer), _texts(others[0], tokenizer), strict=True)
        yield from ({"source": source, "target": target} for source, target in both)


def _texts(split: Split, tokenizer: Tokenizer) -> Iterator[str]:
    """Goes by the dictionary's rows, so that one in another order, or of numbers, decodes too."""
    mapping = mapping_of(split.dictionary_path, tokenizer)
    own_ids, size = mapping.to_tokenizer.tolist(), len(mapping.dictionary())

    def spell(sequence: list[int]) -> str:
        ids = [own_ids[id] for id in sequence]
        if -1 not in ids:
            return tokenizer.decode(ids)
        runs = ((foreign, list(run)) for foreign, run in groupby(sequence, lambda id: own_ids[id] < 0))
        symbols = mapping.token_symbols
        return "".join("".join(unescape(symbols[id]) for id in run) if foreign else spell(run) for foreign, run in runs)

    dataset = Dataset.open(split.prefix)
    for first, batch, sizes in dataset.batches():
        ids = batch.tolist()
        for number, (start, end) in enumerate(pairwise(offsets_of(sizes).tolist()), first):
            sequence = ids[start : end - (start < end and ids[end - 1] == EOS)]
            if sequence and not 0 <= min(sequence) <= max(sequence) < size:
                raise DataError(f"{dataset.ids_path}: sequence {number} has an id outside {split.dictionary_path}.")
            yield spell(sequence)
