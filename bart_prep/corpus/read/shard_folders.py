"""The folder that `shard` writes, as the input of another step."""

from pathlib import Path
from typing import Any

import msgspec

from bart_prep.base.errors import DataError
from bart_prep.base.manifest import Manifest, read_manifest
from bart_prep.base.output import Output
from bart_prep.corpus.accounts import ReadCounts, SourceAccount
from bart_prep.corpus.read.input_file import InputFile


class ShardCounts(msgspec.Struct, omit_defaults=True):
    documents: int
    epoch: int
    language: str | None = None


class Sharded(ReadCounts, kw_only=True):
    """The counts in the manifest."""

    train_documents: int  # in the first epoch
    valid_documents: int
    shards: dict[str, ShardCounts]
    valid_languages: dict[str, str] = msgspec.field(default_factory=dict)
    sources: dict[str, SourceAccount] = msgspec.field(default_factory=dict)  # none for a corpus that is left as it is

    def sources_as_json(self) -> dict[str, dict[str, Any]]:
        return dict(msgspec.to_builtins(self.sources))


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
    counts = _counts_of(manifest, output)
    files = []
    for file in sorted(
        manifest.outputs, key=lambda file: (file.path not in counts.shards, file.path.find("."), file.path)
    ):
        shard = counts.shards.get(file.path) or ShardCounts(0, 0, counts.valid_languages.get(file.path))
        files.append(InputFile(folder / file.path, str(folder / file.path), file, shard.epoch, language=shard.language))
    return files


def sharded_in(folder: Path) -> Sharded | None:
    output = shards_output(folder)
    manifest = output.manifest()
    return _counts_of(manifest, output) if manifest else None


def is_valid(shard: InputFile) -> bool:
    return shard.path.name.startswith("valid.")


def _counts_of(manifest: Manifest, output: Output) -> Sharded:
    try:
        return msgspec.convert(manifest.counts, Sharded)
    except msgspec.ValidationError as error:
        raise DataError(f"{output.manifest_path} is damaged ({error}). Shard again, with the same command.") from None
