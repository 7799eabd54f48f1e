"""Finding and opening the tokenizer that a user names: a file, a folder, or a name on the Hugging Face Hub."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from bart_prep.base.errors import DataError
from bart_prep.base.manifest import digest_of
from bart_prep.base.output import Output
from bart_prep.base.paths import PathLike
from bart_prep.tokenizer.kinds.byte_level import ByteLevelTokenizer, obstacle
from bart_prep.tokenizer.kinds.interface import Tokenizer, TokenList
from bart_prep.tokenizer.kinds.tokenizer_json import broken, parse_json, token_list_of, tokens_by_id

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_HUB_FILES = ("tokenizer.json", "spiece.model", "sentencepiece.bpe.model", "tokenizer.model")
_COMPANIONS = ("tokenizer_config.json", "special_tokens_map.json", "vocab.json", "merges.txt")
_VOCAB_LINE = re.compile(r"(.+?)\t[-+.\deinfa]+\r?(?:\n|\Z)", re.DOTALL)  # a piece may be a tab or a line feed


def tokenizer_output(folder: Path) -> Output:
    return Output.in_folder(folder, "tokenizer")


def locate(name: PathLike) -> Path:
    """The tokenizer's main file. A folder with both kinds gives its tokenizer.json."""
    path = Path(name)
    if path.is_file():
        return path
    if not path.is_dir():
        looks_local = path.suffix in (".json", ".model", ".vocab") or (len(path.parts) > 1 and path.parent.exists())
        if looks_local or not _HUB_NAME.fullmatch(os.fspath(name)):
            raise DataError(f"The tokenizer {path} does not exist. Check the path, or make one with train-tokenizer.")
        return _download(os.fspath(name))
    if tokenizer_output(path).pending_path.exists():
        raise DataError(f"The tokenizer in {path} is unfinished. Run the command that makes it again.")
    found = list(path.glob("tokenizer.json")) or sorted(path.glob("*.model"))
    if len(found) > 1:
        raise DataError(f"{path} holds several models: {', '.join(file.name for file in found)}. Name one of them.")
    if not found and (path / "tokenizer").is_dir():
        return locate(path / "tokenizer")
    if not found:
        raise DataError(f"{path} holds no tokenizer.json and no SentencePiece .model. Name a folder that does.")
    return found[0]


def _download(name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    cause = "it has no tokenizer.json and no SentencePiece model"
    for file in _HUB_FILES:
        try:
            return Path(hf_hub_download(name, file))
        except errors.LocalEntryNotFoundError:  # offline, where the cache may still hold one of the others
            cause = "the Hub cannot be reached, and it is not in the cache"
        except errors.EntryNotFoundError:
            continue
        except Exception as error:  # what the Hub's client raises depends on its HTTP library
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            break
    raise DataError(
        f"The tokenizer {name} does not exist here, and could not be had from the Hugging Face Hub ({cause}). "
        "Check the path or the name."
    )


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """A file of the wrong shape fails in many ways, and they all mean the same."""
    try:
        yield
    except KeyError as missing:
        raise broken(path, f"it has no entry {missing}") from None
    except (ValueError, TypeError, AttributeError, IndexError, msgspec.ValidationError) as error:
        raise broken(path, error) from None


def load_tokenizer(name: PathLike) -> Tokenizer:
    path = locate(name)
    content = path.read_bytes()
    digest = digest_of(content)
    if path.suffix != ".json" and not content.startswith((b"{", b"\xef\xbb\xbf")):
        from bart_prep.tokenizer.kinds.sentence_piece import SentencePieceTokenizer

        return SentencePieceTokenizer(content, path, digest)
    spec = parse_json(content, path)
    with _blaming(path):
        if reason := obstacle(spec):
            from bart_prep.tokenizer.kinds.hugging_face import HuggingFaceTokenizer

            return HuggingFaceTokenizer(spec, path, digest, reason)
        return ByteLevelTokenizer(spec, path, digest)


def load_token_list(name: PathLike) -> tuple[Path, TokenList]:
    """The file and the tokens of a tokenizer, or of a bare vocab.json or SentencePiece .vocab."""
    bare = Path(name, "vocab.json")
    path = bare if bare.is_file() and not Path(name, "tokenizer.json").exists() else locate(name)
    with _blaming(path):
        if path.suffix == ".vocab":
            text = path.read_bytes().decode("utf-8-sig")
            if not text or _VOCAB_LINE.sub("", text).strip():
                raise ValueError("each line of a .vocab must be a piece, a tab and a score")
            pieces = _VOCAB_LINE.findall(text)
            return path, TokenList(tokens_by_id({piece: id for id, piece in enumerate(pieces)}))
        if path.suffix == ".json":
            spec = parse_json(path.read_bytes(), path)
            if spec and not isinstance(spec.get("model"), dict) and all(isinstance(id, int) for id in spec.values()):
                return path, token_list_of({"model": {"vocab": spec}})
    return path, load_tokenizer(path).token_list


def files_of(main: Path) -> dict[str, Path]:
    """The files to copy for a tokenizer, by the names that they get in a folder of their own."""
    if main.suffix != ".json" and not main.read_bytes().startswith((b"{", b"\xef\xbb\xbf")):
        pair = {f"{main.stem}.model": main, f"{main.stem}.vocab": main.with_suffix(".vocab")}
        return {name: path for name, path in pair.items() if path.is_file()}
    companions = _COMPANIONS if main.name == "tokenizer.json" else ()
    return {"tokenizer.json": main} | {
        name: main.with_name(name) for name in companions if main.with_name(name).is_file()
    }
