"""What all pixels share, found once from their pooled decay."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flimfast.backend.fit import response_table
from flimfast.decay.irf import IrfLike, Reference, prepare_irf
from flimfast.decay.shape import Curve, find_rise, photon_size
from flimfast.decay.timing import Timing
from flimfast.decay.window import valid_bins
from flimfast.fitting.alignment import align
from flimfast.fitting.options import MOST_COMPONENTS
from flimfast.fitting.pooled import CARRY, NO_TAIL, SHIFT, TAIL, WIDTH, PooledSearch, Trial

# A further component must lower the deviance by more than chance does once in a thousand times,
# and by more for each photon than the small errors of any measured response explain.
_BY_CHANCE = 14.0
_PER_PHOTON = 3e-5
_EVIDENCE_OF_A_PULSE = 9.0
_RESOLVED_WIDTH = 0.7  # sigma, in bins


@dataclass(frozen=True, eq=False)
class Calibration:
    """The instrument as the pooled decay shows it, and that decay's own fit. Times are in ns.

    Attributes
    ----------
    irf, irf_source
        The unshifted response with unit sum, and "measured", "reference" or "estimated".
    shift, shift_error
        How much later the data are than `irf`. The error is 0 for a shift that was given.
    period
        The period that fits use. Where `timing` has none, this is the one that the earlier
        pulse's tail implies, or None if no such tail shows.
    fitted
        The bins that take part.
    decay, curve
        The pooled counts, and their model with as many components as they need.
    background, chi2
        That model's counts a bin and reduced deviance.
    lifetimes, shares
        Its lifetimes, shortest first, and their shares of the photons.
    simpler
        The lifetimes and shares of the best fits with one, two, ... components.
    """

    timing: Timing
    irf: Curve
    irf_source: str
    shift: float
    period: float | None
    fitted: NDArray[np.bool_]
    decay: Curve
    curve: Curve
    shift_error: float = 0.0
    background: float = 0.0
    chi2: float = math.nan
    lifetimes: Curve = field(default_factory=lambda: np.zeros(0))
    shares: Curve = field(default_factory=lambda: np.zeros(0))
    simpler: tuple[tuple[Curve, Curve], ...] = ()

    @property
    def components(self) -> int:
        """How many components the pooled decay needs: 0 if it shows no decay."""
        return len(self.lifetimes)

    @property
    def period_known(self) -> bool:
        """Whether the period was given, not inferred."""
        return self.timing.period is not None

    @property
    def response(self) -> Curve:
        """The IRF where the data have it."""
        width = self.timing.bin_width
        period = None if self.period is None else self.period / width
        return response_table(self.irf, self.shift / width, period)


def calibrate(
    decay: ArrayLike,
    timing: Timing,
    irf: IrfLike | None = None,
    *,
    channel: int | None = None,
    shift: float | None = None,
    fitted: NDArray[np.bool_] | None = None,
    poisson: bool = True,
) -> Calibration:
    """Find the shift, the valid bins and, where they are missing, the response and the period.

    The decay is fitted with one component after another for as long as each is significant, so
    that a mixture does not pass for a shift. With ``poisson=False`` the noise is measured from
    the curve itself. An empty or flat decay gives a calibration with no components.

    Examples
    --------
    >>> from flimfast.decay.simulate import gaussian_decays, gaussian_irf
    >>> timing = Timing(12.5 / 256, period=12.5)
    >>> decay = 1e6 * gaussian_decays([0.5, 3.0], timing, 256, centre=1.3).sum(axis=0)
    >>> found = calibrate(decay, timing, gaussian_irf(timing, 256, centre=1.0))
    >>> round(found.shift, 2), found.lifetimes.round(1)
    (0.3, array([0.5, 3. ]))
    """
    pooled = np.asarray(decay, np.float64)
    prepared = None if irf is None else prepare_irf(irf, timing, len(pooled), channel)
    fitted = valid_bins(pooled, timing) if fitted is None else fitted
    return search_pooled(pooled, timing, prepared, source_of(irf), shift, fitted, poisson, {})


def source_of(irf: IrfLike | None) -> str:
    """Name where a response comes from."""
    return "estimated" if irf is None else "reference" if isinstance(irf, Reference) else "measured"


def search_pooled(
    decay: Curve,
    timing: Timing,
    irf: Curve | None,
    source: str,
    shift: float | None,
    fitted: NDArray[np.bool_],
    poisson: bool,
    terms: dict[str, Any],
) -> Calibration:
    """`calibrate` for a prepared response, with the kernel's ``terms`` for scatter and blank."""
    size, offset = _photon_scale(decay[fitted], poisson)
    photons = np.where(fitted, decay / size + offset, 0.0)
    free = [SHIFT, WIDTH] if irf is None else [SHIFT] if shift is None else []
    search = PooledSearch(photons, timing, fitted, irf, free, terms)
    foot, _, peak = find_rise(photons)
    sigma = min(max((peak - foot) / 8, 0.5), math.exp(search.highest[WIDTH]))
    instrument = np.array([0.0, math.log(sigma), NO_TAIL, 0.5 * (timing.period is None)])
    if timing.period is None:
        free.append(CARRY)

    response, period = search.response(instrument), search.period(instrument)
    level = float(decay[fitted].mean())
    flat = np.full(len(decay), level)
    nothing = Calibration(
        timing, response, source, shift or 0.0, timing.period, fitted, decay, flat
    )
    if fitted.sum() < 5 or photons.sum() < 5:
        return replace(nothing, background=level)
    start = align(photons, fitted, response, None if period is None else period / timing.bin_width)
    if start.evidence < _EVIDENCE_OF_A_PULSE:
        return replace(nothing, background=level)
    instrument[SHIFT] = start.shift if SHIFT in free else (shift or 0.0) / timing.bin_width
    ladder = _add_components(search, instrument, start.lifetime * timing.bin_width)
    if search.width(ladder[-1].instrument) < _RESOLVED_WIDTH:
        search, ladder = _without_the_rise(search, ladder)
    best = ladder[-1] = _simplest_instrument(search, ladder[-1])
    if not math.isfinite(best.deviance):
        return replace(nothing, background=level)

    response, moved = search.response(best.instrument), float(best.instrument[SHIFT])
    if irf is None:  # Put the estimate where the pulse is, as far as the window allows.
        lit = np.flatnonzero(response > 1e-7)
        whole = int(np.clip(round(moved), -lit[0], np.flatnonzero(fitted)[-1] - lit[-1]))
        response, moved = np.roll(response * (response > 1e-7), whole), moved - whole
    order = [np.argsort(trial.lifetimes) for trial in ladder]
    simpler = tuple((t.lifetimes[i], t.shares[i]) for t, i in zip(ladder, order, strict=True))
    return replace(
        nothing,
        irf=response,
        fitted=search.fitted,
        shift=moved * timing.bin_width if SHIFT in free else nothing.shift,
        shift_error=best.shift_error * timing.bin_width,
        period=search.period(best.instrument),
        curve=(best.curve - offset) * size,
        background=(best.background - offset) * size,
        chi2=_reduced(search, best),
        lifetimes=simpler[-1][0],
        shares=simpler[-1][1],
        simpler=simpler,
    )


def _photon_scale(decay: Curve, poisson: bool) -> tuple[float, float]:
    """A unit and an offset that give a curve about the variance of Poisson counts."""
    size = photon_size(decay, whole_counts=poisson)
    lowest = min(float(decay.min()) / size, 0.0)
    return size, max(-lowest, lowest**2 / 6)


def _reduced(search: PooledSearch, trial: Trial) -> float:
    parameters = 2 * len(trial.lifetimes) + 1 + len(search.free)
    return trial.deviance / max(int(search.fitted.sum()) - parameters, 1)


def _add_components(search: PooledSearch, instrument: Curve, lifetime: float) -> list[Trial]:
    """Return the best fit with one, two, ... components, up to the last that is significant."""
    systematic = _PER_PHOTON * float(search.photons @ search.fitted)
    precision = max(0.1, systematic / 300)

    def needed(trial: Trial) -> float:
        return max(_BY_CHANCE * max(_reduced(search, trial), 1.0), systematic)

    def refined(trial: Trial, instrument: Curve | None = None) -> Trial:
        start = trial.instrument if instrument is None else instrument
        return search.refine(start, trial.lifetimes, trial.shares, precision)

    ladder = [search.refine(instrument, np.array([lifetime]), np.ones(1), precision)]
    most = min(MOST_COMPONENTS, (int(search.fitted.sum()) - 3) // 4)
    while True:
        best = ladder[-1]
        if not needed(best) < best.deviance < math.inf:
            return ladder
        if len(ladder) < most:
            richer = refined(search.split(best))
            if best.deviance - richer.deviance > needed(richer):
                ladder.append(richer)
                continue
        if WIDTH not in search.free or TAIL in search.free:
            return ladder
        # Most detectors' responses fall more slowly than they rise.
        search.free.append(TAIL)
        tail = search.width(best.instrument) * 0.7
        skewed = best.instrument + np.array([-tail, -0.3, math.log(tail) - NO_TAIL, 0])
        richer = refined(best, skewed.clip(search.lowest, search.highest))
        if not best.deviance - richer.deviance > needed(richer):
            search.free.remove(TAIL)
            return ladder
        ladder[-1] = richer


def _without_the_rise(
    search: PooledSearch, ladder: list[Trial]
) -> tuple[PooledSearch, list[Trial]]:
    """Leave out the bins of a pulse that is narrower than a bin, if they mislead the fit.

    A histogram does not say where in its bin such a pulse lies, so the model of those bins can
    be wrong. The decay after them is exact for any position.
    """
    instrument, bins = ladder[0].instrument.copy(), search.bins
    irf, period = search.response(instrument), search.period(instrument)
    cycle = None if period is None else period / search.timing.bin_width
    pulse = int(response_table(irf, instrument[SHIFT], cycle).argmax())
    if SHIFT in search.free:
        near = np.arange(pulse - 4, pulse + 5)
        if cycle is not None and abs(cycle - bins) < 0.5:
            counts = search.photons[near % bins]
        else:
            counts = np.where((near >= 0) & (near < bins), search.photons[near % bins], 0.0)
        top = 3 + int(counts[3:7].argmax())
        before, peak, after, later = (counts[top - 1 : top + 3] - counts[top - 3]).clip(1e-9)
        survival = min(max(later / after, 0.1), 1.0)
        # The rising bins are as full as the part of them that lies after the pulse.
        arrival = near[top] + 1 - min(survival * (peak + survival * before) / after, 2.0)
        core = np.where(irf > 0.02 * irf.max(), irf, 0)
        moved = arrival - 0.5 - float(core @ np.arange(bins) / core.sum())
        instrument[SHIFT] = moved if cycle is None else math.remainder(moved, cycle)
    fitted = search.fitted & (response_table(irf, instrument[SHIFT], cycle) < 0.01)
    if fitted.sum() < 5:
        return search, ladder
    free = [parameter for parameter in search.free if parameter == CARRY]
    rest = replace(search, fitted=fitted, free=free)
    rest.anchor, rest.window = search.anchor, search.window
    other = _add_components(rest, instrument, float(ladder[0].lifetimes[0]))
    gain = ladder[-1].deviance - other[-1].deviance
    chance = _BY_CHANCE * max(_reduced(rest, other[-1]), 1.0)
    better = gain > chance or (len(other) < len(ladder) and gain > -chance)
    return (rest, other) if better else (search, ladder)


def _simplest_instrument(search: PooledSearch, best: Trial) -> Trial:
    """Drop a shift, and earlier pulses, that the decay gives no evidence of."""
    plausible = search.irf is not None and abs(best.instrument[SHIFT]) < 3 * best.shift_error
    for parameter, tolerance in ((CARRY, 1.0), (SHIFT, 4.0)):
        if parameter in search.free and (parameter == CARRY or plausible):
            instrument = best.instrument.copy()
            instrument[parameter] = 0.0
            (plain,) = search.evaluate(instrument[None], best.lifetimes, best.shares)
            if plain.deviance < best.deviance + tolerance:
                best = plain._replace(shift_error=best.shift_error)
    return best
