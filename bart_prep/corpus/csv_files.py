"""How a CSV or TSV file is laid out, judged by its header and its first rows.

The rows of a CSV or TSV file.
"""

import csv
import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Bytes, Ints, TextBatch
from bart_prep.base.errors import DataError
from bart_prep.corpus import streams
from bart_prep.corpus._csv import ALWAYS, EMPTY, IF_NEEDED, NEVER, OPEN_QUOTE, WRONG_WIDTH, split_rows
from bart_prep.corpus._lines import is_sound
from bart_prep.corpus.blocks import scanned_blocks
from bart_prep.corpus.parsing import Block, Fault, Field, Parsed, Parser, Rows
from bart_prep.corpus.streams import SAMPLE

_DELIMITERS = "\t,;"
_FIRST_ROWS = 30
_NAME = r'(?:"[^"\r\n]{0,64}"|[\w.:/#()\[\] -]{0,64})'
_NAMES = re.compile(rf"{_NAME}([\t,;]){_NAME}(?:\1{_NAME})*[\r\n]")
_NO_NAME = re.compile(r"^[\d.]+$|\w \d|\.$|[!?。]$|( .*){3}")  # a number, or the likes of a sentence
_ALL_QUOTED = re.compile(rb'("[\w .:/#()-]{0,64}(?<![.])"\t?)+[\r\n]')  # a header of names
_NUMBER = re.compile(rb"[-+.\de]*")
_TAB_CELL = re.compile(rb'("[^"]*(?:""[^"]*)*(?:"(?=[\t\r\n])|"?\Z))|([^\t\r\n]+)')


@dataclass(frozen=True)
class TableRow:
    cells: list[str]  # without the spaces around them
    first_line: int
    end_line: int
    spaced: bool  # a space follows each delimiter


@dataclass(frozen=True)
class Layout:
    names: list[str]  # up to the last column that has one
    width: int
    delimiter: str
    terminator: bytes
    quoting: int
    spaced: bool
    header: bytes  # as it is in the file, without its line end; empty if there is none
    titles: int  # the rows with text above the header
    lines: int  # up to the first row of data
    start: int  # the byte where that begins


def layout_of(head: bytes, name: str, format: str, fields: Sequence[Field], quoting: str) -> Layout:
    """The header is the first row that names all the fields, if nothing but a title lies above it."""
    terminator, lines = _lines(head)
    needed = [field for field in fields if not field.optional]
    tables = {one: _rows(lines, one, _quoting(head, one, quoting) == ALWAYS) for one in _DELIMITERS}
    delimiter, first = _first_row(tables, format)
    tables = {one: [_respelled(row, fields) for row in rows] for one, rows in tables.items()}
    found = [(one, rows[: at + 1]) for one, rows in tables.items() for at in _headers(rows, needed)]
    numbers = [str(number) for number in range(1, len(first) + 1)]
    # A row of data may hold the very number that is asked for, and a header may be 0, 1, 2.
    if all(field.name in numbers for field in needed) and not (found and all(map(str.isalnum, filter(None, first)))):
        header, above = TableRow(numbers, 0, 0, False), list[TableRow]()
    elif found:
        delimiter, (*above, header) = min(found, key=lambda one: (one[1][-1].first_line, -len(one[1][-1].cells)))
    else:
        raise DataError(f"{name}: {_no_header(tables, first, needed)}; to read it as lines, pass --input-format text.")
    for field in fields:
        if (count := header.cells.count(field.name)) > 1:
            raise DataError(f'{name}:{header.first_line + 1}: {count} columns are named "{field.name}". Rename one.')
    one_column = len(header.cells) == 1
    return Layout(
        header.cells[: _width(header.cells)],
        len(header.cells),
        terminator.decode() if one_column else delimiter,  # one column takes the whole line
        terminator,
        _quoting(head, ("\t" if format == "tsv" else ",") if one_column else delimiter, quoting, header.end_line > 0),
        header.spaced,
        terminator.join(lines[header.first_line : header.end_line]).rstrip(b"\r"),
        sum(any(row.cells) for row in above),
        header.end_line,
        sum(len(line) + 1 for line in lines[: header.end_line]),
    )


def _no_header(tables: dict[str, list[TableRow]], first: list[str], fields: Sequence[Field]) -> str:
    numbers = [str(number) for number in range(1, len(first) + 1)]
    missing = next((field for field in fields if field.name not in [*first, *numbers]), fields[0])
    longest = sorted(sorted(range(len(first)), key=lambda column: -len(first[column]))[: len(fields)])
    example = " ".join(f"{field.flag} {column + 1}" for field, column in zip(fields, longest, strict=False))
    later = [row.first_line + 1 for rows in tables.values() for row in rows if missing.name in row.cells]
    if not missing.name.isdecimal() and (later or not _is_data(first)):
        advice = f"If the file has no header, give numbers, as in {example}"
        advice = f"If line {later[0]} is the header, delete the lines above it" if later else advice
        return f"{missing.missing(list(filter(None, first)), 'column')}. {advice}"
    cells = report.first_few([f"{number} ({cell[:30]!r})" for number, cell in enumerate(first, 1)], 10)
    return f'there is no column "{missing.name}". Without a header, the columns are {cells}. Choose as in {example}'


def _is_data(cells: list[str]) -> bool:
    return any(map(_NO_NAME.search, cells))


def first_names(head: bytes, format: str) -> list[str]:
    """The cells of the first row; or their numbers, if they are plainly data."""
    lines = _lines(head)[1]
    first = _first_row({one: _rows(lines, one, one != "\t") for one in _DELIMITERS}, format)[1]
    return [str(number) for number in range(1, len(first) + 1)] if _is_data(first) else first


def tabbed_rows(head: bytes) -> list[list[bytes]]:
    """The first rows, if they all have as many tabs between their texts. A tab that indents a line does not count."""
    if b"\t" not in head[:SAMPLE]:
        return []
    lines = head[:SAMPLE].split(b"\n", _FIRST_ROWS)[: _FIRST_ROWS if len(head) < SAMPLE else -1]
    rows = [line.split(b"\t") for line in lines if line.strip()]
    alike = [row for row in rows if len(row) == len(rows[0]) and row[0].strip() and b"".join(row[1:]).strip()]
    return alike if len(alike) >= 0.9 * len(rows) else []


def apparent_columns(head: bytes) -> tuple[list[str], int]:
    """If text begins with a line of short names and rows of as many cells: the names, and how many rows were seen."""
    head = head[:SAMPLE].lstrip(b"\r\n")
    first = head[: head.find(b"\n", 0, 4096) + 1 or 4096]
    is_prose = first.rstrip().endswith(b".") or re.search(rb"[,;] .*[,;]\s*$", first)  # a table puts no space there
    if is_prose or not (match := _NAMES.match(first.decode(errors="replace"))):
        return [], 0
    rows = _rows(_lines(head)[1], match[1], _quoting(head, match[1], "auto") == ALWAYS)
    if not rows or rows[0].spaced or _is_data(rows[0].cells):
        return [], 0
    names, others = rows[0].cells, [row.cells for row in rows[1:] if any(row.cells)]
    if all(_width(row.cells) < 2 for row in rows):  # a list whose items end with a semicolon
        return [], 0
    fitting = sum(len(cells) == len(names) for cells in others)
    allowed = len(others) // 10 + (len(head) == SAMPLE)  # the head may end inside a row
    return (names, fitting) if fitting >= max(1, len(others) - allowed) else ([], 0)


def _lines(head: bytes) -> tuple[bytes, list[bytes]]:
    terminator = b"\r" if re.match(rb"[^\r\n]*\r+[^\r\n]", head) else b"\n"
    return terminator, head.split(terminator, 20 * _FIRST_ROWS)[: 20 * _FIRST_ROWS]


def _quoting(head: bytes, delimiter: str, quoting: str, named: bool = True) -> int:
    """Many TSV files quote nothing. A writer that quotes leaves no quote bare, and doubles those in a quoted cell."""
    if quoting != "auto" or delimiter != "\t":
        return NEVER if quoting == "none" else ALWAYS
    cells = _TAB_CELL.findall(head[: 4 * SAMPLE]) if b'"' in head else []
    if named and _ALL_QUOTED.match(head) and b"\t" in head:
        return ALWAYS
    inside = [quoted[1:-1] for quoted, _ in cells if quoted]
    for_it = sum(b'""' in text for text in inside)
    against = sum(b'"' in bare for _, bare in cells)
    # Some writers quote everything but numbers.
    for_it += sum(b"\n" not in text for text in inside) >= 3 and all(_NUMBER.fullmatch(bare) for _, bare in cells)
    return NEVER if against > for_it else ALWAYS if for_it else IF_NEEDED


def _rows(lines: list[bytes], delimiter: str, quoted: bool) -> list[TableRow]:
    texts = (line.decode(errors="replace") + "\n" for line in lines)
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(texts, delimiter=delimiter, quoting=quoting, skipinitialspace=True)  # type: ignore[arg-type]
    rows: list[TableRow] = []
    with suppress(csv.Error):  # the kernel will say what is wrong with that row
        for cells in islice(reader, _FIRST_ROWS):
            first = rows[-1].end_line if rows else 0
            spaced = lines[first].count(f"{delimiter} ".encode()) == lines[first].count(delimiter.encode()) > 0
            rows.append(TableRow([cell.strip() for cell in cells], first, reader.line_num, spaced))
    return rows


def _respelled(row: TableRow, fields: Sequence[Field]) -> TableRow:
    """TEXT does for text, unless the row has that too."""
    spellings = {field.name.casefold(): field.name for field in fields if field.name not in row.cells}
    exact = {field.name for field in fields}
    return replace(row, cells=[cell if cell in exact else spellings.get(cell.casefold(), cell) for cell in row.cells])


def _headers(rows: list[TableRow], fields: Sequence[Field]) -> Iterator[int]:
    for at, row in enumerate(rows):
        if all(field.name in row.cells for field in fields):
            above = [one.cells for one in rows[:at] if any(one.cells)]
            # A title is narrower or wider than the table, or set off by a gap that the rows do not have.
            filled = [any(one.cells) for one in rows[at - 1 : at + 2]]
            gap = filled == [False, True, True] and len(above) <= 3
            unlike = all(_width(cells) < _width(row.cells) or len(cells) > len(row.cells) > 1 for cells in above)
            yield from [at] if gap or unlike else []
            return


def _width(cells: list[str]) -> int:
    return max((column for column, cell in enumerate(cells, 1) if cell), default=0)


def _first_row(tables: dict[str, list[TableRow]], format: str) -> tuple[str, list[str]]:
    """The delimiter that makes the rows most alike, and the first full row of the width that most rows have."""

    def candidate(delimiter: str) -> tuple[bool, bool, int, str, list[str]]:
        filled = [row.cells for row in tables[delimiter] if any(row.cells)] or [[""]]
        [(width, count)] = Counter(map(len, filled)).most_common(1)
        alike = [cells for cells in filled if len(cells) == width]
        tabs = delimiter == "\t" and (width > 1 or format != "csv")
        return tabs, width > 1, count, delimiter, next((cells for cells in alike if cells[-1]), alike[0])

    return max(map(candidate, tables))[3:]


_BOM = "\ufeff".encode()


def delimited_blocks(chunks: streams.Chunks, name: str, parser: Parser, size: int) -> Iterator[Block]:
    head, chunks = streams.peek(chunks, streams.HEAD)
    if not head.strip():
        raise DataError(f"{name} is empty, without even a header. Download or export it again, or leave it out.")
    layout = layout_of(head, name, parser.format, parser.fields, parser.settings.quoting)
    wanted = list(dict.fromkeys(field.name for field in parser.fields if field.name in layout.names))
    slots = np.array([wanted.index(column) if column in wanted else -1 for column in layout.names], np.int64)
    places = [4 + 2 * wanted.index(field.name) if field.name in wanted else 0 for field in parser.fields]
    dialect = (layout.width, ord(layout.delimiter), ord(layout.terminator), layout.quoting, layout.spaced)

    def parse(text: bytes, copy: Bytes, records: Ints, used: int, lines: int) -> Parsed:
        repeats = _repeated_headers(text, np.append(records[:, 1], used), layout)
        records = np.delete(records, repeats, axis=0) if repeats else records
        absent = np.zeros((2, len(records)), np.int64)
        columns = [TextBatch(copy, *(records[:, at : at + 2].T.copy() if at else absent)) for at in places]
        verdicts, cells = records[:, 0], records[:, 3]
        faults = {row: _fault(verdicts[row], cells[row], layout) for row in np.flatnonzero(verdicts > EMPTY).tolist()}
        left_out = +Counter({"repeated header": len(repeats)})
        rows = Rows(columns, lines, records[:, 2], faults, np.flatnonzero(verdicts == EMPTY), left_out)
        # A cell of a sound text is sound, since it lies between ASCII characters.
        return parser.parse(rows, sound=is_sound(np.frombuffer(text, np.uint8, used)))

    def scan(text: bytes, final: bool) -> Generator[Block, None, int]:
        text += layout.terminator if final and text and not text.endswith(layout.terminator) else b""
        whole_lines = np.frombuffer(text, np.uint8, text.rfind(layout.terminator) + 1)
        copy, records, used, lines = split_rows(whole_lines, slots, *dialect, final)
        yield partial(parse, text, copy, records, used, lines)
        return used

    titles = +Counter({"title above the header": layout.titles})
    yield partial(parser.parse, Rows([TextBatch.of([])] * len(places), layout.lines, left_out=titles))
    yield from scanned_blocks(streams.after(chunks, layout.start), scan, parser, size)


def _repeated_headers(text: bytes, bounds: Ints, layout: Layout) -> list[int]:
    """Joining files with `cat` leaves them. With one column, such a row may as well be a document."""
    if len(layout.names) == 1 or not layout.header:
        return []
    extra = np.diff(bounds) - len(layout.header)  # a line end, and perhaps a byte order mark
    alike = {row: text[bounds[row] : bounds[row + 1]] for row in np.flatnonzero((extra >= 1) & (extra <= 6)).tolist()}
    return [row for row, line in alike.items() if line.removeprefix(_BOM).rstrip(b"\r\n") == layout.header]


def _fault(verdict: int, cells: int, layout: Layout) -> Fault:
    skip = "to drop such rows, --on-error skip."
    if verdict == WRONG_WIDTH:
        advice = "Put a cell that holds the delimiter or a line break in double quotes"
        advice += "" if layout.quoting == ALWAYS else ", and pass --quoting double"
        others = "the header has" if layout.header else "the first rows have"
        problem = f"this row has {cells} cell{'s' * int(cells != 1)}, and {others} {layout.width}"
        return Fault("wrong number of cells", f"{problem}. {advice}; {skip}")
    problem = "is never closed" if verdict == OPEN_QUOTE else "goes on after its closing quote"
    return Fault(
        "broken quotes",
        f'a quoted cell of this row {problem}. Inside quotes, write a quote as "". '
        f"If the file does not quote its cells, pass --quoting none; {skip}",
    )
