"""From options and a calibration to the kernel that fits them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.devices import Device
from flimfast.backend.fit import FitKernel
from flimfast.decay.irf import bin_shifted
from flimfast.decay.shape import Curve
from flimfast.errors import InputError
from flimfast.fitting.calibration import Calibration
from flimfast.fitting.options import FitOptions

_LEAST_PHOTONS = 10.0


@dataclass(frozen=True, eq=False)
class Model:
    """One model on one instrument. ``pixels`` decays went into the calibration's pooled decay."""

    options: FitOptions
    calibration: Calibration
    blank: Curve | None = None
    pixels: int = 0

    @cached_property
    def fitted(self) -> NDArray[np.bool_]:
        """The bins that take part."""
        calibration, options = self.calibration, self.options
        bins = len(calibration.fitted)
        in_range, allowed = options.chosen_bins(calibration.timing, bins)
        fitted = calibration.fitted & in_range & allowed
        if self._pulse is not None:
            fitted[np.arange(*self._pulse) % bins] = False
            if not self._tail_wraps:
                fitted[: self._pulse[1]] = False
        if fitted.sum() < min(2 * options.components + 1, bins - 1):
            raise InputError(
                f"Only {fitted.sum()} valid bins are left to fit {options.components} component(s)."
                " Widen the fit range, or fit fewer components."
            )
        return fitted

    @cached_property
    def _pulse(self) -> tuple[int, int] | None:
        """The span of bins that a tail fit must leave out. It may reach round the window's ends."""
        options = self.options
        if not options.tail or (options.fit_range and options.fit_range[0] is not None):
            return None
        response = self.calibration.response
        peak = int(response.argmax())
        after = np.roll(response, -peak) / (response[peak] or 1.0)
        stop = peak + int(np.append(after < 0.01, True).argmax())
        # Before the rise the counts are low, so even a trace of the response would weigh heavily.
        lead = int(np.append(after[::-1] < 1e-3, True).argmax())
        return peak - min(lead + lead // 2 + 2, len(after) // 3), stop

    @property
    def _tail_wraps(self) -> bool:
        """Whether the pulse comes so late that the bins before it hold much of the tail."""
        found = self.calibration
        late = self._pulse is not None and self._pulse[0] > len(found.fitted) / 4
        return late and found.period is not None

    @cached_property
    def bounds(self) -> Curve:
        """The limits of each lifetime in ns."""
        found, width = self.calibration, self.calibration.timing.bin_width
        window = width * len(found.fitted)
        if self.options.components == 1:
            return self.options.lifetime_bounds(0.02 * width, 10 * window)
        # Far inside the response a component is scatter, and far beyond the window it is
        # background. Either would take any amplitude, and the mean lifetime with it.
        shortest = min(0.4 * width / found.irf.max(), found.lifetimes.min(initial=np.inf) / 4)
        longest = max(2 * window, 4 * found.lifetimes.max(initial=0))
        return self.options.lifetime_bounds(max(shortest, 0.02 * width), longest)

    @property
    def surplus(self) -> bool:
        """Whether more free components are asked for than the pooled decay shows."""
        free = self.options.bounds is None and (self.bounds[:, 0] < self.bounds[:, 1]).all()
        return bool(free) and 0 < self.calibration.components < self.options.components

    @cached_property
    def starts(self) -> dict[str, Curve]:
        """Starting lifetimes and shares from the pooled decay. One component needs none."""
        components, simpler = self.options.components, self.calibration.simpler
        if components == 1 or not simpler:
            return {}
        lifetimes, shares = simpler[min(components, len(simpler)) - 1]
        while len(lifetimes) < components:
            k = int(shares.argmax())
            lifetimes = np.append(np.delete(lifetimes, k), lifetimes[k] * np.array([0.7, 1.3]))
            shares = np.append(np.delete(shares, k), [shares[k] / 2] * 2)
        # Give each component the start that lies nearest to its own limits.
        orders = np.array(list(permutations(range(components))))
        allowed = lifetimes[orders].clip(*self.bounds.T)
        best = int((np.log(allowed / lifetimes[orders]) ** 2).sum(axis=1).argmin())
        return {"lifetimes": allowed[best], "shares": shares[orders[best]].clip(0.02)}

    @cached_property
    def weights(self) -> Curve | None:
        """For least squares: one over the pooled model, so that no weight follows the noise."""
        if self.options.estimator != "lsq":
            return None
        found = self.calibration
        if not found.components:
            return np.full(len(found.curve), float(len(found.curve)))
        # With the background subtracted, its variance is still there.
        floor = 0.03 if self._signed else 0.001
        variance = found.curve.clip(0) + floor * abs(found.curve).max()
        weights: Curve = variance.sum() / variance
        return weights

    @property
    def _signed(self) -> bool:
        return bool(self.calibration.decay[self.calibration.fitted].min() < 0)

    @cached_property
    def noisy_share(self) -> float:
        """The mean of a bin's Poisson variance over the variance that its weight assumes."""
        curve = self.calibration.curve.clip(0)
        if self.weights is None or self._signed or not self.calibration.components:
            return 1.0
        return float((curve * self.weights)[self.fitted].mean() / curve.sum())

    @property
    def least_photons(self) -> float:
        """The threshold. By default there is none for curves that were scaled, not counted."""
        if self.options.min_photons is not None:
            return self.options.min_photons
        decay = self.calibration.decay
        counted = self.options.pulses is not None or (decay == np.rint(decay)).all()
        return _LEAST_PHOTONS if counted else 0.0

    def kernel(self, device: Device, **changes: Any) -> FitKernel:
        """Return the kernel, with ``changes`` to its arguments."""
        found, options = self.calibration, self.options
        settings: dict[str, Any] = {
            "shift": found.shift,
            "components": options.components,
            "estimator": "weighted" if options.estimator == "lsq" else options.estimator,
            "weights": self.weights,
            "fitted": self.fitted,
            "lifetime_bounds": self.bounds,
            "background_bounds": options.background_bounds((2 * options.binning + 1) ** 2),
            "scatter": options.scatter,
            "blank": self.blank,
            "min_photons": self.least_photons,
            "tail": options.tail,
        }
        settings |= self.starts | changes
        width = found.timing.bin_width
        irf, shift = bin_shifted(found.irf, found.fine, settings["shift"] / width)
        if self._pulse is not None and self._tail_wraps:
            # After a periodic pulse of one bin, which is not fitted, only the exponentials remain.
            irf, shift, settings["tail"] = np.zeros(len(irf)), 0.0, False
            irf[min(self._pulse[1], len(irf)) - 1] = 1
        settings["shift"] = shift * width
        return FitKernel(device, irf, width, found.period, **settings)

    def notes(self, *, surplus: bool) -> tuple[str, ...]:
        """Say what a user must know about this calibration.

        ``surplus`` is false where a global fit showed that all components are needed.
        """
        found, asked = self.calibration, self.options.components
        notes = []
        if self.pixels and not found.components:
            notes.append("The pooled counts show no decay.")
        if found.components > asked:
            notes.append(
                f"The pooled decay rejects a model of {_components(asked)}: it needs "
                f"{found.components}. "
                + ("Its pixels hold mixtures, or differ. " if self.pixels > 1 else "")
                + "The fitted lifetimes are averages."
            )
        if surplus and self.surplus:
            notes.append(
                f"The pooled decay shows only {_components(found.components)}, not {asked}. An "
                "infinite lifetime error marks a split that the data do not determine."
            )
        if found.irf_source == "estimated" and found.components and not self.options.tail:
            notes.append("No IRF was given, so it was estimated from the data.")
        if found.period_known and found.period is None and not self.options.tail:
            notes.append(
                f"A period of {found.timing.period:.4g} ns would leave a tail before the pulse, "
                "and the counts have none. No earlier pulses were modelled: check the period."
            )
        if not found.period_known and (self._tail_wraps or not self.options.tail):
            notes.append(
                "The laser period was unknown. "
                + (
                    "No earlier pulses were modelled."
                    if found.period is None
                    else f"{found.period:.3g} ns suits the counts before the pulse, and was used."
                )
            )
        return tuple(notes)


def _components(count: int) -> str:
    return "1 component" if count == 1 else f"{count} components"
