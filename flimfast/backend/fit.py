"""The per-pixel Levenberg-Marquardt kernel, on either device."""

from __future__ import annotations

import math
from collections.abc import Mapping
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flimfast.backend import _core
from flimfast.backend.arrays import (
    DTYPES,
    Array,
    array_module,
    as_numbers,
    check_output,
    checked_counts,
    on_gpu,
)
from flimfast.backend.devices import Device, Launch, select_device
from flimfast.backend.operands import ceil_div
from flimfast.errors import InputError

ESTIMATORS = ("poisson", "neyman", "weighted")
MOST_BINNING = 64  # kMostBinning in kernels/fit_args.h
_THREADS = 128  # kFitThreads in kernels/fit.cu
_WORKSPACE_BYTES = 256 << 20

Layout = dict[str, tuple[tuple[int, ...], Any]]


class Status(IntEnum):
    """How a pixel's fit ended. From `NOT_CONVERGED` on, its lifetimes are NaN."""

    OK = 0
    AT_BOUND = 1
    NOT_CONVERGED = 2
    TOO_FEW_PHOTONS = 3
    NO_DECAY = 4
    SATURATED = 5
    NOT_FINITE = 6
    NEGATIVE = 7
    MASKED = 8


class FitKernel:
    """The tables of one fit, made once, and the call that fits counts with them.

    Times are in ns. `irf`, `shift`, `fitted`, `lifetimes`, `shares` and `lifetime_bounds` may have
    a leading axis of groups. The counts then begin with that axis, and each group has its tables.

    Parameters
    ----------
    irf
        The response on the data's bins, at any scale. With `tail`, only its length matters.
    shift
        How much later than `irf` the response is.
    estimator
        A bin's variance is its model ("poisson"), its count ("neyman") or ``1 / weights``.
    fitted
        The bins that take part.
    lifetimes, shares
        Starting lifetimes (NaN: from each pixel's phase) and shares of the photons.
    lifetime_bounds, background_bounds
        Lower and upper bounds, for each component and in counts per bin. Equal bounds fix a value.
    scatter, blank
        Add the response itself, or this curve, with an amplitude of its own.
    tail
        Start the exponentials at the first fitted bin.
    precise
        Compute in float64. Four components always are.
    """

    def __init__(
        self,
        device: Device,
        irf: ArrayLike,
        bin_width: float,
        period: float | None = None,
        *,
        shift: ArrayLike = 0.0,
        components: int = 1,
        estimator: str = "poisson",
        weights: ArrayLike | None = None,
        fitted: ArrayLike | None = None,
        lifetimes: ArrayLike | None = None,
        shares: ArrayLike | None = None,
        lifetime_bounds: ArrayLike | None = None,
        background_bounds: ArrayLike | None = None,
        scatter: bool = False,
        blank: ArrayLike | None = None,
        min_photons: float = 10,
        tail: bool = False,
        precise: bool = False,
    ) -> None:
        if estimator not in ESTIMATORS:
            raise InputError(f"estimator must be one of {ESTIMATORS}, not {estimator!r}.")
        if not isinstance(components, int | np.integer) or not 1 <= components <= 4:
            raise InputError(f"components must be 1, 2, 3 or 4, not {components!r}.")
        self.device, self.components, self.estimator = device, int(components), estimator
        self.bins: int = as_numbers(irf, "irf").shape[-1]
        self.groups: int | None = None
        self.precise = precise or components > 3
        bins, each = (self.bins,), (self.components,)
        arrays = {
            "weights": self._setting("weights", weights, bins, grouped=False),
            "blank": self._setting("blank", blank, bins, grouped=False),
            "background_bounds": self._setting("background", background_bounds, (2,), False),
            "irf": self._setting("irf", irf, bins),
            "shift": self._setting("shift", shift, ()),
            "fitted": self._setting("fitted", fitted, bins, dtype=np.bool_),
            "lifetimes": self._setting("lifetimes", lifetimes, each),
            "shares": self._setting("shares", shares, each),
            "lifetime_bounds": self._setting("bounds", lifetime_bounds, (*each, 2)),
        }
        model = self.bins, bin_width, period or 0.0, self.components, ESTIMATORS.index(estimator)
        options = min_photons, scatter, tail, precise, 1 if self.groups is None else self.groups
        try:
            self._tables = _core.FitTables(*model, *options, arrays)
        except ValueError as error:
            raise InputError(str(error)) from None
        self._args: dict[object, Any] = {}
        self._linear_terms = 2 if scatter or blank is not None else 0
        self._terms = ["scatter"] * bool(scatter) + ["blank"] * (blank is not None)

    @cached_property
    def _maps(self) -> Layout:
        each = dict.fromkeys(("lifetimes", "lifetime_errors", "fractions"), (self.components,))
        single = "mean_lifetime", "intensity_weighted_lifetime", "intensity", "background", "chi2"
        axes = each | dict.fromkeys((*single, "status", *self._terms), ())
        return {name: (axes[name], DTYPES[0 if name == "status" else 3]) for name in axes}

    def _setting(
        self,
        name: str,
        values: ArrayLike | None,
        shape: tuple[int, ...],
        grouped: bool = True,
        dtype: Any = np.float64,
    ) -> NDArray[Any] | None:
        if values is None:
            return None
        array: NDArray[Any] = np.asarray(values, dtype, order="C")
        if grouped and array.ndim == len(shape) + 1 and self.groups in (None, len(array)):
            self.groups, shape = len(array), (len(array), *shape)
        if array.shape != shape:
            raise InputError(f"{name} must have the shape {shape}, not {array.shape}.")
        return array

    def _layout(self, details: bool, curves: bool) -> Layout:
        layout = dict(self._maps)
        if details:
            size = 2 * self.components + 1 + self._linear_terms
            ranks = {"deviance": 0, "parameters": 1, "gradient": 1, "information": 2}
            layout |= {name: ((size,) * rank, np.float64) for name, rank in ranks.items()}
        if curves:
            layout |= dict.fromkeys(("curves", "residuals"), ((self.bins,), np.float32))
        return layout

    def allocate(
        self,
        shape: tuple[int, ...],
        like: Array = None,
        details: bool = False,
        curves: bool = False,
    ) -> dict[str, Array]:
        """Return empty maps for a batch of this shape, where `like` lies."""
        empty = array_module(like).empty
        layout = self._layout(details, curves)
        return {name: empty((*shape, *axes), dtype) for name, (axes, dtype) in layout.items()}

    def decays(self, lifetimes: ArrayLike) -> NDArray[np.float64]:
        """Return the first group's model of one photon a period, for each of these lifetimes."""
        try:
            curves: NDArray[np.float64] = self._tables.decays(np.ravel(lifetimes))
        except ValueError as error:
            raise InputError(str(error)) from None
        return curves.reshape(*np.shape(lifetimes), self.bins)

    def solve(self, decay: ArrayLike) -> dict[str, NDArray[Any]]:
        """Fit one decay with each group's tables, on the CPU and at a small cost for each call.

        Returns the `deviance`, `parameters` and `curves` of `__call__`, with a row for each group.
        """
        groups, size = self.groups or 1, 2 * self.components + 1 + self._linear_terms
        counts = np.empty((groups, self.bins), np.float32)
        counts[:] = decay
        maps: dict[str, NDArray[Any]] = {
            "deviance": np.empty(groups),
            "parameters": np.empty((groups, size)),
            "curves": np.empty_like(counts),
        }
        args = self._tables.args()
        args.deviance, args.parameters, args.curves = maps.values()
        args.counts, args.dtype = counts, DTYPES.index(counts.dtype)
        args.pixels, args.group_pixels = groups, 1
        _core.run_fit(args, self.device.cpu)
        return maps

    def __call__(
        self,
        counts: Array,
        out: Mapping[str, Array] | None = None,
        mask: Array = None,
        binning: int = 0,
        details: bool = False,
        curves: bool = False,
    ) -> dict[str, Array]:
        """Fit each decay where `mask` is true, summed with its neighbours up to `binning` away.

        Returns the maps by name. `curves` adds the fitted `curves` and their `residuals`.
        `details` adds the `deviance`, the `parameters` (each component's photons, each
        ln(lifetime / ns), background, scatter and blank), and the log-likelihood's `gradient` and
        `information` for them.

        Negative counts under the Poisson estimator raise `InputError`. In a CuPy array they only
        get their status, because looking would make the caller's stream wait.
        """
        counts = checked_counts(counts, self.bins)
        shape = counts.shape[:-1]
        self._check(counts, binning)
        device = self.device
        if on_gpu(counts) and device.xp is np:
            device = select_device(counts, threads=device.threads)
        if out is None:
            maps = self.allocate(shape, counts, details, curves)
        else:
            maps = {}
            for name, (axes, dtype) in self._layout(details, curves).items():
                check_output(out.get(name), (*shape, *axes), dtype, counts, f"out.{name}")
                maps[name] = out[name]
        if mask is not None:
            mask = array_module(counts).asarray(as_numbers(mask, "mask", 0), np.bool_, order="C")
            if mask.shape != shape:
                raise InputError(f"The mask has the shape {mask.shape}, and the image {shape}.")

        pixels = math.prod(shape)
        args = self._args_on(device).copy()
        if self.groups:
            args.group_pixels = pixels // self.groups
        halo = 0
        if binning:
            args.binning, (args.height, args.width) = binning, shape[-2:]
            halo = binning * (shape[-1] + 1)

        def work(rows: Array, *arrays: Array) -> None:
            *outputs, args.mask, place = arrays
            for name, output in zip(maps, outputs, strict=True):
                setattr(args, name, output)
            args.counts, args.dtype, args.pixels = rows, DTYPES.index(rows.dtype), len(place)
            args.first_pixel, args.first_row = place.start, min(place.start, halo)
            if device.cuda:
                self._launch(device, args, len(place))
            else:
                _core.run_fit(args, device.cpu)

        beside = mask, range(pixels)
        device.map_rows(work, counts, [*maps.values()], beside=beside, dtypes=DTYPES, halo=halo)
        signed = counts.dtype.kind in "if" and self.estimator == "poisson"
        if signed and not on_gpu(counts) and (maps["status"] == Status.NEGATIVE.value).any():
            raise InputError(
                "Some counts are negative, which Poisson counts cannot be. Fit the raw counts, as "
                "the fit finds the background itself, or use estimator='lsq'."
            )
        return maps

    def _check(self, counts: Array, binning: int) -> None:
        if self.groups is not None and counts.shape[:-1][:1] != (self.groups,):
            raise InputError(f"The counts must begin with an axis of {self.groups} groups.")
        if not isinstance(binning, int | np.integer) or not 0 <= binning <= MOST_BINNING:
            raise InputError(f"binning must be a radius of 0 to {MOST_BINNING}, not {binning!r}.")
        if binning and counts.ndim < 3:
            raise InputError(f"Binning needs an image, but the counts are {counts.shape}.")

    def _args_on(self, device: Device) -> Any:
        key = getattr(device, "ordinal", device.name)
        if key not in self._args:
            args = self._tables.args()
            if device.cuda:
                args.groups, args.runs, args.table = map(device.table, self._tables.copies())
            self._args[key] = args
        return self._args[key]

    def _launch(self, device: Device, args: Any, pixels: int) -> None:
        scalar, size = ("double", 8) if self.precise else ("float", 4)
        block_bytes = _THREADS * self.bins * size
        most = min(8 * device.multiprocessors, max(1, _WORKSPACE_BYTES // block_bytes))
        blocks = min(ceil_div(pixels, _THREADS), most)
        args.workspace = device.xp.empty(blocks * block_bytes, np.uint8)
        entry = f"fit<{scalar}, {self.components}, {self._linear_terms}>"
        device.launch(Launch("fit.cu", entry, blocks, _THREADS), args)


def response_table(irf: ArrayLike, shift: float, period: float | None) -> NDArray[np.float64]:
    """Return the IRF with unit area, moved `shift` bins later, with a period in bins or None."""
    if period is not None and not period >= 1:
        raise InputError("The period must be no shorter than a bin.")
    try:
        table: NDArray[np.float64] = _core.response_table(irf, shift, period or 0.0)
    except ValueError as error:
        raise InputError(str(error)) from None
    return table


def model_decays(
    irf: ArrayLike, bin_width: float, period: float | None, lifetimes: ArrayLike, shift: float = 0.0
) -> NDArray[np.float64]:
    """Return the fit's model of one photon a period for each lifetime, with times in ns."""
    return FitKernel(Device(1), irf, bin_width, period, shift=shift, precise=True).decays(lifetimes)
