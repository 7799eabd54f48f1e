"""Finding and opening the tokenizer that a user names: a file, a folder, or a name on the Hugging Face Hub."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import digest_of
from bart_prep.base.output import Output
from bart_prep.base.paths import PathLike
from bart_prep.tokenizer import vocab_files
from bart_prep.tokenizer.auto_tokenizer import COMPANIONS, KEPT_PIECES, LIKE_BERT, TAGGED_CLASS, Declared
from bart_prep.tokenizer.byte_level import ByteLevelTokenizer, obstacle
from bart_prep.tokenizer.interface import Tokenizer, TokenList
from bart_prep.tokenizer.tokenizer_json import Spec, added_tokens, broken, parse_json, token_list_of, tokens_by_id

SAME_TOKENIZER = "bart_prep_digests"  # in tokenizer_config.json: of a .model, and of the tokenizer.json made of it
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_BESIDE_JSON = ("tokenizer_config.json", "special_tokens_map.json", "vocab.json", "merges.txt", TAGGED_CLASS)
_PYTHON_ONLY = ("Phobert", "Bertweet", "BertJapanese", "PLBart", "M2M100", "Marian")  # these ignore a tokenizer.json
_UNSPACED = r"[\p{Han}\x{3000}-\x{30FF}\x{FF00}-\x{FFEF}]"
_VOCAB_LINE = re.compile(r"(.+?)\t[-+.\deinfa]+\r?(?:\n|\Z)", re.DOTALL)  # a piece may be a tab or a line feed


def tokenizer_output(folder: Path) -> Output:
    return Output.in_folder(folder, "tokenizer")


def locate(name: PathLike) -> Path:
    """The tokenizer's main file. Where there is a tokenizer.json, that is it, unless we made it of a `.model`."""
    path = Path(name)
    if path.is_file():
        path = vocab_files.main_file(path)
        whole = path.with_name("tokenizer.json")
        return whole if path.name in ("vocab.json", "vocab.txt") and whole.is_file() else path
    if not path.is_dir():
        is_file_name = path.suffix in (".json", ".model", ".vocab", ".txt")
        if is_file_name or (len(path.parts) > 1 and path.parent.exists()) or not _HUB_NAME.fullmatch(os.fspath(name)):
            raise DataError(f"The tokenizer {path} does not exist. Check the path, or make one with train-tokenizer.")
        from bart_prep.tokenizer.hub import download

        return download(os.fspath(name))
    if tokenizer_output(path).pending_path.exists():
        raise DataError(f"The tokenizer in {path} is unfinished. Run the command that makes it again.")
    as_json = [] if Declared.of(path).family == KEPT_PIECES else list(path.glob("tokenizer.json"))
    found = _trained_models(path) or as_json or sorted(path.glob("*.model"))
    if not found and (path / "tokenizer").is_dir():
        return locate(path / "tokenizer")
    found = found or sorted(file for pattern in vocab_files.MAIN_FILES for file in path.glob(pattern))
    if len(found) > 1:
        raise DataError(f"{path} holds several models: {', '.join(file.name for file in found)}. Name one of them.")
    if not found:
        raise DataError(
            f"{path} holds no tokenizer.json and no SentencePiece .model, nor vocab.json, encoder.json or vocab.txt. "
            "Name a folder that does."
        )
    return found[0]


def _trained_models(folder: Path) -> list[Path]:
    """A `.model` that train-tokenizer wrote, if it and the tokenizer.json that was made of it are both unchanged."""
    models = list(folder.glob("spm.*.model"))
    try:
        noted = msgspec.json.decode((folder / "tokenizer_config.json").read_bytes())[SAME_TOKENIZER] if models else None
        twin = (folder / "tokenizer.json").read_bytes() if noted else b""
    except (OSError, msgspec.DecodeError, KeyError, TypeError):
        return []
    return [model for model in models if noted == [digest_of(model.read_bytes()), digest_of(twin)]]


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
    """A model's tokenizer gets the ids that AutoTokenizer gives, which its class may have a say in."""
    path = locate(name)
    with _blaming(path):
        declared = Declared.beside(path)
        if declared.bart_type and declared.family in _PYTHON_ONLY:
            raise _unknown_class(path, declared)
        tokenizer = _opened(path, declared)
        spec = getattr(tokenizer, "spec", None)
        tokenizer.token_list = listed = declared.with_roles(tokenizer.token_list, added_tokens(spec) if spec else [])
    tokenizer.special |= {*listed.stand_ins, *listed.tags}
    return tokenizer


def _opened(path: Path, declared: Declared) -> Tokenizer:
    content, digest = path.read_bytes(), tokenizer_digest(path)
    if vocab_files.is_main(path):
        return _of_spec(_for_model(vocab_files.whole_spec(path, declared), declared), path, digest)
    if _is_json(path, content):
        spec = parse_json(content, path)
        if vocab_files.is_bare(spec):
            raise broken(
                path, "it only lists tokens, which would do if it were named vocab.json and had its merges.txt"
            )
        if declared.bart_type and (cause := declared.contradiction(spec)):
            raise DataError(
                f"{path} disagrees with the tokenizer_config.json of its model: {cause}. So AutoTokenizer gives other "
                "ids than the file does. Correct whichever of the two the model was not trained with."
            )
        return _of_spec(_for_model(spec, declared), path, digest)
    from bart_prep.tokenizer.published_pieces import KeptPiecesTokenizer, unigram_spec
    from bart_prep.tokenizer.sentence_piece import SentencePieceTokenizer

    tokenizer = SentencePieceTokenizer(content, path, digest)
    if declared.family == KEPT_PIECES:
        return KeptPiecesTokenizer(tokenizer, declared)
    if declared.renumbers_pieces:
        return _of_spec(unigram_spec(tokenizer.model, declared), path, digest)
    if declared.bart_type:
        raise _unknown_class(path, declared)
    if left_out := Declared.of(path.parent).added.keys() - tokenizer.token_list.tokens:
        report.warn(
            f"{path.name} lacks {report.plural(len(left_out), 'token')} of the added_tokens.json beside it, such "
            f"as {min(left_out)!r}. To use those too, {vocab_files.how_to_convert(path.parent)}."
        )
    return tokenizer


def _for_model(spec: Spec, declared: Declared) -> Spec:
    """BERT's decoder puts a space around every Chinese character, which a model that writes text must not."""
    if not declared.bart_type or (spec.get("decoder") or {}).get("type") != "WordPiece":
        return spec
    joining = {"type": "Replace", "pattern": {"Regex": f"(?<={_UNSPACED}) | (?={_UNSPACED})"}, "content": ""}
    return spec | {"decoder": {"type": "Sequence", "decoders": [spec["decoder"], {"type": "Fuse"}, joining]}}


def _unknown_class(path: Path, declared: Declared) -> DataError:
    return DataError(
        f"The model in {path.parent} cuts text with {declared.family}Tokenizer, whose ids bart-prep cannot repeat from "
        f"{path.name}. If the class has a tokenizer.json, save that there; docs/models.md lists the models that work."
    )


def _of_spec(spec: Spec, path: Path, digest: str) -> Tokenizer:
    if isinstance(spec["model"].get("vocab"), list):
        from bart_prep.tokenizer import hugging_face

        if not (reason := hugging_face.obstacle(spec)):
            return hugging_face.UnigramJsonTokenizer(spec, path, digest)
    elif not (reason := obstacle(spec)):
        return ByteLevelTokenizer(spec, path, digest)
    from bart_prep.tokenizer.hugging_face import HuggingFaceTokenizer

    return HuggingFaceTokenizer(spec, path, digest, reason)


def _is_json(path: Path, content: bytes) -> bool:
    return path.suffix == ".json" or content.startswith((b"{", b"\xef\xbb\xbf"))


def made_of(main: Path) -> list[Path]:
    """The main file, and any others that bear on the tokens or the ids."""
    declared, files = Declared.beside(main), [main]
    if vocab_files.is_main(main):
        files = vocab_files.files_with(main)
    elif main.suffix == ".model" and declared.renumbers_pieces:
        files += map(main.with_name, [*COMPANIONS, *["dict.txt"] * (declared.family == KEPT_PIECES)])
    if declared.bart_type and (main.suffix == ".model" or declared.family in (*LIKE_BERT, "Albert")):
        files.append(main.with_name("config.json"))  # it names the class, or makes [CLS] and its like stand in
    return list(filter(Path.is_file, files))


def tokenizer_digest(main: Path) -> str:
    """The `digest` of the tokenizer whose main file this is, without loading it."""
    digests = [digest_of(path.read_bytes()) for path in made_of(main)]
    return digest_of(digests) if len(digests) > 1 else digests[0]


def locate_token_list(name: PathLike) -> Path:
    """As `locate`, but a vocab.json that is named is the list, and so is one in a folder without a tokenizer.json."""
    path = Path(name)
    if (path / "vocab.json").is_file() and not (path / "tokenizer.json").exists():
        return path / "vocab.json"
    return path if path.suffix == ".json" and path.is_file() else locate(name)


def load_token_list(name: PathLike) -> tuple[Path, TokenList]:
    """The file and the tokens of a tokenizer, or of a bare vocab.json or SentencePiece .vocab."""
    path = locate_token_list(name)
    with _blaming(path):
        if path.suffix == ".vocab":
            text = path.read_bytes().decode("utf-8-sig")
            if not text or _VOCAB_LINE.sub("", text).strip():
                raise ValueError("each line of a .vocab must be a piece, a tab and a score")
            pieces = _VOCAB_LINE.findall(text)
            return path, TokenList(tokens_by_id({piece: id for id, piece in enumerate(pieces)}))
        if vocab_files.is_main(path):
            spec = vocab_files.tokens_spec(path, declared := Declared.beside(path))
            return path, declared.with_roles(token_list_of(spec), added_tokens(spec))
        if path.suffix == ".json" and vocab_files.is_bare(ids := parse_json(path.read_bytes(), path)):
            return path, TokenList(tokens_by_id(ids))
    return path, load_tokenizer(path).token_list


def files_of(main: Path) -> dict[str, Path]:
    """The files to copy for a tokenizer, by the names that they get in a folder of their own."""
    files = {path.name: path for path in made_of(main)}
    if main.name == "tokenizer.json":
        files |= {name: main.with_name(name) for name in _BESIDE_JSON}
    elif len(files) == 1 and not vocab_files.is_main(main):
        if _is_json(main, main.read_bytes()):
            return {"tokenizer.json": main}
        files = {f"{main.stem}.model": main, f"{main.stem}.vocab": main.with_suffix(".vocab")}
        if main in _trained_models(main.parent):
            files |= {name: main.with_name(name) for name in ("tokenizer.json", "tokenizer_config.json")}
    if Declared.beside(main).bart_type:
        files["config.json"] = main.with_name("config.json")
    return {name: path for name, path in files.items() if path.is_file()}
