"""PicoQuant PTU files in T3 mode.

ptufile parses the header. Its image decoder holds all records at once, wraps round, and drops
unfinished frames and scans without frame markers, so the records go to `flimfast.io.time_tags`.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import ptufile

from flimfast.backend.time_tags import RecordLayout
from flimfast.errors import InputError
from flimfast.io.contents import Contents
from flimfast.io.library_logs import complaints
from flimfast.io.options import Options
from flimfast.io.scanning import NO_IMAGE, Scan, marker_bit
from flimfast.io.time_tags import Records, histogram
from flimfast.io.units import positive

_LAYOUTS = {0x00010303: RecordLayout.PICOHARP, 0x00010304: RecordLayout.HYDRAHARP_V1}
_LAYOUTS |= dict.fromkeys((0x01010304, 0x00010305, 0x00010306, 0x00010307), RecordLayout.GENERIC)
_LINE_SCAN, _IMAGE = 2, 3
_TAG_BYTES = 48


def read(path: Path, options: Options) -> Contents:
    """Read an image, a stack, a line scan or a point measurement."""
    with path.open("rb") as file:
        with complaints("ptufile"), ptufile.PtuFile(file) as header:
            tags, offset = header.tags, header.record_offset
        _check_end(file, offset)
        if tags["Measurement_Mode"] == 2:
            raise InputError(
                "The file is in T2 mode, which has no decay times. Measure in T3 mode."
            )
        if (layout := _LAYOUTS.get(tags["TTResultFormat_TTTRRecType"])) is None:
            raise InputError(f"The record type {tags['TTResultFormat_TTTRRecType']:#x} is unknown.")
        period = 1e9 * tags["MeasDesc_GlobalResolution"]
        if not positive(period) and (rate := positive(tags.get("TTResult_SyncRate"))):
            period = 1e9 / rate
        period = positive(period) or options.period
        if period is None:
            raise InputError("The header has no laser period, which sets the bins. Give --period.")
        bin_width = positive(1e9 * tags.get("MeasDesc_Resolution", 0)) or options.bin_width or 0.0
        count = tags.get("TTResult_NumberOfRecords", 0)
        records = Records(file, offset, count, layout, bin_width, period)
        scan = _scan(tags, period)
        contents = histogram(records, scan, options)
    if _scanned_axes(tags) and not scan:
        contents.note(NO_IMAGE)
    if scan and (size := positive(tags.get("ImgHdr_PixResol"))):
        contents.metadata["pixel_size"] = (size, size)
    return contents


def _check_end(file: IO[bytes], offset: int) -> None:
    """ptufile stops at a tag that it cannot read, and takes the rest of the header for records."""
    file.seek(offset - _TAG_BYTES)
    if not file.read(_TAG_BYTES).startswith(b"Header_End"):
        raise InputError("The header is damaged: it has no end. Copy the file again.")


def _scanned_axes(tags: Mapping[str, Any]) -> int:
    """Return 0 for a point, 1 for a line, 2 for an image and 3 for a stack."""
    mode = tags.get("Measurement_SubMode")
    dimensions = tags.get("ImgHdr_Dimensions", mode)
    known = (mode, dimensions) in ((_LINE_SCAN, 2), (_IMAGE, 3), (_IMAGE, 4))
    return int(dimensions) - 1 if known else 0


def _scan(tags: Mapping[str, Any], period: float) -> Scan | None:
    axes = _scanned_axes(tags)
    image = axes > 1
    if not axes or "ImgHdr_LineStart" not in tags or (image and "ImgHdr_PixX" not in tags):
        return None
    start, stop, frame = (
        marker_bit(tags.get(f"ImgHdr_{name}", 0)) for name in ("LineStart", "LineStop", "Frame")
    )
    pixel_time = positive(tags.get("ImgHdr_TimePerPixel")) or 0.0  # ms
    width = tags.get("ImgHdr_PixX", 0)
    if not image and pixel_time and (rate := positive(tags.get("ImgHdr_LineFrequency"))):
        width = width or round(1e-3 / (pixel_time * rate))
    return Scan(
        width,
        (tags["ImgHdr_PixY"] or -1) if image else 0,
        start,
        stop,
        0 if frame in (start, stop) else frame,
        planes=tags.get("ImgHdr_PixZ", 1) if axes == 3 else 1,
        pixel_time=round(min(1e6 * pixel_time / period, 2**31)),
        bidirectional=bool(tags.get("ImgHdr_BiDirect")),
        sinusoidal=tags.get("ImgHdr_SinCorrection", 0) / 100,
    )
