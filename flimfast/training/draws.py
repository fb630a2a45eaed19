"""Seeded random numbers and random fields, drawn on the training device."""

from __future__ import annotations

import math

import torch
from torch import Tensor


class Draws:
    """Random values for `count` scenes of `size` x `size` pixels.

    A value has the shape (count, *objects, 1, 1), so it broadcasts over its scene's pixels.
    """

    def __init__(self, generator: torch.Generator, count: int, size: int) -> None:
        self.generator, self.count, self.size = generator, count, size
        self.device = generator.device
        centres = (torch.arange(size, device=self.device) + 0.5) / size
        self.y, self.x = centres[:, None], centres[None, :]

    def some(self, count: int) -> Draws:
        """The same stream of numbers, for another number of scenes."""
        return Draws(self.generator, count, self.size)

    def uniform(self, low: float = 0.0, high: float = 1.0, *objects: int) -> Tensor:
        shape = (self.count, *objects, 1, 1)
        return torch.empty(shape, device=self.device).uniform_(low, high, generator=self.generator)

    def log_uniform(self, low: float, high: float, *objects: int) -> Tensor:
        return self.uniform(math.log(low), math.log(high), *objects).exp()

    def chance(self, probability: float, *objects: int) -> Tensor:
        return self.uniform(0, 1, *objects) < probability

    def integers(self, low: int, high: int, *objects: int) -> Tensor:
        """Whole numbers from `low` to `high`, both included."""
        shape = (self.count, *objects, 1, 1)
        return torch.randint(low, high + 1, shape, generator=self.generator, device=self.device)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def speckle(self) -> Tensor:
        """A standard normal value for each pixel."""
        return self.normal(self.count, self.size, self.size)

    def turned(self, angle: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        return angle.cos() * y - angle.sin() * x, angle.sin() * y + angle.cos() * x

    def field(self, finest: float = 1.0, coarsest: float = 0.0) -> Tensor:
        """A standard Gaussian field, correlated over `finest` to `coarsest` pixels.

        The spectrum is flat below the correlation length's frequency, and a random power law
        above it. `coarsest` defaults to twice the scene's width.
        """
        size = self.size
        padded = size + size // 4  # or opposite edges would match
        down = torch.fft.fftfreq(padded, device=self.device)[:, None]
        across = torch.fft.rfftfreq(padded, device=self.device)[None, :]
        down, across = self.turned(self.uniform(0, math.pi), down, across)
        stretch = self.log_uniform(1, 3) ** self.chance(0.3)
        length = self.log_uniform(finest, coarsest or 2 * size)
        frequency = (down * stretch) ** 2 + (across / stretch) ** 2
        amplitude = (1 + frequency * (2 * length) ** 2) ** -self.log_uniform(0.5, 3)
        amplitude[:, 0, 0] = 0
        noise = torch.fft.rfft2(self.normal(self.count, padded, padded))
        field = torch.fft.irfft2(noise * amplitude)[:, :size, :size]
        field = field - field.mean((1, 2), keepdim=True)
        standard: Tensor = field / field.std((1, 2), keepdim=True).clamp_min(1e-20)
        return standard

    def slope(self) -> Tensor:
        """A ramp in a random direction, from about -0.5 to 0.5."""
        return self.turned(self.uniform(0, 2 * math.pi), self.y - 0.5, self.x - 0.5)[0]

    def blurred(self, images: Tensor, width: Tensor) -> Tensor:
        """Blur (count, ..., size, size) by a Gaussian of `width` pixels for each scene."""
        pixels = torch.arange(self.size, device=self.device)
        kernel = torch.exp(-0.5 * ((pixels[:, None] - pixels) / width.clamp_min(0.01)) ** 2)
        kernel = kernel / kernel.sum(-1, keepdim=True)
        kernel = kernel.reshape(self.count, *[1] * (images.ndim - 3), self.size, self.size)
        return kernel @ images @ kernel.mT


def seeded(device: torch.device, *keys: int) -> torch.Generator:
    """A generator that depends on all `keys`, so that a resumed run draws what it would have."""
    return torch.Generator(device).manual_seed(hash(keys) % 2**63)


def pick(values: Tensor, index: Tensor) -> Tensor:
    """Give each pixel the value (scene, object, ...) of its object `index` (scene, y, x)."""
    return values.expand(-1, -1, *index.shape[1:]).gather(1, index[:, None])[:, 0]
