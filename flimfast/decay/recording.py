"""Photon counts together with what the instrument recorded about them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from flimfast.decay.timing import Timing


@dataclass(frozen=True, eq=False)
class Recording:
    """Decay histograms, with time as the last axis.

    Attributes
    ----------
    counts
        Photon counts. There is no frame or channel axis of length one.
    dims
        One letter for each axis: T frame, C channel, Z, Y, X, and H for the histogram's bins.
    timing
        Bin width and period in ns.
    channels
        The instrument's numbers of the channels along C, or of the only channel.
    metadata
        Further facts from the file.
    """

    counts: NDArray[Any]
    dims: tuple[str, ...]
    timing: Timing
    channels: tuple[int, ...] = (0,)
    metadata: Mapping[str, Any] = field(default_factory=dict)
