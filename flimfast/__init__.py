"""Fluorescence lifetime imaging from photon counts."""

from __future__ import annotations

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# A name's module is imported on first use, so that `import flimfast` stays quick.
_HOMES = {
    "errors": "DeviceError InputError",
    "decay.timing": "Timing",
    "decay.recording": "Recording",
    "decay.irf": "Reference",
    "decay.convolution": "convolve convolve_exponentials",
    "fitting": "Calibration Fit FitPlan Status fit fit_fret fit_global fit_regions fret_efficiency",
    "singlepixel.hadamard": "fwht",
    "singlepixel": "Patterns ReconstructPlan Reconstruction reconstruct",
    "phasors": "Phasor PhasorPlan Segmentation median_filter phasor segment threshold",
    "regression": "decay_features make_model regress",
    "live": "LiveImage LiveScene",
    "io": "Measurement read read_image read_irf read_measurement read_pattern_index read_phasor",
    "io.models": "load_model save_model",
    "io.results": "load",
    "io.tables": "read_table",
    "report": "figure",
}
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'flimfast' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"flimfast.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
