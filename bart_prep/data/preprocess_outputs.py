"""Which data folders `preprocess` makes, and from which files.

Writing to a data folder without touching some of what it holds.
"""

import glob
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import FileRecord, Manifest
from bart_prep.base.output import Output
from bart_prep.corpus.shard_folders import shards_output
from bart_prep.data.dictionary import Dictionary
from bart_prep.data.encoded_text import Binarizer
from bart_prep.data.folders import Split, data_output, splits_in
from bart_prep.settings.data_settings import PreprocessSettings

_SHARD_NAME = re.compile(r"shard-(\d{5,})")

Language = str | None  # None where files have no suffix


@dataclass(frozen=True)
class Text:
    """A file of encoded text, and the dataset that it becomes."""

    split: str
    prefix: str
    language: Language
    name: str  # train, or train.en-de.en

    @property
    def path(self) -> Path:
        return Path(_suffixed(self.prefix, self.language))


@dataclass(frozen=True)
class PreprocessJob:
    folder: Path
    texts: Sequence[Text]

    @property
    def file_names(self) -> list[str]:
        return [f"{text.name}.{suffix}" for text in self.texts for suffix in ("bin", "idx")]


def dictionary_name(language: Language) -> str:
    return f"{_suffixed('dict', language)}.txt"


def _suffixed(stem: str, language: Language) -> str:
    return f"{stem}.{language}" if language else stem


def languages_of(settings: PreprocessSettings) -> list[Language]:
    """The source, and then the target if there is one."""
    return [settings.source_lang] if settings.only_source else [settings.source_lang, settings.target_lang]


def prefix_job(folder: Path, settings: PreprocessSettings) -> PreprocessJob:
    """What fairseq-preprocess's own command line asks for."""
    if not (settings.trainpref or settings.validpref or settings.testpref or settings.dict_only):
        raise UsageError("Name a folder of .bpe shards, or give --trainpref, --validpref or --testpref.")
    if not settings.only_source and not (settings.source_lang and settings.target_lang):
        raise UsageError("Give --only-source for one language, or both --source-lang and --target-lang for a pair.")
    if not settings.only_source and settings.source_lang == settings.target_lang:
        raise UsageError("--source-lang and --target-lang must differ. For one language, give --only-source.")
    return _job(folder, _splits("train", settings.trainpref) | _held_out(settings), settings)


def shard_jobs(encoded: Path, folder: Path, settings: PreprocessSettings) -> list[PreprocessJob]:
    """A job for each .bpe file, in training order. valid.bpe goes into every one."""
    if settings.trainpref or settings.source_lang or settings.target_lang or settings.tgtdict:
        raise UsageError(
            f"A folder of shards ({encoded}) goes without --trainpref, --source-lang, --target-lang and --tgtdict."
        )
    if not encoded.is_dir():
        raise DataError(f"{encoded} is not a folder of .bpe files. For one file: --only-source --trainpref FILE")
    if any(encoded.glob(".*.bpe.manifest.json.pending")):
        raise DataError(f"{encoded} is unfinished. Run the command that encodes into it again.")
    held_out = _held_out(settings)
    valid = encoded / "valid.bpe"
    if valid.exists() and "valid" not in held_out:
        held_out = {"valid": str(valid)} | held_out
    taken = {path.resolve() for path in (valid, *map(Path, held_out.values()))}
    files = [path for path in encoded.glob("[!.]*.bpe") if not path.is_dir() and path.resolve() not in taken]
    if not files:
        raise DataError(f"{encoded} holds no .bpe files to train on. Make them with: bart-prep encode --format text")
    files.sort(key=lambda path: (len(path.name) if _SHARD_NAME.fullmatch(path.stem) else 0, path.name))
    return [_job(folder / path.stem, {"train": str(path)} | held_out, settings) for path in files]


def _held_out(settings: PreprocessSettings) -> dict[str, str]:
    return _splits("valid", settings.validpref) | _splits("test", settings.testpref)


def _splits(kind: str, prefixes: str | None) -> dict[str, str]:
    """The list a,b gives valid and valid1. fairseq never cuts --trainpref, so that stays whole if it names files."""
    if not prefixes:
        return {}
    if kind == "train" and glob.glob(f"{glob.escape(prefixes)}*"):
        return {kind: prefixes}
    return {f"{kind}{number or ''}": prefix for number, prefix in enumerate(prefixes.split(","))}


def _job(folder: Path, prefixes: dict[str, str], settings: PreprocessSettings) -> PreprocessJob:
    pair = f"{settings.source_lang}-{settings.target_lang}"
    texts = [
        Text(split, prefix, language, f"{split}.{pair}.{language}" if language else split)
        for split, prefix in prefixes.items()
        for language in languages_of(settings)
    ]
    for text in texts:
        if not text.path.is_file():
            problem = "is not a file" if text.path.exists() else "does not exist"
            hint = "A file's name is its prefix, a dot and its language." if text.language else "Check the path."
            raise DataError(f"{text.path}, the {text.split} text, {problem}. {hint}")
    return PreprocessJob(folder, texts)


def leftover_folders(jobs: Sequence[PreprocessJob], folder: Path) -> list[Path]:
    """The shard folders of an earlier layout. Where shards are missing, their text may only have been put away."""
    wanted = {job.folder.name for job in jobs}
    numbers = {int(match[1]) for match in map(_SHARD_NAME.fullmatch, wanted) if match}
    if not numbers:
        return []
    if missing := set(range(max(len(numbers), _shards_written(jobs[-1].texts[0].path)))) - numbers:
        report.warn(f"Not every shard is encoded: there is no shard-{min(missing):05d}.bpe.")
        return []
    return [path for path in sorted(folder.iterdir()) if _SHARD_NAME.fullmatch(path.name) and path.name not in wanted]


def _shards_written(encoded: Path) -> int:
    """How many shards there are in the folder that `encode` made this file from; 0 if that is not known."""
    manifest = Output.for_file(encoded).manifest()
    if not manifest or not manifest.inputs:
        return int(manifest.settings.get("shards", 0)) if manifest else 0
    shards = shards_output((encoded.parent / manifest.inputs[0].path).parent).manifest()
    return sum(file.path.startswith("shard-") for file in shards.outputs) if shards else 0


@dataclass(frozen=True)
class SparingOutput(Output):
    """A data folder whose `spared` files stay as they are, and stay in its manifest."""

    spared: frozenset[str]
    kept: tuple[FileRecord, ...]  # those of them that the manifest lists

    @classmethod
    def of(cls, job: PreprocessJob, dictionaries: Mapping[str, Binarizer], keep_others: bool) -> "SparingOutput":
        """Spares a dictionary that is read from the folder; with `keep_others`, what the job does not write too.

        That is what lets one command add a test split to a folder that another has made, as it can with fairseq.
        """
        whole = data_output(job.folder)
        sources = {binarizer.source.resolve() for binarizer in dictionaries.values() if binarizer.source}
        spared = {name for name, one in dictionaries.items() if _is_source(job.folder / name, one, sources)}
        listed = manifest.outputs if (manifest := whole.manifest()) else []
        if keep_others and job.folder.is_dir():
            owned = {file.path for file in listed if (job.folder / file.path).exists()}
            replaced = {*job.file_names, *(name for name in owned if _is_superseded(name, job))}
            replaced |= {name for name, one in dictionaries.items() if not _holds(job.folder / name, one, listed)}
            spared |= owned - replaced
            for split in splits_in(job.folder):
                if f"{split.name}.bin" not in replaced and split.dictionary_path.name in dictionaries:
                    _check_same_dictionary(split, dictionaries[split.dictionary_path.name])
        return cls(
            whole.folder, whole.manifest_name, frozenset(spared), tuple(one for one in listed if one.path in spared)
        )

    def owned_names(self) -> set[str]:
        return super().owned_names() - self.spared

    def begin_replacing(self, names: set[str]) -> None:
        """The kept files stay in a manifest all along, so that an interruption does not disown them."""
        if not self.kept:
            super().begin_replacing(names)
            return
        self.write_atomically(self.pending_path, json.dumps(sorted(names)).encode())
        self.write_atomically(self.manifest_path, Manifest(settings={}, inputs=[], outputs=[], counts={}).to_bytes())
        for name in names:
            (self.folder / name).unlink(missing_ok=True)

    def write_atomically(self, path: Path, content: bytes) -> None:
        if path == self.manifest_path and self.kept:
            manifest = msgspec.convert(json.loads(content), Manifest)
            listed = {file.path for file in manifest.outputs}
            manifest.outputs.extend(file for file in self.kept if file.path not in listed)
            content = manifest.to_bytes()
        super().write_atomically(path, content)


def _holds(path: Path, binarizer: Binarizer, listed: Sequence[FileRecord]) -> bool:
    """Whether the folder has this very dictionary already."""
    whole = any(one.path == path.name and one.matches(path, path.parent) for one in listed)
    return whole and path.read_bytes() == binarizer.content


def _is_source(path: Path, binarizer: Binarizer, sources: set[Path]) -> bool:
    if path.resolve() not in sources:
        return False
    if Dictionary.read(path).symbols != binarizer.symbols:
        raise DataError(f"{path} is an input, and writing to {path.parent} would replace it. Choose another.")
    return True


def _is_superseded(name: str, job: PreprocessJob) -> bool:
    """New training text outdates train1 and the word alignments too, and fairseq would still load them."""
    kind, _, rest = name.partition(".")
    kind = "train" if kind == "alignment" else kind.rstrip("0123456789")
    if name.startswith("alignment.") or rest.startswith("align."):
        return any(text.split == kind for text in job.texts)
    return f"{kind}.{rest}" in job.file_names


def _check_same_dictionary(split: Split, binarizer: Binarizer) -> None:
    path = split.dictionary_path
    if path.exists() and Dictionary.read(path).symbols != binarizer.symbols:
        raise DataError(
            f"{split.prefix}.bin was made with another {path.name}, and would be misread with the new one. "
            f"Give {path} as the dictionary, or remove that split, or choose another --destdir."
        )
