"""The simplest model, of the decay and of the instrument, that a pooled decay allows."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from flimfast.decay.shape import Curve
from flimfast.decay.simulate import FWHM_PER_SIGMA
from flimfast.fitting.options import MOST_COMPONENTS
from flimfast.fitting.pooled import CARRY, NO_TAIL, SHIFT, TAIL, WIDTH, PooledSearch, Trial

# A further component must lower the deviance by more than chance does once in a thousand times,
# and by more for each photon than the small errors of any measured response explain.
BY_CHANCE = 14.0
PER_PHOTON = 3e-5
_GROSS_MISFIT = 100 * PER_PHOTON
# Sigmas in bins: of a response that bins sample well, and of one that lies within a bin.
_RESOLVED_WIDTH, _SHARP_WIDTH = 1.3, 0.7
_SHRUNKEN = math.log(0.6)


def select_model(
    search: PooledSearch, instrument: Curve, lifetime: float
) -> tuple[PooledSearch, list[Trial]]:
    """Return the search that was used, and its fits with one, two, ... needed components."""
    first = int(search.fitted.argmax())
    opening, following = search.photons[first : first + 2]
    falling = opening > 0.9 * following - 2 * math.sqrt(following)
    early = search.irf is None and instrument[SHIFT] + search.anchor < first + 1
    if falling and early and search.has_gap:
        # With no rise to estimate a response from, the decay starts where the record does.
        instrument[[SHIFT, WIDTH]] = first - search.anchor - 0.5, search.lowest[WIDTH]
        search = _held(search, search.fitted & (np.arange(search.bins) > first))
    ladder = _add_components(search, instrument, lifetime)
    if search.width(ladder[-1].instrument) < _RESOLVED_WIDTH:
        search, ladder = _without_the_rise(search, ladder)
    ladder[-1] = _simplest_instrument(search, ladder[-1])
    return search, ladder


def fit_dye(search: PooledSearch, instrument: Curve, lifetime: float) -> Trial:
    """Return the estimated response that best explains a decay of this one lifetime."""
    limits = lifetime, lifetime
    best = search.refine(instrument, np.array([lifetime]), np.ones(1), 0.2, limits)
    return (math.isfinite(best.deviance) and _with_tail(search, best)) or best


def _add_components(search: PooledSearch, instrument: Curve, lifetime: float) -> list[Trial]:
    """Return the best fit with one, two, ... components, up to the last that is significant."""
    ladder = [search.refine(instrument, np.array([lifetime]), np.ones(1), _precision(search))]
    most = min(MOST_COMPONENTS, (int(search.fitted.sum()) - 3) // 4)
    while math.isfinite(ladder[-1].deviance) and _has_structure(search, ladder[-1]):
        if len(ladder) < most and (richer := _with_component(search, ladder[-1])):
            ladder.append(richer)
        elif WIDTH in search.free and TAIL not in search.free:
            if not (richer := _with_tail(search, ladder[-1])):
                break
            ladder[-1] = richer
        else:
            break
    return ladder


def _has_structure(search: PooledSearch, trial: Trial) -> bool:
    """Whether a richer model could gain enough. This spares the slow fits of mere noise.

    Any such model changes the curve smoothly, so its gain shows in the residuals' sums over
    blocks that widen with the time since the pulse.
    """
    sigma = max(search.width(trial.instrument), 1.0)
    pulse = search.response(trial.instrument).argmax() + trial.instrument[SHIFT]
    since = (np.arange(search.bins) - pulse + 3 * sigma) % search.bins / sigma
    block = np.where(since < 6, since, 6 + 2 * np.log2(since.clip(6) / 6)).astype(int)
    residuals = np.bincount(block, (search.photons - trial.curve) * search.fitted)
    variance = np.bincount(block, trial.curve * search.fitted)
    misfit = float((residuals**2 / variance.clip(1)).sum())
    return misfit - max(int((variance > 1).sum()) - 8, 0) > 0.5 * _needed(search, trial)


def _precision(search: PooledSearch) -> float:
    return max(0.2, PER_PHOTON * search.total / 100)


def _needed(search: PooledSearch, richer: Trial) -> float:
    """The fall in deviance that justifies a richer model. Misfit that remains raises it."""
    return max(BY_CHANCE * max(search.reduced(richer), 1.0), PER_PHOTON * search.total)


def _explains(search: PooledSearch, trial: Trial, earlier: float) -> bool:
    """Whether a fit leaves only noise, or little of an ``earlier`` reduced deviance's excess."""
    bins = int(search.fitted.sum())
    noise = max(math.sqrt(8 / bins), PER_PHOTON * search.total / bins)
    return search.reduced(trial) - 1 < max(0.15 * (earlier - 1), noise)


def _with_component(search: PooledSearch, best: Trial) -> Trial | None:
    """Add a component that is significant, and is no mere correction of the response."""
    sigma = search.width(best.instrument) * search.timing.bin_width
    shortest = min(0.3 * sigma, best.lifetimes.min() / 2)
    limits = shortest, max(search.window, 3 * float(best.lifetimes.max()))
    previous = -math.inf
    for start in search.split(best, limits):
        if abs(start.deviance - previous) < 1:  # Both starts led to one solution.
            break
        previous, goal = start.deviance, best.deviance - _needed(search, start)
        instrument = start.instrument.copy()
        if WIDTH in search.free and instrument[WIDTH] < _SHRUNKEN:
            # A missing component can shrink an estimate into one bin, where it has no gradient.
            instrument[WIDTH], goal = _SHRUNKEN, math.inf
        richer = search.refine(instrument, *start.start, _precision(search), limits, goal)
        if not best.deviance - richer.deviance > _needed(search, richer):
            break
        tail = math.exp(richer.instrument[TAIL]) * search.timing.bin_width
        if richer.lifetimes.min() < max(1.001 * shortest, 3 * tail):
            continue
        # A component shorter than the response trades against the shift, and mends any flaw in
        # the response's shape. Unless it was asked for, it must explain nearly all the misfit.
        brief = richer.lifetimes.min() < min(FWHM_PER_SIGMA * sigma, best.lifetimes.min() / 2)
        explained = _explains(search, richer, search.reduced(best))
        if not brief or explained or len(richer.lifetimes) <= search.asked:
            return richer
    return None


def _with_tail(search: PooledSearch, best: Trial) -> Trial | None:
    """Let an estimated response fall more slowly than it rises, as most detectors' do."""
    width, single = search.timing.bin_width, len(best.lifetimes) == 1
    longest = best.lifetimes.min() / width / (1.5 if single else 2.5)
    search.free.append(TAIL)
    search.highest[TAIL] = max(min(search.highest[TAIL], math.log(longest)), NO_TAIL + 1)
    tail = min(0.7 * search.width(best.instrument), longest)
    skewed = best.instrument + np.array([-tail, -0.3, math.log(tail) - NO_TAIL, 0])
    limits = best.limits if single else (0.5 * best.lifetimes.min(), 2 * best.lifetimes.max())
    goal = best.deviance - _needed(search, best)
    skewed = skewed.clip(search.lowest, search.highest)
    richer = search.refine(skewed, *best.start, _precision(search), limits, goal)
    if best.deviance - richer.deviance > _needed(search, richer):
        return richer
    search.free.remove(TAIL)
    return None


def _without_the_rise(
    search: PooledSearch, ladder: list[Trial]
) -> tuple[PooledSearch, list[Trial]]:
    """Leave out the bins of a pulse that is too narrow for them, if they mislead the fit.

    A histogram does not say where in its bin such a pulse lies, so the model of those bins can
    be wrong. The decay after them is exact for any position.
    """
    best = ladder[-1]
    if len(ladder) == 1 and _explains(search, best, 0.0):
        return search, ladder
    instrument = best.instrument.copy()
    sharp = search.width(instrument) < _SHARP_WIDTH
    if sharp and SHIFT in search.free:
        instrument = ladder[0].instrument.copy()
        instrument[SHIFT] = _shift_of_step(search, instrument)
    rise = search.placed(instrument) > 0.01
    if not sharp:  # The fit may have put the pulse a little early or late.
        rise |= np.roll(rise, 1) | (search.placed(ladder[0].instrument) > 0.01)
    # Before the rise the counts are low, so even a trace of the response would weigh heavily.
    fitted = search.fitted & ~(rise | np.roll(rise, -1) | np.roll(rise, -2))
    if not 5 <= fitted.sum() < search.fitted.sum():
        return search, ladder
    rest = _held(search, fitted)
    other = _add_components(rest, instrument, float(ladder[0].lifetimes[0]))
    gain = best.deviance - other[-1].deviance
    chance = BY_CHANCE * max(rest.reduced(other[-1]), 1.0)
    better = gain > chance
    if not sharp:  # The rise holds most of what is known of a mixture's short components.
        gross = gain > _GROSS_MISFIT * search.total and len(other) <= len(ladder)
        better &= (gross or len(other) == 1) and _explains(rest, other[-1], search.reduced(best))
    # A component that is over within a bin only mended the rise.
    mended = best.lifetimes.min() < search.timing.bin_width
    simpler = mended and len(other) < len(ladder) and gain > -_needed(rest, other[-1])
    simpler &= sharp or len(other) == 1
    return (rest, other) if better or simpler else (search, ladder)


def _shift_of_step(search: PooledSearch, instrument: Curve) -> float:
    """Place a pulse without width: a rising bin is as full as the part of it after the pulse."""
    irf, cycle, bins = search.response(instrument), search.cycle(instrument), search.bins
    near = int(search.placed(instrument).argmax()) + np.arange(-4, 5)
    counts = search.photons[near % bins]
    if cycle is None or abs(cycle - bins) > 0.5:
        counts = np.where((near >= 0) & (near < bins), counts, 0.0)
    top = 3 + int(counts[3:7].argmax())
    before, peak, after, later = (counts[top - 1 : top + 3] - counts[top - 3]).clip(1e-9)
    survival = min(max(later / after, 0.1), 1.0)
    arrival = near[top] + 1 - min(survival * (peak + survival * before) / after, 2.0)
    core = np.where(irf > 0.02 * irf.max(), irf, 0)
    shift = float(arrival - 0.5 - core @ np.arange(bins) / core.sum())
    return shift if cycle is None else math.remainder(shift, cycle)


def _held(search: PooledSearch, fitted: NDArray[np.bool_]) -> PooledSearch:
    """The search on fewer bins, with the response held where it is."""
    rest = replace(search, fitted=fitted, free=[CARRY] * (CARRY in search.free))
    rest.anchor, rest.window = search.anchor, search.window
    return rest


def _simplest_instrument(search: PooledSearch, best: Trial) -> Trial:
    """Drop a shift, and earlier pulses, that the decay gives no evidence of."""
    plausible = search.irf is not None and abs(best.instrument[SHIFT]) < 3 * best.shift_error
    for parameter, tolerance in ((CARRY, 1.0), (SHIFT, 4.0)):
        if parameter in search.free and (parameter == CARRY or plausible):
            instrument = best.instrument.copy()
            instrument[parameter] = 0.0
            (plain,) = search.evaluate(instrument[None], *best.start, best.limits)
            if plain.deviance < best.deviance + tolerance:
                best = plain._replace(shift_error=best.shift_error)
    return best
