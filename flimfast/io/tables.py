"""Tables: reading what spreadsheets save, and writing CSV that is safe to open in one."""

from __future__ import annotations

import csv
import io
import math
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from flimfast.errors import InputError
from flimfast.io.notation import AmbiguousNumber, decimal_marks, parse_number

if TYPE_CHECKING:
    import pandas as pd

MAX_TABLE_BYTES = 512 * 2**20

# Text that a spreadsheet would run, or that looks as if it had been guarded already.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_LAYOUT_LINES = 100
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "-"})
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_COMMA_NUMBER = re.compile(r"\d,\d")
_SEPARATING_COMMA = re.compile(r"(?<!\d),|,(?!\d)")
_LEADING_ZERO = re.compile(r"\n0\d")


def csv_text(rows: Iterable[Mapping[str, Any]], columns: Sequence[str] | None = None) -> str:
    """Return rows as CSV. Text that a spreadsheet would run gets a leading apostrophe.

    None and NaN become empty cells. ``columns`` defaults to every key, in order of appearance.

    Examples
    --------
    >>> print(csv_text([{"file": "=1+1", "shift": -0.5}]), end="")
    file,shift
    '=1+1,-0.5
    """
    if columns is None:
        rows = list(rows)
        columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [",".join(map(_cell, columns))]
    lines += [",".join([_cell(row.get(name)) for name in columns]) for row in rows]
    return "\n".join(lines) + "\n"


def write_csv(
    path: str | os.PathLike[str],
    rows: Iterable[Mapping[str, Any]],
    columns: Sequence[str] | None = None,
) -> None:
    """Write `csv_text` to a file in UTF-8, whole or not at all."""
    text = csv_text(rows, columns)
    # Excel reads UTF-8 only behind a byte-order mark.
    encoding = "utf-8" if text.isascii() else "utf-8-sig"
    write_whole(path, text.encode(encoding, errors="backslashreplace"))


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    """Write a file so that it appears whole or not at all."""
    path = Path(path)
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _cell(value: object) -> str:
    text = str(value)
    if not isinstance(value, str):
        if value is None or text in ("nan", "<NA>"):
            return ""
        if hasattr(value, "__float__"):
            return text
    if _FORMULA.match(text):
        text = "'" + text
    # Where the list separator is a semicolon, an unquoted one would start a new cell.
    if any(mark in text for mark in ',;"\t\r\n'):
        return '"' + text.replace('"', '""') + '"'
    return text


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(path: str | os.PathLike[str], text: Collection[str] = ()) -> pd.DataFrame:
    """Read a table with a header row, as a spreadsheet saves it.

    The separator (comma, semicolon, tab or spaces), the decimal mark, title lines and empty rows
    are found from the content. The encoding is UTF-8.

    Parameters
    ----------
    path
        A CSV or other text file.
    text
        Lower-case names of columns that stay text even where they look like numbers.

    Returns
    -------
    pandas.DataFrame
        Indexed by line number, so that a later error can name the line. A column that mixes
        numbers and text holds both.
    """
    import pandas as pd

    path = Path(path)
    content = _read_text(path)
    separator = _find_separator(content)
    try:
        rows = _split(io.StringIO(content), separator)
    except csv.Error as error:
        raise InputError(f"{path.name} is not a table ({error}). Save it as CSV.") from None
    if rows and "\n" in rows[-1].cells[-1] and content.count('"') % 2:
        raise InputError(f"{path.name} has a quote that is never closed. Remove or close it.")
    if len(rows) < 2:
        raise InputError(f"{path.name} has no rows of data below a header. Export it again.")
    start = _find_header(rows, text)
    header, body = rows[start], rows[start + 1 :]
    _check_rows(path, header, body)
    width = len(header.cells)
    lines = [row.line for row in body]
    columns = list(zip(*[(row.cells + [""] * width)[:width] for row in body], strict=True))

    marks = decimal_marks(cell for row in body[:_LAYOUT_LINES] for cell in row.cells)
    if (
        not marks
        and separator != ";"
        and not any(map(_COMMA_NUMBER.search, map("\n".join, columns)))
    ):
        marks = {"."}
    table: dict[str, Any] = {}
    for position, (name, cells) in enumerate(zip(header.cells, columns, strict=True), start=1):
        if not name and not any(cells):
            continue
        name = _text(name) or f"column {position}"
        if name.casefold() in map(str.casefold, table):
            raise InputError(f"{path.name} has two columns named {name!r}. Rename one.")
        if name.casefold() in text:
            table[name] = [_text(cell) or None for cell in cells]
        else:
            table[name] = _values(cells, marks, lines, f"{path.name}, column {name!r}")
    return pd.DataFrame(table, index=pd.Index(lines, name="line"))


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path.name} is over {MAX_TABLE_BYTES >> 20} MiB. Split the table.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(
            f"{path.name} is not UTF-8 text. In the spreadsheet, save it as 'CSV UTF-8'."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _split(lines: Iterable[str], separator: str) -> list[_Row]:
    """Return the rows that hold anything."""
    if separator == " ":
        lines = (line.strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = (_Row(reader.line_num, list(map(str.strip, cells))) for cells in reader)
    return [row for row in rows if any(row.cells) and not row.cells[0].startswith("```")]


def _find_separator(content: str) -> str:
    """Return the separator that gives most rows one width. A comma may be a decimal mark."""
    lines = content.split("\n", _LAYOUT_LINES)[:_LAYOUT_LINES]
    agreeing: dict[str, int] = {}
    for separator in "\t;, ":
        if separator == "," and not any(map(_SEPARATING_COMMA.search, lines)):
            continue
        try:
            rows = _split(lines, separator)
        except csv.Error:
            continue
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        # Names and titles have spaces too, so spaces count only where nothing else separates.
        if widths and (separator != " " or max(agreeing.values(), default=0) < 2):
            agreeing[separator] = max(widths.values())
    return max(agreeing, key=agreeing.__getitem__, default=",")


def _find_header(rows: list[_Row], expected: Collection[str]) -> int:
    """Return the index of the fullest row above the numbers."""
    rows = rows[:_LAYOUT_LINES]
    numeric = [
        {k for k, cell in enumerate(row.cells) if parse_number(cell, ".") is not None}
        for row in rows
    ]
    lower = numeric[len(rows) // 2 :]
    tally = Counter(k for found in lower for k in found)
    number_columns = {k for k, count in tally.items() if 2 * count >= len(lower)}
    is_data = [2 * len(found & number_columns) > len(number_columns) for found in numeric]
    first = next((k for k in range(1, len(rows)) if all(is_data[k : k + 2])), len(rows) - 1)

    def rank(k: int) -> tuple[bool, int, bool, bool]:
        names = set(map(str.casefold, rows[k].cells)) - {""}
        touches_data = bool(number_columns) and rows[first].line - rows[k].line == first - k
        return not is_data[k], len(names), not names.isdisjoint(expected), touches_data

    return max(range(first), key=rank)


def _check_rows(path: Path, header: _Row, body: list[_Row]) -> None:
    width = len(header.cells)
    for row in body:
        if any(row.cells[width:]):
            raise InputError(
                f"{path.name}, line {row.line} has {len(row.cells)} cells, but the header on line "
                f"{header.line} has {width}. Put quotes round cells that hold the separator."
            )
    first_cell = next(filter(None, body[-1].cells))
    if _SUMMARY.fullmatch(first_cell) and not any(first_cell in row.cells for row in body[:-1]):
        raise InputError(
            f"{path.name}, line {body[-1].line} is a summary ({first_cell!r}), not a sample. "
            "Delete that row."
        )


def _text(cell: str) -> str:
    if cell.startswith("'") and _FORMULA.match(cell):
        cell = cell[1:]
    return unicodedata.normalize("NFC", cell)


def _values(
    cells: Sequence[str], table_marks: set[str], lines: list[int], place: str
) -> list[float | str | None]:
    """Convert one column. Its own cells settle the decimal mark, or else the table's."""
    joined = "\n" + "\n".join(cells)
    # float() accepts 1_2 and 007, which are names.
    if table_marks == {"."} and "_" not in joined and not _LEADING_ZERO.search(joined):
        for kind in (int, float):
            try:
                return list(map(kind, cells))
            except ValueError:
                continue
    marks = decimal_marks(set(cells)) or table_marks
    mark = next(iter(marks)) if len(marks) == 1 else None
    values: list[float | str | None] = []
    for line, cell in zip(lines, cells, strict=True):
        try:
            number = None if re.fullmatch(r"0\d+", cell) else parse_number(cell, mark)
        except AmbiguousNumber as error:
            raise InputError(f"{place}, line {line}: {error}") from None
        if cell.casefold() in _MISSING:
            values.append(math.nan)
        elif number is None:
            values.append(_text(cell))
        else:
            values.append(int(cell) if re.fullmatch(r"-?[0-9]+", cell) else number)
    return values
