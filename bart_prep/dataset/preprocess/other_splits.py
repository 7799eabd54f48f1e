"""Writing to a data folder without touching some of what it holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from bart_prep.base.errors import DataError
from bart_prep.base.manifest import FileRecord, Manifest
from bart_prep.base.output import Draft, Output
from bart_prep.dataset.preprocess.binarizing import Binarizer
from bart_prep.dataset.preprocess.outputs import PreprocessJob
from bart_prep.formats.data_folders import Split, data_output, splits_in
from bart_prep.formats.dictionary import Dictionary


@dataclass(frozen=True)
class SparingOutput(Output):
    """A data folder whose `spared` files stay as they are, and stay in its manifest."""

    spared: frozenset[str]

    @classmethod
    def of(cls, job: PreprocessJob, dictionaries: Mapping[str, Binarizer], keep_others: bool) -> "SparingOutput":
        """Spares a dictionary that is read from the folder; with `keep_others`, what the job does not write too.

        That is what lets one command add a test split to a folder that another has made, as it can with fairseq.
        """
        whole = data_output(job.folder)
        sources = {binarizer.source.resolve() for binarizer in dictionaries.values() if binarizer.source}
        spared = {name for name, one in dictionaries.items() if _is_source(job.folder / name, one, sources)}
        if keep_others and job.folder.is_dir():
            owned = {name for name in whole.owned() if (job.folder / name).exists()}
            replaced = {*job.file_names, *dictionaries, *(name for name in owned if _is_superseded(name, job))}
            spared |= owned - replaced
            for split in splits_in(job.folder):
                if f"{split.name}.bin" not in replaced and split.dictionary_path.name in dictionaries:
                    _check_same_dictionary(split, dictionaries[split.dictionary_path.name])
        return cls(whole.folder, whole.manifest_name, frozenset(spared))

    def owned(self) -> set[str]:
        return super().owned() - self.spared

    def commit(
        self, draft: Draft, settings: Mapping[str, Any], inputs: list[FileRecord], counts: Mapping[str, Any]
    ) -> Manifest:
        earlier = self.manifest()
        manifest = draft.commit(settings, inputs, counts)
        if kept := [file for file in (earlier.outputs if earlier else ()) if file.path in self.spared]:
            manifest = msgspec.structs.replace(manifest, outputs=[*manifest.outputs, *kept])
            self.put(self.manifest_path, manifest.to_bytes())
        return manifest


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
