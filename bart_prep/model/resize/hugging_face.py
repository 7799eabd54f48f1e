"""Growing a Hugging Face model. `transformers` knows which of its tensors have an entry for each token."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.model.resize.new_rows import Growth
from bart_prep.tokenizer.kinds.byte_level import ByteLevelTokenizer
from bart_prep.tokenizer.kinds.loading import load_token_list
from bart_prep.tokenizer.kinds.tokenizer_json import tokens_by_id
from bart_prep.tokenizer.resize.extending import files_with, load_extensible, whole_vocabulary

_ADVICE = "Give what extend-tokenizer made of the model's tokenizer."


def extend_folder(folder: Path, tokenizer: ByteLevelTokenizer, scratch: Path) -> Growth:
    """Writes the grown model and its tokenizer into `scratch`."""
    misfit = f"{tokenizer.path} does not extend the vocabulary of {folder}"
    old_size, tokens, files = _joined(folder, tokenizer, misfit)
    with _quietly():
        model = _load(folder)
        rows = len(model.get_input_embeddings().weight)
        growth = Growth.of(tokens, min(rows, old_size), tokenizer.vocabulary.merges, tokenizer.special, misfit)
        model.resize_token_embeddings(growth.kept, mean_resizing=False)  # some models have spare rows
        before = dict(model.state_dict())
        model.resize_token_embeddings(growth.size, mean_resizing=False)
        for name, weight in model.state_dict().items():
            for dimension, (old, new) in enumerate(zip(before[name].shape, weight.shape, strict=True)):
                if old != new:
                    weight.copy_(growth.apply(before[name], dimension))
        model.save_pretrained(scratch)
    for name, content in files.items():
        (scratch / name).write_bytes(content)
    return growth


def _joined(folder: Path, new: ByteLevelTokenizer, misfit: str) -> tuple[int, Sequence[str | None], dict[str, bytes]]:
    """The old vocabulary's size, the tokens by row, and the files of their tokenizer.

    The model's own tokenizer gains the new tokens, since export-hf may have given it other ids than `new` has.
    """
    vocabulary, old = whole_vocabulary(new), new
    old_size = len(new.token_list.tokens)
    if (folder / "tokenizer.json").is_file():
        old = load_extensible(folder / "tokenizer.json")
        merges, old_size = old.vocabulary.merges, len(old.token_list.tokens)
        if merges != vocabulary.merges[: len(merges)]:
            raise DataError(f"{misfit}: it does not start with the merges of {old.path}. {_ADVICE}")
        ids = whole_vocabulary(old).ids
        ids |= {token: id for id, token in enumerate([one for one in vocabulary.ids if one not in ids], old_size)}
        if any(ids[token] != id for token, id in vocabulary.ids.items()):
            report.say(f"The model's ids are not those of {new.path}. Use the tokenizer that is saved with the model.")
        vocabulary.ids = ids
    elif (folder / "vocab.json").is_file():
        path, listed = load_token_list(folder / "vocab.json")
        old_size = len(listed.tokens)
        if list(listed.tokens) != new.token_list.tokens[:old_size]:
            raise DataError(f"{misfit}: it does not start with the tokens of {path}. {_ADVICE}")
    else:
        report.warn(f"Could not check that {new.path} extends the model's vocabulary: {folder} has no tokenizer.")
    return old_size, tokens_by_id(vocabulary.ids), files_with(old, vocabulary)


def _load(folder: Path) -> Any:
    """As the class that saved it, so that no head is lost. Code that comes with a model is never run."""
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        kind = getattr(transformers, config.architectures[0] if config.architectures else "AutoModelForSeq2SeqLM")
        with torch.no_grad():
            model, loading = kind.from_pretrained(
                folder, dtype="auto", trust_remote_code=False, weights_only=True, output_loading_info=True
            )
    except MemoryError:
        raise
    except Exception as error:  # each file format fails in a way of its own
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise DataError(f"transformers cannot load {folder}: {cause}. Give a folder from save_pretrained.") from None
    if missing := sorted(set(loading["missing_keys"]) - {"final_logits_bias"}):
        raise DataError(f"{folder} lacks the weight {missing[0]}, which its config.json calls for. Save it again.")
    if unused := sorted(loading["unexpected_keys"]):
        report.warn(
            f"Left out {report.plural(len(unused), 'weight')} that the model does not use, such as {unused[0]}."
        )
    return model


@contextmanager
def _quietly() -> Iterator[None]:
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
