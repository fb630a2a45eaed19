"""NumPy's NPY and NPZ files. Pickled objects are never loaded."""

from __future__ import annotations

import math
import zipfile
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from flimfast.errors import InputError
from flimfast.io.contents import Contents
from flimfast.io.limits import MAX_INFLATION, check_array_size, check_complete
from flimfast.io.options import Options
from flimfast.io.raw import read_raw
from flimfast.io.variables import Variable, read_variable

_MOST_HEADER_BYTES = 2**16
_Header = tuple[tuple[int, ...], bool, np.dtype[Any]]  # shape, Fortran order and type


def read(path: Path, options: Options) -> Contents:
    """Read an NPY file, or one array of an NPZ file."""
    size = path.stat().st_size
    with path.open("rb") as file:
        zipped = file.read(2) == b"PK"
        file.seek(0)
        if not zipped:
            shape, fortran, dtype = _checked_header(file, size)
            values = read_raw(path, file.tell(), shape[::-1] if fortran else shape, dtype)
            return Contents(values.T if fortran else values)
        with zipfile.ZipFile(file) as archive:
            variables = {}
            for member in archive.infolist():
                if member.filename.endswith(".npy"):
                    with archive.open(member) as stream:
                        shape, _, dtype = _header(stream)
                    load = partial(_member, archive, member, size * MAX_INFLATION)
                    if not dtype.hasobject:
                        variables[member.filename[:-4]] = Variable(shape, dtype, load)
            return read_variable(variables, options)


def _header(stream: IO[bytes]) -> _Header:
    first = npy.read_magic(stream) == (1, 0)
    if not first and int.from_bytes(stream.read(4), "little") > _MOST_HEADER_BYTES:
        raise InputError(
            "The header is damaged: it claims to be longer than any that NumPy writes."
        )
    stream.seek(npy.MAGIC_LEN)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(stream)


def _checked_header(stream: IO[bytes], size: int) -> _Header:
    shape, fortran, dtype = _header(stream)
    if dtype.hasobject:
        raise InputError("The file holds pickled objects, which are unsafe. Save a plain array.")
    check_complete((size - stream.tell()) // max(1, dtype.itemsize), math.prod(shape), "values")
    if check_array_size(shape, dtype) < size - stream.tell():
        raise InputError(f"The file holds more than the array of shape {shape} in its header.")
    return shape, fortran, dtype


def _member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, most: int) -> NDArray[Any]:
    with archive.open(member) as stream:
        _checked_header(stream, min(member.file_size, most))
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)
