"""MATLAB files of any version. Axes are in MATLAB's order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from flimfast.io.contents import Contents
from flimfast.io.options import Options
from flimfast.io.variables import Variable, read_variable


def read(path: Path, options: Options) -> Contents:
    """Read one variable. Fields and cells are variables named ``struct/field`` and ``cell/1``."""
    with path.open("rb") as file:
        head = file.read(128)
        if head.startswith((b"MATLAB 7.3", b"\x89HDF")) or head[124:] == b"\x00\x02IM":
            from flimfast.io.readers import hdf5

            return hdf5.read(path, options, matlab=True)
        from scipy.io import loadmat

        file.seek(0)
        return read_variable(dict(_variables(loadmat(file))), options)


def _variables(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Variable]]:
    for name, value in values.items():
        if not isinstance(value, np.ndarray) or name.startswith("__"):
            continue
        if value.dtype.names and value.size == 1:
            fields = {field: value[field].item() for field in value.dtype.names}
            yield from _variables(fields, f"{prefix}{name}/")
        elif value.dtype.kind == "O":
            cells = {str(place): cell for place, cell in enumerate(value.ravel("F"), start=1)}
            yield from _variables(cells, f"{prefix}{name}/")
        elif not value.dtype.hasobject:
            yield prefix + name, Variable.holding(value)
