"""The `trim` command, which takes a tokenizer, a fairseq checkpoint or a Hugging Face model.

It imports torch only if there is a model to cut, so a tokenizer alone is trimmed without it.
"""

from functools import partial
from pathlib import Path
from typing import Any

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import record_file
from bart_prep.base.output import Output, lock_folder
from bart_prep.base.paths import CorpusLike, PathLike
from bart_prep.base.workers import Workers
from bart_prep.corpus.files import open_corpus_files
from bart_prep.corpus.read_counts import ReadCounts
from bart_prep.corpus.sampling import Sample
from bart_prep.model.checkpoints import (
    LAST_CHECKPOINT,
    list_model_files,
    locate_model,
    names_a_model,
    require_packages,
    tokenizer_beside,
)
from bart_prep.model.model_output import (
    METHOD,
    WEIGHTS_FILE,
    refuse_replacing,
    save_dir_tokenizer,
    write_save_dir_tokenizer,
)
from bart_prep.settings.corpus_settings import ReadSettings
from bart_prep.settings.declaration import recorded_settings
from bart_prep.settings.tokenizer_settings import TrimSettings
from bart_prep.tokenizer.loading import list_files_to_copy, load_tokenizer, tokenizer_output
from bart_prep.tokenizer.trim_tokenizer import trim_tokenizer, trimmed_file_names

_TOKENIZER_COUNTS = ("entries_before", "entries_after", "characters", "tokens_before", "tokens_after")


def trim(
    source: PathLike,
    corpus: CorpusLike,
    output_dir: PathLike,
    *,
    tokenizer: PathLike | None = None,
    tokenizer_only: bool = False,
    settings: TrimSettings | None = None,
    reading: ReadSettings | None = None,
    threads: int | None = None,
) -> Path:
    """Cuts a tokenizer, or a model with its tokenizer, down to the tokens that a corpus uses. Returns the new folder.

    `tokenizer` is for a fairseq checkpoint whose folder has none. `tokenizer_only` leaves a model's weights out.
    """
    folder = Path(output_dir)
    settings = settings or TrimSettings()
    reading = reading or ReadSettings()
    recorded = recorded_settings(reading, settings) | {"trimmed": True} | METHOD
    model = locate_model(source) if not tokenizer_only and names_a_model(source) else None
    is_checkpoint = model is not None and model.is_file()
    if tokenizer and not is_checkpoint:
        raise UsageError(f"--tokenizer is for trimming a fairseq checkpoint. Leave it out for {source}.")

    output = Output.in_folder(folder, "model")
    if model is None:
        original = load_tokenizer(source)
        output = tokenizer_output(folder)
        source_files = list(list_files_to_copy(original.path).values())
        output_names = trimmed_file_names(original)
    elif is_checkpoint:
        require_packages("Trimming a checkpoint", "torch")
        if not (tokenizer := tokenizer or tokenizer_beside(model)):
            raise DataError(f"{model} has no tokenizer/ folder beside it. Name its tokenizer with --tokenizer.")
        original = load_tokenizer(tokenizer)
        source_files = [model, *list_files_to_copy(original.path).values(), *model.parent.glob("dict.txt")]
        output_names = [LAST_CHECKPOINT]
    else:
        require_packages("Trimming a model without --tokenizer-only", "torch", "transformers")
        source_files = list_model_files(model)
        output_names = [WEIGHTS_FILE, "tokenizer.json"]

    with Workers(threads) as workers, lock_folder(folder), open_corpus_files(corpus, folder, splits=None) as files:
        inputs = source_files + [file.path for file in files]
        manifest = output.up_to_date(recorded, inputs)
        if manifest and (not is_checkpoint or save_dir_tokenizer(folder).up_to_date(recorded, inputs)):
            report.say(f"{folder} is up to date.")
            _report_counts(folder, manifest.counts)
            return folder
        refuse_replacing(output, output_names, inputs)
        records = [record_file(path, folder) for path in source_files]
        sample = Sample(files, reading, settings, workers)
        trim_to_sample = partial(trim_tokenizer, sample=sample, settings=settings)
        counts: dict[str, Any] = {}
        with output.writing(inputs) as draft:
            if model is None:
                trimmed = trim_to_sample(original)
            elif is_checkpoint:
                from bart_prep.model.resize_checkpoint import trim_checkpoint

                trimmed, counts = trim_checkpoint(model, original, trim_to_sample, draft)
            else:
                from bart_prep.model.resize_pretrained import trim_pretrained

                trimmed, counts = trim_pretrained(model, trim_to_sample, draft, folder)
            records += sample.records(folder)
            refuse_replacing(output, output_names, inputs)  # a training may have saved here meanwhile
            if is_checkpoint:
                write_save_dir_tokenizer(folder, trimmed.files, recorded, inputs, records)
            else:
                draft.write_all(trimmed.files)
            counts |= {name: getattr(trimmed, name) for name in _TOKENIZER_COUNTS} | sample.counts().as_fields()
            draft.commit(recorded, records, counts)
    _report_counts(folder, counts)
    return folder


def _report_counts(folder: Path, counts: dict[str, Any]) -> None:
    """Tells the user what the counts of the manifest say."""
    contents = "tokenizer"
    sizes = f"Entries: {counts['entries_before']:,} before, {counts['entries_after']:,} after."
    if "parameters_before" in counts:
        contents = "model and its tokenizer"
        sizes += f" Parameters: {counts['parameters_before']:,} before, {counts['parameters_after']:,} after."
    before, after = (counts["characters"] / max(counts[name], 1) for name in ("tokens_before", "tokens_after"))
    read = ReadCounts(**{name: counts[name] for name in ReadCounts.__struct_fields__ if name in counts})
    report.say(
        f"{folder} holds the trimmed {contents}. {sizes} "
        f"Characters per token: {before:.3f} before, {after:.3f} after.{read.describe_losses()}"
    )
