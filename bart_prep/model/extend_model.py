"""The `extend-model` step."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from bart_prep.base import report
from bart_prep.base.errors import UsageError
from bart_prep.base.output import Output, lock_folder
from bart_prep.base.paths import PathLike
from bart_prep.base.steps import Unit
from bart_prep.base.workers import Workers
from bart_prep.data.id_mapping import IdMapping
from bart_prep.model.checkpoints import LAST_CHECKPOINT, files_of_folder, locate_model, require_packages
from bart_prep.model.model_output import Destination, ModelStep, Product, add_pretrained
from bart_prep.tokenizer.byte_level import ByteLevelTokenizer
from bart_prep.tokenizer.extend_tokenizer import load_extensible
from bart_prep.tokenizer.loading import files_of


def extend_model(model: PathLike, output: PathLike, *, tokenizer: PathLike) -> Path:
    """Grows a fairseq checkpoint or a Hugging Face model to fit an extended tokenizer. Returns the new one's path.

    A checkpoint goes to `output` if that ends in .pt, and otherwise to checkpoint_last.pt in that folder.
    """
    require_packages("extend-model", "torch")
    step = ExtendModel(locate_model(model), Path(output), load_extensible(tokenizer))
    with Workers(1) as workers, lock_folder(step.to.output.folder):
        step.run(workers)
    return step.path


class Growth(msgspec.Struct):
    old_rows: int
    rows: int


class ExtendModel(ModelStep[Growth]):
    name, result_type = "extend-model", Growth

    def __init__(self, source: Path, target: Path, tokenizer: ByteLevelTokenizer) -> None:
        self._source, self._tokenizer, self.path = source, tokenizer, target
        single, folder = target.suffix == ".pt" and not target.is_dir(), Output.in_folder(target, "model")
        if source.is_dir():
            require_packages("extend-model", "transformers")
            if single:
                raise UsageError(f"{source} is a Hugging Face model, so the output is a folder, not {target}.")
            to = Destination(folder, ["model.safetensors"])
        elif single:
            to = Destination(Output.for_file(target), [target.name])
        else:
            to, self.path = Destination(folder, [LAST_CHECKPOINT], is_save_dir=True), target / LAST_CHECKPOINT
        super().__init__(to, [*(files_of_folder(source) if source.is_dir() else [source]), tokenizer.path], {})

    def make_product(self, workers: Workers) -> Product[Growth]:
        if self._source.is_dir():
            from bart_prep.model.resize_weights import extended

            grown, plan, files = extended(self._source, self._tokenizer)
            return Product(Growth(plan.old_size, plan.size), files, partial(add_pretrained, grown, self.to.output))
        from bart_prep.model.fairseq_checkpoints import FairseqCheckpoint
        from bart_prep.model.resize_weights import description_beside, growth_of, resize, save

        checkpoint = FairseqCheckpoint.read(self._source)
        resize(checkpoint, plan := growth_of(checkpoint, self._tokenizer))
        dictionary = IdMapping(self._tokenizer.token_list, checkpoint.languages).dictionary()
        schedule = {path.name: path.read_bytes() for path in self._source.parent.glob("plan.json")}  # to resume with
        beside = {"dict.txt": dictionary.to_bytes(), **schedule, **description_beside(self._source)}
        return Product(
            Growth(plan.old_size, plan.size),
            beside if self.to.is_save_dir else {},
            partial(save, checkpoint, self.path.name),
            {name: path.read_bytes() for name, path in files_of(self._tokenizer.path).items()},
        )

    def conclude(self, units: Sequence[Unit], results: Sequence[Growth]) -> None:
        if not results:
            report.say(f"{self.path} is up to date.")
            return
        old, rows = results[0].old_rows, results[0].rows
        report.say(f"Wrote {self.path}: {old:,} embeddings as they were, and {rows - old:,} new ones.")
