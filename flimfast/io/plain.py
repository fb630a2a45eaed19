"""Arrays with no time axis: masks, label images, flat fields and lists of numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.errors import InputError
from flimfast.io.formats import AnyPath, load, opened
from flimfast.io.options import Options


def read_array(path: AnyPath, *, variable: str | None = None) -> NDArray[Any]:
    """Read an array as it is stored, without its axes of length one."""
    with opened(path) as (file, kind):
        return load(file, kind, Options("array", variable=variable)).counts.squeeze()


def read_image(path: AnyPath, *, variable: str | None = None) -> NDArray[Any]:
    """Read a mask, a label image or a flat field from TIFF, PNG, NumPy, MATLAB, HDF5 or text.

    In a colour picture, black is 0 and the other colours become the labels 1, 2, and so on.
    """
    with opened(path) as (file, kind):
        contents = load(file, kind, Options("image", variable=variable))
        image = contents.counts
        if "S" in contents.dims:
            image = _without_colour(np.moveaxis(image, contents.dims.index("S"), -1))
        if image.ndim != 2:
            image = image.squeeze()
        if image.ndim != 2:
            raise InputError(f"An image has two axes, but this array has the shape {image.shape}.")
        return image


def _without_colour(picture: NDArray[Any]) -> NDArray[Any]:
    colours = picture[..., :3] if picture.shape[-1] >= 3 else picture[..., :1]
    if picture.shape[-1] in (2, 4):  # what is transparent is background
        colours = np.where(picture[..., -1:] > 0, colours, 0)
    if (colours == colours[..., :1]).all():
        return colours[..., 0]
    listed = np.vstack([np.zeros((1, 3), colours.dtype), colours.reshape(-1, 3)])
    labels = np.unique(listed, axis=0, return_inverse=True)[1].ravel()
    return labels[1:].reshape(colours.shape[:-1])
