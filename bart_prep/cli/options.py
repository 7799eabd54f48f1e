"""The options that commands share, and flags made from settings.

The options of a command whose work can be shared among tasks.

`--config`, for the commands that take a corpus of several sources. One file serves them all.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from bart_prep.base.errors import UsageError
from bart_prep.base.tasks import task_from_flags
from bart_prep.settings.corpus_settings import FilterSettings, ReadSettings, ShardSettings
from bart_prep.settings.data_settings import CheckSettings, EncodeSettings
from bart_prep.settings.declaration import Option, Settings, options_of
from bart_prep.settings.run_settings import RunSettings, SliceSettings, SlurmSettings
from bart_prep.settings.tokenizer_settings import TRAINING_KEYS, TrainSettings

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(path_type=Path, readable=False)


class SectionedCommand(click.Command):
    """A command whose help page has its options under headings.

    A section lists options by their names or their groups of settings. An option is in the first section that has it,
    and one that none has is added to the first.
    """

    def __init__(self, *, sections: Mapping[str, Sequence[str | type[Settings]]], **details: Any) -> None:
        super().__init__(**details)
        self._sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {one.name: row for one in self.get_params(ctx) if (row := one.get_help_record(ctx))}
        sections = {}
        for title, members in self._sections.items():
            names = []
            for member in members:
                names += [member] if isinstance(member, str) else [option.name for option in options_of(member)]
            sections[title] = [rows.pop(name) for name in names if name in rows]
        next(iter(sections.values())).extend(rows.values())
        for title, section in sections.items():
            with formatter.section(title):
                formatter.write_dl(section)


def settings_flags(*groups: type[Settings]) -> Callable[[F], F]:
    """A flag for each setting. The command gets them as keywords, for `given` and `pick`."""

    def decorate(command: F) -> F:
        for option in reversed(options_of(*groups)):
            command = _flag(option)(command)
        return command

    return decorate


def _flag(option: Option) -> Callable[[F], F]:
    names = [*([option.short] if option.short else []), option.flag, option.name]
    if option.kind is bool:
        names[-2] += f"/--no-{option.flag[2:]}"
        return click.option(*names, default=option.default, help=option.help, show_default=option.default)
    default = option.default
    if option.metavar == "SIZE":
        unit, scale = next(
            one for one in (("GB", 10**9), ("MB", 10**6), ("MiB", 2**20), ("", 1)) if default % one[1] == 0
        )
        default = f"{default // scale}{unit}"
    metavar = f"[{'|'.join(option.choices)}]" if option.choices else {int: "N", float: "X"}.get(option.kind, "TEXT")
    return click.option(
        *names,
        metavar=option.metavar or metavar,
        type=click.Choice(option.choices) if option.choices else PATH if option.kind is Path else str,
        multiple=option.repeated and option.kind is not int,
        help=option.help + ("" if default in (None, ()) else f"  [default: {default}]"),
    )


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a command's keywords that the user set."""
    source = click.get_current_context().get_parameter_source
    return {name: value for name, value in values.items() if source(name) is not ParameterSource.DEFAULT}


def without_blas_threads(context: click.Context, parameter: click.Parameter, threads: int | None) -> int | None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a thread for each core, and none is used
    return threads


threads_option = click.option(
    "-t",
    "--threads",
    type=click.IntRange(min=1),
    metavar="N",
    callback=without_blas_threads,
    help="The threads to use.  [default: SLURM_CPUS_PER_TASK, else all CPUs]",
)
output_dir_option = click.option("-o", "--output-dir", type=PATH, metavar="DIR", required=True, help="Where to write.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
data_path_option = click.option(
    "-d", "--data-path", multiple=True, metavar="CORPUS", help="Another way to name a corpus."
)


def tokenizer_option(purpose: str, *, required: bool = False) -> Callable[[F], F]:
    kinds = "a folder, a tokenizer.json, vocab.json, vocab.txt or SentencePiece .model, or a Hugging Face Hub name"
    return click.option("--tokenizer", metavar="T", required=required, help=f"{purpose}: {kinds}.")


def fairseq_options(command: F) -> F:
    """`fairseq_env` and `container`, for `base.programs.fairseq_programs.Fairseq`."""
    command = click.option("--container", type=PATH, metavar="IMAGE.sif", help="Run fairseq in this image.")(command)
    return click.option(
        "--fairseq-env",
        type=PATH,
        metavar="DIR",
        help="The environment that has fairseq.  [default: BART_PREP_FAIRSEQ_ENV, else PATH]",
    )(command)


def task_options(command: Callable[..., None]) -> Callable[..., None]:
    """--task-index, --task-count and --slurm-array. The command gets one keyword for them: `task`, a `Task`."""

    @click.option("--task-index", type=int, metavar="I", help="Do only part I, counted from 0, of the work.")
    @click.option(
        "--task-count",
        type=click.IntRange(min=1),
        metavar="N",
        help="The number of parts. In a SLURM array, the array's index stands in for --task-index.",
    )
    @click.option("--slurm-array", is_flag=True, help="Divide the work among the tasks of this SLURM array, if any.")
    @wraps(command)
    def with_task(task_index: int | None, task_count: int | None, slurm_array: bool, **others: Any) -> None:
        command(task=task_from_flags(task_index, task_count, slurm_array), **others)

    return with_task


# A setting in two groups takes its help from the later one.
RUN_GROUPS = (
    TrainSettings,
    FilterSettings,
    ShardSettings,
    CheckSettings,
    EncodeSettings,
    ReadSettings,
    RunSettings,
    SliceSettings,
    SlurmSettings,
)
_OTHER_KEYS = (
    Option("", name="corpus", repeated=True, default=()),
    Option("", name="output_dir", kind=Path),
    Option("", name="tokenizer"),
    Option("", name="threads", kind=int, minimum=1),
)
_TABLES = ("read", "filter", "train-tokenizer", "tokenizer", "shard", "encode", "check", "slurm")
_ALTERNATIVES = (("shard_size", "num_shards"), ("valid", "valid_docs"), ("epochs", "stages"))

config_option = click.option(
    "--config", type=PATH, metavar="FILE.toml", help="Settings by the names of their flags, and sources. Flags win."
)


@contextmanager
def configured(keywords: dict[str, Any], path: Path | None) -> Iterator[dict[str, Any]]:
    """A command's keywords over its config. "corpus" is paths or `Source`s, whose errors name the config."""
    from bart_prep.pipeline.config import Config

    flags = given(keywords)
    corpus = flags.get("corpus", ()) + flags.get("data_path", ())
    if {"shard_size", "num_shards"} <= flags.keys():  # the settings cannot tell a given default from none
        raise UsageError("Give --shard-size or --num-shards, not both.")
    if path is None:
        yield flags | {"corpus": corpus}
        return
    config = Config(path, [*options_of(*RUN_GROUPS), *_OTHER_KEYS], _TABLES)
    overridden = [name for names in _ALTERNATIVES if not flags.keys().isdisjoint(names) for name in names]
    if "tokenizer" in flags:
        overridden += TRAINING_KEYS
    values = {name: value for name, value in config.values.items() if name not in overridden} | flags
    values["corpus"] = corpus or config.values.get("corpus", ())
    with config.naming_sources():
        yield values | {"corpus": config.sources(values) or values["corpus"]}
