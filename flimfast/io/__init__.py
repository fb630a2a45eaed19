"""Reading instrument files, arrays and text. Each format has a module in `readers`."""

from flimfast.io.formats import DECAY_EXTENSIONS, EXTENSIONS, PHASOR_EXTENSIONS, holds_phasors
from flimfast.io.measurements import Measurement, read_measurement, read_pattern_index
from flimfast.io.plain import read_array, read_image
from flimfast.io.reading import read, read_irf, read_phasor
from flimfast.io.summary import describe

__all__ = [
    "DECAY_EXTENSIONS",
    "EXTENSIONS",
    "PHASOR_EXTENSIONS",
    "Measurement",
    "describe",
    "holds_phasors",
    "read",
    "read_array",
    "read_image",
    "read_irf",
    "read_measurement",
    "read_pattern_index",
    "read_phasor",
]
