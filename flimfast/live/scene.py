"""A single-pixel scene, reconstructed while its patterns are shown."""

from __future__ import annotations

import threading
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flimfast.backend.arrays import as_numbers, to_host
from flimfast.errors import InputError
from flimfast.singlepixel import Reconstruction, ReconstructPlan


class LiveScene:
    """The latest measurement of each pattern, and the best image from those so far.

    After the last pattern the sequence starts again, and each new measurement replaces the old
    one. One thread may add patterns while another asks for images.

    Parameters
    ----------
    plan
        It gives the patterns, the gates and the method.
    shape
        Axes before the patterns, such as (16,) for a detector with 16 wavelengths.

    Examples
    --------
    >>> from flimfast.singlepixel import Patterns
    >>> plan = ReconstructPlan(None, Patterns.by_frequency(2), 1, method="direct", signed=True)
    >>> live = LiveScene(plan)
    >>> live.add([[10], [-2]])
    >>> live.image().intensity
    array([[2., 3.],
           [2., 3.]], dtype=float32)
    """

    def __init__(self, plan: ReconstructPlan, shape: tuple[int, ...] = ()) -> None:
        if not isinstance(plan, ReconstructPlan):
            raise InputError(f"plan must be a ReconstructPlan, not {type(plan).__name__}.")
        if not isinstance(shape, tuple) or not all(
            isinstance(n, Integral) and n > 0 for n in shape
        ):
            raise InputError(f"shape must be a tuple of whole numbers from 1 up, not {shape!r}.")
        self.plan, self.shape = plan, shape
        self._record = (plan.bins,) if plan.signed else (2, plan.bins)
        self._counts = np.zeros((*shape, plan.patterns.count, *self._record), np.float32)
        self._snapshot = np.empty_like(self._counts)
        self._adding, self._reading = threading.Lock(), threading.Lock()
        self.clear()

    @property
    def measured(self) -> int:
        """How many of the patterns have a measurement."""
        return int(np.count_nonzero(self._arrived))

    def clear(self) -> None:
        """Forget all measurements, and expect the first pattern next."""
        with self._adding:
            self._arrived = np.zeros(self.plan.patterns.count, bool)
            self._next = 0

    def add(self, counts: ArrayLike, first: int | None = None) -> None:
        """Take the measurement of one pattern, or of several in a row.

        Parameters
        ----------
        counts
            ``(*shape, 2, bins)`` or ``(*shape, patterns, 2, bins)``. A signed plan takes no axis
            of 2, and a plan of one gate needs none for time.
        first
            The place of the first of them among the plan's patterns. By default they follow the
            last one added.
        """
        records, count = self._as_records(counts), self.plan.patterns.count
        if first is not None and not (isinstance(first, Integral) and 0 <= first < count):
            raise InputError(f"first must be a place from 0 to {count - 1}, not {first!r}.")
        batch: Any = (slice(None),) * len(self.shape)
        with self._adding:
            start = self._next if first is None else int(first)
            stop = start + records.shape[len(batch)]
            places = np.arange(start, stop)[-count:] % count
            self._counts[*batch, places] = records[*batch, -count:]
            self._arrived[places] = True
            self._next = stop % count

    def image(self, out: Reconstruction | None = None) -> Reconstruction:
        """Return the reconstruction from the patterns so far. `out` is as for the plan."""
        with self._reading:
            with self._adding:
                self._snapshot[...] = self._counts
                arrived = self._arrived.copy()
            if not arrived.any():
                raise InputError("No pattern has arrived yet. Wait until `measured` is 1 or more.")
            return self.plan(self._snapshot, out, measured=arrived)

    def _as_records(self, counts: ArrayLike) -> NDArray[Any]:
        given = to_host(as_numbers(counts, "counts", 0))
        axes = len(self.shape)
        for records in (given, given[..., None]):
            if records.shape == (*self.shape, *self._record):
                return np.expand_dims(records, axes)
            if records.shape[:axes] == self.shape and records.shape[axes + 1 :] == self._record:
                return records
        raise InputError(
            f"One pattern's counts have the shape {(*self.shape, *self._record)}, and several have "
            f"an axis more. These have {given.shape}."
        )
