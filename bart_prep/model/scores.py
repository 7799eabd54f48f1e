"""What `evaluate` found, and SAVE_DIR/scores/, which keeps it for the model card."""

from pathlib import Path
from typing import Any

import msgspec

from bart_prep.base import report
from bart_prep.base.checksums import remembered_checksum
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import digest_of
from bart_prep.base.output import Output
from bart_prep.model import training_log
from bart_prep.training.save_dir import models_in

LABELS = {
    "bleu": "BLEU",
    "chrf": "chrF",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "loss": "Loss (nats per token)",
    "bits_per_byte": "Bits per byte",
}


class Evaluation(msgspec.Struct, kw_only=True):
    data: str  # the folder's name, without its path
    split: str
    scores: dict[str, float]  # by the keys of LABELS
    counts: dict[str, int | None]  # None where the data has no record of it
    signatures: dict[str, str]
    examples: list[dict[str, str]] = []
    version: int = 1

    def as_json(self) -> dict[str, Any]:
        shown = {"split": self.split, **self.scores, "signatures": self.signatures, **self.counts}
        return shown | ({"examples": self.examples} if self.examples else {})


def weights_key(model: Path) -> str:
    """Scores go by this checksum of a checkpoint or a Hugging Face folder, since training goes on in the same files."""
    files = [model] if model.is_file() else filter(Path.is_file, models_in(model)["transformers"])
    return digest_of([remembered_checksum(path) for path in files])


def keep(model: Path, key: str, evaluation: Evaluation) -> None:
    """Replaces the earlier scores of these weights on this split. Only a save dir keeps scores."""
    if folder := _scores_folder(model):
        path = folder / f"{key}-{digest_of([evaluation.data, evaluation.split])}.json"
        try:
            folder.mkdir(exist_ok=True)
            Output.for_file(path).write_atomically(
                path, msgspec.json.encode(msgspec.structs.replace(evaluation, examples=[]))
            )
        except OSError as error:
            report.warn(f"The scores could not be kept in {folder} for the model card: {error.strerror}.")


def scores_files(model: Path) -> list[Path]:
    folder = _scores_folder(model)
    return sorted(folder.glob(f"{weights_key(model)}-*.json")) if folder and folder.is_dir() else []


def read_evaluation(path: Path) -> Evaluation:
    try:
        evaluation = msgspec.json.decode(path.read_bytes(), type=Evaluation)
    except msgspec.DecodeError as error:
        raise DataError(f"{path} is damaged ({error}). Remove it, and run evaluate again.") from None
    if evaluation.version != 1:
        raise DataError(f"{path} is from a later bart-prep. Upgrade, or remove it and run evaluate again.")
    return evaluation


def _scores_folder(model: Path) -> Path | None:
    save_dir = save_dir_of(model)
    return save_dir / "scores" if save_dir else None


def save_dir_of(model: Path) -> Path | None:
    """The save dir that a checkpoint or a Hugging Face folder lies in, or is."""
    inside = model.is_file() or model.name.startswith("checkpoint-")
    folder = model.parent if inside else model
    return folder if (folder / training_log.NAME).exists() else None
