"""The `extend-model` command, which gives a model embeddings for the new tokens of an extended tokenizer."""

from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import UsageError
from bart_prep.base.manifest import record_file
from bart_prep.base.output import Output, lock_folder
from bart_prep.base.paths import PathLike
from bart_prep.model.checkpoints import LAST_CHECKPOINT, list_model_files, locate_model, require_packages
from bart_prep.model.model_output import (
    METHOD,
    WEIGHTS_FILE,
    refuse_replacing,
    save_dir_tokenizer,
    write_save_dir_tokenizer,
)
from bart_prep.tokenizer.extend_tokenizer import load_extensible_tokenizer
from bart_prep.tokenizer.loading import copy_contents


def extend_model(model: PathLike, output: PathLike, *, tokenizer: PathLike) -> Path:
    """Grows a fairseq checkpoint or a Hugging Face model to fit an extended tokenizer. Returns the new one's path.

    A checkpoint goes to `output` if that ends in .pt, and otherwise to checkpoint_last.pt in that folder.
    """
    require_packages("extend-model", "torch")
    source = locate_model(model)
    extended = load_extensible_tokenizer(tokenizer)
    target = Path(output)
    to_file = target.suffix == ".pt" and not target.is_dir()
    to_save_dir = source.is_file() and not to_file
    destination = Output.for_file(target) if to_file else Output.in_folder(target, "model")
    folder = destination.folder
    if to_save_dir:
        target /= LAST_CHECKPOINT
    if source.is_file():
        inputs = [source, extended.path]
        weights_name = target.name
    elif to_file:
        raise UsageError(f"{source} is a Hugging Face model, so the output is a folder, not {target}.")
    else:
        require_packages("extend-model", "transformers")
        inputs = [*list_model_files(source), extended.path]
        weights_name = WEIGHTS_FILE

    with lock_folder(folder):
        tokenizer_is_stale = to_save_dir and not save_dir_tokenizer(folder).up_to_date(METHOD, inputs)
        if destination.up_to_date(METHOD, inputs) and not tokenizer_is_stale:
            report.say(f"{target} is up to date.")
            return target
        refuse_replacing(destination, [weights_name], inputs)
        records = [record_file(path, folder) for path in inputs]
        with destination.writing(inputs) as draft:
            if source.is_file():
                from bart_prep.model.resize_checkpoint import extend_checkpoint

                plan = extend_checkpoint(source, extended, draft, weights_name, to_save_dir=to_save_dir)
            else:
                from bart_prep.model.resize_pretrained import extend_pretrained

                plan = extend_pretrained(source, extended, draft, folder)
            refuse_replacing(destination, [weights_name], inputs)  # a training may have saved here meanwhile
            if to_save_dir:
                write_save_dir_tokenizer(folder, copy_contents(extended), METHOD, inputs, records)
            draft.commit(METHOD, records, {"old_rows": plan.old_size, "rows": plan.size})
    report.say(
        f"Wrote {target}: {plan.old_size:,} embeddings as they were, and {plan.size - plan.old_size:,} new ones."
    )
    return target
