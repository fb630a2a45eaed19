"""HDF5 files, and the MATLAB v7.3 files that are built on them."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5t
from numpy.typing import NDArray

from flimfast.errors import InputError
from flimfast.io.contents import Contents
from flimfast.io.options import Options
from flimfast.io.raw import read_raw
from flimfast.io.variables import Variable, describing, read_variable


def read(path: Path, options: Options, *, matlab: bool = False) -> Contents:
    """Read one dataset. MATLAB stores its axes in reverse, so they are turned back."""
    variables: dict[str, Variable] = {}
    groups: dict[str, Any] = {}

    def collect(name: str, node: Any) -> None:
        if isinstance(node, h5py.Group):
            groups[name + "/"] = node
        elif isinstance(node, h5py.Dataset) and node.shape is not None and name[0] != "#":
            shape = node.shape[::-1] if matlab else node.shape
            text = matlab and node.attrs.get("MATLAB_class") == b"char"
            load = partial(_text if text else _values, path, node, matlab)
            dtype = np.dtype("U1") if text else node.dtype
            attributes = partial(_attributes, name, node, groups)
            variables[name] = Variable(shape, dtype, load, attributes, partial(_unit, node))

    with h5py.File(path, "r", locking=False) as file:
        groups[""] = file["/"]
        file.visititems(collect)
        return read_variable(variables, options)


def _values(path: Path, dataset: Any, matlab: bool) -> NDArray[Any]:
    if dataset.external or dataset.is_virtual:
        raise InputError(f"{dataset.name} keeps its values in other files. Save it as one file.")
    if dataset.size and dataset.id.get_storage_size() == 0:
        raise InputError(f"{dataset.name} has the shape {dataset.shape}, but was never written.")
    plain = dataset.dtype.kind in "uif" and dataset.id.get_type() == h5t.py_create(dataset.dtype)
    if plain and (offset := dataset.id.get_offset()):  # chunked data have none
        values = read_raw(path, offset, dataset.shape, dataset.dtype)
    else:
        values = np.asarray(dataset[()])
    return values.T if matlab else values


def _text(path: Path, dataset: Any, matlab: bool) -> NDArray[Any]:
    return np.array("".join(map(chr, _values(path, dataset, matlab).ravel())))


def _unit(dataset: Any) -> str:
    unit = np.ravel(dataset.attrs.get("units", dataset.attrs.get("unit", "")))[0]
    return unit.decode(errors="replace") if isinstance(unit, bytes) else str(unit)


def _attributes(name: str, dataset: Any, groups: dict[str, Any]) -> dict[str, Any]:
    """Gather the attributes of a dataset and of the groups that describe it. The nearest wins."""
    nodes = [groups[group] for group in describing(groups, name)] + [dataset]
    if not any(h5py.h5a.get_num_attrs(node.id) for node in nodes):
        return {}
    facts = {
        key: node.attrs[key]
        for node in nodes
        for key in node.attrs
        if key not in ("DIMENSION_LIST", "REFERENCE_LIST")
    }
    if "DIMENSION_LIST" in dataset.attrs and "DIMENSION_LABELS" not in facts:
        # netCDF and xarray name an axis by the scale that is attached to it.
        facts["dims"] = [
            axis[0].name.rpartition("/")[2] if len(axis) else "" for axis in dataset.dims
        ]
    return facts
