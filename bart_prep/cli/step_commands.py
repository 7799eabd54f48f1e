"""Commands."""

from pathlib import Path
from typing import Any

import click

from bart_prep.base.errors import UsageError
from bart_prep.base.tasks import Task
from bart_prep.cli.options import (
    PATH,
    config_option,
    configured,
    data_path_option,
    fairseq_options,
    given,
    output_dir_option,
    settings_flags,
    task_options,
    threads_option,
    tokenizer_option,
    without_blas_threads,
)
from bart_prep.settings.corpus_settings import FilterSettings, ReadSettings, ShardSettings
from bart_prep.settings.data_settings import MAX_LENGTH, EncodeSettings, PreprocessSettings
from bart_prep.settings.declaration import settings_from
from bart_prep.settings.run_settings import SliceSettings
from bart_prep.settings.tokenizer_settings import CountSettings, TrainSettings


@click.command("count-words")
@click.argument("corpus", nargs=-1)
@data_path_option
@output_dir_option
@settings_flags(CountSettings, ReadSettings, SliceSettings)
@task_options
@click.option(
    "--phase",
    type=click.Choice(["survey", "count"]),
    help="Do only this phase. After both, the command without --phase adds up the counts.",
)
@threads_option
def count_words_command(
    corpus: tuple[str, ...],
    data_path: tuple[str, ...],
    output_dir: Path,
    task: Task,
    phase: str | None,
    threads: int | None,
    **flags: Any,
) -> None:
    """Count words once, to train any vocabulary size.

    \b
    Example:
      bart-prep count-words 'crawl/*.jsonl.gz' -o counts -m 0
      bart-prep train-tokenizer --word-counts counts -o tokenizer -v 32000
    """
    from bart_prep.corpus.sources import Corpus
    from bart_prep.tokenizer.count_words import count_as_task

    values = given(flags)
    text, size = (
        Corpus(corpus + data_path, settings_from(ReadSettings, values), output_dir),
        settings_from(SliceSettings, values).slice_size,
    )
    count_as_task(text, output_dir, settings_from(CountSettings, values), threads, task, phase, size)


@click.command("train-tokenizer")
@click.argument("corpus", nargs=-1)
@data_path_option
@output_dir_option
@click.option(
    "--word-counts",
    type=PATH,
    multiple=True,
    metavar="DIR",
    help="Train from what count-words saved, with its settings, and need no corpus. Several are added up.",
)
@settings_flags(TrainSettings, ReadSettings)
@threads_option
def train_tokenizer_command(
    corpus: tuple[str, ...],
    data_path: tuple[str, ...],
    output_dir: Path,
    word_counts: tuple[Path, ...],
    threads: int | None,
    **flags: Any,
) -> None:
    """Train a byte-level BPE or a SentencePiece model.

    \b
    Example:
      bart-prep train-tokenizer corpus.txt -o tokenizer -v 32000
    """
    from bart_prep.tokenizer.count_words import SavedCounts
    from bart_prep.tokenizer.train_tokenizer import train_tokenizer

    values = (SavedCounts.at(word_counts).settings if word_counts else {}) | given(flags)
    settings, reading = settings_from(TrainSettings, values), settings_from(ReadSettings, values)
    train_tokenizer(
        corpus + data_path, output_dir, settings=settings, reading=reading, word_counts=word_counts, threads=threads
    )


@click.command("shard")
@click.argument("corpus", nargs=-1)
@output_dir_option
@config_option
@settings_flags(FilterSettings, ShardSettings, ReadSettings, SliceSettings)
@task_options
@click.option(
    "--phase",
    type=click.Choice(["lines", "repeats", "sign", "dedup", "scatter", "plan", "gather"]),
    help="Do only this phase; The command without --phase then ends the job.",
)
@threads_option
def shard_command(output_dir: Path, config: Path | None, task: Task, phase: str | None, **flags: Any) -> None:
    """Shuffle a corpus into shards, and hold out a valid file.

    \b
    Example:
      bart-prep shard 'crawl/*.jsonl.gz' -o shards --num-shards 64
    """
    from bart_prep.cli.job_summary import print_sources
    from bart_prep.shuffle.shards import corpus_for, shard_as_task

    with configured(flags, config) as values:
        settings, size = settings_from(ShardSettings, values), settings_from(SliceSettings, values).slice_size
        reading, filtering = settings_from(ReadSettings, values), settings_from(FilterSettings, values)
        corpus = corpus_for(values["corpus"], output_dir, reading, filtering, settings)
        if sharded := shard_as_task(corpus, output_dir, settings, values.get("threads"), task, phase, size):
            print_sources(sharded.sources_as_json(), output_dir / "dropped", sharded.left_out)


@click.command("encode")
@click.argument("inputs", nargs=-1, required=True)
@tokenizer_option("The tokenizer", required=True)
@output_dir_option
@settings_flags(EncodeSettings, ReadSettings)
@task_options
@threads_option
def encode_command(
    inputs: tuple[str, ...], tokenizer: str, output_dir: Path, task: Task, threads: int | None, **flags: Any
) -> None:
    """Encode text as fairseq data, or as tokens in text.

    \b
    Examples:
      bart-prep encode shards --tokenizer tokenizer -o data-bin
      bart-prep encode train.en train.de --keep-lines --tokenizer tokenizer -o encoded
    """
    from bart_prep.base.report import warn
    from bart_prep.data.encode import IGNORED_LENGTH, encode

    values = given(flags)
    if values.get("keep_lines") and values.get("format") == "bin":
        raise UsageError("--keep-lines writes text. Turn that into .bin files with `bart-prep preprocess`.")
    if values.get("keep_lines") and values.get("max_length") == str(MAX_LENGTH):  # `encode` sees only other values
        warn(IGNORED_LENGTH)
    encode(
        inputs,
        output_dir,
        tokenizer=tokenizer,
        settings=settings_from(EncodeSettings, values),
        reading=settings_from(ReadSettings, values),
        threads=threads,
        task_index=task.index,
        task_count=task.count,
    )


@click.command("make-dict")
@click.argument("tokenizer")
@click.option("-o", "--output", type=PATH, metavar="FILE", required=True, help="The dict.txt to write.")
@click.option("--count", type=click.IntRange(min=0), metavar="N", help="The count on every line.  [default: 12345]")
@click.option(
    "--counts-from",
    multiple=True,
    metavar="ENCODED",
    help="Put in the frequencies in this encoded text or data folder, and keep the order. Repeatable.",
)
@click.option("--languages", multiple=True, metavar="LANG,...", help="Give these languages a tag each, such as [sv].")
@threads_option
def make_dict_command(
    tokenizer: str,
    output: Path,
    count: int | None,
    counts_from: tuple[str, ...],
    languages: tuple[str, ...],
    threads: int | None,
) -> None:
    """Write fairseq's dict.txt for a tokenizer.

    TOKENIZER may also be a vocab.json or a SentencePiece .vocab.

    \b
    Example:
      bart-prep make-dict tokenizer/tokenizer.json -o dict.txt
    """
    from bart_prep.data.make_dict import make_dict

    make_dict(tokenizer, output, count=count, counts_from=counts_from, languages=languages, threads=threads)


@click.command("preprocess")
@click.argument("arguments", nargs=-1, metavar="[ENCODED_DIR] [-- FAIRSEQ_ARGS]")
@click.option(
    "-o",
    "--destdir",
    "--output-dir",
    "output_dir",
    type=PATH,
    default="data-bin",
    metavar="DIR",
    help="Where to write.  [default: data-bin]",
)
@settings_flags(PreprocessSettings)
@fairseq_options
@task_options
@click.option(
    "--workers",
    "--threads",
    "threads",
    type=click.IntRange(min=1),
    metavar="N",
    callback=without_blas_threads,
    help="The threads to use; also -t N, without --source-lang.  [default: SLURM_CPUS_PER_TASK, else all CPUs]",
)
def preprocess_command(
    arguments: tuple[str, ...],
    output_dir: Path,
    fairseq_env: Path | None,
    container: Path | None,
    task: Task,
    threads: int | None,
    **flags: Any,
) -> None:
    """Binarize encoded text, as fairseq-preprocess does.

    Give a folder of .bpe shards for one data folder each, or fairseq-preprocess's own flags for one in all.

    \b
    Examples:
      bart-prep preprocess encoded --srcdict dict.txt --destdir data-bin
      bart-prep preprocess -s en -t de --trainpref train.bpe --validpref valid.bpe --joined-dictionary
      bart-prep preprocess encoded --srcdict dict.txt --engine fairseq -- --user-dir my_tasks
    """
    from bart_prep.data.preprocess import preprocess

    values = given(flags)
    if "source_lang" not in values and values.get("target_lang", "").isdecimal():  # -t as every other command has it
        threads = int(values.pop("target_lang"))
    folders = next((count for count, word in enumerate(arguments) if word.startswith("-")), len(arguments))
    if folders > 1:
        raise UsageError(f"Name one folder of .bpe shards, not {' '.join(arguments[:2])}. For files, use --trainpref.")
    preprocess(
        arguments[0] if folders else None,
        output_dir,
        settings=settings_from(PreprocessSettings, values),
        fairseq_env=fairseq_env,
        container=container,
        fairseq_args=arguments[folders:],
        threads=threads,
        task_index=task.index,
        task_count=task.count,
    )
