"""Matching a table of conditions to the files that it describes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath, PurePosixPath
from typing import TYPE_CHECKING

from flimfast.errors import InputError
from flimfast.regression import columns
from flimfast.regression.columns import fold, listing, places

if TYPE_CHECKING:
    import pandas as pd

FILE_COLUMNS = ("file", "filename", "file name", "file_name", "path", "files", "name", "sample")


@dataclass(frozen=True)
class Matches:
    """For each decay, the position of its row of conditions or None, and what did not match."""

    key_columns: list[str]
    rows: list[int | None]
    notes: list[str]


def match_conditions(
    conditions: pd.DataFrame, paths: Sequence[PurePath], regions: Sequence[str], source: str
) -> Matches:
    """Find the row of conditions of each decay, given by its file and its region in that file.

    A row names a file with or without its extension and folders, in any letter case. Where the
    table has a ``region`` column, a row with a value there is for that region alone.
    """
    endings = {path: _endings(path) for path in paths}
    name_column = _name_column(conditions, {e for found in endings.values() for e in found}, source)
    region_column = columns.find_column(conditions, "region") if any(regions) else None
    keys = [name_column] + [region_column] * (region_column is not None)
    names = list(map(_as_ending, columns.labels(conditions, name_column)))
    parts = columns.labels(conditions, region_column) if region_column else [""] * len(names)
    listed: dict[tuple[str, str], list[int]] = defaultdict(list)
    for position, key in enumerate(zip(names, parts, strict=True)):
        listed[key].append(position)

    def best_key(path: PurePath, region: str) -> tuple[str, str] | None:
        tried = ((ending, part) for part in (fold(region), "") for ending in endings[path])
        return next((key for key in tried if key in listed), None)

    chosen = list(map(best_key, paths, regions))
    claims: dict[tuple[str, str] | None, dict[PurePath, None]] = defaultdict(dict)
    for key, path in zip(chosen, paths, strict=True):
        claims[key][path] = None

    notes = []
    row_of: dict[tuple[str, str] | None, int] = {}
    for key, positions in listed.items():
        where = f"{source}, {places(conditions, positions)}"
        name = conditions[name_column].iloc[positions[0]] if key[0] else "a row with no name"
        if key not in claims:
            notes.append(f"{where}: {name} matches no input that was read.")
        elif len(claims[key]) > 1:
            notes.append(
                f"{where}: {name} could be any of {listing(claims[key], 4)}, so none got its "
                "labels. Give the folder and the extension too."
            )
        elif (
            len(positions) > 1
            and len(conditions.iloc[positions].drop(columns=keys).assign(any=0).drop_duplicates())
            > 1
        ):
            notes.append(f"{where}: {name} has conflicting rows, so it got no labels. Keep one.")
        else:
            row_of[key] = positions[0]
            if len(positions) > 1:
                notes.append(f"{where}: {name} is listed more than once, with the same labels.")
            if len(
                empty := conditions.columns[conditions.iloc[positions[0]].isna()].difference(keys)
            ):
                notes.append(f"{where}: {name} has no {listing(empty)}.")
    if None in claims:
        unlisted = listing((path.name for path in claims[None]), 50)
        notes.append(f"{source} has no row for {unlisted}. The labels are left empty.")
    return Matches(keys, [row_of.get(key) for key in chosen], notes)


def _as_ending(name: str) -> str:
    return PurePosixPath(name.replace("\\", "/")).as_posix().lstrip("/") if name else ""


def _endings(path: PurePath) -> list[str]:
    """Return the ways to name a file, the most exact first."""
    *folders, name = (fold(part) for part in path.parts[bool(path.anchor) :])
    return [
        "/".join([*folders[depth:], last])
        for depth in range(len(folders) + 1)
        for last in (name, fold(path.stem))
    ]


def _name_column(conditions: pd.DataFrame, endings: set[str], source: str) -> str:
    """Return the column that names most files. In a tie, one that is headed as such."""

    def rank(name: str) -> tuple[int, bool]:
        cells = set(map(_as_ending, columns.labels(conditions, name)))
        return len(cells & endings), fold(name) in FILE_COLUMNS

    best = max(conditions.columns, key=rank)
    if not rank(best)[0]:
        raise InputError(
            f"No column of {source} names any of the input files. Add a column 'file' with "
            "their names."
        )
    return str(best)
