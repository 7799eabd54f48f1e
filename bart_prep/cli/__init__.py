"""The command line: parse, call, print. A command imports its work when it runs, so that --help is instant."""

import atexit
import errno
import gc
import os
import signal
import sys
from contextlib import suppress
from copy import copy
from importlib import import_module
from typing import Any, NoReturn

import click

from bart_prep import __version__
from bart_prep.base.errors import BartPrepError

# The commands of each module of this folder. The command `make-dict` is the function `make_dict_command`.
_COMMANDS_BY_MODULE = {
    "run_commands": ("inspect", "run", "status"),
    "data_commands": ("pairs", "check", "decode"),
    "training_commands": ("pretrain", "finetune"),
    "model_commands": ("generate", "evaluate", "export-hf"),
    "vocabulary_commands": ("compare", "extend-tokenizer", "extend-model", "trim"),
    "step_commands": ("count-words", "train-tokenizer", "shard", "encode", "make-dict", "preprocess"),
}
_MODULES = {name: f"bart_prep.cli.{module}" for module, names in _COMMANDS_BY_MODULE.items() for name in names}
# The sections of the help page, each in the order of use. A command that is in none comes last.
_SECTIONS = {
    "Prepare data": ("inspect", "run", "pairs", "status", "check", "decode"),
    "Train and use a model": ("pretrain", "finetune", "generate", "evaluate", "export-hf"),
    "Choose or change a vocabulary": ("compare", "extend-tokenizer", "extend-model", "trim"),
    "Prepare data one step at a time": ("count-words", "train-tokenizer", "shard", "encode", "make-dict", "preprocess"),
}
_LISTED = [name for names in _SECTIONS.values() for name in names]
COMMANDS = tuple(dict.fromkeys([*_LISTED, *_MODULES]))


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(_MODULES[cmd_name]), f"{cmd_name.replace('-', '_')}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, names in (_SECTIONS | {"Other commands": COMMANDS[len(_LISTED) :]}).items():
            commands = {name.ljust(width): command for name in names if (command := self.get_command(ctx, name))}
            if commands:
                with formatter.section(title):
                    formatter.write_dl([(name, one.get_short_help_str(200)) for name, one in commands.items()])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _warn_of_repeated_options(command, rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BartPrepError as error:
            _fail(str(error), error.exit_status)
        except click.ClickException as error:
            error.message = _printable(error.message)  # type: ignore[misc]
            raise
        except BrokenPipeError:  # the command was cut short, so it must not pass for a success
            for stream in (sys.stdout, sys.stderr):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            sys.exit(128 + signal.SIGPIPE)
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            advice = " Free some space, and run the same command again." if full else ""
            _fail(f"{error.filename or 'A file'}: {error.strerror or error}.{advice}", 1)
        except MemoryError:
            _fail("Out of memory. Give the job more, or lower --memory or --max-data-gb, or raise --min-word-count.", 1)
        except KeyboardInterrupt:
            _fail("Interrupted. The same command finishes the job.", 128 + signal.SIGINT)


def _warn_of_repeated_options(command: click.Command, args: list[str]) -> None:
    """click keeps an option's last value without a word. So the line is parsed once more, keeping them all."""
    twin = copy(command)
    twin.params = [copy(parameter) for parameter in command.params]
    single = [one for one in twin.params if isinstance(one, click.Option) and not (one.is_flag or one.multiple)]
    for option in single:
        option.multiple = True
    context = click.Context(twin, resilient_parsing=True, **twin.context_settings)
    given = twin.make_parser(context).parse_args(list(args))[0]
    for option in single:
        if len(values := list(dict.fromkeys(given.get(option.name or "", ())))) > 1:
            flag, last = max(option.opts, key=len), given[option.name or ""][-1]
            message = f"{flag} takes one value, and is given {', '.join(map(str, values))}. Only {last} counts."
            click.echo(f"Warning: {_printable(message)}", err=True)


def _printable(message: str) -> str:
    from bart_prep.base.report import escape_controls

    return escape_controls(message)


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"Error: {_printable(message)}", err=True)
    sys.exit(status)


def _terminate(number: int, frame: object) -> NoReturn:
    signal.signal(number, signal.SIG_IGN)  # a container may pass it on twice, and the clean-up should finish
    sys.exit(128 + number)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="bart-prep")
def cli() -> None:
    """From raw text to fairseq-ready data for BART, and on to a trained model.

    \b
    Example:
      bart-prep run corpus.txt -o out
      bart-prep pretrain out
      bart-prep export-hf out/checkpoints -o my-bart

    Each command's --help has its options and an example.
    """
    import logging

    logger = logging.getLogger("bart_prep")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)


def _leave(statuses: list[object]) -> None:
    """After a success, spares Python taking every module and object apart. Threads and clean-ups have ended by now."""
    if statuses == [0]:
        with suppress(OSError):  # Python's own exit will report it
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)


def main() -> None:
    gc.set_threshold(1_000_000)  # start-up makes many objects and no garbage, and it runs on one thread
    statuses: list[object] = []
    atexit.register(_leave, statuses)  # the first to be registered runs last
    signal.signal(signal.SIGTERM, _terminate)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # it was closed, as by >&-
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):  # text is UTF-8 whatever the locale says
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        cli(prog_name="bart-prep")
    except SystemExit as ending:
        statuses.append(ending.code)
        raise
