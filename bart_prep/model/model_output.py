"""The step that writes one model. `extend-model` and `trim` differ only in how they make it."""

import shutil
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import FileRecord, record_file
from bart_prep.base.output import Draft, Output
from bart_prep.base.steps import Step, Unit
from bart_prep.base.workers import Workers

R = TypeVar("R")


@dataclass(frozen=True)
class Product(Generic[R]):
    result: R
    files: Mapping[str, bytes]
    add_weights: Callable[[Draft], None] = lambda draft: None
    tokenizer: Mapping[str, bytes] = field(default_factory=dict)  # the files of a save dir's tokenizer/
    corpus: Sequence[FileRecord] = ()  # as it was read


@dataclass(frozen=True)
class Destination:
    output: Output
    names: Sequence[str]  # files that will be written, so that a clash shows before the long work
    is_save_dir: bool = False  # then it keeps its tokenizer in tokenizer/


class ModelStep(Step[Unit, R]):
    """A save dir's tokenizer is a second unit, so that it never replaces one that another command wrote there."""

    def __init__(
        self, to: Destination, inputs: Sequence[Path], settings: dict[str, Any], corpus: Sequence[Path] = ()
    ) -> None:
        self.to, self._inputs, self._settings, self._corpus = to, inputs, settings, corpus

    @abstractmethod
    def make_product(self, workers: Workers) -> Product[R]: ...

    def plan_units(self) -> list[Unit]:
        kept = Output.in_folder(self.to.output.folder / "tokenizer", "resized-tokenizer")
        outputs = {self.name: self.to.output} | ({"tokenizer": kept} if self.to.is_save_dir else {})
        inputs = [*self._inputs, *self._corpus]
        return [Unit(name=name, output=one, settings=self._settings, inputs=inputs) for name, one in outputs.items()]

    def prepare(self, units: Sequence[Unit], workers: Workers) -> None:
        output = self.to.output
        check_untouched(output)
        output.refuse_overwrite(self.to.names, units[0].paths)
        self._records = [record_file(path, output.folder) for path in self._inputs]
        self._product = self.make_product(workers)
        for unit in units:
            if unit.output != output:
                unit.output.refuse_overwrite(self._product.tokenizer, unit.paths)

    def write(self, unit: Unit, draft: Draft, workers: Workers, advance: report.Advance) -> tuple[R, list[FileRecord]]:
        product, main = self._product, unit.output == self.to.output
        for name, content in (product.files if main else product.tokenizer).items():
            draft.write(name, content)
        if main:
            product.add_weights(draft)
        records = [*self._records, *product.corpus]
        return product.result, [record.rebased(self.to.output.folder, unit.output.folder) for record in records]


def check_untouched(output: Output) -> None:
    """Training saves over the files that it started from, and then they are no longer ours to replace."""
    manifest = output.manifest()
    for file in manifest.outputs if manifest else ():
        path = output.folder / file.path
        if path.exists() and not file.matches(path, output.folder):
            raise changed_since(path)


def changed_since(path: Path) -> DataError:
    return DataError(
        f"{path} has changed since this command wrote it, perhaps by training. Move it away, or choose another output."
    )


def add_pretrained(model: Any, output: Output, draft: Draft) -> None:
    """Adds what `save_pretrained` writes of a transformers model to the draft of `output`."""
    from bart_prep.model.transformers_models import quietly

    scratch = output.folder / ".bart-prep-model.tmp"  # one name, so that a killed run's files are cleared away
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        with quietly():
            model.save_pretrained(scratch)
        mode = (scratch / "config.json").stat().st_mode
        for path in sorted(scratch.iterdir()):
            path.chmod(mode)  # safetensors lets only the owner read
            output.refuse_overwrite([path.name])
            draft.adopt(path.name, path.rename(output.temporary_path()))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
