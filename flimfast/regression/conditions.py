"""Matching a table of conditions to the files that it describes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING

from flimfast.errors import InputError, listing
from flimfast.regression import columns
from flimfast.regression.columns import fold, places

if TYPE_CHECKING:
    import pandas as pd

FILE_COLUMNS = ("file", "filename", "file name", "file_name", "path", "files", "name", "sample")

_Parts = tuple[str, ...]
_Index = Mapping[_Parts, Sequence[PurePath]]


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
    index = _by_ending(paths)
    named = {name: _files_named(conditions, name, index) for name in conditions.columns}
    name_column = max(
        named, key=lambda name: (sum(map(bool, named[name])), fold(name) in FILE_COLUMNS)
    )
    if not any(named[name_column]):
        raise InputError(
            f"No column of {source} names any of the input files. Add a column 'file' with "
            "their names."
        )
    keys, parts = [name_column], [""] * len(conditions)
    if any(regions) and (region_column := columns.find_column(conditions, "region")) is not None:
        keys, parts = [name_column, region_column], list(columns.labels(conditions, "region"))
    labels = conditions.drop(columns=keys)
    names, gaps = conditions[name_column].fillna("a row with no name"), labels.isna().to_numpy()
    notes: list[tuple[int, str]] = []

    def note(positions: list[int], text: str) -> None:
        first = positions[0]
        notes.append(
            (first, f"{source}, {places(conditions, positions)}: {names.iloc[first]} {text}.")
        )

    decays = [(path, fold(region)) for path, region in zip(paths, regions, strict=True)]
    known = set(decays)
    listed: dict[tuple[PurePath, str], list[int]] = defaultdict(list)
    mentioned: set[PurePath] = set()
    for position, (files, part) in enumerate(zip(named[name_column], parts, strict=True)):
        mentioned.update(files if len(files) > 1 else ())
        if len(files) > 1:
            note([position], f"could be any of {listing(files, 4)}. Give its folder and extension")
        elif not files or (part and (files[0], part) not in known):
            note([position], "matches no input that was read")
        else:
            listed[files[0], part].append(position)

    row_of: dict[tuple[PurePath, str], int | None] = {}
    for key, positions in listed.items():
        row_of[key] = positions[0]
        if len(positions) > 1 and len(labels.iloc[positions].drop_duplicates()) > 1:
            row_of[key] = None
            note(positions, "has conflicting rows, so it got no labels. Keep one")
        elif len(positions) > 1:
            note(positions, "is listed more than once, with the same labels")
        elif gaps[positions[0]].any():
            note(positions, f"has no {listing(labels.columns[gaps[positions[0]]])}")

    found = [key if key in row_of else (key[0], "") for key in decays]
    sentences = [text for _, text in sorted(notes)]
    if unlisted := {key[0]: None for key in found if key not in row_of and key[0] not in mentioned}:
        files_named = listing((path.name for path in unlisted), 50)
        sentences.append(f"{source} has no row for {files_named}. The labels are left empty.")
    return Matches(keys, [row_of.get(key) for key in found], sentences)


def _by_ending(paths: Sequence[PurePath]) -> _Index:
    """Return the files that each way of naming one could mean."""
    index: dict[_Parts, list[PurePath]] = defaultdict(list)
    for path in dict.fromkeys(paths):
        folders = _parts(fold(path.parent))
        for depth in range(len(folders) + 1):
            for name in {fold(path.name), fold(path.stem)}:
                index[(*folders[depth:], name)].append(path)
    return index


def _parts(name: str) -> _Parts:
    return tuple(part for part in re.split(r"[\\/]", name) if part not in ("", ".", ".."))


def _files_named(conditions: pd.DataFrame, name: str, index: _Index) -> list[Sequence[PurePath]]:
    """Return the files that each cell of a column could mean."""
    cells = columns.labels(conditions, name)
    names = list(map(_parts, cells))
    absolute = all(re.match(r"([a-z]:)?[\\/]|$", cell) for cell in cells)
    # Full paths from another computer: drop the leading folders that all of them share.
    while absolute and not any(parts in index for parts in names):
        if len({parts[0] for parts in names if parts}) != 1:
            break
        names = [parts[1:] for parts in names]
    return [index.get(parts, ()) for parts in names]
