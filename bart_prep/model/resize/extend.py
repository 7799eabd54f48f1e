"""The `extend-model` step."""

from contextlib import ExitStack
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import UsageError
from bart_prep.base.folders import taking_turns
from bart_prep.base.manifest import record_of
from bart_prep.base.output import Output
from bart_prep.base.paths import PathLike
from bart_prep.formats.id_mapping import IdMapping
from bart_prep.model.checkpoints.files import (
    LAST_CHECKPOINT,
    check_untouched,
    files_of_folder,
    locate_model,
    require_packages,
)
from bart_prep.model.resize.writing import keep_tokenizer, pretrained_in
from bart_prep.tokenizer.kinds.loading import files_of
from bart_prep.tokenizer.resize.extending import load_extensible


def extend_model(model: PathLike, output: PathLike, *, tokenizer: PathLike) -> Path:
    """Grows a fairseq checkpoint or a Hugging Face model to fit an extended tokenizer. Returns the new one's path.

    A checkpoint goes to `output` if that ends in .pt, and otherwise to checkpoint_last.pt in that folder.
    """
    require_packages("extend-model", "torch")
    source, target = locate_model(model), Path(output)
    hugging_face, single = source.is_dir(), target.suffix == ".pt" and not target.is_dir()
    if hugging_face:
        require_packages("extend-model", "transformers")
    if hugging_face and single:
        raise UsageError(f"{source} is a Hugging Face model, so the output is a folder, not {target}.")
    new = load_extensible(tokenizer)
    inputs = [*(files_of_folder(source) if hugging_face else [source]), new.path]
    written = Output.single(target) if single else Output.in_folder(target, "model")
    result = target if single or hugging_face else target / LAST_CHECKPOINT
    with taking_turns(written.folder):
        if written.current({}, inputs):
            report.say(f"{result} is up to date.")
            return result
        check_untouched(written)
        written.check_free(["model.safetensors" if hugging_face else result.name], inputs)
        records = [record_of(path, written.folder) for path in inputs]
        with written.writing(inputs) as draft, ExitStack() as stack:
            if hugging_face:
                from bart_prep.model.resize.hugging_face import extended

                grown, plan, files = extended(source, new)
                stack.enter_context(pretrained_in(draft, target, grown, files))
            else:
                from bart_prep.model.checkpoints.reading import Checkpoint
                from bart_prep.model.resize.fairseq_checkpoint import growth_of, write_resized

                checkpoint = Checkpoint.read(source)
                plan = growth_of(checkpoint, new)
                write_resized(checkpoint, plan, draft.open(result.name))
                if not single:
                    draft.write("dict.txt", IdMapping(new.token_list, checkpoint.languages).dictionary().to_bytes())
                    keep_tokenizer(
                        target, {name: one.read_bytes() for name, one in files_of(new.path).items()}, [source]
                    )
            draft.commit({}, records, {"old_rows": plan.old_size, "rows": plan.size})
    report.say(
        f"Wrote {result}: {plan.old_size:,} embeddings as they were, and {plan.size - plan.old_size:,} new ones."
    )
    return result
