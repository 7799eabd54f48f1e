"""Loading a Hugging Face folder with `transformers`. Code that comes with a model is never run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.model.checkpoints.files import has_tokenizer


def load_model(folder: Path, kind: str | None = None, dtype: object = "auto") -> Any:
    """Without the name of a class, it takes the one that saved the model, so that no head is lost."""
    with _blaming(folder), quietly(), torch.no_grad():
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        kind = kind or (config.architectures[0] if config.architectures else "AutoModelForSeq2SeqLM")
        model, loading = getattr(transformers, kind).from_pretrained(
            folder, dtype=dtype, trust_remote_code=False, weights_only=True, output_loading_info=True
        )
    if missing := sorted(set(loading["missing_keys"]) - {"final_logits_bias"}):
        raise DataError(f"{folder} lacks the weight {missing[0]}, which its config.json calls for. Save it again.")
    if unused := sorted(loading["unexpected_keys"]):
        report.warn(
            f"Left out {report.plural(len(unused), 'weight')} that the model does not use, such as {unused[0]}."
        )
    return model


def load_model_tokenizer(folder: Path) -> Any:
    if not has_tokenizer(folder):  # transformers would make up an empty one
        raise DataError(f"{folder} holds no tokenizer. Save the model's own there, with tokenizer.save_pretrained.")
    with _blaming(folder), quietly():
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


@contextmanager
def _blaming(folder: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # each file format fails in a way of its own
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise DataError(f"transformers cannot load {folder}: {cause}. Give a folder from save_pretrained.") from None


@contextmanager
def quietly() -> Iterator[None]:
    logging: Any = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
