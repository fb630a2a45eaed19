"""The columns of a feature table: their names, and reading them as numbers."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from flimfast.errors import InputError, listing

if TYPE_CHECKING:
    import pandas as pd

Floats = NDArray[np.float64]

CURVE_FEATURES = (
    "counts_avg",
    "counts_std",
    "counts_skew",
    "counts_max",
    "counts_tix",
    "fit_rate",
    "fit_const",
)
LIFETIME_FEATURES = (
    "phasor_g",
    "phasor_s",
    "mean_lifetime_amplitude_weighted_ns",
    "mean_lifetime_intensity_weighted_ns",
)
# Together these say which decay a row of `flimfast features` describes.
IDENTIFIERS = ("file", "channel", "region")


def fold(text: object) -> str:
    """Return text in the form in which labels are compared: without case or outer spaces."""
    return unicodedata.normalize("NFKC", str(text)).strip().casefold()


@lru_cache(4096, typed=True)  # Each search of a table compares all of its names.
def _key(name: object) -> str:
    return "*".join(re.sub(r"[\s_]+", "_", fold(part)) for part in str(name).split("*"))


def is_decay_feature(name: object) -> bool:
    """Say whether a column is computed from the decay alone."""
    return all(part in CURVE_FEATURES + LIFETIME_FEATURES for part in _key(name).split("*"))


def factors(name: str) -> set[str]:
    """Return the columns that a name multiplies, in a form that can be compared."""
    return set(_key(name).split("*"))


def canonical(name: object) -> str:
    """Return a decay feature's usual spelling, and any other name as it is."""
    return _key(name) if is_decay_feature(name) else str(name)


def find_column(table: pd.DataFrame, name: str) -> Any:
    """Return the table's spelling of a name, or None. Case and spaces do not matter."""
    if name in table.columns:
        return name
    wanted = _key(name)
    return next((found for found in table.columns.tolist() if _key(found) == wanted), None)


def column(table: pd.DataFrame, name: str) -> pd.Series[Any]:
    """Return a column, or raise an error that lists those that exist."""
    found = find_column(table, name)
    if found is None:
        plain = (str(other) for other in table.columns if "*" not in str(other))
        raise InputError(f"The table has no column {name!r}. It has {listing(plain, 30)}.")
    return table[found]


def numbers(table: pd.DataFrame, name: str) -> Floats:
    """Return a column, or the product ``a*b`` of columns, as floats. Empty cells are NaN."""
    import pandas as pd

    if "*" in name and find_column(table, name) is None:
        return np.asarray(np.prod([numbers(table, part) for part in name.split("*")], axis=0))
    cells = column(table, name.strip())
    values: Floats
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biuf":
        values = cells.to_numpy(float)
        wrong = np.flatnonzero(np.isinf(values))
    else:
        values = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
        wrong = np.flatnonzero(~np.isfinite(values) & cells.notna().to_numpy())
    if wrong.size:
        raise InputError(
            f"Column {name!r} must hold numbers, but {places(table, wrong[:1])} has "
            f"{str(cells.iloc[wrong[0]])!r}. Correct that cell or leave it empty."
        )
    return values


def matrix(table: pd.DataFrame, names: Sequence[str]) -> Floats:
    """Return columns as an array of shape (rows, names)."""
    return np.column_stack([numbers(table, name) for name in names])


def labels(table: pd.DataFrame, name: str) -> NDArray[np.str_]:
    """Return a column as text that is equal for equal labels. Empty cells are empty text."""
    cells = column(table, name)
    return np.where(cells.isna(), "", [_label(cell) for cell in cells.tolist()])


def _label(cell: object) -> str:
    return f"{cell + 0.0:.15g}" if isinstance(cell, float) else fold(cell)


def rows_where(table: pd.DataFrame, conditions: Mapping[str, Any]) -> NDArray[np.bool_]:
    """Return the rows in which each named column has its given value."""
    keep = np.ones(len(table), bool)
    for name, value in conditions.items():
        cells = labels(table, name)
        matching = cells == _label(value)
        if not matching.any() and re.fullmatch(r"-?[0-9]+\.?[0-9]*(e[+-]?[0-9]+)?", fold(value)):
            matching = cells == _label(float(value))
        if not matching.any():
            raise InputError(
                f"No row has {name} = {value}. The column has {listing(dict.fromkeys(cells))}."
            )
        keep &= matching
    return keep


def places(table: pd.DataFrame, positions: Iterable[int]) -> str:
    """Name rows as the user sees them: by line where the table came from a file."""
    names = [str(table.index[position]) for position in positions]
    word = "line" if table.index.name == "line" else "row"
    return f"{word}{'s' * (len(names) > 1)} {listing(names)}"
