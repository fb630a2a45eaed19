"""Measure training scenes on random instruments, straight in the whitened subspace."""

from __future__ import annotations

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flimfast.singlepixel.networks.channels import (
    band_means,
    principal_rotation,
    sign_changes,
    walsh_matrix,
)
from flimfast.training.draws import Draws
from flimfast.training.scenes import LONGEST, SHORTEST, Scenes

# The decays of one instrument span at most about six dimensions, so six wide gates stand for
# any number of narrow ones.
GATES = 6
_LIFETIMES = np.geomspace(SHORTEST, LONGEST, 96)


def random_instrument(rng: np.random.Generator) -> NDArray[np.float64]:
    """Return the share of photons in each gate: a row for each lifetime, and one for flat light.

    The period, window, response width and tail, and the gates' edges are random.
    """
    steps = 512
    period = rng.choice([12.5, 12.5, 25.0, rng.uniform(8, 50)])
    times = np.arange(steps) * period / steps
    angular = 2j * np.pi * np.fft.rfftfreq(steps, period / steps)
    width = np.exp(rng.uniform(np.log(0.03), np.log(0.5)))
    response = np.exp(0.5 * (angular * width) ** 2 - angular * 3 * width)
    response *= 1 + rng.choice([0, rng.uniform(0, 0.4)]) / (1 + angular * rng.uniform(0.1, 1.5))
    decays = np.fft.irfft(response / (1 + angular * _LIFETIMES[:, None]), steps).clip(0)

    window = period * rng.choice([1, rng.uniform(0.3, 1)])
    gates = rng.choice([1, 2, 3, 4, 5, 6], p=[0.01, 0.02, 0.07, 0.15, 0.15, 0.6])
    first = 3 * width + rng.uniform(0.05, 0.5)
    edges = np.geomspace(min(first, window / 4), window * rng.uniform(0.35, 0.7), gates)[:-1]
    gate = np.searchsorted(edges * rng.uniform(1, 1.5), times)
    inside = (gate == np.arange(GATES)[:, None]) & (times < window)
    shares = np.vstack([decays, np.ones(steps)]) @ inside.T
    return np.asarray(shares / shares.sum(1, keepdims=True))


def random_precision(draws: Draws, usual: float) -> Tensor:
    """Return each pattern's precision (scene, y, x), which is 0 where it is not measured.

    A share `usual` of the scenes gets the lower half of the frequencies, as in the paper.
    """
    size = draws.size
    sequency = torch.tensor(sign_changes(size), device=draws.device) + 1.0
    natural = torch.arange(size**2, device=draws.device).reshape(size, size) / size**2
    plain = draws.chance(usual)
    kind = torch.where(plain, 0, draws.uniform())
    aspect = draws.log_uniform(0.4, 2.5) ** (draws.chance(0.1) & ~plain)
    down, across = sequency[:, None] * aspect, sequency[None, :]

    rank = down + across
    rank = torch.where(kind > 0.52, torch.maximum(down, across), rank)
    rank = torch.where(kind > 0.6, torch.hypot(down, across), rank)
    rank = torch.where(kind > 0.65, down * across, rank)
    scattered = (down + across) * torch.exp(draws.speckle() * draws.log_uniform(0.1, 3))
    rank = torch.where(kind > 0.73, scattered, rank)
    rank = torch.where(kind > 0.9, 1000 * draws.speckle(), rank)
    rank = torch.where(kind > 0.98, 1000 * natural, rank) + 0.5 * natural
    rank[:, :1, :1] = torch.where(draws.chance(0.97) | plain, -math.inf, rank[:, :1, :1])

    share = torch.where(draws.chance(0.55), draws.uniform(0.1, 1.2), draws.log_uniform(0.025, 0.6))
    share = torch.where(kind > 0.9, share.sqrt(), share)
    count = (torch.where(plain, 0.5, share) * size**2).clamp(12, size**2).long()
    last = rank.flatten(1).sort().values.gather(1, count[:, 0] - 1)
    measured = rank <= last[:, None]

    uneven = draws.uniform(0, 0.7) * draws.speckle() + draws.uniform(-1, 1) * (down + across).log()
    uneven = uneven * (draws.chance(0.08) & ~plain)
    centre = (uneven * measured).sum((1, 2), keepdim=True) / count
    return measured * torch.exp(uneven - centre)


def _gate_images(draws: Draws, scenes: Scenes, instruments: Tensor) -> Tensor:
    """Return photons (scene, gate, pixel), and a last column for one photon of flat light."""
    table = instruments[draws.integers(0, len(instruments) - 1)[:, 0, 0]].mT
    steps = len(_LIFETIMES) - 1
    place = (scenes.lifetimes / SHORTEST).log() * (steps / math.log(LONGEST / SHORTEST))
    place = place.clamp(0, steps - 1e-3).flatten(1)[:, None]
    below = place.long().expand(-1, GATES, -1)
    shares = torch.lerp(table.gather(2, below), table.gather(2, below + 1), place.frac())
    photons = (shares * scenes.photons.flatten(1)[:, None]).unflatten(2, (-1, draws.size**2))
    flat = table[:, :, -1:]
    return torch.cat([photons.sum(2) + flat * scenes.ambient.flatten(1)[:, None], flat], 2)


def measure(draws: Draws, scenes: Scenes, instruments: Tensor, usual: float) -> list[Tensor]:
    """Return the network's inputs, and the true images in units of the noise.

    These are the spectrum, precision and coverage; then the photons, the decay shapes (each
    channel over the photons), and where there is signal.
    """
    size = draws.size
    gates = _gate_images(draws, scenes, instruments)
    photons = gates.sum(1, keepdim=True)

    # A pattern minus its complement has the variance of the full field, whatever the pattern.
    variance = gates[:, :, :-1].mean(2, keepdim=True) + 1e-9
    used = variance > 2e-9
    dark = draws.chance(0.25) * draws.log_uniform(0.001, 0.5) * draws.uniform(0, 1, GATES)[..., 0]
    variance = variance + used * dark * variance.sum(1, keepdim=True)
    noise = variance.sum(1, keepdim=True).clamp_min(1e-4).sqrt()
    direction = (variance / variance.sum(1, keepdim=True)).sqrt()
    white = gates / (direction * noise)
    # A reflection takes the direction of the photon sum onto the first axis.
    mirror = direction.clone()
    mirror[:, 0] += 1
    white = mirror * (mirror * white).sum(1, keepdim=True) / mirror[:, :1] - white
    # Laser flicker adds noise to the photon sum alone, and detector noise to the shapes.
    white[:, 0] = (photons / noise)[:, 0] / draws.log_uniform(0.5, 10)[:, 0] ** draws.chance(0.08)[
        :, 0
    ]

    white, flat = white[:, :, :-1], white[:, :, -1]

    walsh = torch.tensor(walsh_matrix(size), device=draws.device)
    precision = random_precision(draws, usual)[:, None]
    misjudged = draws.log_uniform(0.95, 1.05, 1) * draws.log_uniform(0.7, 1.5, GATES) ** (
        draws.chance(0.15, 1)
    )
    errors = draws.normal(draws.count, GATES, size, size) * misjudged * used[..., None]
    spectrum = walsh @ white.unflatten(2, (size, size)) @ walsh
    spectrum = (precision > 0) * (spectrum + errors / precision.clamp_min(1e-6).sqrt())

    rotation = principal_rotation(spectrum.flatten(2), flat, torch)
    spectrum = (rotation @ spectrum.flatten(2)).unflatten(2, (size, size))
    images = (rotation @ white).unflatten(2, (size, size))
    bands = torch.tensor(band_means(size), device=draws.device)
    coverage = (bands @ (precision > 0).float() @ bands.T).flatten(1)
    intensity = images[:, :1]
    signal = intensity > (1e-3 * intensity.amax((2, 3), keepdim=True)).clamp(1e-6, 0.1)
    shapes = signal * images[:, 1:] / intensity.clamp_min(1e-6)
    return [spectrum, precision, coverage, intensity, shapes, signal.float()]
