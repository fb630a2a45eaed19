"""Finding the time axis of an array that does not name it.

No one trait is proof: a cell at the edge of the image, or light that fades with depth, has the
profile of a decay. So each axis gets points for its traits, and the best needs a clear lead. Most
points are the rounded log-odds of a logistic regression on simulated scenes. No lead is enough
against a second axis that is as good a decay.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimfast.errors import InputError
from flimfast.io.curve_shapes import DECAY, NO_PULSE, PULSE, Shape, curve_shape
from flimfast.io.sums import ENOUGH_PHOTONS, overview, pooled, profile

MIN_BINS = 4

_LEAD = 3.5
_LEAD_OF_A_SAMPLE = 7
_LARGE = 2**22  # values, from which summing them all takes as long as reading them
_BLOCKS = 6  # along each axis, in which entanglement is measured


def time_axis(counts: NDArray[Any], dims: str) -> int:
    """Return the axis of the time bins: the one named so, or else the one most like a decay."""
    if "H" in dims:
        return dims.index("H")
    possible = [axis for axis, length in enumerate(counts.shape) if length >= MIN_BINS]
    # Stacks keep their bins wherever the program that wrote them had room: under T, Z or C.
    stacked = [axis for axis in possible if dims[axis] not in "YX"]
    named_plane = "Y" in dims and "X" in dims
    if counts.ndim == 1 or (named_plane and len(stacked) == 1 and dims[stacked[0]] == "T"):
        return stacked[0] if stacked else 0
    look = _look(counts, dims, {axis: profile(counts, axis) for axis in possible})
    best = max(look.pulsed, key=look.points.__getitem__, default=-1)
    # A sample's few lines may cut through a cell so that it outdoes a brief decay.
    brief = any(shape.narrow for axis, shape in look.shapes.items() if axis != best)
    if not brief and look.settles(best, _LEAD if len(look.pulsed) == 1 else _LEAD_OF_A_SAMPLE):
        return best
    entanglement = cache(partial(_entanglement, counts))
    if counts.size > _LARGE and look.pulsed:
        # A closer look may confirm the best pulse, but only the whole array overturns it.
        curves = {axis: overview(counts, axis) for axis in possible}
        if _look(counts, dims, curves, entanglement).settles(best, _LEAD):
            return best
    curves = {axis: pooled(counts.swapaxes(axis, -1)) for axis in possible}
    look = _look(counts, dims, curves, entanglement)
    found, pulsed = look.candidates(_LEAD), look.pulsed
    if counts.ndim == 2 and len(pulsed) == 1:  # A table has no cells to mislead.
        return pulsed[0]
    if len(found) == 1 and (found[0] in pulsed or len(possible) == 1):
        return found[0]
    if named_plane and len(stacked) == 1 and max(found, key=look.points.__getitem__) == stacked[0]:
        return stacked[0]
    if len(found) > 1 and pulsed:
        raise _ambiguous(counts, f"axes {' and '.join(map(str, found))} could each be")
    raise _ambiguous(counts, "no axis is shaped like a decay, so it is unclear which is")


class _Look(NamedTuple):
    """Each axis's points, shape and entanglement, if that was measured; and those with a pulse."""

    points: dict[int, float]
    shapes: dict[int, Shape]
    ties: dict[int, float]
    pulsed: list[int]

    def settles(self, axis: int, lead: float) -> bool:
        """Say whether this axis is the one candidate, and shows a whole decay."""
        return self.candidates(lead) == [axis] and self.shapes[axis].kind == DECAY

    def candidates(self, lead: float) -> list[int]:
        """Return the axes that are within `lead` of the most points, or that rival the best."""
        if not self.points:
            return []
        best = max(self.points, key=self.points.__getitem__)
        close = self.points[best] - lead
        return [a for a in self.points if self.points[a] > close or self._rivals(a, best)]

    def _rivals(self, axis: int, best: int) -> bool:
        """Say whether an axis is so like time that its length and place cannot rule it out."""
        kind, narrow, rises_quickly = self.shapes[axis]
        if rises_quickly < self.shapes[best].rises_quickly:
            return False
        if not self.ties:
            return kind == DECAY
        bead = sum(self.shapes[a].narrow for a in self.shapes if a != best) > 1
        like = kind == DECAY or (narrow and rises_quickly and not bead)
        return like and self.ties[axis] < 1.5 * self.ties[best]


def _look(
    counts: NDArray[Any],
    dims: str,
    curves: Mapping[int, NDArray[np.float64]],
    entanglement: Callable[[], dict[int, float]] | None = None,
) -> _Look:
    """Give each axis points for its summed curve, its place and, if given, its entanglement."""
    lengths = {axis: len(curve) for axis, curve in curves.items()}
    shapes = {axis: curve_shape(curve) for axis, curve in curves.items()}
    if any(shapes[axis].kind for axis in shapes if lengths[axis] >= 3 * MIN_BINS):
        # A few values fall like a decay by chance.
        shapes |= {axis: Shape(NO_PULSE) for axis in shapes if lengths[axis] < 2 * MIN_BINS}
    sides = list(lengths.values())
    square = any(sides.count(length) > 1 for length in sides)
    spot = [axis for axis, shape in shapes.items() if shape.narrow and shape.kind == PULSE]
    lone = sum(shape.kind != NO_PULSE for shape in shapes.values()) == 1
    points = {}
    for axis, (kind, narrow, rises_quickly) in shapes.items():
        unpaired = square and sides.count(lengths[axis]) == 1
        points[axis] = 4 * (kind == DECAY) + 3 * narrow + 3 * rises_quickly + 3.5 * unpaired
        points[axis] += (lengths[axis] == max(sides)) - (dims[axis] in "YX")
        points[axis] -= 2 * (0 < axis < counts.ndim - 1)
        points[axis] -= 3 * (len(spot) > 1 and axis in spot)  # A bead is narrow along two axes.
        # An image may be as wide as there are bins, so a flat axis is no match for a whole decay.
        points[axis] += _LEAD * (lone and kind == DECAY and rises_quickly)
    # In a few photons a decay is lost in the noise, while a cell still stands out as a pulse.
    dim = counts.ndim > 2 and counts.dtype.kind != "f"
    dim = dim and any(curve.sum() < ENOUGH_PHOTONS for curve in curves.values())
    pulsed = [axis for axis in shapes if shapes[axis].kind >= (DECAY if dim else PULSE)]
    ties = {}
    if entanglement and counts.ndim > 2 and len(pulsed) > 1:
        ties = entanglement()
        least = min(ties[axis] for axis in pulsed)  # A flat axis depends on nothing.
        for axis in points:
            points[axis] -= math.log2(np.clip(ties[axis] / least, 1, 16))
    return _Look(points, shapes, ties, pulsed)


def _entanglement(counts: NDArray[Any]) -> dict[int, float]:
    """Return how far each axis's profile depends on the place along another.

    A scene's profile changes from row to row far more than its decay does from pixel to pixel.
    """
    coarse = counts[tuple(slice(None, None, length // 64 | 1) for length in counts.shape)]
    coarse = np.nan_to_num(coarse, posinf=0, neginf=0)
    for axis, length in enumerate(coarse.shape):
        parts = np.array_split(coarse, min(length, _BLOCKS), axis)
        coarse = np.stack([part.sum(axis, np.float64) for part in parts], axis)
    coarse = np.abs(coarse) + 1e-30  # The sample may have missed the only bead.
    noise = max(3 / math.sqrt(max(coarse.sum(), 1)), 0.01)
    ties = dict.fromkeys(range(counts.ndim), noise)
    for pair in combinations(range(counts.ndim), 2):
        joint = coarse.sum(tuple(set(ties) - set(pair))) / coarse.sum()
        distance = np.abs(joint - np.outer(joint.sum(1), joint.sum(0))).sum()
        ties |= {axis: max(ties[axis], distance) for axis in pair}
    return ties


def _ambiguous(counts: NDArray[Any], cause: str) -> InputError:
    example = {2: "NH or HN", 3: "YXH or HYX"}.get(counts.ndim, "TYXH or THYX")
    return InputError(
        f"The array has the shape {counts.shape}, and {cause} time. Name the axes with --axes "
        f"(axes= in Python), such as {example}, where H is the time bins."
    )
