"""Lifetime fits of every decay in an array."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from flimfast.backend.arrays import Array, array_module, as_numbers, checked_counts, on_gpu, to_host
from flimfast.backend.devices import Device, select_device
from flimfast.backend.fit import Status
from flimfast.backend.pool import pool_decays
from flimfast.decay.irf import IrfLike, blank_curve, finer_irf
from flimfast.decay.recording import checked_bins, counts_and_timing
from flimfast.decay.shape import Curve, find_rise
from flimfast.decay.timing import Timing
from flimfast.decay.window import valid_bins
from flimfast.errors import InputError
from flimfast.fitting.blocks import blocks, tile_labels
from flimfast.fitting.calibration import Calibration, response_of, search_pooled
from flimfast.fitting.longlived import longer_tail, longest_lived, sample_pixels
from flimfast.fitting.model import Model
from flimfast.fitting.options import FitOptions
from flimfast.fitting.pileup import correct_pileup
from flimfast.fitting.result import Fit
from flimfast.fitting.runner import Runner
from flimfast.fitting.shared import Patches, SharedLifetimes, fit_shared, patches_for_each


class FitPlan:
    """A fit that is set up once and then called on each frame.

    The arguments are those of `fit`. A plan looks for the shift, the valid bins and a missing
    IRF or period only in `calibrate`. Until then it takes the IRF and ``shift`` as given and
    fits all bins. Several threads may call one plan at a time.

    Examples
    --------
    >>> from flimfast.decay.simulate import gaussian_decays, gaussian_irf
    >>> timing = Timing(12.5 / 256, period=12.5)
    >>> plan = FitPlan(timing, bins=256, irf=gaussian_irf(timing, 256))
    >>> frame = 1000 * gaussian_decays([0.5, 2.0], timing, 256)
    >>> maps = plan.allocate(frame.shape[:-1])
    >>> plan(frame, out=maps).mean_lifetime.round(2)
    array([0.5, 2. ], dtype=float32)
    """

    def __init__(
        self,
        timing: Timing,
        bins: int,
        irf: IrfLike | None = None,
        components: int = 1,
        estimator: str = "poisson",
        *,
        device: str | Device | None = None,
        threads: int | None = None,
        **options: Any,
    ) -> None:
        self.timing, self.bins = timing, checked_bins(timing, bins, "fit")
        self.options = FitOptions.checked(components=components, estimator=estimator, **options)
        if irf is None and self.options.shift:
            raise InputError("shift moves the IRF, so it needs one. An estimate has no shift.")
        self.device = select_device(None, device, threads)
        channel, blank = self.options.channel, self.options.blank
        self._irf, self._source = response_of(irf, timing, self.bins, channel)
        self._fine = finer_irf(irf, timing, self.bins, channel)
        self._blank = None if blank is None else blank_curve(blank, timing, self.bins, channel)
        self._chosen = self.options.chosen_bins(timing, self.bins)
        self._runner: Runner | None = None

    @property
    def calibration(self) -> Calibration:
        """The response, shift, period and bins that calls use."""
        return self._ready().calibration

    @property
    def model(self) -> Model:
        """The options together with the calibration."""
        return self._ready().model

    @property
    def shared(self) -> SharedLifetimes | None:
        """The lifetimes of a global fit, with their errors."""
        return self._ready().shared

    def calibrate(self, counts: Array, mask: Array = None) -> Calibration:
        """Find what the decays share from these counts, and keep it for later calls."""
        patches = self.patches(counts, mask, patches_for_each(1) if self.options.shared else 1)
        self.adopt(patches.model, fit_shared([patches]) if self.options.shared else None)
        return self.calibration

    def patches(self, counts: Array, mask: Array = None, most: int = 1) -> Patches:
        """Pool ``counts`` into patches and calibrate on their sum, leaving the plan as it is."""
        counts, mask = self._checked(counts, mask)
        shape = counts.shape[:-1]
        most = max(min(most, (1 << 20) // self.bins, math.prod(shape)), 1)
        if most == 1 and mask is None:
            decays, sizes = self.pool(counts), np.array([math.prod(shape)])
        else:
            decays, sizes = np.zeros((most, self.bins)), np.zeros(most, np.int64)
            for band, labels in tile_labels(shape, most):
                if mask is not None:
                    labels = np.where(to_host(mask[band]), labels, -1)
                decays += self.pool(counts[band], labels, most)
                sizes += np.bincount(labels.ravel() + 1, minlength=most + 1)[1:]
        decays, sizes = decays[sizes > 0], sizes[sizes > 0]
        found = self._search(decays.sum(axis=0), self._irf)
        if self._irf is None and found.components > 1 and math.prod(shape) > 1:
            found = self._with_tail(found, sample_pixels(counts, mask))
        model = Model(self.options, found, self._blank, int(sizes.sum()))
        even = len(sizes) and sizes.min() == sizes.max()
        return Patches(model, decays, float(sizes[0]) if even else None)

    def adopt(self, model: Model, shared: SharedLifetimes | None = None) -> None:
        """Use the model of some `patches`, with the lifetimes that a global fit found."""
        self._runner = Runner(model, self.device, shared)

    def pool(self, counts: Array, labels: Array = None, regions: int = 1) -> Curve:
        """Return the summed decay of each label, corrected for pile-up if the plan does that."""
        # Summing host data where they lie is quicker than sending them to a GPU twice.
        device = select_device(counts, threads=self.device.threads)
        pulses = self.options.pulses
        if pulses is None:
            return pool_decays(device, counts, labels, regions, skip_saturated=True)
        decays = np.zeros((regions, self.bins))
        for block in blocks(counts.shape):
            part = None if labels is None else labels[block.own]
            decays += pool_decays(device, correct_pileup(counts[block.own], pulses), part, regions)
        return decays

    def allocate(self, shape: tuple[int, ...], like: Array = None) -> Fit:
        """Return an empty result to pass as ``out``, on the device of the array ``like``."""
        runner = self._ready()
        maps = runner.allocate(tuple(shape), like)
        return Fit(**maps, calibration=runner.calibration, notes=runner.notes)

    def __call__(self, counts: Array, out: Fit | None = None, mask: Array = None) -> Fit:
        """Fit each decay where ``mask`` is true. ``out`` is a result whose arrays to fill."""
        counts, mask = self._checked(counts, mask)
        runner = self._ready()
        if out is None:
            out = self.allocate(counts.shape[:-1], counts)
        elif not isinstance(out, Fit):
            raise InputError("out must be an earlier Fit, or one from plan.allocate(shape).")
        runner.fill(out.maps, counts, mask)
        if out.calibration is runner.calibration and out.notes is runner.notes:
            return out
        return replace(out, calibration=runner.calibration, notes=runner.notes)

    def _ready(self) -> Runner:
        if self._runner is not None:
            return self._runner
        options = self.options
        has_start = options.fit_range is not None and options.fit_range[0] is not None
        if options.shared or (self._irf is None and not (options.tail and has_start)):
            missing = "shared lifetimes" if options.shared else "IRF"
            raise InputError(f"This plan has no {missing} yet. Call plan.calibrate(counts) first.")
        irf = np.full(self.bins, 1 / self.bins) if self._irf is None else self._irf
        given = Calibration.as_given(self.timing, irf, self._source, options.shift)
        self._runner = Runner(
            Model(options, replace(given, fine=self._fine), self._blank), self.device
        )
        return self._runner

    def _with_tail(self, found: Calibration, decays: Array) -> Calibration:
        """Take the response of the longest-lived decays, if it has more tail and suits the rest."""
        chosen = longest_lived(decays, found)
        if chosen is None:
            return found
        own = self._search(self.pool(chosen)[0], None)
        if not longer_tail(own.irf, found.irf):
            return found
        tailed = self._search(found.decay, own.irf)
        if tailed.chi2 < 2 * max(found.chi2, 1):
            return tailed
        # Made from fewer photons, it may fit the rest a little worse and still be the better one.
        rival = self._search(own.decay, found.irf)
        return tailed if tailed.chi2 - found.chi2 < rival.chi2 - own.chi2 else found

    def _search(self, decay: Curve, irf: Curve | None) -> Calibration:
        options, (in_range, allowed) = self.options, self._chosen
        valid = valid_bins(decay, self.timing)
        # The rising edge is what shows the shift, even where the fit itself starts later.
        first = int(valid.argmax())
        rise = np.arange(self.bins) >= first + find_rise(decay[first:] * valid[first:]).foot
        rise[int(in_range.argmax()) :] = False
        fitted = valid & allowed & (in_range | rise)
        if not fitted.any():
            raise InputError("The fit range holds no bin that was recorded. Widen it.")
        terms = {"scatter": options.scatter, "blank": self._blank}
        poisson = options.estimator != "lsq" or bool(decay.min() >= 0)
        return search_pooled(
            decay,
            self.timing,
            irf,
            self._source,
            options.shift if self._irf is not None else None,
            fitted,
            poisson,
            terms,
            options.components,
            self._fine,
        )

    def _checked(self, counts: Array, mask: Array) -> tuple[Array, Array]:
        counts = checked_counts(counts, self.bins)
        if mask is None:
            return counts, None
        xp, mask = array_module(counts), as_numbers(mask, "mask", 0)
        mask = xp.asarray(mask if on_gpu(counts) else to_host(mask))
        if mask.shape != counts.shape[:-1][counts.ndim - 1 - mask.ndim :]:
            raise InputError(f"The mask has the shape {mask.shape}, the image {counts.shape[:-1]}.")
        return counts, xp.broadcast_to(mask if mask.dtype == bool else mask > 0, counts.shape[:-1])


def plan_for(
    counts: Array, timing: Timing | None, *model: Any, **options: Any
) -> tuple[FitPlan, Array]:
    """Return the plan for an array or a `Recording`, and its counts."""
    counts, timing, brought = counts_and_timing(counts, timing)
    options = brought | options
    device = select_device(counts, options.pop("device", None), options.pop("threads", None))
    return FitPlan(timing, counts.shape[-1], *model, device=device, **options), counts


def fit(
    counts: Array,
    timing: Timing | None = None,
    irf: IrfLike | None = None,
    components: int = 1,
    estimator: str = "poisson",
    *,
    mask: Array = None,
    device: str | Device | None = None,
    threads: int | None = None,
    **options: Any,
) -> Fit:
    """Fit exponential decays, convolved with the instrument's response, to each pixel.

    The model is ``background + sum(a[k] * exp(-t / tau[k]))`` convolved with the IRF, summed
    over earlier pulses and integrated over each bin. The IRF's shift and the valid bins are
    found once, from the pooled decay.

    Parameters
    ----------
    counts
        ``(..., bins)`` photon counts as a NumPy or CuPy array, or a `Recording` of one channel.
    timing
        Bin width and period in ns. A `Recording` brings its own.
    irf
        An array on the data's bins, a `Recording`, a `Reference`, or None to estimate it.
    components
        1 to 4.
    estimator
        "poisson" maximises the likelihood. "lsq" is least squares weighted by the pooled decay's
        model, and takes negative counts. "neyman" weights by each bin's own count, as older
        programs do, which biases dim pixels.
    mask
        Calibrate on, and fit, only the pixels where this is true or positive.
    device, threads
        "cpu" or "cuda", by default where the counts are; and the CPU threads, by default all.
    **options
        See `FitOptions`: shift, tail, fit_range, exclude, lifetimes, bounds, background, shared,
        scatter, blank, binning, min_photons, pulses, curves and channel.

    Examples
    --------
    >>> from flimfast.decay.simulate import gaussian_decays, gaussian_irf
    >>> timing = Timing(12.5 / 256, period=12.5)
    >>> counts = 1000 * gaussian_decays([1.0, 4.0], timing, 256, centre=1.2) + 2
    >>> result = fit(counts, timing, irf=gaussian_irf(timing, 256, centre=1.0))
    >>> result.mean_lifetime.round(2), round(result.calibration.shift, 2)
    (array([1., 4.], dtype=float32), 0.2)
    """
    plan, counts = plan_for(
        counts, timing, irf, components, estimator, device=device, threads=threads, **options
    )
    plan.calibrate(counts, mask)
    result = plan(counts, mask=mask)
    # A plan leaves this to the status on a GPU, so as not to make the caller's stream wait.
    if on_gpu(counts) and (result.status == Status.NEGATIVE.value).any():
        raise InputError("Poisson counts cannot be negative. Fit the raw counts, or use 'lsq'.")
    return result
