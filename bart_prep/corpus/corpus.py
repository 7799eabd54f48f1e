"""A corpus: its sources, and their files."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, cast

from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.options import recorded
from bart_prep.base.output import Input, Output
from bart_prep.base.paths import Paths, as_list, is_pipe
from bart_prep.corpus.read.content import is_packed
from bart_prep.corpus.read.files import InputFile, opened
from bart_prep.corpus.read.method import method_of
from bart_prep.settings.filtering import FilterSettings
from bart_prep.settings.reading import ReadSettings
from bart_prep.settings.sources import PLAIN, BadSource, Source, check_sources, is_plain

Sources = Paths | Source | Sequence[Source]

_PACKED_RATIO = 3.5  # text is usually three to four times its compressed size
_ABOUT_FILES = ("valid_files", "excluded_files", "source_files", "reading_method")


def sources_in(corpus: Sources) -> list[Source]:
    """Files that are given without a source become the one source, named "corpus"."""
    given = [corpus] if isinstance(corpus, Source) else list(corpus) if isinstance(corpus, list | tuple) else []
    if any(isinstance(one, Source) for one in given):
        if not all(isinstance(one, Source) for one in given):
            raise UsageError("Give the corpus as paths or as sources, not both. Put the paths in a Source.")
        return check_sources(cast(list[Source], given))
    paths = as_list(cast(Paths, corpus))
    if not paths:
        raise UsageError("Name the corpus: files, folders, globs, or - for standard input.")
    return [Source(name=PLAIN, paths=paths)]


class Corpus(ExitStack):
    """Its files are looked for when they are first asked for. Use it in a `with`, which keeps copies of pipes open.

    `valid` and `excluded` are the user's validation text and test sets, which are read but not trained on.
    """

    def __init__(
        self,
        corpus: Sources,
        reading: ReadSettings,
        output_dir: Path | None = None,
        *,
        filtering: FilterSettings | None = None,
        valid: Path | None = None,
        excluded: Sequence[Path] = (),
    ) -> None:
        super().__init__()
        self.sources, self.reading, self.filtering = sources_in(corpus), reading, filtering or FilterSettings()
        self.out_of_reach = False  # the files cannot be read, so the manifests are taken at their word
        self._output_dir, self._valid, self._excluded = output_dir, [valid] if valid else [], excluded

    @property
    def plain(self) -> bool:
        """Whether it is just files, with no sources of the user's."""
        return is_plain(self.sources)

    @property
    def languages(self) -> list[str]:
        return sorted({source.language for source in self.sources if source.language})

    @property
    def pipes(self) -> list[str]:
        given = [*(path for one in self.sources for path in as_list(one.paths)), *self._valid, *self._excluded]
        return [path for path in map(str, given) if is_pipe(path) or path.startswith("/dev/fd/")]

    def require_files(self) -> None:
        for pipe in self.pipes:
            raise UsageError(f"{pipe} is a pipe, which several tasks cannot read. Save the text to files first.")

    def filtering_of(self, source: Source) -> FilterSettings:
        return source.filtering or self.filtering

    def number_of(self, file: InputFile) -> int:
        """The place of the file's source among the sources."""
        return next(number for number, source in enumerate(self.sources) if source.name == file.source)

    @property
    def files(self) -> list[InputFile]:
        """Those to train on, in order. A valid file among them, as in a folder of both, is left out."""
        return self._files

    @cached_property
    def _files(self) -> list[InputFile]:
        valid = {file.path.resolve() for file in self.valid_files}
        files: dict[Path, InputFile] = {}
        for number, source in enumerate(self.sources):
            own = [(path, file) for file in self._found(source, number) if (path := file.path.resolve()) not in valid]
            if not own:
                raise DataError(f"{self._valid[0]} is both the corpus and --valid. Give another file, or --valid-docs.")
            for place, (path, file) in enumerate(own):
                if path in files:
                    both = f"{file.name} is in the sources {files[path].source} and {source.name}"
                    raise BadSource("paths", f"{both}. Leave it in one; its weight can repeat it.", number)
                files[path] = replace(file, source=source.name, number=place, reading=source.reading or self.reading)
        return list(files.values())

    @cached_property
    def valid_files(self) -> list[InputFile]:
        return self.enter_context(opened(self._valid)) if self._valid else []

    @cached_property
    def excluded_files(self) -> list[InputFile]:
        return self.enter_context(opened(self._excluded)) if self._excluded else []

    def paths(self) -> list[Path]:
        """Of every file that is read."""
        return [file.path for file in (*self.files, *self.valid_files, *self.excluded_files)]

    def expected_files(self) -> int | None:
        """A guess, if the files are still to be written."""
        return None

    def text_estimate(self) -> float:
        """The bytes of text in an epoch, about."""
        sizes = ((file.size * (_PACKED_RATIO if is_packed(file) else 1), file) for file in self.files)
        return sum(size * self.sources[self.number_of(file)].weight for size, file in sizes)

    @contextmanager
    def naming_source(self, file: InputFile) -> Iterator[None]:
        """The reader's errors advise flags, which would apply to every source."""
        try:
            yield
        except DataError as error:
            if file.source and not self.plain and " --" in str(error):
                error.args = (f"{error} For the source {file.source} alone, write the option in its [[source]] table.",)
            raise

    def fingerprint(self, output: Output, *, whole: bool = False) -> tuple[list[Input], dict[str, Any]]:
        """The inputs and settings of an output that is made of the corpus. `whole` adds what is not trained on."""
        settings = recorded(self.reading, self.filtering)
        if not self.plain:
            settings["sources"] = [self.recorded(source) for source in self.sources]
        if self.out_of_reach:
            manifest = output.manifest()
            known = {key: value for key, value in manifest.settings.items() if key in _ABOUT_FILES} if manifest else {}
            return list(manifest.inputs if manifest else ()), settings | known
        others = {"valid_files": self.valid_files, "excluded_files": self.excluded_files} if whole else {}
        settings |= {key: len(files) for key, files in others.items() if files}
        if not self.plain:
            settings["source_files"] = [sum(file.source == one.name for file in self.files) for one in self.sources]
        files = [*self.files, *(file for more in others.values() for file in more)]
        return [as_input(file) for file in files], settings | reading_method(files, self.reading)

    def recorded(self, source: Source) -> dict[str, Any]:
        own = recorded(source.reading or self.reading, self.filtering_of(source))
        return {"name": source.name, "weight": float(source.weight), "language": source.language, **own}

    def _found(self, source: Source, number: int) -> list[InputFile]:
        try:
            return self.enter_context(opened(source.paths, self._output_dir))
        except DataError as error:
            if self.plain:
                raise
            raise EmptySource("paths", f"Source {source.name}: {error}", number) from None


class EmptySource(BadSource, DataError):
    """A source gives no text."""

    exit_status = 1


def reading_method(files: Sequence[InputFile], reading: ReadSettings) -> dict[str, int]:
    """For a fingerprint: the version of the reader, if its first version read any of the files otherwise."""
    own = (file for file in files if not file.recorded)
    method = max((_method_at(file.path, file.name, file.reading or reading, _state(file)) for file in own), default=1)
    return {"reading_method": method} if method > 1 else {}


def _state(file: InputFile) -> tuple[int, ...]:
    status = file.path.stat()
    return status.st_ino, status.st_size, status.st_ctime_ns


@lru_cache(maxsize=1 << 17)
def _method_at(path: Path, name: str, reading: ReadSettings, state: tuple[int, ...]) -> int:
    """It reads the start of the file, and several steps ask."""
    return method_of(InputFile(path, name), reading)


def as_input(file: InputFile) -> Input:
    """A shard that has been deleted counts as what its manifest says it was."""
    return file.recorded if file.recorded and not file.path.exists() else file.path
