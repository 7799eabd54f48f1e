"""How a CSV or TSV file is laid out, judged by its header and its first rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from bart_prep.base.errors import DataError
from bart_prep.corpus.read.parse.faults import Field
from bart_prep.corpus.read.sniffing import SAMPLE

_DELIMITERS = "\t,;"
_FIRST_ROWS = 30
_ADD_HEADER = "If the file has no header, add one"
_NAME = r'(?:"[^"\r\n]{0,64}"|[\w.:/#()\[\] -]{0,64})'
_NAMES = re.compile(rf"{_NAME}([\t,;]){_NAME}(?:\1{_NAME})*[\r\n]")
_NO_NAME = re.compile(r"^\d+$|\w \d|\.$|( .*){3}")  # a number, or the likes of a sentence
_TAB_CELL = re.compile(rb'("[^"]*(?:""[^"]*)*(?:"(?=[\t\r\n])|"?\Z))|([^\t\r\n]+)')


@dataclass(frozen=True)
class Row:
    cells: list[str]  # without the spaces around them
    first_line: int
    end_line: int
    spaced: bool  # a space follows each delimiter


@dataclass(frozen=True)
class Layout:
    names: list[str]  # up to the last column that has one
    delimiter: str
    terminator: bytes
    quoted: bool
    spaced: bool
    header: bytes  # as it is in the file, without its line end
    titles: int  # the rows with text above the header
    lines: int  # up to the first row of data
    start: int  # the byte where that begins


def layout_of(head: bytes, name: str, format: str, fields: Sequence[Field], quoting: str) -> Layout:
    """The header is the first row that names all the fields, if nothing but a title lies above it."""
    terminator, lines = _lines(head)
    tables = {one: _rows(lines, one, _is_quoted(head, one, quoting)) for one in _DELIMITERS}
    tables = {one: [_respelled(row, fields) for row in rows] for one, rows in tables.items()}
    found = [(one, rows[: at + 1]) for one, rows in tables.items() for at in _headers(rows, fields)]
    if not found:
        names = _likely_names(list(tables.values()))
        missing = next((field for field in fields if field.name not in names), fields[0])
        later = [row.first_line + 1 for rows in tables.values() for row in rows if missing.name in row.cells]
        advice = f"If line {later[0]} is the header, delete the lines above it" if later else _ADD_HEADER
        raise DataError(
            f"{name}: {missing.missing(names, 'column')}. {advice}; to read it as lines, pass --input-format text."
        )
    delimiter, (*above, header) = min(found, key=lambda one: (one[1][-1].first_line, -len(one[1][-1].cells)))
    for field in fields:
        if (count := header.cells.count(field.name)) > 1:
            raise DataError(f'{name}:{header.first_line + 1}: {count} columns are named "{field.name}". Rename one.')
    one_column = len(header.cells) == 1
    return Layout(
        header.cells[: _width(header.cells)],
        terminator.decode() if one_column else delimiter,  # one column takes the whole line
        terminator,
        _is_quoted(head, ("\t" if format == "tsv" else ",") if one_column else delimiter, quoting),
        header.spaced,
        terminator.join(lines[header.first_line : header.end_line]).rstrip(b"\r"),
        sum(any(row.cells) for row in above),
        header.end_line,
        sum(len(line) + 1 for line in lines[: header.end_line]),
    )


def apparent_columns(head: bytes) -> tuple[list[str], int]:
    """If text begins with a line of short names and rows of as many cells: the names, and how many rows were seen."""
    head = head[:SAMPLE].lstrip(b"\r\n")
    if not (match := _NAMES.match(head[:4096].decode(errors="replace"))):
        return [], 0
    rows = _rows(_lines(head)[1], match[1], _is_quoted(head, match[1], "auto"))
    if not rows or rows[0].spaced or any(map(_NO_NAME.search, rows[0].cells)):
        return [], 0
    names, others = rows[0].cells, [row.cells for row in rows[1:] if any(row.cells)]
    fitting = sum(len(cells) == len(names) for cells in others)
    allowed = len(others) // 10 + (len(head) == SAMPLE)  # the head may end inside a row
    return (names, fitting) if fitting >= max(1, len(others) - allowed) else ([], 0)


def _lines(head: bytes) -> tuple[bytes, list[bytes]]:
    terminator = b"\r" if re.match(rb"[^\r\n]*\r+[^\r\n]", head) else b"\n"
    return terminator, head.split(terminator, 20 * _FIRST_ROWS)[: 20 * _FIRST_ROWS]


def _is_quoted(head: bytes, delimiter: str, quoting: str) -> bool:
    """Many TSV files quote nothing. A writer that quotes leaves no quote bare, and doubles those in a quoted cell."""
    if quoting != "auto" or delimiter != "\t":
        return quoting != "none"
    if b'"' not in head or head.startswith(b'"'):
        return True
    cells = _TAB_CELL.findall(head[: 4 * SAMPLE])
    needed = sum(bool(re.search(rb'["\t\n]', quoted[1:-1])) for quoted, _ in cells if quoted)
    return needed >= sum(b'"' in bare for _, bare in cells)


def _rows(lines: list[bytes], delimiter: str, quoted: bool) -> list[Row]:
    texts = (line.decode(errors="replace") + "\n" for line in lines)
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(texts, delimiter=delimiter, quoting=quoting, skipinitialspace=True)  # type: ignore[arg-type]
    rows: list[Row] = []
    with suppress(csv.Error):  # the kernel will say what is wrong with that row
        for cells in islice(reader, _FIRST_ROWS):
            first = rows[-1].end_line if rows else 0
            spaced = lines[first].count(f"{delimiter} ".encode()) == lines[first].count(delimiter.encode()) > 0
            rows.append(Row([cell.strip() for cell in cells], first, reader.line_num, spaced))
    return rows


def _respelled(row: Row, fields: Sequence[Field]) -> Row:
    """TEXT does for text, unless the row has that too."""
    spellings = {field.name.casefold(): field.name for field in fields if field.name not in row.cells}
    exact = {field.name for field in fields}
    return replace(row, cells=[cell if cell in exact else spellings.get(cell.casefold(), cell) for cell in row.cells])


def _headers(rows: list[Row], fields: Sequence[Field]) -> Iterator[int]:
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


def _likely_names(tables: list[list[Row]]) -> list[str]:
    """The first full row of the width that most rows have, by the delimiter that makes the rows most alike."""

    def candidate(rows: list[Row]) -> tuple[bool, int, list[str]]:
        filled = [row.cells for row in rows if any(row.cells)] or [[""]]
        [(width, count)] = Counter(map(len, filled)).most_common(1)
        alike = [cells for cells in filled if len(cells) == width]
        return width > 1, count, next((cells for cells in alike if cells[-1]), alike[0])

    return [name for name in max(map(candidate, tables))[2] if name]
