"""Downloading a tokenizer from the Hugging Face Hub, or finding it in the Hub's cache."""

from pathlib import Path

from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

from bart_prep.base.errors import DataError
from bart_prep.tokenizer.kinds.vocab_files import COMPANIONS

# The main files that a model may have, the best first, and the files that go with each.
_FILES = {
    "tokenizer.json": (),
    "spiece.model": (),
    "sentencepiece.bpe.model": (),
    "tokenizer.model": (),
    "vocab.json": ("merges.txt", *COMPANIONS),
    "vocab.txt": COMPANIONS,
}


def download(name: str) -> Path:
    """The tokenizer's main file."""
    failure: Exception | None = None
    for file, others in _FILES.items():
        try:
            if main := _fetch(name, file):
                for other in others:
                    _fetch(name, other)
                return main
        except errors.LocalEntryNotFoundError as error:  # offline or refused, and the cache may hold one of the others
            failure = failure or error
        except Exception as error:  # what the Hub's client raises depends on its HTTP library
            failure = error
            break
    raise DataError(
        f"The tokenizer {name} does not exist here, and could not be had from the Hugging Face Hub"
        + (explained(name, failure) if failure else " (it has no tokenizer's files). Check the path or the name.")
    )


def explained(name: str, error: BaseException) -> str:
    """The cause in brackets, and what to do. The client reports a refusal as the cause of a missing file."""
    statuses = {getattr(getattr(one, "response", None), "status_code", 0) for one in (error, error.__cause__)}
    if isinstance(error, errors.GatedRepoError):
        return f" (it is gated). Ask for access on the page of {name}, and log in with `hf auth login`."
    if isinstance(error, errors.RepositoryNotFoundError):
        return " (it has no such model, or a private one). Check the path or the name, or log in with `hf auth login`."
    if refusal := statuses.intersection([401, 403]):
        return (
            f" (access was refused, with HTTP {min(refusal)}). Log in with `hf auth login`, and check that your token "
            "and any proxy allow this model."
        )
    if isinstance(error, errors.LocalEntryNotFoundError):
        return " (the Hub cannot be reached, and it is not in the cache). Check the path or the name."
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    return f" ({cause}). Check the path or the name."


def _fetch(name: str, file: str) -> Path | None:
    """None if the model is known not to have the file."""
    try:
        return Path(hf_hub_download(name, file))
    except errors.EntryNotFoundError as error:
        if isinstance(error, errors.LocalEntryNotFoundError) and try_to_load_from_cache(name, file) is None:
            raise
        return None
