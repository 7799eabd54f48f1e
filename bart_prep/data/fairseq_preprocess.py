"""The engine that runs the real fairseq-preprocess, in a hidden folder, and checks what it wrote."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.output import Draft, Output
from bart_prep.base.programs import Fairseq
from bart_prep.base.workers import Workers
from bart_prep.data.bin_idx import Dataset
from bart_prep.data.encoded_text import Binarizer, TextCounts
from bart_prep.data.folder_scan import inspect
from bart_prep.data.preprocess_outputs import Language, PreprocessJob, dictionary_name, languages_of
from bart_prep.settings.data_settings import PreprocessSettings
from bart_prep.settings.declaration import options_of

PROGRAM = "fairseq-preprocess"
_SCRATCH = ".bart-prep-fairseq-"


def sweep_scratch(folder: Path) -> None:
    """Removes what a killed run left."""
    for path in folder.glob(f"{_SCRATCH}*"):
        shutil.rmtree(path, ignore_errors=True)


class FairseqEngine:
    def __init__(self, fairseq: Fairseq, settings: PreprocessSettings, further: Sequence[str], workers: int) -> None:
        fairseq.command(PROGRAM)  # fails before any work if it is missing
        ours = {"--destdir", "--workers", "-s", "-t", *(option.flag for option in options_of(PreprocessSettings))}
        words = [part for word in further for part in word.split("=", 1)]
        for word, following in zip(words, [*words[1:], ""], strict=False):
            if word in ours:
                raise UsageError(f"Put {word} before the --, since bart-prep needs to know it.")
            if word == "--dataset-impl" and following != "mmap":
                raise UsageError("bart-prep can check only --dataset-impl mmap. Run fairseq-preprocess for the others.")
        self._fairseq, self._settings, self._further, self._workers = fairseq, settings, further, workers
        self._mentioned = [Path(word) for word in words if os.path.exists(word)]

    def write(
        self,
        job: PreprocessJob,
        binarizers: Mapping[Language, Binarizer],
        expected: Mapping[str, TextCounts],
        output: Output,
        draft: Draft,
    ) -> None:
        """Adds fairseq's files to the output's draft."""
        with (
            tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=job.folder) as scratch,
            tempfile.TemporaryDirectory() as links,
        ):
            made = Path(scratch, "made")
            dictionaries = [Path(scratch, dictionary_name(language)) for language in binarizers]
            for path, binarizer in zip(dictionaries, binarizers.values(), strict=True):
                path.write_bytes(binarizer.content)
            flags, their_splits = self._text_flags(job, Path(links))
            flags += [f"--{side}dict={path}" for side, path in zip(("src", "tgt"), dictionaries, strict=False)]
            self._run([*flags, f"--destdir={made}"], job, Path(links))
            for path in dictionaries:
                if not (made / path.name).is_file() or (made / path.name).read_bytes() != path.read_bytes():
                    raise DataError(f"{PROGRAM} changed the dictionary. Leave out the flags after -- that do so.")
                (made / path.name).unlink()
            (made / "preprocess.log").unlink(missing_ok=True)
            names = {path.name: path.name for path in made.iterdir()}  # with any word alignments
            for text in job.texts:
                theirs = their_splits[text.split] + text.name.removeprefix(text.split)
                _check_written(made / theirs, expected[text.name], text.path)
                names |= {f"{theirs}.{suffix}": f"{text.name}.{suffix}" for suffix in ("bin", "idx")}
            output.refuse_overwrite(names.values())
            for theirs, name in names.items():
                draft.adopt(name, (made / theirs).rename(output.temporary_path()))

    def _text_flags(self, job: PreprocessJob, links: Path) -> tuple[list[str], dict[str, str]]:
        """Also says what fairseq will call each split: it takes one training file, so further ones go in as tests."""
        settings = self._settings
        flags = ["--only-source"] if settings.only_source else []
        flags += [f"--source-lang={settings.source_lang}"] if settings.source_lang else []
        flags += [f"--target-lang={settings.target_lang}"] if settings.target_lang else []
        prefixes: dict[str, list[str]] = {}
        their_splits = {}
        for text in job.texts[:: len(languages_of(settings))]:
            kind = "train" if text.split == "train" else "valid" if text.split.startswith("valid") else "test"
            prefix = text.prefix
            if "," in prefix and kind != "train":  # fairseq would cut it there
                prefix = str(links / text.split)
                for side in (side for side in job.texts if side.split == text.split):
                    Path(f"{prefix}.{side.language}" if side.language else prefix).symlink_to(side.path.absolute())
            their_splits[text.split] = f"{kind}{len(prefixes.setdefault(kind, [])) or ''}"
            prefixes[kind].append(prefix)
        return flags + [f"--{kind}pref={','.join(listed)}" for kind, listed in prefixes.items()], their_splits

    def _run(self, flags: Sequence[str], job: PreprocessJob, links: Path) -> None:
        paths = [job.folder, links, *self._mentioned, *(text.path for text in job.texts)]
        command = [*self._fairseq.command(PROGRAM, paths), *self._further, *flags, f"--workers={self._workers}"]
        # fairseq has a Python of its own, which must not find this one's modules.
        variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
        variables["OMP_NUM_THREADS"] = "1"
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=variables
        )
        if done.returncode:
            last_lines = "\n".join(line[:300] for line in done.stdout.decode(errors="replace").splitlines()[-5:])
            raise DataError(
                f"{PROGRAM} failed with status {done.returncode} on {job.folder}, which is left as it was. "
                f"Its last lines:\n{last_lines}"
            )


def _check_written(prefix: Path, expected: TextCounts, text: Path) -> None:
    dataset = Dataset.open(prefix)
    with Workers(1) as workers:
        unknown = inspect(dataset, None, 0, workers, lambda amount: None).unknown
    if TextCounts(dataset.sequences, dataset.tokens - dataset.sequences, unknown) != expected:
        raise DataError(
            f"{text} has {expected.sequences:,} lines, {expected.tokens:,} tokens and {expected.unknown_tokens:,} "
            f"unknown, but {PROGRAM} wrote {dataset.sequences:,}, {dataset.tokens - dataset.sequences:,} and "
            f"{unknown:,}. Try --workers 1, or --engine builtin."
        )
