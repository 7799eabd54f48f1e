"""Which files are read otherwise than by the first release, so that what was made of them is made again."""

from bart_prep.base.errors import DataError
from bart_prep.corpus.read import sniffing
from bart_prep.corpus.read.content import glance
from bart_prep.corpus.read.input_file import InputFile
from bart_prep.corpus.read.parse.faults import Field, Stop
from bart_prep.corpus.read.parse.parsing import Parser
from bart_prep.settings.reading import ReadSettings


def method_of(file: InputFile, reading: ReadSettings) -> int:
    """1 where reading gives what it gave in the first release, else 2. It looks at the file's first bytes alone."""
    settings = file.reading or reading
    if file.recorded:
        return 1
    try:
        with glance(file, settings) as content:
            if content.format == "binary":
                return 1 if sniffing.is_noise(content.head) else 2  # the others were skipped line by line
            if content.format not in ("text", "jsonl") or settings.on_error == "fail":
                return 1 if content.format in ("text", "jsonl", "parquet") else 2
            # A file that errors left nothing of used to pass.
            lines = content.head if len(content.head) < sniffing.SAMPLE else content.head.rpartition(b"\n")[0]
            parsed = Parser(settings, content.format, [Field(settings.text_field)]).parse_lines([memoryview(lines)])
            return 2 if parsed.lost and not len(parsed.starts) else 1
    except (DataError, Stop):
        return 2
