"""The `export-hf` step."""

import json
from collections.abc import Sequence
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.manifest import record_of
from bart_prep.base.output import Output, taking_turns
from bart_prep.base.paths import PathLike
from bart_prep.formats.dictionary import BOS, EOS, PAD, Dictionary, escape
from bart_prep.model.checkpoints.files import check_untouched, locate_checkpoint, require_packages
from bart_prep.model.convert.hf_tokenizer import tokenizer_files
from bart_prep.tokenizer.kinds.interface import Tokenizer
from bart_prep.tokenizer.kinds.loading import load_tokenizer

_WEIGHTS = "model.safetensors"
_ROWLESS = "tokens-without-row.txt"


def export_hf(
    checkpoint: PathLike, output_dir: PathLike, *, tokenizer: PathLike, dictionary: PathLike | None = None
) -> Path:
    """Writes a fairseq checkpoint and its tokenizer as a Hugging Face model. Returns the model's folder.

    `dictionary` is the dict.txt that the model was trained on, if that is not the tokenizer's own.
    """
    require_packages("export-hf", "torch", "transformers")
    path, folder, loaded = locate_checkpoint(checkpoint), Path(output_dir), load_tokenizer(tokenizer)
    listed = None if dictionary is None else Path(dictionary)
    if listed:
        Dictionary.read(listed)  # before the long work
    output, inputs = Output.in_folder(folder, "model"), [path, loaded.path, *([listed] if listed else [])]
    with taking_turns(folder):
        if output.current({}, inputs):
            report.say(f"The model in {folder} is up to date.")
            return folder
        check_untouched(output)
        output.check_free([_WEIGHTS], inputs)
        records = [record_of(one, folder) for one in inputs]
        files, counts = _convert(path, loaded, listed)
        with output.writing(inputs) as draft:
            for name, content in files.items():
                draft.write(name, content)
            draft.commit({}, records, counts)
    report.say(
        f"Wrote a BART with {counts['parameters']:,} parameters and {counts['vocab_size']:,} tokens to {folder}."
    )
    return folder


def _convert(path: Path, tokenizer: Tokenizer, dictionary: Path | None) -> tuple[dict[str, bytes], dict[str, int]]:
    import safetensors.torch

    from bart_prep.model.checkpoints.reading import Checkpoint
    from bart_prep.model.convert.embedding_rows import exported_tokens

    checkpoint = Checkpoint.read(path)
    checkpoint.state.pop("last_optimizer_state", None)  # two thirds of the memory
    tokens = exported_tokens(checkpoint, tokenizer, dictionary)

    from bart_prep.model.convert.architecture import config_of, positions_of, weights_of

    config = config_of(checkpoint, len(tokens))
    weights = weights_of(checkpoint, config)
    source_length, target_length = positions_of(checkpoint)
    files = tokenizer_files(tokenizer, tokens, source_length)
    files["config.json"] = config.to_json_string().encode()
    files["generation_config.json"] = _generation_config(target_length, range(checkpoint.rows, len(tokens)))
    files[_WEIGHTS] = safetensors.torch.save(weights, metadata={"format": "pt"})
    if rowless := tokens[checkpoint.rows :]:
        files[_ROWLESS] = "".join(f"{escape(token)}\n" for token in rowless).encode()
        report.warn(
            f"{report.plural(len(rowless), 'token')} had no row in the checkpoint: "
            f"{' '.join(map(escape, rowless[:8]))}{' ...' if rowless[8:] else ''} (all are in {_ROWLESS}). "
            "The model reads them as <unk>, as it did in fairseq, and does not generate them."
        )
    parameters = sum(weight.numel() for name, weight in weights.items() if name.startswith("model."))
    return files, {"parameters": parameters, "vocab_size": len(tokens), "tokens_without_row": len(rowless)}


def _generation_config(max_length: int, rowless: Sequence[int]) -> bytes:
    """In training the decoder's input starts with </s> <s>."""
    config = {
        "bos_token_id": BOS,
        "pad_token_id": PAD,
        "eos_token_id": EOS,
        "decoder_start_token_id": EOS,
        "forced_bos_token_id": BOS,
        "forced_eos_token_id": EOS,
        "max_length": max_length,
        **({"suppress_tokens": list(rowless)} if rowless else {}),
    }
    return f"{json.dumps(config, indent=2)}\n".encode()
