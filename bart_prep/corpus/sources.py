"""A corpus: its sources, and their files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, cast

from msgspec.structs import replace

from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.output import Input, Output
from bart_prep.base.paths import Paths, as_list, is_pipe
from bart_prep.base.steps import UnfinishedError
from bart_prep.corpus.files import InputFile, opened, repeats_among
from bart_prep.corpus.formats import is_packed
from bart_prep.settings.corpus_settings import (
    PLAIN,
    BadSource,
    FilterSettings,
    ReadSettings,
    Source,
    check_sources,
    is_plain,
    languages_of,
)
from bart_prep.settings.declaration import recorded_settings

Sources = Paths | Source | Sequence[Source]

_PACKED_RATIO = 3.5  # text is usually three to four times its compressed size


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
        left_out: list[str] | None = None,
    ) -> None:
        super().__init__()
        self.sources, self.reading, self.filtering = sources_in(corpus), reading, filtering or FilterSettings()
        self.left_out = left_out  # gets a sentence on files that are no corpus; without it, that is said at once
        self.out_of_reach = False  # the files cannot be read, so the manifests are taken at their word
        self._output_dir, self._valid, self._excluded = output_dir, [valid] if valid else [], excluded

    @property
    def plain(self) -> bool:
        """Whether it is just files, with no sources of the user's."""
        return is_plain(self.sources)

    @property
    def languages(self) -> list[str]:
        return languages_of(self.sources)

    @cached_property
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

    @cached_property
    def files(self) -> Sequence[InputFile]:
        """Those to train on, in order. A valid file among them, as in a folder of both, is left out."""
        if self.out_of_reach:
            raise UnfinishedError("The corpus cannot be read.")
        valid = {file.real for file in self.valid_files}
        files = list[InputFile]()
        for number, source in enumerate(self.sources):
            before = len(files)
            for place, file in enumerate(file for file in self._found(source, number) if file.real not in valid):
                files.append(replace(file, source=source.name, number=place, reading=source.reading or self.reading))
            if len(files) == before:
                raise DataError(f"{self._valid[0]} is both the corpus and --valid. Give another file, or --valid-docs.")
        for place, first in repeats_among(files if len(self.sources) > 1 else []).items():
            both = f"{files[place].name} is in the sources {files[first].source} and {files[place].source}"
            raise BadSource(f"{both}. Leave it in one; its weight can repeat it.", self.number_of(files[place]))
        return files

    @cached_property
    def valid_files(self) -> Sequence[InputFile]:
        return self.enter_context(opened(self._valid, splits=("valid",))) if self._valid else []

    @cached_property
    def excluded_files(self) -> Sequence[InputFile]:
        return self.enter_context(opened(self._excluded, splits=None)) if self._excluded else []

    def paths(self) -> Iterator[Path]:
        """Of every file that is read."""
        return (file.path for file in chain(self.files, self.valid_files, self.excluded_files))

    @cached_property
    def size(self) -> int:
        """The bytes of the files to train on."""
        return sum(file.size for file in self.files)

    @cached_property
    def file_counts(self) -> list[int]:
        """For each source."""
        counts = Counter(file.source for file in self.files)
        return [counts[source.name] for source in self.sources]

    @cached_property
    def text_estimate(self) -> float:
        """The bytes of text in an epoch, about."""
        weights = {source.name: source.weight for source in self.sources}
        return sum(file.size * (_PACKED_RATIO if is_packed(file) else 1) * weights[file.source] for file in self.files)

    @contextmanager
    def naming_source(self, file: InputFile) -> Iterator[None]:
        """The reader's errors advise flags, which would apply to every source."""
        try:
            yield
        except DataError as error:
            if file.source and not self.plain and " --" in str(error):
                error.args = (f"{error} For the source {file.source} alone, write the option in its [[source]] table.",)
            raise

    def fingerprint(self, output: Output) -> tuple[Sequence[Input], dict[str, Any]]:
        """The inputs and settings of an output that is made of the corpus."""
        settings = recorded_settings(self.reading, self.filtering) | {"sources": list(map(self.recorded, self.sources))}
        if self.out_of_reach:
            known = output.manifest()
            return known.inputs if known else (), settings | {"files": known and known.settings.get("files")}
        counts = {"sources": self.file_counts, "valid": len(self.valid_files), "exclude": len(self.excluded_files)}
        files = chain(self.files, self.valid_files, self.excluded_files)
        return list(map(as_input, files)), settings | {"files": counts}

    def recorded(self, source: Source) -> dict[str, Any]:
        own = recorded_settings(source.reading or self.reading, self.filtering_of(source))
        return {"name": source.name, "weight": float(source.weight), "language": source.language, **own}

    def _found(self, source: Source, number: int) -> Sequence[InputFile]:
        try:
            return self.enter_context(opened(source.paths, self._output_dir, left_out=self.left_out))
        except DataError as error:
            if self.plain:
                raise
            raise EmptySource(f"Source {source.name}: {error}", number) from None


class EmptySource(BadSource, DataError):
    """A source gives no text."""

    exit_status = 1


def as_input(file: InputFile) -> Input:
    """A shard that has been deleted counts as what its manifest says it was."""
    return file.recorded if file.recorded and not file.path.exists() else file.location
