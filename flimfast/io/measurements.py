"""Single-pixel measurements, and the files that give the order of their patterns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.hadamard import natural_rows
from flimfast.decay.timing import Timing
from flimfast.errors import InputError
from flimfast.io.arranging import choose_channels, choose_frames, drop_single_axes, timing_of
from flimfast.io.axes import given_axes
from flimfast.io.contents import UNNAMED, Contents
from flimfast.io.curve_shapes import DECAY, NO_PULSE, PULSE, curve_shape
from flimfast.io.formats import AnyPath, load, opened
from flimfast.io.options import Channels, Frames, Options, checked_options
from flimfast.io.sums import pooled
from flimfast.io.time_axis import MIN_BINS

Layout = Literal["pairs", "signed", "grid"]

_MOST_WAVELENGTHS = 32


@dataclass(frozen=True, eq=False)
class Measurement:
    """What a single-pixel detector counted under each pattern.

    Attributes
    ----------
    counts
        ``(..., pattern, 2, time)``: each pattern, then its complement. Where `signed`, their
        differences ``(..., pattern, time)``. Data with no time axis get one of length 1.
    signed
        Whether `counts` holds differences.
    timing
        Bin width and period in ns, or None for data with no time axis.
    size, index
        The image's side, and each pattern's row of the Hadamard matrix (from 0, natural order,
        flattened by row). They are None unless the file gives them.
    channels, metadata
        As in `Recording`. Several channels lie along the first axis.
    """

    counts: NDArray[Any]
    signed: bool
    timing: Timing | None
    size: int | None = None
    index: NDArray[np.int64] | None = None
    channels: tuple[int, ...] = (0,)
    metadata: Mapping[str, Any] = field(default_factory=dict)


def read_measurement(
    path: AnyPath,
    *,
    layout: Layout | None = None,
    period: float | None = None,
    frequency: float | None = None,
    bin_width: float | None = None,
    channel: Channels = None,
    frames: Frames = None,
    axes: str | Sequence[str] | None = None,
    variable: str | None = None,
) -> Measurement:
    """Read a single-pixel measurement from an array, a text file, or an SDT or PTU file.

    Parameters
    ----------
    layout
        ``"pairs"``: each pattern and its complement, along an axis of two or alternating.
        ``"signed"``: their differences. ``"grid"``: a square matrix of differences, indexed by
        the sequencies down and across. By default it follows from the shape and the signs.
    axes
        A letter for each axis: P pattern, S sign, H time, C channel, T frame, N any other batch.
    path, period, frequency, bin_width, channel, frames, variable
        As for `flimfast.read`.
    """
    if layout not in (None, "pairs", "signed", "grid"):
        raise InputError(f"The layout is pairs, signed or grid, not {layout!r}.")
    options = checked_options(
        "measurement",
        period=period,
        frequency=frequency,
        bin_width=bin_width,
        channel=channel,
        frames=frames,
        axes=axes,
        variable=variable,
    )
    with opened(path) as (file, kind):
        return measurement_of(load(file, kind, options), options, layout)


def measurement_of(contents: Contents, options: Options, layout: Layout | None) -> Measurement:
    """Arrange a file's array as a measurement. `contents` is changed on the way."""
    if contents.counts.size < 2:
        raise InputError(f"The array of shape {contents.counts.shape} is no measurement.")
    if layout is None and "signed" in contents.beside:
        layout = "signed" if contents.beside["signed"] else "pairs"
    if options.axes:
        contents.dims = given_axes(options.axes, contents.counts.shape, "TCZNPSH")
    drop_single_axes(contents)
    if layout == "grid" or (layout is None and _is_grid(contents)):
        measurement = _from_grid(contents)
    else:
        measurement = _from_curves(contents, options, layout)
    return replace(measurement, metadata=contents.metadata)


def read_pattern_index(path: AnyPath, *, variable: str | None = None) -> NDArray[np.int64]:
    """Read the patterns' row numbers in the order of measurement, from 0 or 1 as stored."""
    with opened(path) as (file, kind):
        return _whole_numbers(load(file, kind, Options("index", variable=variable)).counts)


def _whole_numbers(stored: NDArray[Any]) -> NDArray[np.int64]:
    index = np.atleast_1d(stored.squeeze())
    if index.ndim != 1 or index.size == 0:
        raise InputError(f"A pattern index is one row or column, not of shape {stored.shape}.")
    wrong = ~((index >= 0) & (index < 2**40) & (index == np.floor(index)))
    if wrong.any():
        raise InputError(f"The pattern index holds {index[wrong][0]}, which is no row's number.")
    return index.astype(np.int64)


def _is_grid(contents: Contents) -> bool:
    shape = contents.counts.shape
    if contents.dims != 2 * UNNAMED or shape[0] != shape[1] or shape[0] & (shape[0] - 1):
        return False
    return bool(contents.counts.min() < 0) and max(_shapes(contents.counts).values()) < PULSE


def _from_grid(contents: Contents) -> Measurement:
    grid = contents.counts
    size = len(grid)
    if grid.shape != (size, size) or size & (size - 1) or not grid.any():
        raise InputError(f"A grid is a square with a power of two as its side, not {grid.shape}.")
    # Low sequencies are measured first, so a rare zero among them is a reading, not a gap.
    taken = grid != 0
    corner = np.logical_or.accumulate(np.logical_or.accumulate(taken[::-1, ::-1], 0), 1)[::-1, ::-1]
    down, across = np.nonzero(corner if taken.sum() > 0.9 * corner.sum() else taken)
    natural = natural_rows(size, "sequency")
    index = (natural[down] * size + natural[across]).astype(np.int64)
    return Measurement(grid[down, across, np.newaxis], True, None, size, index)


def _shapes(counts: NDArray[Any]) -> dict[int, int]:
    """Return how much each axis is shaped like a decay."""
    sizes = np.abs(counts) if counts.dtype.kind in "if" else counts
    brightest: tuple[Any, ...] = np.unravel_index(sizes.argmax(), sizes.shape)
    if not np.isfinite(sizes[brightest]):
        brightest = np.unravel_index(np.nan_to_num(sizes, copy=False).argmax(), sizes.shape)
    shapes = {}
    for axis in (axis for axis, length in enumerate(counts.shape) if length >= MIN_BINS):
        # Ranked patterns fall off as a decay does, but only in time are neighbours alike.
        line = counts[(*brightest[:axis], slice(None), *brightest[axis + 1 :])]
        width = max(1, len(line) // 32)
        line = pooled(line[: len(line) // width * width].reshape(-1, width).T)
        line -= line.mean()
        smooth = line[1:] @ line[:-1] > min(0.5, 1 - 8 / len(line)) * (line @ line)
        shapes[axis] = curve_shape(pooled(sizes.swapaxes(axis, -1))).kind if smooth else NO_PULSE
    return shapes or {0: NO_PULSE}


def _name_axes(contents: Contents) -> None:
    counts, names = contents.counts, list(contents.dims)
    if "P" in names:
        return
    if "H" not in names and counts.ndim > 1 and not (counts.ndim == 2 and 2 in counts.shape):
        names[_time_axis(contents)] = "H"
    others = [axis for axis, name in enumerate(names) if name not in "HC"]
    if not others and "C" in names:  # an SDT file with a block for each pattern
        others, contents.channels = [names.index("C")], None
    if not others:
        raise InputError("The file holds one curve, and a measurement has one for each pattern.")
    first = contents.dims.find("YX")
    if first >= 0 and math.prod(counts.shape[first : first + 2]) > 2:
        # A scan whose pixels are the patterns, line by line.
        contents.counts = counts.reshape(*counts.shape[:first], -1, *counts.shape[first + 2 :])
        names[first : first + 2] = "P"
    else:
        pattern = max(reversed(others), key=lambda axis: counts.shape[axis])
        names[pattern] = "P"
        twos = [axis for axis in others if counts.shape[axis] == 2 and axis != pattern]
        if twos and "S" not in names and not _has_negatives(counts):
            names[min(reversed(twos), key=lambda axis: abs(axis - pattern))] = "S"
    contents.dims = "".join(UNNAMED if name in "YX" else name for name in names)


def _time_axis(contents: Contents) -> int:
    counts = contents.counts
    if contents.variable.lower().endswith("meas_td_em") and counts.ndim == 3:
        return 1
    shapes = _shapes(counts)
    best = max(shapes.values())
    found = [axis for axis, shape in shapes.items() if shape == best]
    if len(found) > 1 or (best == PULSE and counts.ndim > 2):
        # A spectrum may have a decay's shape, but it has few wavelengths
        found = [axis for axis in found if counts.shape[axis] > _MOST_WAVELENGTHS]
    if counts.ndim >= 3 and counts.shape[-2] == 2 and (len(found) != 1 or best < DECAY):
        return counts.ndim - 1  # the layout that ff.reconstruct takes
    if len(found) != 1 or best < PULSE:
        raise InputError(
            f"The array has the shape {counts.shape}, and it is unclear which axis is time. Name "
            "the axes with --axes, such as PH or PSH (P pattern, S sign, H time, N any other)."
        )
    return found[0]


def _has_negatives(counts: NDArray[Any]) -> bool:
    """Tell differences from counts that only dip below zero where a background was subtracted."""
    if counts.dtype.kind not in "if" or not np.nanmin(counts) < 0:
        return False
    below, above = (side(counts, 0).sum(dtype=np.float64) for side in (np.fmin, np.fmax))
    return bool(-below > 0.1 * above)


def _from_curves(contents: Contents, options: Options, layout: Layout | None) -> Measurement:
    _name_axes(contents)
    if "H" not in contents.dims:
        contents.counts, contents.dims = contents.counts[..., np.newaxis], contents.dims + "H"
    rank = {"C": 0, "P": 2, "S": 3, "H": 4}
    order = sorted(range(len(contents.dims)), key=lambda axis: rank.get(contents.dims[axis], 1))
    contents.counts = contents.counts.transpose(order)
    contents.dims = "".join(contents.dims[axis] for axis in order)
    choose_frames(contents, options)
    choose_channels(contents, replace(options, purpose="decays"))
    drop_single_axes(contents)
    counts = contents.counts
    if "S" in contents.dims and (counts.shape[-2] != 2 or layout == "signed"):
        raise InputError("The sign axis S needs the length 2, and differences have none.")
    signed = "S" not in contents.dims and (
        layout == "signed" if layout else _are_differences(counts)
    )
    if "S" not in contents.dims and not signed:
        if counts.shape[-2] % 2:
            raise InputError(f"{counts.shape[-2]} curves cannot be pairs of patterns.")
        counts = counts.reshape(*counts.shape[:-2], -1, 2, counts.shape[-1])
    timing = timing_of(contents, options) if counts.shape[-1] > 1 else None
    index, size = contents.beside.get("patternindex"), contents.beside.get("size")
    return Measurement(
        counts,
        signed,
        timing,
        int(size) if size is not None and size.ndim == 0 else None,
        None if index is None else _whole_numbers(index),
        tuple(contents.channels or (0,)),
    )


def _are_differences(counts: NDArray[Any]) -> bool:
    """Tell ``(..., pattern, time)`` differences from patterns that alternate with complements."""
    totals = pooled(counts.swapaxes(-1, -2))
    if totals.min() < -0.01 * np.abs(totals).max() or (totals < 0).mean() > 0.1:
        return True
    if totals.size % 2 == 0 and totals.size >= 2 * MIN_BINS:
        # A pair adds up to the whole scene. Two unrelated patterns vary as much as they differ.
        first, second = totals[0::2], totals[1::2]
        if np.median(first + second) < 0.2 * totals.max():
            return True
        if second.min() < 0.5 * np.median(second) or _scatter(first + second) < 0.7 * _scatter(
            first - second
        ):
            return False
    raise InputError(
        f"The {totals.size} curves are never negative, yet do not alternate as patterns and their "
        "complements do. Say what they are with --layout pairs or --layout signed."
    )


def _scatter(values: NDArray[np.float64]) -> float:
    return math.sqrt(float(np.mean(np.diff(values) ** 2)))  # blind to a slow drift
