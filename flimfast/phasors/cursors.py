"""Regions of the phasor plot that a person chooses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flimfast.errors import InputError
from flimfast.phasors.comparison import pairwise_jaccard
from flimfast.phasors.coordinates import Phasor, on_host
from flimfast.phasors.segmentation import Segmentation, describe_labels

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Circle:
    """A round cursor about ``(g, s)``.

    Examples
    --------
    >>> Circle(0.5, 0.5, radius=0.1).contains(Phasor([1, 1], [0.55, 0.7], [0.5, 0.4]))
    array([ True, False])
    """

    g: float
    s: float
    radius: float

    def __post_init__(self) -> None:
        if not (math.isfinite(self.g + self.s) and 0 < self.radius < math.inf):
            raise InputError(f"A circle needs a finite centre and a positive radius, not {self}.")

    def contains(self, phasor: Phasor) -> NDArray[np.bool_]:
        """Return which pixels lie inside or on the circle."""
        one = on_host(phasor).select()
        return np.asarray(np.square(one.g - self.g) + np.square(one.s - self.s) <= self.radius**2)


@dataclass(frozen=True, eq=False)
class Polygon:
    """A cursor through ``(n, 2)`` corners of g and s.

    Examples
    --------
    >>> Polygon([(0, 0), (1, 0), (0.5, 0.5)]).contains(Phasor([1, 1], [0.5, 0.9], [0.3, 0.3]))
    array([ True, False])
    """

    corners: ArrayLike

    def __post_init__(self) -> None:
        corners = np.array(self.corners, np.float64)
        if corners.shape[1:] != (2,) or len(corners) < 3 or not np.isfinite(corners).all():
            raise InputError("A polygon needs three or more corners, each a pair (g, s).")
        object.__setattr__(self, "corners", corners)

    def contains(self, phasor: Phasor) -> NDArray[np.bool_]:
        """Return which pixels lie inside: a ray from them crosses an odd number of sides."""
        one, corners = on_host(phasor).select(), np.asarray(self.corners).tolist()
        inside = np.zeros(one.g.shape, bool)
        for (g0, s0), (g1, s1) in zip(corners, corners[1:] + corners[:1], strict=True):
            if s0 != s1:
                crossing = g0 + (one.s - s0) * ((g1 - g0) / (s1 - s0))
                inside ^= ((one.s < s0) != (one.s < s1)) & (one.g < crossing)
        return inside


def cursor_labels(phasor: Phasor, cursors: Sequence[Circle | Polygon]) -> NDArray[np.int32]:
    """Label each pixel by the first cursor that holds it, from 1, and the others 0.

    Examples
    --------
    >>> pixels = Phasor([1, 1, 1], [0.2, 0.8, 0.5], [0.4, 0.4, 0.1])
    >>> cursor_labels(pixels, [Circle(0.8, 0.4, 0.1), Circle(0.2, 0.4, 0.1)])
    array([2, 1, 0], dtype=int32)
    """
    phasor = on_host(phasor)
    labels = np.zeros(phasor.intensity.shape, np.int32)
    for label in range(len(cursors), 0, -1):
        labels[cursors[label - 1].contains(phasor)] = label
    return labels


def compare_cursors(parts: Segmentation, cursors: Sequence[Circle | Polygon]) -> DataFrame:
    """Compare a manual choice with the clusters, on the same filtered foreground.

    There is a row for each cursor, with the columns of `Segmentation.table`, the `cluster` that
    agrees best with it (0 for none) and their `jaccard` index.

    Examples
    --------
    >>> from flimfast.phasors import segment
    >>> g = np.repeat([[0.3] * 20 + [0.8] * 20], 40, axis=0)
    >>> parts = segment(Phasor(np.full((40, 40), 100), g, np.full((40, 40), 0.4)))
    >>> compare_cursors(parts, [Circle(0.3, 0.4, 0.1)])[["area", "cluster", "jaccard"]]
       area  cluster  jaccard
    0   800        2      1.0
    """
    import pandas as pd

    labels = cursor_labels(parts.phasor, cursors)
    index = np.zeros((len(cursors), len(parts.model.centres) + 1))
    found = pairwise_jaccard(labels, parts.labels)[0]
    index[: len(found), 1 : found.shape[1] + 1] = found
    columns = describe_labels(parts.phasor, labels, len(cursors))
    return pd.DataFrame(columns | {"cluster": index.argmax(axis=1), "jaccard": index.max(axis=1)})
