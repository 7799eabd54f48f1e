"""The folder that `shard` writes, as the input of another step."""

from pathlib import Path

import msgspec

from bart_prep.base.errors import DataError
from bart_prep.base.manifest import Manifest, read_manifest
from bart_prep.base.output import Output
from bart_prep.corpus.read.input_file import InputFile


class _Shard(msgspec.Struct):
    documents: int
    epoch: int
    language: str | None = None


class _Counts(msgspec.Struct):
    """What later steps take from the manifest's counts."""

    documents: int
    text_bytes: int
    skipped: dict[str, int]
    replaced: dict[str, int]
    train_documents: int
    valid_documents: int
    shards: dict[str, _Shard]
    valid_languages: dict[str, str] = {}


class _ShardsOutput(Output):
    """In the OUT of a `run`, a spare manifest lies beside the folder, which users delete whole to free space."""

    @property
    def _spare_path(self) -> Path:
        return self.folder.parent / f".manifest-{self.folder.name}.json"

    def manifest(self) -> Manifest | None:
        if self.manifest_path.exists() or self.pending_path.exists():
            return super().manifest()
        spare = read_manifest(self._spare_path)
        return spare if spare and not any((self.folder / file.path).exists() for file in spare.outputs) else None

    def put(self, path: Path, content: bytes) -> None:
        run = Output.in_folder(self.folder.parent, "run")
        if path == self.manifest_path and run.manifest():
            run.sweep()
            run.put(self._spare_path, content)
        super().put(path, content)


def shards_output(folder: Path) -> Output:
    return _ShardsOutput.in_folder(folder, "shards")


def shards_in(folder: Path) -> list[InputFile]:
    """What `shard` wrote to the folder, in order and with valid last, whether or not the files are still there."""
    output = shards_output(folder)
    if output.pending_path.exists():
        raise DataError(f"{folder} is unfinished. Run the command that shards into it again.")
    manifest = output.manifest()
    if manifest is None:
        return []
    try:
        counts = msgspec.convert(manifest.counts, _Counts)
    except msgspec.ValidationError as error:
        raise DataError(f"{output.manifest_path} is damaged ({error}). Delete {folder}, and shard again.") from None
    files = []
    for file in sorted(manifest.outputs, key=lambda file: (file.path not in counts.shards, len(file.path), file.path)):
        shard = counts.shards.get(file.path) or _Shard(0, 0, counts.valid_languages.get(file.path))
        files.append(InputFile(folder / file.path, str(folder / file.path), file, shard.epoch, language=shard.language))
    return files
