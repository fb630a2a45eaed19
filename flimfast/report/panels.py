"""The prepared numbers of each picture, which the page, the PNG and Matplotlib all draw from."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flimfast.report.colours import label_colour as label_colour
from flimfast.report.quantiles import SAMPLE, quantile, weighted_quantiles

_LONGEST_SIDE = 1024
_LONGEST_CURVE = 4096
_PIECE = 1 << 15  # pixels, whose steps stay in the cache
_PHASOR_CELLS = 256


@dataclass(frozen=True, eq=False)
class Panel:
    """One picture.

    Attributes
    ----------
    kind
        ``intensity``, ``lifetime``, ``labels``, ``decay``, ``phasor`` or ``curves``.
    title
        Lifetime panels of one title share a colour scale over a batch.
    facts
        Units, limits and names, as JSON holds them.
    arrays
        The images or curves.
    """

    kind: str
    title: str
    facts: Mapping[str, Any] = field(default_factory=dict)
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)


def intensity(image: ArrayLike, title: str = "Intensity", unit: str = "photons") -> Panel:
    """Prepare a grey image. Of a stack, the middle plane is shown."""
    plane, step, title = _plane(image, title)
    levels, top = _brightness(plane)
    return Panel(
        "intensity", title, {"unit": unit, "limits": [0.0, top], "step": step}, {"levels": levels}
    )


def lifetime(
    lifetime: ArrayLike,
    intensity: ArrayLike,
    title: str = "Lifetime",
    unit: str = "ns",
) -> Panel:
    """Prepare a lifetime image whose brightness is the intensity, and its histogram.

    The histogram counts each pixel by its photons, and covers all planes of a stack.
    """
    values, weights = np.ravel(lifetime), np.ravel(intensity)
    known = np.isfinite(values) & (weights > 0) & np.isfinite(weights)
    least, low, high, most = weighted_quantiles(values, weights, known, (0.002, 0.02, 0.98, 0.998))
    # A uniform sample must not have its noise stretched over the whole colour scale.
    margin = max(0.0, 0.1 * abs(low + high) - (high - low)) / 2 or (0.5 if high == low else 0.0)
    low, high = low - margin, high + margin
    least, most = max(least, 2 * low - high), min(most, 2 * high - low)
    least, most = min(least, low) - 0.01 * (high - low), max(most, high) + 0.01 * (high - low)
    cells = int(np.clip(2 * math.sqrt(np.count_nonzero(known)), 16, 128))
    share = _histogram(values, weights, known, (least, most), cells)
    plane, step, shown = _plane(lifetime, title)
    width = (most - least) / cells
    return Panel(
        "lifetime",
        shown,
        {"unit": unit, "limits": [low, high], "step": step, "quantity": title},
        {
            "values": plane.astype(np.float32),
            "levels": _brightness(_plane(intensity, title)[0], 0.99)[0],
            "centres": least + width * (np.arange(cells) + 0.5),
            "density": share / width,
        },
    )


def labels(
    label_image: ArrayLike, names: Sequence[str] | None = None, title: str = "Clusters"
) -> Panel:
    """Prepare a label image. Label 0 is background, and ``names[0]`` names label 1."""
    plane, step, title = _plane(label_image, title)
    codes = _label_codes(plane)
    count = int(np.nan_to_num(np.asarray(label_image).max(initial=0)))
    if names is None:
        names = [str(label) for label in range(1, count + 1)] if count <= 12 else []
    return Panel("labels", title, {"names": list(names), "step": step}, {"labels": codes})


def decay(
    counts: ArrayLike,
    bin_width: float,
    model: ArrayLike | None = None,
    irf: ArrayLike | None = None,
    fitted: ArrayLike | None = None,
    residuals: ArrayLike | None = None,
    title: str = "Summed decay",
) -> Panel:
    """Prepare a decay with its fit, the IRF scaled to its peak, and the residuals.

    Residuals default to ``(counts - model) / sqrt(model)``. Model and residuals are shown only in
    the `fitted` bins. A curve of more than 4,096 bins is averaged down to that.
    """
    data = np.asarray(counts, np.float64)
    curves = {"time": (np.arange(data.size) + 0.5) * bin_width, "counts": data}
    used = np.ones(data.size, bool) if fitted is None else np.asarray(fitted, bool)
    if model is not None:
        curves["model"] = np.where(used, np.asarray(model, np.float64), np.nan)
        if residuals is None:
            residuals = (data - curves["model"]) / np.sqrt(np.maximum(curves["model"], 1.0))
    if residuals is not None:
        curves["residuals"] = np.where(used, np.asarray(residuals, np.float64), np.nan)
    peak = float(np.max(data, initial=0, where=np.isfinite(data))) or 1.0
    if irf is not None:
        response = np.asarray(irf, np.float64)
        curves["irf"] = response * (peak / (response.max() or 1.0))
    merged = -(-data.size // _LONGEST_CURVE)
    if merged > 1:
        whole = data.size // merged * merged
        curves = {name: y[:whole].reshape(-1, merged).mean(1) for name, y in curves.items()}
        if "residuals" in curves:
            curves["residuals"] *= math.sqrt(merged)
    lit = data[used & (data > 0)]
    floor = min(quantile(lit, 0.02) / 2, peak / 10) if lit.size else peak / 10
    return Panel("decay", title, {"limits": [max(floor, peak * 1e-6), peak * 1.5]}, curves)


def phasor(
    g: ArrayLike,
    s: ArrayLike,
    intensity: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    frequency: float | None = None,
    centres: ArrayLike | None = None,
    title: str = "Phasor plot",
) -> Panel:
    """Prepare the density of phasors, weighted by intensity, with the label of each cell.

    Pixels with NaN or with label 0 are left out. `frequency` is in MHz, and puts lifetimes on the
    universal circle. `centres` is (clusters, 2).
    """
    g, s = np.ravel(g), np.ravel(s)
    weights = np.ones(g.size, np.float32) if intensity is None else np.ravel(intensity)
    shown = np.isfinite(g) & np.isfinite(s) & np.isfinite(weights) & (weights > 0)
    if labels is not None:
        shown &= np.ravel(labels) > 0
    # The view holds the universal circle, and widens for data that are not calibrated.
    (left, right), (bottom, top) = (
        weighted_quantiles(axis, weights, shown, (0.05, 0.95)) for axis in (g, s)
    )
    left, right = max(min(left, 0), -1.2) - 0.05, min(max(right, 1), 1.2) + 0.05
    bottom, top = max(min(bottom - 0.05, 0), -1.2), min(max(top + 0.05, 0.7), 1.2)
    columns = int(np.clip(2 * math.sqrt(np.count_nonzero(shown)), 64, _PHASOR_CELLS))
    cell = (right - left) / columns
    rows = math.ceil((top - bottom) / cell)
    top = bottom + rows * cell
    inside = (shown & (g >= left) & (g < right) & (s > bottom) & (s <= top)).nonzero()[0]
    column = np.minimum(((g[inside] - left) / cell).astype(np.intp), columns - 1)
    index = np.minimum(((top - s[inside]) / cell).astype(np.intp), rows - 1) * columns + column
    weights = weights[inside]
    density: NDArray[Any]
    arrays = {}
    if labels is None:
        density = np.bincount(index, weights, rows * columns)
        density = density / (density.max() or 1.0)
    else:
        # Each cluster is scaled to its own peak, or a bright one would hide the others.
        codes = _label_codes(np.ravel(labels)[inside])
        count = int(codes.max(initial=0)) + 1
        each = np.bincount(index * count + codes, weights, rows * columns * count).reshape(
            -1, count
        )
        owner, peaks = each.argmax(1), each.max(0)
        density = each.max(1) / np.where(peaks > 0, peaks, 1)[owner]
        arrays["labels"] = owner.astype(np.uint8).reshape(rows, columns)
    arrays["levels"] = np.ceil(255 * np.sqrt(density)).astype(np.uint8).reshape(rows, columns)
    facts = {
        "extent": [left, right, bottom, top],
        "ticks": _circle_ticks(frequency),
        "frequency": frequency,
        "centres": [] if centres is None else np.reshape(centres, (-1, 2)).tolist(),
    }
    return Panel("phasor", title, facts, arrays)


def curves(
    x: ArrayLike,
    series: Mapping[str, ArrayLike],
    title: str = "",
    x_label: str = "",
    y_label: str = "",
    log: bool = False,
    marks: Mapping[str, float] | None = None,
) -> Panel:
    """Prepare named curves over one rising axis. Each of `marks` is a vertical line."""
    step = -(-np.size(x) // _LONGEST_CURVE) or 1
    arrays = {"x": np.asarray(x, np.float64)[::step]}
    arrays |= {f"y{i}": np.asarray(y, np.float64)[::step] for i, y in enumerate(series.values())}
    facts = {
        "names": list(series),
        "x_label": x_label,
        "y_label": y_label,
        "log": log,
        "marks": {name: float(at) for name, at in (marks or {}).items() if math.isfinite(at)},
    }
    return Panel("curves", title, facts, arrays)


def _plane(image: ArrayLike, title: str) -> tuple[NDArray[Any], int, str]:
    """Return the plane to show, its step in pixels, and a title that says which plane it is."""
    stack = np.atleast_2d(image)
    if stack.size == 0:
        return np.zeros((1, 1), np.float32), 1, title
    planes = math.prod(stack.shape[:-2])
    plane = stack[np.unravel_index(planes // 2, stack.shape[:-2])] if stack.ndim > 2 else stack
    if planes > 1:
        title = f"{title} (plane {planes // 2 + 1} of {planes})"
    step = -(-max(plane.shape) // _LONGEST_SIDE)
    return plane[::step, ::step], step, title


def _brightness(plane: NDArray[Any], share: float = 0.998) -> tuple[NDArray[np.uint8], float]:
    """Scale to 0..255, so that a few bright particles saturate and the cells stay visible."""
    values = np.fmax(plane, 0, dtype=np.float32)
    values[values == np.inf] = 0
    lit = values[values > 0]
    top = quantile(lit[:: lit.size // SAMPLE | 1], share) if lit.size else 1.0
    np.minimum(values, top, out=values)
    return (values / top * 255 + 0.5).astype(np.uint8), top


def _histogram(
    values: NDArray[Any],
    weights: NDArray[Any],
    counted: NDArray[np.bool_],
    span: tuple[float, float],
    cells: int,
) -> NDArray[np.float64]:
    """Return the share of the counted weights in each cell of the span."""
    sums = np.zeros(cells + 2)
    for start in range(0, values.size, _PIECE):
        part = slice(start, start + _PIECE)
        with np.errstate(over="ignore"):
            place = (values[part] - span[0]) * (cells / (span[1] - span[0])) + 1
        index = np.fmin(np.fmax(place, 0), cells + 1).astype(np.intp)
        sums += np.bincount(index, np.where(counted[part], weights[part], 0), cells + 2)
    return sums[1:-1] / (sums.sum() or 1.0)


def _label_codes(label_image: NDArray[Any]) -> NDArray[np.uint8]:
    """Fold labels into a byte. 240 is a multiple of the colours' number, so each keeps its own."""
    if 0 <= label_image.min(initial=0) <= label_image.max(initial=0) <= 240:
        return label_image.astype(np.uint8)
    whole = np.nan_to_num(label_image).astype(np.int64)
    return np.where(whole > 0, (whole - 1) % 240 + 1, 0).astype(np.uint8)


def _circle_ticks(frequency: float | None) -> list[list[float]]:
    """Return (lifetime, g, s) of round lifetimes that lie well apart on the universal circle."""
    if not frequency:
        return []
    omega = 2e-3 * math.pi * frequency
    rounded = (step * 10.0**power for power in range(-3, 9) for step in (1, 2, 5))
    phases = ((tau, omega * tau) for tau in rounded)
    return [[tau, 1 / (1 + x * x), x / (1 + x * x)] for tau, x in phases if 0.09 < x < 6]
