"""The time axis of a decay histogram."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real

from flimfast.errors import InputError

# A femtosecond to a second, in ns. Smaller values are nearly always seconds given by mistake.
_SHORTEST, _LONGEST = 1e-6, 1e9


@dataclass(frozen=True)
class Timing:
    """Bin width and laser period, both in ns.

    Bin ``i`` holds the photons of ``[i, i + 1) * bin_width``. The period is the time between
    laser pulses, which is often longer than the recorded window, or None where it is unknown.

    Examples
    --------
    >>> Timing(0.039, period=12.5).frequency
    80.0
    """

    bin_width: float
    period: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "bin_width", _nanoseconds("bin_width", self.bin_width))
        if self.period is None:
            return
        object.__setattr__(self, "period", _nanoseconds("period", self.period))
        if self.period < self.bin_width:
            raise InputError(
                f"The period ({self.period:g}) is shorter than the bin width "
                f"({self.bin_width:g}). Give both in ns, the bin width first."
            )

    @property
    def frequency(self) -> float | None:
        """The laser's repetition rate in MHz, or None where the period is unknown."""
        return None if self.period is None else 1e3 / self.period


def _nanoseconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive number of ns, not {value!r}.")
    if not _SHORTEST <= float(value) <= _LONGEST:
        raise InputError(f"{name}={value!r} is not a plausible time. Give it in ns.")
    return float(value)
