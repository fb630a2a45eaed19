"""HDF5 files, and the MATLAB v7.3 files that are built on them."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from flimfast.errors import InputError
from flimfast.io.contents import Contents
from flimfast.io.options import Options
from flimfast.io.variables import Variable, read_variable


def read(path: Path, options: Options, *, matlab: bool = False) -> Contents:
    """Read one dataset. MATLAB stores its axes in reverse, so they are turned back."""
    variables: dict[str, Variable] = {}

    def collect(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.shape is not None and name[0] != "#":
            shape = node.shape[::-1] if matlab else node.shape
            text = matlab and node.attrs.get("MATLAB_class") == b"char"
            load = partial(_text if text else _values, node, matlab)
            dtype = np.dtype("U1") if text else node.dtype
            variables[name] = Variable(shape, dtype, load, partial(_attributes, node))

    with h5py.File(path, "r", locking=False) as file:
        file.visititems(collect)
        return read_variable(variables, options)


def _values(dataset: Any, matlab: bool) -> NDArray[Any]:
    if dataset.external or dataset.is_virtual:
        raise InputError(f"{dataset.name} keeps its values in other files. Save it as one file.")
    if dataset.size and dataset.id.get_storage_size() == 0:
        raise InputError(f"{dataset.name} has the shape {dataset.shape}, but was never written.")
    values = np.asarray(dataset[()])
    return values.T if matlab else values


def _text(dataset: Any, matlab: bool) -> NDArray[Any]:
    return np.array("".join(map(chr, _values(dataset, matlab).ravel())))


def _attributes(dataset: Any) -> dict[str, Any]:
    """Gather the attributes of a dataset and of the groups above it. The nearest one wins."""
    nodes = [dataset]
    while nodes[-1].name != "/":
        nodes.append(nodes[-1].parent)
    if not any(h5py.h5a.get_num_attrs(node.id) for node in nodes):
        return {}
    facts = {
        name: node.attrs[name]
        for node in reversed(nodes)
        for name in node.attrs
        if name not in ("DIMENSION_LIST", "REFERENCE_LIST")
    }
    if "DIMENSION_LIST" in dataset.attrs and "DIMENSION_LABELS" not in facts:
        # netCDF and xarray name an axis by the scale that is attached to it.
        facts["dims"] = [
            axis[0].name.rpartition("/")[2] if len(axis) else "" for axis in dataset.dims
        ]
    return facts
