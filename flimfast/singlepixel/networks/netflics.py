"""Run Net-FLICS, which knows the one instrument that it was trained for."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.devices import Array, Device, to_host
from flimfast.decay.timing import Timing
from flimfast.errors import InputError
from flimfast.singlepixel.networks.runtime import open_session, run_scenes
from flimfast.singlepixel.patterns import Patterns
from flimfast.singlepixel.subspace import cubic_weights

if TYPE_CHECKING:
    from flimfast.singlepixel.scenes import Scenes

_TIME_TOLERANCE = 0.005  # of a bin width or period; lifetimes are off by as much
_IRF_TOLERANCE = 0.12  # share of the IRF's photons that may lie elsewhere, after the best shift
_MS_PER_WEIGHT_AND_PIXEL = 2e-8


def match_irf(irf: NDArray[np.float64], trained: NDArray[np.float64]) -> tuple[float, float]:
    """Return the bins by which `irf` comes later, and the share of it that differs in shape."""
    bins, finer = len(irf), 32
    own, other = np.fft.rfft(irf / irf.sum()), np.fft.rfft(trained / trained.sum())
    late = np.fft.irfft(own * other.conj(), bins * finer).argmax() / finer
    late = (late + bins / 2) % bins - bins / 2
    moved = other * np.exp(-2j * np.pi * np.fft.rfftfreq(bins) * late)
    return float(late), float(np.abs(np.fft.irfft(own - moved, bins)).sum() / 2)


class NetFlics:
    """Net-FLICS on a device."""

    def __init__(self, path: Path, device: Device) -> None:
        self.path = path
        self.card = open_session(path, device, threads=1).card
        self._irf = np.array(self.card["irf"])
        self._index = np.array(self.card["index"])

    def check(
        self, patterns: Patterns, timing: Timing | None, bins: int, irf: NDArray[np.float64] | None
    ) -> str | None:
        """Return why the weights do not serve this instrument, or None if they do."""
        if timing is None:
            return 'Net-FLICS needs data with a time axis. Use the method "net" or "tv".'
        difference = self._difference(patterns, timing, bins, irf)
        if difference is None:
            return None
        period = "NS" if timing.period is None else f"{timing.period:g}"
        return (
            f"This Net-FLICS model was trained for another instrument: {difference}. Use the "
            f'method "net", which serves any instrument, or train for yours with `flimfast train '
            f"netflics --size {patterns.size} --patterns {patterns.count} --bins {bins} "
            f"--bin-width {timing.bin_width:g} --period {period} --irf FILE -o DIR` and give "
            "DIR/netflics.onnx as the model (see docs/train.md)."
        )

    def _difference(
        self, patterns: Patterns, timing: Timing, bins: int, irf: NDArray[np.float64] | None
    ) -> str | None:
        card = self.card
        if (patterns.size, patterns.count) != (card["size"], len(self._index)):
            return f"it takes {len(self._index)} patterns of {card['size']} x {card['size']} pixels"
        if not np.array_equal(np.sort(patterns.index), np.sort(self._index)):
            return "it takes another choice of patterns"
        if (
            bins != len(self._irf)
            or abs(timing.bin_width / card["bin_width"] - 1) > _TIME_TOLERANCE
        ):
            return f"it takes {len(self._irf)} bins of {card['bin_width']:.4g} ns"
        if timing.period and card["period"]:
            wrong = abs(timing.period / card["period"] - 1) > _TIME_TOLERANCE
            if wrong:
                return f"its laser period is {card['period']:g} ns"
        if irf is not None and match_irf(irf, self._irf)[1] > _IRF_TOLERANCE:
            return "its IRF has another shape"
        return None

    def suits(self, scenes: Scenes) -> Array:
        """`check` has said all there is to say."""
        return scenes.xp.ones(len(scenes.curve), bool)

    def __call__(self, scenes: Scenes) -> tuple[Array, Array]:
        """Return photons and lifetimes in ns, each ``(scene, size, size)``."""
        xp, size, irfs = scenes.xp, scenes.size, scenes.alignment.irfs
        late, unlike = np.transpose([match_irf(irf, self._irf) for irf in irfs])
        # An IRF that was estimated from the data is only known now, and less well.
        odd = irfs[0 if len(irfs) == 1 else unlike.argmin()]
        checked = odd if unlike.min() > 2 * _IRF_TOLERANCE else None
        if reason := self.check(scenes.patterns, scenes.timing, scenes.bins, checked):
            raise InputError(reason)

        late = late + np.nan_to_num(to_host(scenes.shift)) / scenes.timing.bin_width
        order = np.empty(len(self._index), np.intp)
        order[np.argsort(self._index)] = np.argsort(scenes.patterns.index)
        differences = scenes.differences()[:, xp.asarray(order)]
        for scene, bins in zip(differences, late, strict=True):
            first = int(np.floor(bins)) - 1
            scene[:] = sum(
                xp.roll(scene, -first - k, axis=1) * np.float32(weight)
                for k, weight in enumerate(cubic_weights(bins - first))
            )
        intensity, lifetime = xp.empty((2, len(differences), size, size), np.float32)
        cost = _MS_PER_WEIGHT_AND_PIXEL * self.card["weights"] * size**2
        inputs = {"differences": differences}
        run_scenes(self.path, scenes.device, inputs, {}, [intensity, lifetime], cost)
        # The network gives the background a lifetime of zero or less.
        lifetime[~(lifetime > 0.5 * self.card["lifetimes"][0])] = np.nan
        return intensity.clip(0), lifetime
