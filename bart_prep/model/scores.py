"""The scores that `evaluate` gives a model. A save dir keeps them in scores/, for the model card.

Training goes on in the same files, so scores are filed under a checksum of the weights that earned them.
"""

from pathlib import Path
from typing import Any

import msgspec

from bart_prep.base import report
from bart_prep.base.checksums import remembered_checksum
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import digest_of
from bart_prep.base.output import Output
from bart_prep.model import training_log

# What people call each metric, by its key in the JSON of `evaluate`.
METRIC_LABELS = {
    "bleu": "BLEU",
    "chrf": "chrF",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "loss": "Loss (nats per token)",
    "bits_per_byte": "Bits per byte",
}


class Evaluation(msgspec.Struct, kw_only=True):
    """A model's scores on one split of some data."""

    data: str  # the folder's name, without its path
    split: str
    scores: dict[str, float]  # by the keys of METRIC_LABELS
    counts: dict[str, int | None]  # None where the data has no record of a count
    signatures: dict[str, str]  # the settings behind the scores
    examples: list[dict[str, str]] = []
    version: int = 1

    def as_json(self) -> dict[str, Any]:
        """Returns what `evaluate --json` prints."""
        fields = {"split": self.split, **self.scores, "signatures": self.signatures, **self.counts}
        return fields | {"examples": self.examples} if self.examples else fields


def checksum_weights(model: Path) -> str:
    """Returns a checksum of the weights in a fairseq checkpoint or a Hugging Face folder."""
    files = [model, *model.glob("model*.safetensors"), *model.glob("pytorch_model*.bin")]
    return digest_of([remembered_checksum(path) for path in sorted(files) if path.is_file()])


def store_evaluation(model: Path, checksum: str, evaluation: Evaluation) -> None:
    """Stores the scores in the model's save dir, if it has one.

    They replace any earlier scores of the same weights on the same split. `checksum` must be taken with
    `checksum_weights` before the scoring, since a running training may replace the weights meanwhile.
    """
    if save_dir := find_save_dir(model):
        folder = save_dir / "scores"
        path = folder / f"{checksum}-{digest_of([evaluation.data, evaluation.split])}.json"
        content = msgspec.json.encode(msgspec.structs.replace(evaluation, examples=[]))
        try:
            folder.mkdir(exist_ok=True)
            Output.for_file(path).write_atomically(path, content)
        except OSError as error:
            report.warn(f"The scores could not be kept in {folder} for the model card: {error.strerror}.")


def read_evaluations(model: Path) -> list[Evaluation]:
    """Returns the stored scores of exactly these weights."""
    save_dir = find_save_dir(model)
    if save_dir is None or not (save_dir / "scores").is_dir():
        return []
    evaluations = []
    for path in sorted(save_dir.glob(f"scores/{checksum_weights(model)}-*.json")):
        try:
            evaluations.append(msgspec.json.decode(path.read_bytes(), type=Evaluation))
        except msgspec.DecodeError as error:
            raise DataError(f"{path} is damaged ({error}). Remove it, and run evaluate again.") from None
        if evaluations[-1].version != 1:
            raise DataError(f"{path} is from a later bart-prep. Upgrade, or remove it and run evaluate again.")
    return evaluations


def find_save_dir(model: Path) -> Path | None:
    """Returns the save dir that a checkpoint or a Hugging Face folder lies in, or is. Returns None if there is none."""
    folder = model.parent if model.is_file() or model.name.startswith("checkpoint-") else model
    return folder if (folder / training_log.LOG_NAME).exists() else None
