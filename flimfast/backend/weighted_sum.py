"""Weighted sums over bins, for phasors and for projections on a few temporal components."""

from __future__ import annotations

import math

import numpy as np

from flimfast.backend import _core
from flimfast.backend.arrays import DTYPES, Array, as_numbers
from flimfast.backend.devices import Device, Launch
from flimfast.backend.operands import CUDA_TYPES, ceil_div, runs_are_aligned, source_and_output
from flimfast.errors import InputError

_TEAM_ROWS, _BLOCK_TEAMS = 4, 16


class WeightedSum:
    """``sums[..., k] = counts[..., :] @ weights[k]`` in float32, with the weights on the device.

    With weights of shape (groups, k, bins), ``counts[g]`` is weighed by ``weights[g]``.
    """

    def __init__(self, device: Device, weights: Array) -> None:
        weights = as_numbers(weights, "weights", 2)
        if weights.ndim > 3:
            raise InputError(
                f"weights must be (k, bins) or (groups, k, bins), not {weights.shape}."
            )
        self.device = device
        self.weights = device.table(weights.astype(np.float32, copy=False))

    def __call__(self, counts: Array, out: Array = None) -> Array:
        *groups, sums, bins = self.weights.shape
        counts = as_numbers(counts, "counts", 1 + len(groups))
        if counts.shape[-1] != bins:
            raise InputError(f"counts must have {bins} bins, but has the shape {counts.shape}.")
        if groups and len(counts) != groups[0]:
            raise InputError(f"There are weights for {groups[0]} groups, not {len(counts)}.")
        if out is counts:
            counts = counts.copy()
        counts, out = source_and_output(counts, (*counts.shape[:-1], sums), out)
        group_rows = math.prod(counts.shape[len(groups) : -1])

        def work(rows: Array, results: Array, place: range) -> None:
            args = _core.WeightedSumArgs()
            args.counts, args.weights, args.out = rows, self.weights, results
            args.rows, args.first_row, args.group_rows = len(rows), place.start, group_rows
            args.bins, args.sums, args.dtype = bins, sums, DTYPES.index(rows.dtype)
            if self.device.cuda:
                self.device.launch(self._launch(rows, place.start, group_rows), args)
            else:
                _core.weighted_sum(args, self.device.cpu)

        self.device.map_rows(work, counts, [out], beside=[range(math.prod(counts.shape[:-1]))])
        return out

    def _launch(self, rows: Array, first_row: int, group_rows: int) -> Launch:
        def team_of(row: int) -> int:
            group, inside = divmod(row, group_rows)
            return group * ceil_div(group_rows, _TEAM_ROWS) + inside // _TEAM_ROWS

        teams = team_of(first_row + len(rows) - 1) - team_of(first_row) + 1
        sums, bins = self.weights.shape[-2:]
        run = min(8, 16 // rows.itemsize)
        if not runs_are_aligned(run, bins, rows, self.weights):
            run = 1
        at_once = 5 if run > 1 and ceil_div(sums, 5) < ceil_div(sums, 3) else 3
        entry = f"weighted_sum<{CUDA_TYPES[rows.dtype]}, {run}, {at_once}>"
        return Launch("weighted_sum.cu", entry, ceil_div(teams, _BLOCK_TEAMS), 8 * _BLOCK_TEAMS)


def weighted_sum(device: Device, counts: Array, weights: Array, out: Array = None) -> Array:
    """Return the (..., k) sums of (..., bins) counts under (k, bins) weights. See `WeightedSum`."""
    return WeightedSum(device, weights)(counts, out)
