"""Tables: reading what spreadsheets save, and writing CSV that is safe to open in one."""

from __future__ import annotations

import csv
import io
import math
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from flimfast.errors import InputError
from flimfast.io.notation import AmbiguousNumber, decimal_marks, parse_number
from flimfast.io.table_layout import (
    LAYOUT_LINES,
    SUMMARY,
    Row,
    check_rows,
    find_header,
    find_separator,
    split_rows,
)

if TYPE_CHECKING:
    import pandas as pd

MAX_TABLE_BYTES = 512 * 2**20

# Text that a spreadsheet would run, or that looks as if it had been guarded already.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_BULK_LINES = 150
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "-"})
_COMMA_NUMBER = re.compile(r"\d,\d")
_ZERO_PADDED = re.compile(r"0\d+")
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
    path = Path(path)
    content = _read_text(path)
    separator = find_separator(content)
    # Without quotes a line is a row, so the first lines show the layout and pandas can go on.
    long = '"' not in content and separator != " " and content.count("\n") > _BULK_LINES
    if long and (frame := _read_in_bulk(path, content, separator, text)) is not None:
        return frame
    try:
        rows = split_rows(io.StringIO(content), separator)
    except csv.Error as error:
        raise InputError(f"{path.name} is not a table ({error}). Save it as CSV.") from None
    if rows and "\n" in rows[-1].cells[-1] and content.count('"') % 2:
        raise InputError(f"{path.name} has a quote that is never closed. Remove or close it.")
    if len(rows) < 2:
        raise InputError(f"{path.name} has no rows of data below a header. Export it again.")
    start = find_header(rows, text)
    header, body = rows[start], rows[start + 1 :]
    check_rows(path, header, body)
    width = len(header.cells)
    lines = [row.line for row in body]
    columns = list(zip(*[(row.cells + [""] * width)[:width] for row in body], strict=True))

    marks = decimal_marks(cell for row in body[:LAYOUT_LINES] for cell in row.cells)
    if (
        not marks
        and separator != ";"
        and not any(map(_COMMA_NUMBER.search, map("\n".join, columns)))
    ):
        marks = {"."}
    return _frame(path, header, columns, lines, marks, text)


def _read_in_bulk(
    path: Path, content: str, separator: str, text: Collection[str]
) -> pd.DataFrame | None:
    """Read a table with decimal points and no odd rows. For any other, return None."""
    import pandas as pd

    rows = split_rows(content.split("\n", _BULK_LINES)[:-1], separator)
    if len(rows) <= LAYOUT_LINES:
        return None
    start = find_header(rows, text)
    header, first = rows[start], rows[start + 1]
    decimal = {
        k
        for k, (name, cell) in enumerate(zip(header.cells, first.cells, strict=False))
        if name and name.casefold() not in text and decimal_marks([cell]) == {"."}
    }
    if not decimal or len(first.cells) != len(header.cells):
        return None
    try:
        parsed = pd.read_csv(
            io.BytesIO(content.rstrip("\n").encode()),
            sep=separator,
            header=None,
            skiprows=first.line - 1,
            skip_blank_lines=False,
            dtype={k: float if k in decimal else object for k in range(len(header.cells))},
            keep_default_na=False,
            na_values={k: [""] for k in decimal},
        )
    except ValueError:
        return None
    others = {k: list(map(str.strip, parsed[k].fillna(""))) for k in parsed if k not in decimal}
    total = any(SUMMARY.fullmatch(cells[-1]) for cells in others.values())
    if total or parsed[list(decimal)].isna().all(axis=1).any():
        return None
    columns = [others[k] if k in others else parsed[k].to_numpy() for k in parsed]
    lines = list(range(first.line, first.line + len(parsed)))
    return _frame(path, header, columns, lines, {"."}, text)


def _frame(
    path: Path,
    header: Row,
    columns: Sequence[Any],
    lines: list[int],
    marks: set[str],
    text: Collection[str],
) -> pd.DataFrame:
    """Name and convert the columns. Those that are arrays hold their numbers already."""
    import pandas as pd

    table: dict[str, Any] = {}
    for position, (name, cells) in enumerate(zip(header.cells, columns, strict=True), start=1):
        if not name and not any(cells):
            continue
        name = _text(name) or f"column {position}"
        if name.casefold() in map(str.casefold, table):
            raise InputError(f"{path.name} has two columns named {name!r}. Rename one.")
        if isinstance(cells, np.ndarray):
            table[name] = cells
        elif name.casefold() in text:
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
            number = None if _ZERO_PADDED.fullmatch(cell) else parse_number(cell, mark)
        except AmbiguousNumber as error:
            raise InputError(f"{place}, line {line}: {error}") from None
        if cell.casefold() in _MISSING:
            values.append(math.nan)
        elif number is None:
            values.append(_text(cell))
        else:
            values.append(int(cell) if re.fullmatch(r"-?[0-9]+", cell) else number)
    return values
