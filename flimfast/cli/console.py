"""Printing. Nothing here reads markup, so a file's name is shown as it is."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

# A name could otherwise move the cursor or recolour the terminal.
_CONTROLS = {code: "?" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def printable(text: object, stream: TextIO) -> str:
    """Return text without control codes, and without characters that the stream cannot take."""
    encoding = stream.encoding or "utf-8"
    return str(text).translate(_CONTROLS).encode(encoding, "replace").decode(encoding)


def say(text: object = "") -> None:
    """Print a line on standard output."""
    print(printable(text, sys.stdout), flush=True)


def warn(text: object) -> None:
    """Print a line on standard error."""
    print(printable(text, sys.stderr), file=sys.stderr, flush=True)


def table(
    header: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None
) -> None:
    """Print a table on standard output. Numbers get four significant digits."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from flimfast.report.text import cell

    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        shown.add_column(Text(printable(name, sys.stdout)), overflow="fold")
    for row in rows:
        shown.add_row(*(Text(printable(cell(value), sys.stdout)) for value in row))
    if title:
        say(title)
    # In a log file a folded cell could not be searched for.
    Console(width=None if sys.stdout.isatty() else 10_000).print(shown)
