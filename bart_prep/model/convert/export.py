"""The `export-hf` step."""

from pathlib import Path

from bart_prep.base import report
from bart_prep.base.folders import taking_turns
from bart_prep.base.manifest import record_of
from bart_prep.base.output import Output
from bart_prep.base.paths import PathLike
from bart_prep.formats.dictionary import Dictionary, escape
from bart_prep.model.checkpoints.files import check_untouched, locate_checkpoint, require_packages, tokenizer_beside
from bart_prep.model.convert.architecture import is_pre_norm
from bart_prep.model.convert.opening import open_model
from bart_prep.tokenizer.kinds.loading import locate, made_of

_WEIGHTS = "model.safetensors"
_ROWLESS = "tokens-without-row.txt"
_METHOD = {"method": 2}  # the first framed text as in pretraining, whatever the task


def export_hf(
    checkpoint: PathLike, output_dir: PathLike, *, tokenizer: PathLike | None = None, dictionary: PathLike | None = None
) -> Path:
    """Writes a fairseq checkpoint and its tokenizer as a Hugging Face model. Returns the model's folder.

    `tokenizer` is needed unless the checkpoint's folder has its own.
    `dictionary` is the dict.txt that the model was trained on, if that is not the tokenizer's own.
    """
    require_packages("export-hf", "torch", "transformers")
    path, folder = locate_checkpoint(checkpoint), Path(output_dir)
    inputs, beside = [path], path.with_name("dict.txt")
    if found := tokenizer or tokenizer_beside(path):
        inputs += made_of(locate(found))
    if dictionary:
        Dictionary.read(Path(dictionary))  # before the long work
    if dictionary or beside.is_file():
        inputs.append(Path(dictionary or beside))
    output = Output.in_folder(folder, "model")
    with taking_turns(folder):
        if output.current(_METHOD, inputs):
            report.say(f"The model in {folder} is up to date.")
            return folder
        check_untouched(output)
        output.check_free([_WEIGHTS], inputs)
        records = [record_of(one, folder) for one in inputs]
        kind, files, counts = _convert(path, tokenizer, dictionary)
        with output.writing(inputs) as draft:
            for name, content in files.items():
                draft.write(name, content)
            draft.commit(_METHOD, records, counts)
    report.say(
        f"Wrote {kind} with {counts['parameters']:,} parameters and {counts['vocab_size']:,} tokens to {folder}."
    )
    return folder


def _convert(
    path: Path, tokenizer: PathLike | None, dictionary: PathLike | None
) -> tuple[str, dict[str, bytes], dict[str, int]]:
    model = open_model(path, tokenizer=tokenizer, dictionary=dictionary)

    import safetensors.torch

    from bart_prep.model.convert.to_hugging_face import Export

    export = Export.of(model)
    weights, tokens = export.weights(), export.tokens
    files = export.small_files() | {_WEIGHTS: safetensors.torch.save(weights, metadata={"format": "pt"})}
    if rowless := tokens[model.rows :]:
        files[_ROWLESS] = "".join(f"{escape(token)}\n" for token in rowless).encode()
        report.warn(
            f"{report.plural(len(rowless), 'token')} had no row in the checkpoint: "
            f"{' '.join(map(escape, rowless[:8]))}{' ...' if rowless[8:] else ''} (all are in {_ROWLESS}). "
            "The model reads them as <unk>, as it did in fairseq, and does not generate them."
        )
    parameters = sum(weight.numel() for name, weight in weights.items() if name.startswith("model."))
    counts = {"parameters": parameters, "vocab_size": len(tokens), "tokens_without_row": len(rowless)}
    return "an MBart" if is_pre_norm(model.options) else "a BART", files, counts
