"""Scoring outputs against the references of a split of pairs.

The `evaluate` command.
"""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.output import Output
from bart_prep.base.paths import PathLike
from bart_prep.corpus.files import opened
from bart_prep.corpus.reader import texts_in_order
from bart_prep.data.decode import decode_records
from bart_prep.data.folders import DataFolder, find_data_folders
from bart_prep.data.model_description import pair_tags
from bart_prep.data.pairs import originals_name
from bart_prep.model.checkpoints import locate_model, require_packages
from bart_prep.model.scores import Evaluation, keep, weights_key
from bart_prep.model.search import GenerateOptions
from bart_prep.settings.corpus_settings import ReadSettings

_EXAMPLES = 3


@dataclass(frozen=True)
class HeldOutPairs:
    folder: DataFolder
    split: str
    sources: list[str]
    references: list[str]

    @classmethod
    def read(cls, folder: DataFolder, split: str, tokenizer: PathLike | None) -> "HeldOutPairs":
        manifest, path = folder.outputs[0].manifest(), folder.path / originals_name(split)
        if record := next((one for one in (manifest.outputs if manifest else ()) if one.path == path.name), None):
            if not path.exists() or not record.matches(path, folder.path):
                raise DataError(
                    f"{path} is gone or has changed. Remove {folder.path}, and run `bart-prep pairs` again."
                )
            rows = list(map(json.loads, path.read_bytes().splitlines()))
        else:
            rows = list(decode_records(folder.path, None if folder.tokenizer() else tokenizer, split, None))
            if not rows or "target" not in rows[0]:
                raise DataError(f"The {split} split of {folder.path} has no targets to score against.")
            report.warn(
                f"{folder.path} has no {path.name}, so the references are decoded from its ids. A tokenizer that "
                "normalizes text changes them. `bart-prep pairs` keeps the originals of the valid and test splits."
            )
        return cls(folder, split, [row["source"] for row in rows], [row["target"] for row in rows])

    def counts(self) -> dict[str, int | None]:
        manifest = self.folder.outputs[0].manifest()
        own = manifest.counts.get(self.split, {}) if manifest and self.split != "train" else {}
        known = "sources_in_train" in own
        return {
            "pairs": len(self.sources),
            "dropped": sum(own["dropped"].values()) + sum(own["skipped"].values()) if known else None,
            "in_train": own["sources_in_train"] if known else None,
        }

    def examples(self, outputs: Sequence[str]) -> list[dict[str, str]]:
        """From the start to the end of the split."""
        places = sorted({number * len(outputs) // _EXAMPLES for number in range(_EXAMPLES)})
        return [{"source": self.sources[at], "reference": self.references[at], "output": outputs[at]} for at in places]

    def outputs_in(self, file: str) -> list[str]:
        """A line for each pair, as `generate` prints them with or without --json."""
        with opened(file) as files:
            lines = [text for _, text in texts_in_order(files, ReadSettings(documents="lines", input_format="text"))]
        if len(lines) != len(self.sources):
            originals = self.folder.path / originals_name(self.split)
            dropped = self.counts()["dropped"]
            raise DataError(
                f"{file} has {report.plural(len(lines), 'line')}, and the {self.split} split has "
                f"{report.plural(len(self.sources), 'pair')}{f' ({dropped:,} more were dropped)' if dropped else ''}. "
                f"Give one line for each pair{f' in {originals}' if originals.exists() else ''}."
            )
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            return [str(json.loads(line)["output"]) for line in lines]
        return lines


def as_lines(outputs: Sequence[str], path: Path) -> bytes:
    """JSON Lines if the name asks for it, which keeps line breaks."""
    rows = (
        report.json_line({"output": one}) if path.suffix == ".jsonl" else " ".join(one.splitlines()) for one in outputs
    )
    return "".join(f"{row}\n" for row in rows).encode()


def evaluate_model(
    data: Path, split: str | None, model: str, options: GenerateOptions, saved: Path | None
) -> Evaluation:
    """`saved` is a file for the outputs."""
    require_packages("evaluate --model", "torch", "transformers")
    folder, split = _held_out(data, split)
    path = locate_model(model)
    key = weights_key(path)
    if folder.kind == "pairs":
        evaluation = _on_pairs(path, HeldOutPairs.read(folder, split, options.tokenizer), options, saved)
    elif saved or options != GenerateOptions(
        batch_size=options.batch_size, tokenizer=options.tokenizer, dictionary=options.dictionary
    ):
        raise UsageError(f"{data} holds text, so nothing is generated. Drop --save-outputs and the search's options.")
    else:
        from bart_prep.model.denoising_loss import denoising_scores

        scores, counts, signatures = denoising_scores(path, folder, split, options)
        evaluation = Evaluation(data=_name_of(data), split=split, scores=scores, counts=counts, signatures=signatures)
    keep(path, key, evaluation)
    return evaluation


def evaluate_outputs(data: Path, split: str | None, file: str, options: GenerateOptions) -> Evaluation:
    folder, split = _held_out(data, split)
    if folder.kind != "pairs":
        raise UsageError(
            f"{data} holds text, which has no references for --outputs. Give --model, or a folder of pairs."
        )
    if options != GenerateOptions(tokenizer=options.tokenizer):
        raise UsageError("With --outputs nothing is generated. Drop the search's options.")
    pairs = HeldOutPairs.read(folder, split, options.tokenizer)
    return _scored(pairs, pairs.outputs_in(file))


def _held_out(data: Path, split: str | None) -> tuple[DataFolder, str]:
    """Of a run's shards it takes the first, since each has the same valid split."""
    of_run = (data / "data-bin").is_dir()
    first, *others = map(DataFolder.of, find_data_folders(data / "data-bin" if of_run else data))
    if any("pairs" in (first.kind, one.kind) or one.path.parent != first.path.parent for one in others):
        raise UsageError(f"{data} holds several sets of data. Name one, such as {first.path}.")
    split = split or ("test" if first.has("test") else "valid")
    if not first.has(split):
        kinds = ", ".join(sorted({one.kind for one in first.splits}))
        raise UsageError(f"{data} has no {split} split. It has: {kinds}. Choose one with --split.")
    if others and split == "train":
        report.say(f"Only the first shard, {first.path}, is scored.")
    if first.kind == "pairs":
        require_packages("evaluate", "sacrebleu", "rouge_score", extra="evaluate")
    return first, split


def _on_pairs(model: Path, pairs: HeldOutPairs, options: GenerateOptions, saved: Path | None) -> Evaluation:
    from bart_prep.model.generate import Generator

    if saved:
        Output.for_file(saved).refuse_overwrite([saved.name])
    sides = pair_tags(pairs.folder.path) or pairs.folder.languages
    generator, outputs = Generator.open(model, options, sides), []
    texts = ((f"pair {number}", source) for number, source in enumerate(pairs.sources, 1))
    with report.progress("Generating", len(pairs.sources)) as advance:
        for _, output in generator.answers(texts):
            outputs.append(output)
            advance(1)
    if saved:
        with Output.for_file(saved).writing() as draft:
            draft.write(saved.name, as_lines(outputs, saved))
            draft.commit({}, [], {})
    evaluation = _scored(pairs, outputs)
    evaluation.signatures["search"] = "|".join(f"{name}:{value}" for name, value in generator.search.items())
    return evaluation


def _scored(pairs: HeldOutPairs, outputs: list[str]) -> Evaluation:
    from bart_prep.model.metrics import scores_of

    scores, signatures = scores_of(outputs, pairs.references, pairs.folder.languages[1])
    return Evaluation(
        data=_name_of(pairs.folder.path),
        split=pairs.split,
        scores=scores,
        counts=pairs.counts(),
        signatures=signatures,
        examples=pairs.examples(outputs),
    )


def _name_of(folder: Path) -> str:
    return os.path.basename(os.path.abspath(folder))
