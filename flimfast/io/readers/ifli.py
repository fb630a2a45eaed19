"""ISS VistaVision IFLI files: calibrated phasors at several frequencies."""

from __future__ import annotations

import math
from pathlib import Path

import lfdfiles
import numpy as np

from flimfast.errors import InputError
from flimfast.io.contents import StoredPhasor
from flimfast.io.limits import check_array_size, check_complete
from flimfast.io.options import Options


def read_phasor(path: Path, options: Options) -> StoredPhasor:
    """Read the frequencies that are harmonics of the first."""
    with lfdfiles.VistaIfli(path) as file:
        present = path.stat().st_size - file.offsets["PhasorPixelData"]
        check_complete(present, 4 * math.prod(file.shape or ()))
        check_array_size(file.shape or (), np.float32)
        values, rates = file.asarray(), file.header["ModFrequency"]
        numbers = [bit for bit in range(32) if file.header["ChannelNumbers"] >> bit & 1]
    if values.size == 0:
        raise InputError("The header is damaged: it gives an image of no pixels.")
    # Positions and wavelengths share one axis. The last two are frequency, and (mean, g, s).
    values = np.moveaxis(values.reshape(-1, *values.shape[2:]), (0, -2, -1), (5, 1, 0))
    multiples = np.divide(rates, rates[0])
    whole = np.abs(multiples - multiples.round()) < 1e-3
    mean, g, s = values if whole.all() else values[:, whole]
    harmonics = multiples[whole].round().astype(int).tolist()
    channels = numbers if len(numbers) == g.shape[2] else None
    return StoredPhasor(mean.mean(0), g, s, harmonics, "TCZNYX", rates[0] / 1e6, channels)
