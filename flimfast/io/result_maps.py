"""The layout of ``maps.ome.tif``."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray


def maps_tiff(
    maps: Mapping[str, NDArray[Any]], axes: str, pixel_size: Sequence[float] | None, uuid: str
) -> bytes:
    """Return maps of one shape as an OME-TIFF with a named float32 channel for each.

    Leading axes become OME's T, for frames, and Z, for all others. `pixel_size` is (y, x) in µm.
    """
    shape = np.shape(next(iter(maps.values())))
    *leading, height, width = (1, 1, *shape)
    frames = shape[0] if len(shape) > 2 and axes.startswith("T") else 1
    stack = np.empty((frames, math.prod(leading) // frames, len(maps), height, width), np.float32)
    for index, image in enumerate(maps.values()):
        if np.shape(image) != shape:
            raise ValueError(f"The maps of a result differ in shape: {np.shape(image)}, {shape}.")
        stack[:, :, index] = np.reshape(image, stack[:, :, index].shape)
    metadata: dict[str, Any] = {"axes": "TZCYX", "Channel": {"Name": list(maps)}, "UUID": uuid}
    options: dict[str, Any] = {}
    if pixel_size is not None:
        # OME's default unit is µm. ImageJ without Bio-Formats reads the TIFF's own resolution.
        metadata |= {"PhysicalSizeY": pixel_size[0], "PhysicalSizeX": pixel_size[1]}
        options = {"resolution": (1e4 / pixel_size[1], 1e4 / pixel_size[0]), "resolutionunit": 3}
    buffer = io.BytesIO()
    tifffile.imwrite(
        buffer, stack, ome=True, photometric="minisblack", metadata=metadata, **options
    )
    # Not getbuffer(): Python 3.12.1 crashes when it collects such a view in a traceback.
    return buffer.getvalue()


def read_maps(
    file: io.BytesIO, names: Sequence[str], shape: Sequence[int]
) -> dict[str, NDArray[np.float32]]:
    """Return the maps that `maps_tiff` was given, from their names and their shape."""
    planes = tifffile.imread(file).reshape(-1, len(names), math.prod(shape[-2:]))
    return {name: planes[:, i].reshape(shape) for i, name in enumerate(names)}
