"""From recordings to the rows of a feature table, alike for training and for prediction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from flimfast.backend.devices import Device
from flimfast.backend.pool import pool_decays, pool_groups
from flimfast.decay.recording import Recording
from flimfast.errors import InputError
from flimfast.regression.columns import Floats
from flimfast.regression.features import MIN_BINS, pool_regions

if TYPE_CHECKING:
    from numpy.typing import NDArray

_SHORTFALL = 0.01  # the paper's own curves differ by 0.4% in length


@dataclass(frozen=True)
class SummedDecays:
    """The decays of one channel of one file, and the region of each: empty for the whole file."""

    decays: Floats
    regions: list[str]


def sum_recording(device: Device, recording: Recording, cells: NDArray[Any] | None) -> SummedDecays:
    """Sum one channel to a decay, or to one for each cell, kept frame or curve of a table."""
    counts, dims = recording.counts, recording.dims
    if recording.metadata.get("domain") == "frequency":
        raise InputError("It holds phase steps, not decays. Use `flimfast segment`.")
    if counts.shape[-1] < MIN_BINS:
        raise InputError(f"It has {counts.shape[-1]} time bins, and features need {MIN_BINS}.")
    kept = dims[0] in "TN"
    series = counts if kept else counts[None]
    names = _series_names(recording) if kept else [""]
    if cells is not None:
        pooled = [pool_regions(device, item, _cover(cells, item)) for item in series]
        regions = [f"{name} {n}".strip() for name in names for n in pooled[0][0]]
        decays = np.concatenate([sums for _, sums in pooled])
        if not regions:
            raise InputError("Its label image has no cell: every pixel is 0.")
    else:
        decays = pool_groups(device, series) if kept else pool_decays(device, counts)
        regions = names
    if not (decays > 0).any():
        raise InputError("It holds no photons.")
    return SummedDecays(decays, regions)


def _series_names(recording: Recording) -> list[str]:
    count = len(recording.counts)
    if recording.dims[0] == "T":
        return [f"frame {number}" for number in range(count)]
    names = list(map(str, recording.metadata.get("names", ())))
    return names if len(set(names)) == count else [str(n) for n in range(1, count + 1)]


def _cover(cells: NDArray[Any], counts: NDArray[Any]) -> NDArray[Any]:
    """Let one label image serve every plane of a stack."""
    shape = counts.shape[:-1]
    return np.broadcast_to(cells, shape) if shape[-cells.ndim :] == cells.shape else cells


def to_length(decays: Sequence[Floats], bins: int) -> Floats:
    """Join stacks of decays, cut to one length. A few missing bins repeat the end's level."""
    parts = []
    for stack in decays:
        missing = bins - stack.shape[1]
        if missing > max(2, _SHORTFALL * bins):
            raise InputError(
                f"It has {stack.shape[1]} time bins, but the model was trained on {bins}. Record "
                "with the same settings, or train another model."
            )
        if missing > 0:
            stack = np.pad(stack, ((0, 0), (0, missing)), "mean", stat_length=MIN_BINS // 2)
        parts.append(stack[:, :bins])
    return np.concatenate(parts)
