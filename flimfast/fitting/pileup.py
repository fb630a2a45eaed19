"""Correction for the photons that a detector missed because it had already fired."""

from __future__ import annotations

import numpy as np

from flimfast.backend.arrays import Array, array_module, as_numbers
from flimfast.errors import InputError


def correct_pileup(counts: Array, pulses: float) -> Array:
    """Return the counts that a detector able to count several photons a pulse would have seen.

    Only the first photon after a pulse is timed, so bin ``i`` was open for
    ``open = pulses - counts[:i].sum()`` pulses, and ``-pulses * log(1 - counts[i] / open)``
    photons arrived in it (Coates's correction). ``pulses`` is the number for one decay. A decay
    that was clipped at the top of its integer type becomes NaN.

    Examples
    --------
    >>> correct_pileup([100, 90, 81], pulses=1000).round(1)
    array([105.4, 105.4, 105.4], dtype=float32)
    """
    counts = as_numbers(counts, "counts")
    xp = array_module(counts)
    share = counts.astype(np.float32)
    share *= np.float32(1 / pulses)
    if counts.dtype.kind == "u" and counts.size and counts.max() == np.iinfo(counts.dtype).max:
        share[counts.max(axis=-1) == counts.max()] = np.nan
    closed = xp.cumsum(share, axis=-1)
    if closed.size and bool((xp.isfinite(closed[..., -1]) & (closed[..., -1] >= 1)).any()):
        raise InputError(
            f"A decay has as many photons as the {pulses:g} pulses given. pulses is the number "
            "of laser pulses that went into one pixel, over all frames."
        )
    with np.errstate(invalid="ignore", divide="ignore"):
        # -log(1 - n / open) = log(1 + n / open_after)
        xp.subtract(1, closed, out=closed)
        share /= closed
        xp.log1p(share, out=share)
    share *= np.float32(pulses)
    return share
