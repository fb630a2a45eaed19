"""The panels that show each kind of result.

Results are recognised by their attributes, so that showing one imports no other analysis.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from flimfast.backend.arrays import to_host
from flimfast.errors import InputError
from flimfast.report import panels, stored
from flimfast.report.panels import Panel
from flimfast.report.text import counted


def panels_of(result: Any) -> list[Panel]:
    """Return the panels that show a result of any analysis, or a saved one."""
    if isinstance(result, Sequence) and all(isinstance(each, Panel) for each in result):
        return list(result)
    if hasattr(result, "record"):
        return stored.titled(stored.read_panels(result.folder))
    if hasattr(result, "mean_lifetime"):
        return _fit(result)
    if hasattr(result, "labels") and hasattr(result, "phasor"):
        labels = to_host(result.labels)
        return [*_phasor(result.phasor, labels), *([panels.labels(labels)] * (labels.ndim > 1))]
    if hasattr(result, "harmonic"):
        return _phasor(result, None)
    if hasattr(result, "lifetime") and hasattr(result, "intensity"):
        by_paper = np.isin(result.method, ("netflics", "tvrecon")).all()
        title = "Lifetime" if by_paper else "Mean lifetime, intensity-weighted"
        return _images(to_host(result.intensity), to_host(result.lifetime), title)
    raise InputError(
        f"A {type(result).__name__} cannot be drawn. Give one Fit, Reconstruction, Phasor, "
        "Segmentation or saved result."
    )


def _images(intensity: Any, lifetime: Any, title: str) -> list[Panel]:
    shown = [panels.intensity(intensity)]
    return (
        [*shown, panels.lifetime(lifetime, intensity, title)]
        if np.isfinite(lifetime).any()
        else shown
    )


def _fit(fit: Any) -> list[Panel]:
    intensity, pooled = to_host(fit.intensity), fit.calibration
    shown = []
    if intensity.ndim > 0:
        shown += _images(intensity, to_host(fit.mean_lifetime), "Mean lifetime, amplitude-weighted")
    model, title = (
        pooled.curve,
        f"Summed decay, own fit of {counted(pooled.components, 'component')}",
    )
    if intensity.ndim == 0 and fit.curves is not None:
        model, title = to_host(fit.curves), "Decay"
    if np.any(pooled.decay):
        width = pooled.timing.bin_width
        shown.append(
            panels.decay(pooled.decay, width, model, pooled.response, pooled.fitted, title=title)
        )
    return shown


def _phasor(phasor: Any, labels: Any) -> list[Panel]:
    from flimfast.phasors.clusters import plot_frequency

    phasor = phasor.select()
    intensity, frequency = to_host(phasor.intensity), plot_frequency(phasor)
    plot = panels.phasor(to_host(phasor.g), to_host(phasor.s), intensity, labels, frequency)
    return [panels.intensity(intensity), plot] if intensity.ndim > 1 else [plot]
