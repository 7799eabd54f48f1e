"""`export-hf`. Its folder goes to the Hub as it is, so config.json holds the checksums in place of a manifest."""

import json
from pathlib import Path
from typing import Any

from bart_prep.base import report
from bart_prep.base.manifest import digest_of, is_plain_name
from bart_prep.base.output import Output, lock_folder
from bart_prep.base.paths import PathLike
from bart_prep.data.dictionary import Dictionary, escape
from bart_prep.model.architecture import is_pre_norm
from bart_prep.model.checkpoints import locate_model, require_packages
from bart_prep.model.model_output import changed_since, check_untouched
from bart_prep.model.opening import open_model

_CONFIG, _WEIGHTS, _ROWLESS = "config.json", "model.safetensors", "tokens-without-row.txt"
_RECORD = "bart_prep_checksums"


def export_hf(
    checkpoint: PathLike, output_dir: PathLike, *, tokenizer: PathLike | None = None, dictionary: PathLike | None = None
) -> Path:
    """Writes a trained model as a Hugging Face model, with its tokenizer and a card. Returns its folder.

    `tokenizer` is needed unless the checkpoint's folder has its own.
    `dictionary` is the dict.txt that the model was trained on, if that is not the tokenizer's own.
    """
    require_packages("export-hf", "torch", "transformers")

    import safetensors.torch

    from bart_prep.model.card import write_card

    path, output = locate_model(checkpoint), _Exported.in_folder(Path(output_dir), "model")
    folder = output.folder
    if dictionary:
        Dictionary.read(Path(dictionary))  # before the long work
    with lock_folder(folder):
        earlier = _untouched(output)
        output.refuse_overwrite([_WEIGHTS], [path / _CONFIG])
        model = open_model(path, tokenizer=tokenizer, dictionary=dictionary)
        export = model.export()
        weights, tokens = export.weights_of(model.weights, model.path), export.tokens
        parameters = sum(weight.numel() for name, weight in weights.items() if name.startswith("model."))
        files = export.small_files() | {_WEIGHTS: safetensors.torch.save(weights, metadata={"format": "pt"})}
        if rowless := tokens[model.rows :]:
            files[_ROWLESS] = "".join(f"{escape(token)}\n" for token in rowless).encode()
            report.warn(
                f"{report.plural(len(rowless), 'token')} had no row in the checkpoint: "
                f"{' '.join(map(escape, rowless[:8]))}{' ...' if rowless[8:] else ''} (all are in {_ROWLESS}). "
                "The model reads them as <unk>, as it did in fairseq, and does not generate them."
            )
        record = {name: _checksum(name, content) for name, content in sorted(files.items())}
        if record == earlier:
            report.say(f"The model in {folder} is up to date.")
        else:
            files[_CONFIG] = f"{json.dumps(json.loads(files[_CONFIG]) | {_RECORD: record}, indent=2)}\n".encode()
            with output.writing([*model.files, export.tokenizer.path]) as draft:
                for name, content in files.items():
                    draft.write(name, content)
                draft.commit({}, [], {})
            kind = "an MBart" if is_pre_norm(model.options) else "a BART"
            report.say(f"Wrote {kind} with {parameters:,} parameters and {len(tokens):,} tokens to {folder}.")
        output.manifest_path.unlink(missing_ok=True)
        write_card(folder, path, parameters)
    return folder


class _Exported(Output):
    def owned_names(self) -> set[str]:
        return super().owned_names() | set(_recorded(self.folder))


def _recorded(folder: Path) -> dict[str, Any]:
    """The checksums of an earlier export's files, by their names."""
    try:
        record = json.loads((folder / _CONFIG).read_bytes())[_RECORD]
        return {name: record[name] for name in record if is_plain_name(name)}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _untouched(output: Output) -> dict[str, str]:
    """The checksums of an earlier export's files that are still there. Refuses one that has changed."""
    check_untouched(output)
    found, recorded = {}, _recorded(output.folder)
    for path in filter(Path.exists, map(output.folder.joinpath, recorded)):
        found[path.name] = _checksum(path.name, path.read_bytes())
        if found[path.name] != recorded[path.name]:
            raise changed_since(path)
    return found


def _checksum(name: str, content: bytes) -> str:
    """That of config.json leaves out the checksums."""
    return digest_of(json.loads(content) | {_RECORD: None} if name == _CONFIG else content)
