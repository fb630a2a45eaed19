"""Scenes of digits and letters, as in the Net-FLICS paper, drawn on the training device."""

from __future__ import annotations

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flimfast.training.draws import Draws, pick

PEAK_PHOTONS = (25.0, 1600.0)
LIFETIMES = (0.3, 1.5)  # ns
FAINTEST = 0.1  # of a glyph's peak: fainter pixels are background


def glyph_bank(glyphs: NDArray[np.uint8], device: torch.device) -> Tensor:
    """Return (glyph, y, x) from 0 to 1, with a black border of one pixel."""
    return torch.nn.functional.pad(torch.tensor(glyphs, device=device) / 255, (1, 1, 1, 1))


def sample(bank: Tensor, glyph: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Interpolate each pixel's glyph at (y, x), which run from -0.5 to 0.5 across it."""
    height, width = bank.shape[1:]
    y = ((y + 0.5) * (height - 2) + 0.5).clamp(0, height - 1.001)
    x = ((x + 0.5) * (width - 2) + 0.5).clamp(0, width - 1.001)
    corner = (glyph * height + y.long()) * width + x.long()
    upper = torch.lerp(bank.take(corner), bank.take(corner + 1), x.frac())
    lower = torch.lerp(bank.take(corner + width), bank.take(corner + width + 1), x.frac())
    return torch.lerp(upper, lower, y.frac())


def glyph_grid(draws: Draws, bank: Tensor, most: int, tilt: float) -> tuple[Tensor, Tensor]:
    """Return a grid of up to `most` x `most` glyphs from 0 to 1, and each pixel's cell.

    Each glyph gets a quarter turn. Most are also tilted by up to `tilt` radians, scaled and
    bent, because a network learns a few thousand glyphs by heart.
    """
    rows, columns = draws.integers(1, most), draws.integers(1, most)
    y, x = draws.y * rows, draws.x * columns
    cell = y.long() * most + x.long()
    bent = draws.chance(0.85)

    def each(low: float, high: float) -> Tensor:
        return pick(draws.uniform(low, high, most**2), cell)

    angle = each(0, 4).floor() * (math.pi / 2) + bent * each(-tilt, tilt)
    y, x = draws.turned(angle, y.frac() - 0.5, x.frac() - 0.5)
    y, x = (
        y + bent * (y * each(-0.1, 0.1) + each(-0.04, 0.04) * torch.sin(7 * x + each(0, 7))),
        x + bent * (x * each(-0.1, 0.1) + each(-0.04, 0.04) * torch.sin(7 * y + each(0, 7))),
    )
    x = torch.where(bent & (each(0, 1) < 0.2), -x, x)
    glyph = pick(draws.integers(0, len(bank) - 1, most**2), cell)
    return sample(bank, glyph, y, x), cell


def paper_scenes(
    draws: Draws, bank: Tensor, lifetimes: tuple[float, float] = LIFETIMES
) -> tuple[Tensor, Tensor]:
    """Return photons and lifetimes (ns, 0 on the background) of scenes with 1 to 4 glyphs."""
    ink, cell = glyph_grid(draws, bank, most=2, tilt=0.2)
    lit = ink >= FAINTEST
    photons = lit * ink * pick(draws.log_uniform(*PEAK_PHOTONS, 4), cell)
    return photons, lit * pick(draws.uniform(*lifetimes, 4), cell)
