"""FLIM LABS JSON exports: sparse decays for each pixel, and phasor images."""

from __future__ import annotations

import gc
import json
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.errors import InputError
from flimfast.io.contents import Contents, NoMeasurement, StoredPhasor
from flimfast.io.limits import MAX_TEXT_BYTES, check_array_size, check_complete, check_file_size
from flimfast.io.options import Options
from flimfast.io.units import positive

_BINS = 256  # in one period


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Spare the garbage collector a million small lists, which is most of the parser's time."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()


def holds_phasors(path: Path) -> bool:
    """Tell a phasor export from a decay export."""
    check_file_size(path, MAX_TEXT_BYTES)
    return b'"phasors_data"' in path.read_bytes()


@_collector_paused()
def read(path: Path, options: Options) -> Contents:
    """Read the decays: for each channel and pixel, a list of ``[bin, count]``."""
    document = _document(path)
    counts, period = _decays(document), positive(document["header"].get("laser_period_ns"))
    contents = Contents(counts, "CYXH", period and period / _BINS, period)
    contents.channels = _channels(document["header"], len(counts))
    if frames := positive(document["header"].get("frames")):
        contents.metadata["frames"] = int(frames)
    return contents


@_collector_paused()
def read_phasor(path: Path, options: Options) -> StoredPhasor:
    """Read the phasors that the instrument calibrated."""
    document = _document(path)
    if not document.get("phasors_data"):
        raise InputError("The file holds decays, not phasors. Use ff.read, and then ff.phasor.")
    images = {
        (image["harmonic"], image["channel"] - 1): image for image in document["phasors_data"]
    }
    harmonics, channels = (sorted({key[part] for key in images}) for part in (0, 1))
    g, s = (
        np.array([[images[h, c][name] for c in channels] for h in harmonics], np.float32)
        for name in ("g_data", "s_data")
    )
    period = positive(document["header"].get("laser_period_ns"))
    stored = StoredPhasor(np.ones(g.shape[1:]), g, s, harmonics, "CYX", period and 1e3 / period)
    stored.channels = channels
    if "intensities_data" in document:
        stored.intensity = _decays(document).sum(-1).reshape(g.shape[1:])
    else:
        stored.metadata["notes"] = ["The file holds no intensities, so every pixel counts as 1."]
    return stored


def _document(path: Path) -> dict[str, Any]:
    check_file_size(path, MAX_TEXT_BYTES)
    document = json.loads(path.read_bytes())
    if isinstance(document, dict) and "calibrations" in document:
        raise NoMeasurement("The file is a FLIM LABS calibration, and holds no measurement.")
    if not isinstance(document, dict) or "image_width" not in document.get("header", ()):
        raise NoMeasurement("The file is no FLIM LABS imaging export.")
    return document


def _channels(header: dict[str, Any], count: int) -> list[int]:
    active = [number for number, used in enumerate(header.get("channels", ())) if used]
    return active if len(active) == count else list(range(count))


def _decays(document: dict[str, Any]) -> NDArray[Any]:
    header, channels = document["header"], document.get("data", document.get("intensities_data"))
    if not channels:
        raise InputError("The file holds no decays. For its phasors, use ff.read_phasor.")
    shape = (len(channels), int(header["image_height"]), int(header["image_width"]), _BINS)
    check_array_size(shape, np.uint32)
    for channel in channels:
        check_complete(len(channel), shape[1] * shape[2], "pixels")
        if len(channel) != shape[1] * shape[2]:
            raise InputError(f"The header's image size does not fit the {len(channel)} pixels.")
    pixels = list(chain.from_iterable(channels))
    lengths = np.fromiter(map(len, pixels), np.intp, len(pixels))
    numbers = np.asarray(array("I", list(chain.from_iterable(chain.from_iterable(pixels)))))
    bins, photons = numbers[0::2], numbers[1::2]
    if numbers.size != 2 * lengths.sum() or bins.max(initial=0) >= _BINS:
        raise InputError("The file is damaged: a pixel's entry is no pair of a bin and a count.")
    places = np.repeat(np.arange(0, len(pixels) * _BINS, _BINS), lengths) + bins
    repeated = (places[1:] <= places[:-1]).any()
    counts = np.zeros(shape, np.uint32 if repeated or photons.max(initial=0) > 65535 else np.uint16)
    np.add.at(counts.reshape(-1), places, photons.astype(counts.dtype))
    return counts
