"""Finding the separator, the header and the rows of a table that a spreadsheet saved."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from flimfast.errors import InputError
from flimfast.io.notation import parse_number

LAYOUT_LINES = 100
SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_SEPARATING_COMMA = re.compile(r"(?<!\d),|,(?!\d)")


class Row(NamedTuple):
    """The cells of a row, and the line on which it ends."""

    line: int
    cells: list[str]


def split_rows(lines: Iterable[str], separator: str) -> list[Row]:
    """Return the rows that hold anything."""
    if separator == " ":
        lines = (line.strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = (Row(reader.line_num, list(map(str.strip, cells))) for cells in reader)
    return [row for row in rows if any(row.cells) and not row.cells[0].startswith("```")]


def find_separator(content: str) -> str:
    """Return the separator that gives most rows one width. A comma may be a decimal mark."""
    lines = content.split("\n", LAYOUT_LINES)[:LAYOUT_LINES]
    agreeing: dict[str, int] = {}
    for separator in "\t;, ":
        if separator == "," and not any(map(_SEPARATING_COMMA.search, lines)):
            continue
        try:
            rows = split_rows(lines, separator)
        except csv.Error:
            continue
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        # Names and titles have spaces too, so spaces count only where nothing else separates.
        if widths and (separator != " " or max(agreeing.values(), default=0) < 2):
            agreeing[separator] = max(widths.values())
    return max(agreeing, key=agreeing.__getitem__, default=",")


def find_header(rows: list[Row], expected: Collection[str]) -> int:
    """Return the index of the fullest row above the numbers."""
    rows = rows[:LAYOUT_LINES]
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


def check_rows(path: Path, header: Row, body: list[Row]) -> None:
    """Refuse a row that is wider than the header, and a row of totals."""
    width = len(header.cells)
    for row in body:
        if any(row.cells[width:]):
            raise InputError(
                f"{path.name}, line {row.line} has {len(row.cells)} cells, but the header on line "
                f"{header.line} has {width}. Put quotes round cells that hold the separator."
            )
    first_cell = next(filter(None, body[-1].cells))
    if SUMMARY.fullmatch(first_cell) and not any(first_cell in row.cells for row in body[:-1]):
        raise InputError(
            f"{path.name}, line {body[-1].line} is a summary ({first_cell!r}), not a sample. "
            "Delete that row."
        )
