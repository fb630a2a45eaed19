"""SimFCS referenced files: intensity, then the phase and modulation of each harmonic."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

from flimfast.errors import InputError
from flimfast.io.contents import StoredPhasor
from flimfast.io.inflating import Inflater
from flimfast.io.limits import MAX_INFLATION, check_array_size, check_complete
from flimfast.io.options import Options

_PLANES = 5


def read_phasor(path: Path, options: Options) -> StoredPhasor:
    """Read a REF file (bare float32 planes) or an R64 file (their side and planes, deflated)."""
    size = path.stat().st_size
    if path.suffix.lower() == ".r64":
        with path.open("rb") as file:
            stream = Inflater(file, size, "zlib")
            side = int(stream.fill(np.empty(1, "<i4"))[0])
            needed = check_array_size((_PLANES, side, side), "<f4")
            check_complete(size * MAX_INFLATION, needed)
            planes = stream.fill(np.empty((_PLANES, side, side), "<f4"))
            stream.finish(spare=4 * needed)  # some writers add further harmonics
    else:
        side = math.isqrt(size // (4 * _PLANES))
        if size != 4 * _PLANES * side**2:
            raise InputError(
                f"The file is cut short or is no REF file: its {size} bytes are not five square "
                "images. Copy it again from the instrument."
            )
        check_array_size((_PLANES, side, side), "<f4")
        planes = np.fromfile(path, "<f4").reshape(_PLANES, side, side)
    if side == 0:
        raise InputError("The header is damaged: it gives an image of no pixels.")
    return StoredPhasor(planes[0], planes[1::2], planes[2::2], (1, 2), polar=True)
