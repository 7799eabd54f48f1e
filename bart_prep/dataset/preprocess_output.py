"""Writing to a data folder without touching some of what it holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from bart_prep.base.errors import DataError
from bart_prep.base.manifest import Fingerprint, Manifest
from bart_prep.base.output import Draft, Output
from bart_prep.dataset.binarizing import Binarizer
from bart_prep.dataset.dictionary import Dictionary
from bart_prep.dataset.folders import data_output, splits_in
from bart_prep.dataset.preprocess_jobs import PreprocessJob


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
        spared = {name for name in dictionaries if (job.folder / name).resolve() in sources}
        others = (
            [one for one in splits_in(job.folder) if f"{one.name}.bin" not in job.file_names]
            if keep_others and job.folder.is_dir()
            else []
        )
        for name, binarizer in dictionaries.items():
            path = job.folder / name
            users = [one for one in others if one.dictionary_path == path]
            if (name in spared or (users and path.exists())) and Dictionary.read(path).symbols != binarizer.symbols:
                if name in spared:
                    raise DataError(
                        f"{path} is an input, and writing to {job.folder} would replace it. Choose another."
                    )
                raise DataError(
                    f"{users[0].prefix}.bin was made with another {name}, and would be misread with the new one. "
                    f"Give {path} as the dictionary, or remove that split, or choose another --destdir."
                )
        if keep_others and (earlier := whole.manifest()):
            present = {file.path for file in earlier.outputs if (job.folder / file.path).exists()}
            spared |= {name for name in present - {*job.file_names, *dictionaries} if "align" not in name}
        return cls(whole.folder, whole.manifest_name, frozenset(spared))

    def owned(self) -> set[str]:
        return super().owned() - self.spared

    def commit(
        self, draft: Draft, settings: Mapping[str, Any], inputs: list[Fingerprint], counts: Mapping[str, Any]
    ) -> Manifest:
        earlier = self.manifest()
        manifest = draft.commit(settings, inputs, counts)
        if kept := [file for file in (earlier.outputs if earlier else ()) if file.path in self.spared]:
            manifest = msgspec.structs.replace(manifest, outputs=[*manifest.outputs, *kept])
            self.put(self.manifest_path, manifest.to_bytes())
        return manifest
