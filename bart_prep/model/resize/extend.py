"""The `extend-model` step."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import record_of
from bart_prep.base.output import Draft, Output, taking_turns
from bart_prep.base.paths import PathLike
from bart_prep.formats.id_mapping import IdMapping
from bart_prep.model.checkpoints.files import LAST_CHECKPOINT, check_untouched, locate_checkpoint, require_packages
from bart_prep.tokenizer.kinds.byte_level import ByteLevelTokenizer
from bart_prep.tokenizer.resize.extending import load_extensible

if TYPE_CHECKING:
    from bart_prep.model.resize.new_rows import Growth

_MODEL_FILES = ("*.safetensors", "pytorch_model*.bin", "*config.json", "tokenizer.json", "vocab.json")


def extend_model(model: PathLike, output: PathLike, *, tokenizer: PathLike) -> Path:
    """Grows a fairseq checkpoint or a Hugging Face folder to fit an extended tokenizer. Returns the new one's path.

    A checkpoint goes to `output` if that ends in .pt, and otherwise to checkpoint_last.pt in that folder.
    """
    source, target = Path(model), Path(output)
    hugging_face, single = (source / "config.json").is_file(), target.suffix == ".pt" and not target.is_dir()
    require_packages("extend-model", "torch", *(["transformers"] if hugging_face else []))
    if hugging_face and single:
        raise UsageError(f"{source} is a Hugging Face model, so the output is a folder, not {target}.")
    if not source.exists() or (source.is_dir() and not hugging_face and not (source / LAST_CHECKPOINT).is_file()):
        raise DataError(
            f"{source} is no fairseq checkpoint, and no folder with a {LAST_CHECKPOINT} or a config.json. Check the "
            "path. A model on the Hugging Face Hub has to be fetched first, with: hf download NAME --local-dir DIR"
        )
    if hugging_face:
        inputs = sorted({path for pattern in _MODEL_FILES for path in source.glob(pattern)})
    else:
        source = locate_checkpoint(source)
        inputs = [source]
    new = load_extensible(tokenizer)
    inputs.append(new.path)
    written = Output.single(target) if single else Output.in_folder(target, "model")
    result = target if single or hugging_face else target / LAST_CHECKPOINT
    with taking_turns(written.folder):
        if written.current({}, inputs):
            report.say(f"{result} is up to date.")
            return result
        check_untouched(written)
        written.check_free(["model.safetensors" if hugging_face else result.name], inputs)
        records = [record_of(path, written.folder) for path in inputs]
        scratch = written.folder / ".bart-prep-model.tmp"  # one name, so that a killed run's files are cleared away
        with written.writing(inputs) as draft:
            try:
                if hugging_face:
                    growth = _draft_folder(source, new, draft, scratch)
                else:
                    growth = _draft_checkpoint(source, new, draft, result.name, with_dictionary=not single)
                draft.commit({}, records, {"old_rows": growth.kept, "rows": growth.size})
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    report.say(f"Wrote {result}: {growth.kept:,} embeddings as they were, and {len(growth.pieces):,} new ones.")
    return result


def _draft_folder(source: Path, tokenizer: ByteLevelTokenizer, draft: Draft, scratch: Path) -> "Growth":
    from bart_prep.model.resize.hugging_face import extend_folder

    shutil.rmtree(scratch, ignore_errors=True)
    growth = extend_folder(source, tokenizer, scratch)
    for path in sorted(scratch.iterdir()):
        shutil.copymode(scratch / "tokenizer.json", path)  # safetensors lets only the owner read
        draft.adopt(path.name, path)
    return growth


def _draft_checkpoint(
    source: Path, tokenizer: ByteLevelTokenizer, draft: Draft, name: str, *, with_dictionary: bool
) -> "Growth":
    from bart_prep.model.resize.fairseq_checkpoint import extend_checkpoint

    if with_dictionary:
        draft.write("dict.txt", IdMapping(tokenizer.token_list).dictionary().to_bytes())
    return extend_checkpoint(source, tokenizer, draft.open(name))
