"""The `decode` command: sequences back to text."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice, pairwise
from pathlib import Path

from bart_prep.base.batch import offsets_of
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.paths import PathLike
from bart_prep.formats.bin_idx import Dataset
from bart_prep.formats.data_folders import Split, data_output, find_data_folders, splits_in
from bart_prep.formats.dictionary import BUILT_IN, EOS, MASK, Dictionary, unescape
from bart_prep.formats.id_mapping import IdMapping
from bart_prep.tokenizer.kinds.interface import Tokenizer
from bart_prep.tokenizer.kinds.loading import load_tokenizer, tokenizer_output


def decode(
    data: PathLike, *, tokenizer: PathLike | None = None, split: str = "train", limit: int | None = None
) -> Iterator[str]:
    """The text of each sequence in the data folders at or below `data`.

    Without `tokenizer`, it uses the one that `run` put beside the data or that `encode` was given.
    """
    folders = find_data_folders(data)
    splits = [one for folder in folders for one in splits_in(folder) if split in (one.name, one.kind)]
    present = ", ".join(one.name for one in splits_in(folders[0]))
    if len({one.name for one in splits}) != 1:
        raise UsageError(f"--split {split} does not name one split of {folders[0]}. It has: {present}.")
    loaded = load_tokenizer(tokenizer) if tokenizer else _tokenizer_of(folders[0])
    # Every folder holds a copy of the valid split, and fairseq reads only the first.
    return islice(_texts(splits if splits[0].kind == "train" else splits[:1], loaded), limit)


def _tokenizer_of(folder: Path) -> Tokenizer:
    manifest = data_output(folder).manifest()
    nearby = [level / "tokenizer" for level in folder.resolve().parents[:2]]
    candidates = [path for path in nearby if tokenizer_output(path).manifest()]
    if manifest and "tokenizer_path" in manifest.counts:
        candidates.append(folder / manifest.counts["tokenizer_path"])
    for tokenizer in map(load_tokenizer, filter(Path.exists, candidates)):
        if manifest is None or manifest.settings.get("tokenizer", tokenizer.digest) == tokenizer.digest:
            return tokenizer
    raise UsageError(f"The tokenizer of {folder} is not known. Name it with --tokenizer.")


def _texts(splits: Sequence[Split], tokenizer: Tokenizer) -> Iterator[str]:
    mapping = IdMapping(tokenizer.token_list)
    known = dict(zip(mapping.symbols, mapping.to_tokenizer.tolist(), strict=True))
    for split in splits:
        symbols = Dictionary.read(split.dictionary_path).symbols
        spell = _speller(symbols, known, tokenizer, split)
        dataset = Dataset.open(split.prefix)
        for first, batch, sizes in dataset.batches():
            ids = batch.tolist()
            for number, (start, end) in enumerate(pairwise(offsets_of(sizes).tolist()), first):
                sequence = ids[start : end - (start < end and ids[end - 1] == EOS)]
                if sequence and not 0 <= min(sequence) <= max(sequence) < len(symbols):
                    raise DataError(f"{dataset.ids_path}: sequence {number} has an id outside {split.dictionary_path}.")
                yield spell(sequence)


def _speller(
    symbols: Sequence[str], known: dict[str, int], tokenizer: Tokenizer, split: Split
) -> Callable[[list[int]], str]:
    """Goes by the symbols, so that a dictionary in another order decodes too."""
    for symbol in symbols:
        if symbol not in known and not symbol.startswith("madeupword") and symbol not in (*BUILT_IN, MASK):
            raise DataError(
                f"{split.dictionary_path} has {symbol!r}, which {tokenizer.path} has not. "
                "Name the tokenizer that made the data."
            )
    own_ids = [known.get(symbol, -1) for symbol in symbols]

    def spell(sequence: list[int]) -> str:
        ids = [own_ids[id] for id in sequence]
        if -1 not in ids:
            return tokenizer.decode(ids)
        runs = ((foreign, list(run)) for foreign, run in groupby(sequence, lambda id: own_ids[id] < 0))
        return "".join("".join(unescape(symbols[id]) for id in run) if foreign else spell(run) for foreign, run in runs)

    return spell
