"""PicoQuant's older PT3 files: a header of fixed layout, then the records of a PicoHarp 300."""

from __future__ import annotations

import math
import struct
from pathlib import Path

from flimfast.backend.time_tags import RecordLayout
from flimfast.errors import InputError
from flimfast.io.contents import Contents
from flimfast.io.limits import check_complete
from flimfast.io.options import Options
from flimfast.io.scanning import NO_IMAGE, Scan, marker_bit
from flimfast.io.time_tags import Records, histogram

# Device, version, mode, resolution (ns), sync rate (Hz), records, and words of the image header.
_HEADER = struct.Struct("<16s6s326xi232xf116xi12xII")
# Dimensions, scanner, the markers of frame, line start and line stop, pattern, width and height.
_IMAGE_HEADER = struct.Struct("<5iB3x2i")
_LASER_SCANNER = 3


def read(path: Path, options: Options) -> Contents:
    """Read a point measurement, or the image of a laser scanner."""
    size = path.stat().st_size
    check_complete(size, _HEADER.size, "header bytes")
    with path.open("rb") as file:
        device, version, mode, bin_width, rate, count, words = _HEADER.unpack(
            file.read(_HEADER.size)
        )
        if not (device.startswith(b"PicoHarp 300") and version.startswith(b"2.0") and mode == 3):
            raise InputError("The file is no PicoHarp 300 T3 file of version 2.0.")
        offset = _HEADER.size + 4 * words
        check_complete(size, offset, "header bytes")
        period = 1e9 / rate if rate > 0 else options.period
        if period is None:
            raise InputError("The header has no sync rate, which sets the bins. Give --period.")
        image = file.read(min(4 * words, _IMAGE_HEADER.size)).ljust(_IMAGE_HEADER.size, b"\0")
        dimensions, scanner, *fields = _IMAGE_HEADER.unpack(image)
        scan = _scan(*fields) if (dimensions, scanner) == (3, _LASER_SCANNER) else None
        bin_width = float(f"{bin_width:.7g}") if math.isfinite(bin_width) else 0.0
        records = Records(file, offset, count, RecordLayout.PICOHARP, bin_width, period)
        contents = histogram(records, scan, options)
    if dimensions > 1 and not scan:
        contents.note(NO_IMAGE)
    return contents


def _scan(frame: int, start: int, stop: int, pattern: int, width: int, height: int) -> Scan:
    start, stop, frame = map(marker_bit, (start, stop, frame))
    return Scan(width, height or -1, start, stop, frame, bidirectional=pattern == 1)
