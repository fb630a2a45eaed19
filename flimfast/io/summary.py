"""The facts of a file, as `flimfast info` shows them."""

from __future__ import annotations

from typing import Any

import numpy as np

from flimfast.io.arranging import arrange
from flimfast.io.channels import pooled
from flimfast.io.formats import AnyPath, holds_phasors, load, opened
from flimfast.io.options import checked_options
from flimfast.io.reading import read_phasor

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
        arrange(contents, options)
    counts, metadata = contents.counts, contents.metadata
    planes = np.moveaxis(counts, contents.dims.index("C"), 0) if "C" in contents.dims else [counts]
    photons = [float(pooled(plane).sum()) for plane in planes]
    bin_width, period = options.bin_width or contents.bin_width, options.period or contents.period
    return {
        "path": str(file),
        "format": kind.name,
        "holds": "decays",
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
