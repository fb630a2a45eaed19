"""The facts of a file, as `flimfast info` shows them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from flimfast.errors import InputError
from flimfast.io.arranging import arrange
from flimfast.io.contents import Contents
from flimfast.io.curve_shapes import NO_PULSE, curve_shape
from flimfast.io.formats import AnyPath, holds_phasors, load, opened
from flimfast.io.measurements import measurement_of
from flimfast.io.options import Options, checked_options
from flimfast.io.phasor_images import read_phasor
from flimfast.io.sums import pooled

_PATTERN_VARIABLES = ("cs_data", "Meas_TD_EM")
_FROM_METADATA = ("variable", "frames", "pixel_size", "names", "skipped_channels")


def describe(path: AnyPath, **reading: Any) -> dict[str, Any]:
    """Return a file's axes, timing, channels and photons. What it does not hold is None.

    The keywords are those of `flimfast.read`, but a file needs no bin width to be described.
    """
    with opened(path) as (_, kind):
        both = kind.decays and not hasattr(kind.reader, "holds_phasors")  # raw steps say more
    if not both and holds_phasors(path):
        return _phasors(path, reading)
    options = checked_options(**reading)
    with opened(path) as (file, kind):
        contents = load(file, kind, options)
        holds = _arrange(contents, options)
    counts, metadata = contents.counts, contents.metadata
    planes = np.moveaxis(counts, contents.dims.index("C"), 0) if "C" in contents.dims else [counts]
    photons = [float(pooled(plane).sum()) for plane in planes]
    bin_width, period = options.bin_width or contents.bin_width, options.period or contents.period
    return {
        "path": str(file),
        "format": kind.name,
        "holds": holds,
        "axes": dict(zip(contents.dims, counts.shape, strict=True)),
        "bin_width_ns": bin_width,
        "window_ns": bin_width and bin_width * counts.shape[-1],
        "period_ns": period,
        "frequency_mhz": period and 1e3 / period,
        "given": [name for name in ("bin_width", "period") if getattr(options, name)],
        "channels": list(contents.channels or (0,)),
        "photons": sum(photons),
        "photons_per_channel": photons,
        **{key: metadata[key] for key in (*_FROM_METADATA, "photons_left_out") if key in metadata},
        "notes": metadata.get("notes", []),
    }


def _arrange(contents: Contents, options: Options) -> str:
    """Arrange the array as decays or, where it fits better, as patterns. Return which."""
    stored, failure = replace(contents, metadata=dict(contents.metadata)), None
    try:
        arrange(contents, options)
    except InputError as error:
        failure = error
    named = "P" in (options.axes or stored.dims) or stored.variable in _PATTERN_VARIABLES
    timed = stored.bin_width or options.bin_width or options.axes or "H" in stored.dims
    if named or (not timed and (failure or curve_shape(pooled(contents.counts)).kind == NO_PULSE)):
        with suppress(InputError):
            # Any bin width lets the measurement be arranged. It is not shown.
            found = measurement_of(stored, replace(options, bin_width=1e-6), None)
            names = "P" + "S" * (not found.signed) + "H" * bool(found.timing)
            contents.counts = found.counts if found.timing else found.counts[..., 0]
            contents.dims = ("C" * (len(found.channels) > 1) + "NZ")[
                : contents.counts.ndim - len(names)
            ] + names
            contents.channels, contents.metadata = found.channels, stored.metadata
            return "pattern differences" if found.signed else "pattern pairs"
    if failure:
        raise failure
    return "decays"


def _phasors(path: AnyPath, reading: dict[str, Any]) -> dict[str, Any]:
    phasor = read_phasor(
        path, **{k: v for k, v in reading.items() if k not in ("axes", "bin_width")}
    )
    metadata = phasor.metadata
    lit = phasor.intensity[np.isfinite(phasor.intensity)]
    return {
        "path": metadata["path"],
        "format": metadata["format"],
        "holds": "phasors",
        "axes": dict(zip(metadata["dims"], phasor.intensity.shape, strict=True)),
        "period_ns": phasor.frequency and 1e3 / phasor.frequency,
        "frequency_mhz": phasor.frequency,
        "given": ["period"] if reading.get("period") or reading.get("frequency") else [],
        "channels": list(metadata["channels"]),
        "harmonics": list(metadata["harmonics"]),
        "mean_intensity": float(lit.mean(dtype=np.float64)) if lit.size else 0.0,
        **{key: metadata[key] for key in _FROM_METADATA if key in metadata},
        "notes": metadata.get("notes", []),
    }
