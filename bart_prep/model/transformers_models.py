"""Loading a Hugging Face folder with `transformers`. Code that comes with a model is never run."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from bart_prep.base import report
from bart_prep.base.batch import TextBatch
from bart_prep.base.errors import DataError
from bart_prep.model.checkpoints import has_tokenizer, tokenizer_files_in
from bart_prep.tokenizer.auto_tokenizer import Declared
from bart_prep.tokenizer.interface import Tokenizer
from bart_prep.tokenizer.loading import load_tokenizer
from bart_prep.tokenizer.published_pieces import albert_options
from bart_prep.tokenizer.vocab_files import how_to_convert

_PROBE = "The old Bridge, a café, 12 villages. 桥在河边 नदी 다리"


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


def load_model_tokenizer(folder: Path, **options: bool) -> Any:
    """It saves the files that it was loaded from. Those of transformers 5 name a class that 4 cannot load."""
    if not has_tokenizer(folder):  # transformers would make up an empty one
        raise DataError(f"{folder} holds no tokenizer. Save the model's own there, with tokenizer.save_pretrained.")
    with _blaming(folder), quietly():
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
            folder,
            trust_remote_code=False,
            padding_side="right",  # see tokenization_tagged.REFUSAL
            **options,
        )
    tokenizer.save_pretrained = partial(_save, {path.name: path.read_bytes() for path in tokenizer_files_in(folder)})
    return tokenizer


def _save(files: dict[str, bytes], folder: str, **unused: object) -> None:
    for name, content in files.items():
        Path(folder, name).write_bytes(content)


def checked_tokenizer(folder: Path, rows: int) -> Tokenizer:
    """The model's tokenizer as `run` and `pairs` read it, once AutoTokenizer is seen to agree."""
    declared = Declared.of(folder)
    from_pieces = declared.family == "Albert" and not (folder / "tokenizer.json").exists()
    theirs = load_model_tokenizer(folder, **(albert_options(declared) if from_pieces else {}))
    ours = load_tokenizer(folder)
    tokens = ours.token_list.tokens
    wrong = [repr(token) for token, id in theirs.get_vocab().items() if id < rows and tokens[id : id + 1] != [token]]
    if not wrong and ours.encoder()(TextBatch.of([_PROBE]), None).to_lists()[0] != theirs.encode(
        _PROBE, add_special_tokens=False, verbose=False
    ):
        wrong = ["the same text"]
    if wrong:
        raise DataError(
            f"AutoTokenizer and {ours.path} give different ids for {min(wrong)}, so the folder's files disagree. "
            f"To mend that, {how_to_convert(folder)}, and prepare any data again."
        )
    return ours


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
