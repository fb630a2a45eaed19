"""Results as panels, and as Jupyter shows them.

Results are recognised by their attributes, so that showing one imports no other analysis.
"""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from flimfast.errors import InputError
from flimfast.report import panels, stored
from flimfast.report.page import environment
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
        labels = _host(result.labels)
        return [*_phasor(result.phasor, labels), *([panels.labels(labels)] * (labels.ndim > 1))]
    if hasattr(result, "harmonic"):
        return _phasor(result, None)
    if hasattr(result, "lifetime") and hasattr(result, "intensity"):
        by_paper = np.isin(result.method, ("netflics", "tvrecon")).all()
        title = "Lifetime" if by_paper else "Mean lifetime, intensity-weighted"
        return _images(_host(result.intensity), _host(result.lifetime), title)
    raise InputError(
        f"A {type(result).__name__} cannot be drawn. Give one Fit, Reconstruction, Phasor, "
        "Segmentation or saved result."
    )


def to_html(result: Any) -> str:
    """Return a picture and a table, without scripts, so that they show in a shared notebook too."""
    from flimfast.report import figure

    picture = io.BytesIO()
    figure(result).savefig(picture, format="png", dpi=110)
    columns, rows = _table(result)
    return (
        environment()
        .get_template("notebook.html")
        .render(
            title=result.input.name if hasattr(result, "record") else type(result).__name__,
            picture=base64.b64encode(picture.getvalue()).decode(),
            notes=getattr(result, "notes", ()),
            columns=columns,
            rows=rows,
        )
    )


def _host(array: Any) -> Any:
    from flimfast.backend.devices import to_host

    return np.asarray(to_host(array))


def _images(intensity: Any, lifetime: Any, title: str) -> list[Panel]:
    shown = [panels.intensity(intensity)]
    return (
        [*shown, panels.lifetime(lifetime, intensity, title)]
        if np.isfinite(lifetime).any()
        else shown
    )


def _fit(fit: Any) -> list[Panel]:
    intensity, pooled = _host(fit.intensity), fit.calibration
    shown = []
    if intensity.ndim > 0:
        shown += _images(intensity, _host(fit.mean_lifetime), "Mean lifetime, amplitude-weighted")
    model, title = (
        pooled.curve,
        f"Summed decay, own fit of {counted(pooled.components, 'component')}",
    )
    if intensity.ndim == 0 and fit.curves is not None:
        model, title = _host(fit.curves), "Decay"
    if np.any(pooled.decay):
        width = pooled.timing.bin_width
        shown.append(
            panels.decay(pooled.decay, width, model, pooled.response, pooled.fitted, title=title)
        )
    return shown


def _phasor(phasor: Any, labels: Any) -> list[Panel]:
    if not isinstance(phasor.harmonic, int):
        phasor = phasor.select(phasor.harmonic[0])
    intensity = _host(phasor.intensity)
    frequency = phasor.frequency and phasor.frequency * phasor.harmonic
    plot = panels.phasor(_host(phasor.g), _host(phasor.s), intensity, labels, frequency)
    return [panels.intensity(intensity), plot] if intensity.ndim > 1 else [plot]


def _table(result: Any) -> tuple[list[str], list[list[Any]]]:
    if hasattr(result, "record"):
        return ["value", ""], [list(pair) for pair in result.summary.items()]
    if hasattr(result, "table"):
        return list(result.table.columns), [
            list(row) for row in result.table.itertuples(index=False)
        ]
    if hasattr(result, "mean_lifetime") and np.ndim(result.intensity) == 0:
        columns = (result.lifetimes, result.lifetime_errors, result.fractions)
        rows = [list(row) for row in zip(*map(_host, columns), strict=True)]
        return ["lifetime_ns", "standard_error_ns", "amplitude_fraction"], rows
    return [], []
