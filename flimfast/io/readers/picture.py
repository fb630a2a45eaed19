"""PNG and BMP pictures, which serve as masks and label images."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from flimfast.errors import InputError
from flimfast.io.contents import Contents
from flimfast.io.options import Options


def read(path: Path, options: Options) -> Contents:
    """Read the pixel values. A picture with a palette gives its indices."""
    from PIL import Image

    if options.purpose not in ("image", "array"):
        raise InputError("A picture has no time axis. It can only serve as a mask or flat field.")
    with Image.open(path, formats=["PNG", "BMP"]) as picture:
        pixels = np.array(picture)
    return Contents(pixels, "YXS"[: pixels.ndim])
