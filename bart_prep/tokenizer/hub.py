"""Downloading a tokenizer from the Hugging Face Hub, or finding it in the Hub's cache."""

from contextlib import nullcontext, suppress
from pathlib import Path

from huggingface_hub import errors, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

from bart_prep.base.errors import DataError
from bart_prep.tokenizer.auto_tokenizer import COMPANIONS, KEPT_PIECES, Declared

_PIECES = "sentencepiece.bpe.model"
_MAIN_FILES = ("tokenizer.json", "spiece.model", _PIECES, "tokenizer.model", "vocab.json", "vocab.txt")  # best first


def download(name: str) -> Path:
    """The tokenizer's main file."""
    failure: Exception | None = None
    for file in _MAIN_FILES:
        try:
            if main := _fetch(name, file):
                return _with_companions(name, main)
        except errors.LocalEntryNotFoundError as error:  # offline or refused, and the cache may hold one of the others
            failure = failure or error
        except Exception as error:  # what the Hub's client raises depends on its HTTP library
            failure = error
            break
    raise DataError(
        f"The tokenizer {name} does not exist here, and could not be had from the Hugging Face Hub"
        + (explained(name, failure) if failure else " (it has no tokenizer's files). Check the path or the name.")
    )


def _with_companions(name: str, main: Path) -> Path:
    for file in ("config.json", *COMPANIONS, *["merges.txt"] * (main.name == "vocab.json")):
        # A tokenizer.json has its ids in itself, so one that is alone in the cache will do.
        with suppress(errors.LocalEntryNotFoundError) if main.name == "tokenizer.json" else nullcontext():
            _fetch(name, file)
    if Declared.beside(main).family != KEPT_PIECES:
        return main
    _fetch(name, "dict.txt")
    return _fetch(name, _PIECES) or main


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
        return (
            " (the Hub cannot be reached, and it is not in the cache). Check the path or the name; or on a machine "
            f"that has a network and shares the cache, run: hf download {name}"
        )
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    return f" ({cause}). Check the path or the name."


def is_reachable(name: str) -> bool:
    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json"))
    except Exception as error:
        return isinstance(error, errors.EntryNotFoundError)
    return True


def _fetch(name: str, file: str) -> Path | None:
    """None if the model is known not to have the file."""
    try:
        return Path(hf_hub_download(name, file))
    except errors.EntryNotFoundError as error:
        if isinstance(error, errors.LocalEntryNotFoundError) and try_to_load_from_cache(name, file) is None:
            raise
        return None
