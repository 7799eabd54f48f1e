"""The `evaluate` command: scores a model, or a file of its outputs, on a held-out split."""

import json
import os
from contextlib import suppress
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.output import Output
from bart_prep.base.paths import CorpusLike, PathLike
from bart_prep.corpus.files import open_corpus_files
from bart_prep.corpus.reader import read_texts_in_order
from bart_prep.data.decode import decode_records
from bart_prep.data.folders import DataFolder, find_data_folders
from bart_prep.data.model_description import read_pair_tags
from bart_prep.data.pairs import originals_file_name
from bart_prep.model.checkpoints import locate_model, require_packages
from bart_prep.model.scores import Evaluation, checksum_weights, store_evaluation
from bart_prep.settings.corpus_settings import ReadSettings
from bart_prep.settings.data_settings import GenerateSettings

_EXAMPLES = 3  # so many pairs are shown with their outputs


def evaluate(
    data: PathLike,
    *,
    model: PathLike | None = None,
    outputs: CorpusLike | None = None,
    split: str | None = None,
    save_outputs: PathLike | None = None,
    settings: GenerateSettings | None = None,
) -> Evaluation:
    """Scores a `model` on the held-out split of a run or of pairs, or else `outputs`: a file, or `Texts(strings)`."""
    settings = settings or GenerateSettings()
    data = Path(data)
    if model and outputs is None:
        return _evaluate_model(data, split, model, settings, Path(save_outputs) if save_outputs else None)
    if model or outputs is None or save_outputs:
        raise UsageError(
            "Say what to score: either a model with --model, or a file of its outputs with --outputs. "
            "--save-outputs needs --model."
        )
    folder, split = _find_split(data, split)
    if folder.kind != "pairs":
        raise UsageError(
            f"{data} holds text, which has no references for --outputs. Give --model, or a folder of pairs."
        )
    if settings != GenerateSettings(tokenizer=settings.tokenizer):
        raise UsageError("With --outputs nothing is generated. Drop the search's options.")
    pairs = HeldOutPairs(folder, split, settings.tokenizer)
    return pairs.score(pairs.read_outputs(outputs))


def _evaluate_model(
    data: Path, split: str | None, model: PathLike, options: GenerateSettings, outputs_file: Path | None
) -> Evaluation:
    """Scores a model by its outputs for pairs, or by its denoising loss on text. A save dir keeps the scores."""
    require_packages("evaluate --model", "torch", "transformers")
    folder, split = _find_split(data, split)
    path = locate_model(model)
    checksum = checksum_weights(path)  # before the model is read, since a training may be saving over it
    options_without_search = GenerateSettings(
        batch_size=options.batch_size, tokenizer=options.tokenizer, dictionary=options.dictionary
    )
    if folder.kind == "pairs":
        evaluation = _generate_and_score(path, HeldOutPairs(folder, split, options.tokenizer), options, outputs_file)
    elif outputs_file or options != options_without_search:
        raise UsageError(f"{data} holds text, so nothing is generated. Drop --save-outputs and the search's options.")
    else:
        from bart_prep.model.denoising_loss import score_denoising

        evaluation = score_denoising(path, folder, split, options, _folder_name(data))
    store_evaluation(path, checksum, evaluation)
    return evaluation


class HeldOutPairs:
    """The texts of one split of a folder of pairs."""

    def __init__(self, folder: DataFolder, split: str, tokenizer: PathLike | None) -> None:
        """Reads the original texts that `pairs` kept. Where there are none, it decodes the ids."""
        self.folder = folder
        self.split = split
        manifest = folder.outputs[0].manifest()
        originals = folder.path / originals_file_name(split)
        records = {record.path: record for record in manifest.outputs} if manifest else {}
        if originals.name in records:
            if not records[originals.name].matches(originals, folder.path):
                raise DataError(
                    f"{originals} is gone or has changed. Remove {folder.path}, and run `bart-prep pairs` again."
                )
            rows = list(map(json.loads, originals.read_bytes().splitlines()))
        else:
            rows = list(decode_records(folder.path, None if folder.find_tokenizer() else tokenizer, split, None))
            if not rows or "target" not in rows[0]:
                raise DataError(f"The {split} split of {folder.path} has no targets to score against.")
            report.warn(
                f"{folder.path} has no {originals.name}, so the references are decoded from its ids. A tokenizer that "
                "normalizes text changes them. `bart-prep pairs` keeps the originals of the valid and test splits."
            )
        self.sources: list[str] = [row["source"] for row in rows]
        self.references: list[str] = [row["target"] for row in rows]
        counts = manifest.counts.get(split, {}) if manifest and split != "train" else {}
        # The sources that also occur in the train split, and the pairs that `pairs` left out of this one. Both are None
        # if the folder has no record of them.
        self.in_train = counts.get("sources_in_train")
        self.dropped = (
            None if self.in_train is None else sum([*counts["dropped"].values(), *counts["skipped"].values()])
        )

    def read_outputs(self, outputs: CorpusLike) -> list[str]:
        """Reads a line for each pair, as `generate` prints them with or without --json."""
        with open_corpus_files(outputs, splits=None) as files:
            lines = [
                text for _, text in read_texts_in_order(files, ReadSettings(documents="lines", input_format="text"))
            ]
        if len(lines) != len(self.sources):
            originals = self.folder.path / originals_file_name(self.split)
            dropped = f" ({self.dropped:,} more were dropped)" if self.dropped else ""
            where = f" in {originals}" if originals.exists() else ""
            raise DataError(
                f"{files[0].name} has {report.plural(len(lines), 'line')}, and the {self.split} split has "
                f"{report.plural(len(self.sources), 'pair')}{dropped}. Give one line for each pair{where}."
            )
        with suppress(ValueError, KeyError, TypeError, RecursionError):  # then the lines are plain text
            return [str(json.loads(line)["output"]) for line in lines]
        return lines

    def score(self, outputs: list[str]) -> Evaluation:
        """Scores the outputs, and picks examples that are spread over the split."""
        from bart_prep.model.metrics import score_outputs

        scores, signatures = score_outputs(outputs, self.references, self.folder.languages[1])
        shown = sorted({number * len(outputs) // _EXAMPLES for number in range(_EXAMPLES)})
        return Evaluation(
            data=_folder_name(self.folder.path),
            split=self.split,
            scores=scores,
            counts={"pairs": len(self.sources), "dropped": self.dropped, "in_train": self.in_train},
            signatures=signatures,
            examples=[
                {"source": self.sources[index], "reference": self.references[index], "output": outputs[index]}
                for index in shown
            ],
        )


def _find_split(data: Path, split: str | None) -> tuple[DataFolder, str]:
    """Returns the folder and the split to score on. Of a run's shards it takes the first: all have one valid split."""
    is_run = (data / "data-bin").is_dir()
    first, *others = map(DataFolder.read, find_data_folders(data / "data-bin" if is_run else data))
    if any("pairs" in (first.kind, other.kind) or other.path.parent != first.path.parent for other in others):
        raise UsageError(f"{data} holds several sets of data. Name one, such as {first.path}.")
    split = split or ("test" if first.has_split("test") else "valid")
    if not first.has_split(split):
        present = ", ".join(sorted({stored.kind for stored in first.splits}))
        raise UsageError(f"{data} has no {split} split. It has: {present}. Choose one with --split.")
    if others and split == "train":
        report.say(f"Only the first shard, {first.path}, is scored.")
    if first.kind == "pairs":
        require_packages("evaluate", "sacrebleu", "rouge_score", extra="evaluate")
    return first, split


def _generate_and_score(
    model: Path, pairs: HeldOutPairs, options: GenerateSettings, outputs_file: Path | None
) -> Evaluation:
    """Generates an output for each pair's source, saves the outputs if asked, and scores them."""
    from bart_prep.model.text_generator import TextGenerator

    if outputs_file:
        Output.for_file(outputs_file).refuse_overwrite([outputs_file.name])
    generator = TextGenerator(model, options, read_pair_tags(pairs.folder.path) or pairs.folder.languages)
    texts = ((f"pair {number}", source) for number, source in enumerate(pairs.sources, 1))
    outputs = []
    with report.progress("Generating", len(pairs.sources)) as advance:
        for _, output in generator.generate(texts):
            outputs.append(output)
            advance(1)
    if outputs_file:
        _save_outputs(outputs, outputs_file)
    evaluation = pairs.score(outputs)
    evaluation.signatures["search"] = "|".join(f"{name}:{value}" for name, value in generator.search.items())
    return evaluation


def _save_outputs(outputs: list[str], path: Path) -> None:
    """Writes a line for each output. Only a .jsonl file keeps the line breaks inside them."""
    if path.suffix == ".jsonl":
        lines = [report.json_line({"output": output}) for output in outputs]
    else:
        lines = [" ".join(output.splitlines()) for output in outputs]
    Output.for_file(path).write_files({path.name: "".join(f"{line}\n" for line in lines).encode()})


def _folder_name(folder: Path) -> str:
    """Returns the last part of the folder's path, also for a path such as `.`."""
    return os.path.basename(os.path.abspath(folder))
