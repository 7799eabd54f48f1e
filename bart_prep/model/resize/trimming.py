"""The `trim` step. A tokenizer alone is trimmed without torch."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bart_prep.base import report
from bart_prep.base.errors import UsageError
from bart_prep.base.folders import taking_turns
from bart_prep.base.manifest import record_of
from bart_prep.base.options import recorded
from bart_prep.base.paths import PathLike, Paths
from bart_prep.base.workers import Workers
from bart_prep.corpus.read.files import opened
from bart_prep.corpus.read.reader import Tally
from bart_prep.corpus.sampling import Sample
from bart_prep.model.checkpoints.files import check_untouched, locate_model, names_a_model, require_packages
from bart_prep.model.resize.trimmable import Trimmable, TrimmableCheckpoint, TrimmablePretrained, TrimmableTokenizer
from bart_prep.settings.reading import ReadSettings
from bart_prep.settings.trimming import TrimSettings
from bart_prep.tokenizer.resize.trimming import trim_tokenizer

_COUNTS = ("entries_before", "entries_after", "characters", "tokens_before", "tokens_after")


def trim(
    source: PathLike,
    corpus: Paths,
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
    folder, settings, reading = Path(output_dir), settings or TrimSettings(), reading or ReadSettings()
    old = _trimmable(source, tokenizer, tokenizer_only, folder)
    with Workers(threads) as workers, taking_turns(folder), opened(corpus, folder) as files, ExitStack() as stack:
        record, inputs = recorded(reading, settings) | {"trimmed": True}, [*old.inputs, *(one.path for one in files)]
        manifest = old.output.current(record, inputs)
        if manifest and old.is_whole():
            report.say(f"{folder} is up to date.")
        else:
            check_untouched(old.output)
            old.output.check_free(old.names(), inputs)
            loaded, needed = old.load(stack)
            sample = Sample(files, reading, settings, workers)
            trimmed = trim_tokenizer(loaded, sample, settings, keep=needed)
            draft = stack.enter_context(old.output.writing(inputs))
            counts = old.write(trimmed, draft, stack) | {name: getattr(trimmed, name) for name in _COUNTS}
            records = [record_of(path, folder) for path in old.inputs] + sample.records(folder)
            manifest = draft.commit(record, records, counts | sample.tally().to_counts())
    _announce(folder, manifest.counts)
    return folder


def _trimmable(source: PathLike, tokenizer: PathLike | None, tokenizer_only: bool, folder: Path) -> Trimmable:
    model = locate_model(source) if not tokenizer_only and names_a_model(source) else None
    if model and model.is_file():
        require_packages("Trimming a checkpoint", "torch")
        return TrimmableCheckpoint(model, tokenizer, folder)
    if tokenizer:
        raise UsageError(f"--tokenizer is for trimming a fairseq checkpoint. Leave it out for {source}.")
    if model:
        require_packages("Trimming a model without --tokenizer-only", "torch", "transformers")
        return TrimmablePretrained(model, folder)
    return TrimmableTokenizer(source, folder)


def _announce(folder: Path, counts: dict[str, Any]) -> None:
    sizes = [
        f"{name.capitalize()}: {counts[f'{name}_before']:,} before, {counts[f'{name}_after']:,} after."
        for name in ("entries", "parameters")
        if f"{name}_before" in counts
    ]
    before, after = (counts["characters"] / max(counts[name], 1) for name in ("tokens_before", "tokens_after"))
    report.say(
        f"{folder} holds the trimmed {'model and its tokenizer' if sizes[1:] else 'tokenizer'}. {' '.join(sizes)} "
        f"Characters per token: {before:.3f} before, {after:.3f} after.{Tally.total([counts]).losses()}"
    )
