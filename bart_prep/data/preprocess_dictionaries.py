"""How often each symbol occurs in encoded data, and the dictionary that fairseq makes of that.

The dictionaries of one `preprocess`: read from files, or built once over all the training text.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import TextBatch
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import FileRecord
from bart_prep.base.output import Output
from bart_prep.base.paths import Paths, as_list
from bart_prep.base.tasks import ALONE, Task
from bart_prep.base.workers import PerThread, Workers
from bart_prep.bpe._counter import Counter as WordTable
from bart_prep.data._symbols import split
from bart_prep.data.bin_idx import Dataset
from bart_prep.data.dictionary import BUILT_IN, EOS, UNK, Dictionary, lists_ids
from bart_prep.data.encoded_text import Binarizer, Block, EncodedText
from bart_prep.data.folders import Split, find_data_folders, splits_in
from bart_prep.data.preprocess_outputs import Language, PreprocessJob, languages_of
from bart_prep.settings.data_settings import CheckSettings, PreprocessSettings

_ENCODED_NAME = re.compile(r"[^.].*\.bpe(\.[^.]+)?")
_HELD_OUT = re.compile(r"(valid|test)\d*\.")


def frequencies(encoded: Paths, symbols: Sequence[str], threads: int | None) -> list[int]:
    """Each symbol's count in files of encoded text, and in the training part of folders of them or of data folders."""
    sources = {}
    for path in map(Path, as_list(encoded)):
        for source in _sources(path):
            sources[(source.prefix if isinstance(source, Split) else source).resolve()] = source
    texts = [source for source in sources.values() if isinstance(source, Path)]
    with Workers(threads) as workers:
        counted = count_symbols(texts, workers)[0] if texts else Counter()
        for counts in workers.map(_count_ids, [one for one in sources.values() if isinstance(one, Split)]):
            counted.update(counts)
    found = [counted.pop(symbol, 0) for symbol in symbols]
    if foreign := counted.total():
        share = foreign / (foreign + sum(found) - found[EOS])
        finding = (
            f"{share:.2%} of the tokens in {', '.join(as_list(encoded))} are not the tokenizer's, "
            f"such as {counted.most_common(1)[0][0][:60]!r}."
        )
        if share > CheckSettings.max_unk_rate:
            raise DataError(f"{finding} Give text or data that this tokenizer has encoded.")
        report.warn(f"{finding} They count as <unk>.")
        found[UNK] += foreign
    return found


def _sources(path: Path) -> Sequence[Path | Split]:
    if not path.exists():
        raise DataError(f"{path} does not exist. Name encoded text, a folder of .bpe files, or a data folder.")
    if not path.is_dir():
        return [path]
    texts = [one for one in sorted(path.iterdir()) if _ENCODED_NAME.fullmatch(one.name) and one.is_file()]
    found: Sequence[Path | Split] = texts or [one for data in find_data_folders(path) for one in splits_in(data)]
    training = [one for one in found if not _HELD_OUT.match(f"{one.name}.")]
    if not training:
        raise DataError(f"{path} holds no training data, and valid and test data do not count. Name some that does.")
    return training


def _count_ids(data: Split) -> dict[str, int]:
    symbols, dataset = Dictionary.read(data.dictionary_path).symbols, Dataset.open(data.prefix)
    counts = np.zeros(len(symbols), np.int64)
    for _, ids, _ in dataset.batches():
        if len(ids) and not 0 <= ids.min() <= ids.max() < len(symbols):
            raise DataError(f"{dataset.ids_path} has an id outside {data.dictionary_path}. bart-prep check says where.")
        counts += np.bincount(ids.astype(np.intp), minlength=len(symbols))
    return {symbol: count for symbol, count in zip(symbols, counts.tolist(), strict=True) if count}


def count_symbols(
    paths: Sequence[Path], workers: Workers, folder: Path = Path()
) -> tuple[Counter[str], list[FileRecord]]:
    """The symbols in files of encoded text, with a `</s>` for each line; and the files, as `folder` would name them."""
    tables = PerThread(WordTable)

    def count_block(block: Block) -> int:
        starts, ends, lines = split(block.data, block.size)
        tables.get().add_counted(TextBatch(block.data, starts, ends), np.ones(len(starts), np.int64))
        return lines

    def count_file(path: Path) -> tuple[int, FileRecord]:
        text = EncodedText(path, workers, advance)
        return sum(text.map(count_block)), text.record(folder)

    with report.progress("Counting symbols", sum(path.stat().st_size for path in paths)) as advance:
        files = workers.map_streams(count_file, paths)
    counted = Counter({BUILT_IN[EOS]: sum(lines for lines, _ in files)})
    for table in tables.drain():
        data, offsets, counts, _ = table.export()
        counted.update(dict(zip(TextBatch.from_offsets(data, offsets).to_strings(), counts.tolist(), strict=True)))
    return counted, [fingerprint for _, fingerprint in files]


def sorted_dictionary(counted: Mapping[str, int], threshold: int, size: int, padding_factor: int) -> Dictionary:
    """The most frequent first, ties in code point order. `size`, if positive, includes the built-in symbols."""
    symbols = sorted(symbol for symbol, count in counted.items() if count >= threshold and symbol not in BUILT_IN)
    symbols.sort(key=counted.__getitem__, reverse=True)
    if size > 0:
        del symbols[max(size - len(BUILT_IN), 0) :]
    counts = dict.fromkeys(BUILT_IN, 1) | {symbol: counted[symbol] for symbol in symbols}
    fillers: Iterator[str] = (f"madeupword{number:04d}" for number in itertools.count())
    while padding_factor > 1 and len(counts) % padding_factor:
        counts.setdefault(next(fillers), 0)
    return Dictionary(list(counts), list(counts.values()))


# Byte-level BPE, SentencePiece, subword-nmt, WordPiece, Hugging Face's character BPE.
_SUBWORD_MARK = re.compile(r"[Ġ▁]|@@$|^##.|</w>$")


def _warn_of_order(symbols: Sequence[str]) -> None:
    advice = "To keep those, run bart-prep make-dict and pass its file as --srcdict."
    if lists_ids(symbols):
        advice = "It lists those as numbers. For a model that exists, such as Meta's BART, pass its own as --srcdict."
    report.warn(f"The dictionary is sorted by frequency, so its ids are not the tokenizer's. {advice}")


def prefix_dictionaries(
    job: PreprocessJob, settings: PreprocessSettings, workers: Workers
) -> dict[Language, Binarizer]:
    source, *targets = languages = languages_of(settings)

    def choose(flag: str, given: Path | None, counted: Sequence[Language], threshold: int, size: int) -> Binarizer:
        if given:
            return Binarizer(Dictionary.read(given), given)
        prefixes = dict.fromkeys(text.prefix for text in job.texts if text.split.startswith("train"))
        paths = [Path(f"{prefix}.{one}" if one else prefix) for prefix in prefixes for one in counted]
        if not paths:
            raise UsageError(f"Give {flag}, or --trainpref to build the dictionary from.")
        return Binarizer(_build(paths, threshold, size, settings.padding_factor, workers, job.folder)[0])

    limits = (settings.thresholdsrc, settings.nwordssrc)
    if settings.joined_dictionary:
        both = list(dict.fromkeys([source, settings.target_lang or source]))  # fairseq's way, even with --only-source
        chosen = dict.fromkeys(languages, choose("--srcdict", settings.srcdict or settings.tgtdict, both, *limits))
    else:
        chosen = {source: choose("--srcdict", settings.srcdict, [source], *limits)}
        for target in targets:
            chosen[target] = choose("--tgtdict", settings.tgtdict, [target], settings.thresholdtgt, settings.nwordstgt)
    if built := [binarizer for binarizer in chosen.values() if not binarizer.source]:
        _warn_of_order(built[0].symbols)
    return chosen


def shard_dictionary(
    jobs: Sequence[PreprocessJob], folder: Path, settings: PreprocessSettings, workers: Workers, task: Task
) -> Binarizer:
    """A built one is kept as dict.txt above the data folders, so that no later run or task counts again."""
    if settings.srcdict:
        return Binarizer(Dictionary.read(settings.srcdict), settings.srcdict)
    path, shards = folder / "dict.txt", [job.texts[0].path for job in jobs]
    output = Output.for_file(path)
    limits = {"threshold": settings.thresholdsrc, "size": settings.nwordssrc, "padding": settings.padding_factor}
    if output.up_to_date(limits, shards):
        dictionary = Dictionary.read(path)
    elif task != ALONE:
        raise UsageError(
            "The tasks need one dictionary. Give --srcdict, or first run this command once, alone, with --dict-only."
        )
    else:
        if (earlier := output.manifest()) and "padding" not in earlier.settings:
            raise UsageError(f"{path} is from make-dict. Pass it as --srcdict, or choose another --destdir.")
        output.refuse_overwrite([path.name])
        dictionary, records = _build(shards, limits["threshold"], limits["size"], limits["padding"], workers, folder)
        with output.writing() as draft:
            draft.write(path.name, dictionary.to_bytes())
            draft.commit(limits, records, {"symbols": len(dictionary)})
    _warn_of_order(dictionary.symbols)
    return Binarizer(dictionary)


def remove_unused_dictionary(folder: Path, settings: PreprocessSettings) -> None:
    """One that an earlier run built would pass for the dictionary of the data below it."""
    path = folder / "dict.txt"
    if settings.srcdict and settings.srcdict.resolve() != path.resolve():
        output = Output.for_file(path)
        if (manifest := output.manifest()) and "padding" in manifest.settings and output.is_intact(manifest):
            output.remove()


def _build(
    paths: Sequence[Path], threshold: int, size: int, padding_factor: int, workers: Workers, folder: Path
) -> tuple[Dictionary, list[FileRecord]]:
    counted, records = count_symbols(paths, workers, folder)
    dictionary = sorted_dictionary(counted, threshold, size, padding_factor)
    frequent = [symbol for symbol in dictionary.symbols[len(BUILT_IN) : 1000] if symbol in counted]
    if not frequent:
        raise DataError(
            f"No symbol of {paths[0]} is left for the dictionary. Give a file with text in it, or a lower "
            "--thresholdsrc and --thresholdtgt, or a higher --nwordssrc and --nwordstgt."
        )
    if not any(map(_SUBWORD_MARK.search, frequent)) and not all(map(str.isdecimal, frequent)):
        report.warn(
            f"{paths[0]} looks like raw text: its symbols have no subword marks, so each word becomes one symbol. "
            "If that is not what you want, encode it first with: bart-prep encode --format text"
        )
    report.say(f"Built a dictionary of {len(dictionary):,} symbols from {report.plural(len(paths), 'file')}.")
    return dictionary, records
