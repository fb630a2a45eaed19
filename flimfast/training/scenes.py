"""The scenes that `net` learns from.

Each kind returns a brightness, and a tint from about 0 to 1 that becomes the lifetime.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from flimfast.training.draws import Draws, pick
from flimfast.training.glyphs import glyph_grid, paper_scenes
from flimfast.training.photographs import crops

Layer = tuple[Tensor, Tensor]
SHORTEST, LONGEST = 0.07, 8.0  # ns, a margin round the 0.1 to 6 ns that `net` is meant for


@dataclass(frozen=True)
class Scenes:
    """Photons and lifetimes (scene, component, y, x), and light that does not decay."""

    photons: Tensor
    lifetimes: Tensor
    ambient: Tensor


def _brightnesses(draws: Draws, objects: int) -> Tensor:
    """Objects' brightnesses, which differ by a factor of up to 100 within a scene."""
    return torch.exp(-draws.uniform(0, 4.6, 1) * draws.uniform(0, 1, objects))


def _tints(draws: Draws, objects: int) -> Tensor:
    """Objects' tints: all different, or those of two or three dyes."""
    tints, dyes = draws.uniform(0, 1, objects), draws.integers(2, 3, 1)
    return torch.where(draws.chance(0.35, 1), (tints * dyes).floor() / (dyes - 1), tints)


def letters(draws: Draws, bank: Tensor) -> Layer:
    """Glyphs at any angle, shaded or cut out like a phantom."""
    most = max(3, draws.size // 16)
    ink, cell = glyph_grid(draws, bank, most, tilt=0.8)
    ink = torch.where(draws.chance(0.45), 1.0, ink) * (ink > draws.uniform(0.02, 0.5))
    return ink * pick(_brightnesses(draws, most**2), cell), pick(_tints(draws, most**2), cell)


def _round_objects(draws: Draws, y: Tensor, x: Tensor, radius: Tensor, shown: Tensor) -> Layer:
    """Discs, boxes, rings and cells with a nucleus, at offsets (scene, object, y, x)."""
    objects = y.shape[1]
    tilted = draws.chance(0.6, 1)
    y, x = draws.turned(tilted * draws.uniform(0, math.pi, objects), y, x)
    aspect = draws.log_uniform(1, 3, objects) ** (draws.chance(0.6, 1) * draws.uniform(-1, 1, 1))
    y, x = y / (radius * aspect), x * aspect / radius
    boxes = draws.uniform(0, 1, objects) < draws.uniform(-2, 1.5, 1)
    reach = torch.where(boxes, torch.maximum(y.abs(), x.abs()), torch.hypot(y, x))
    order = torch.arange(1, objects + 1, device=draws.device)[:, None, None]
    top, index = (((reach < 1) & shown) * order).max(1)
    reach, pixels = pick(reach, index), pick(radius, index) * draws.size

    rim = ((1 - reach) * pixels / draws.log_uniform(0.5, 2)).clamp(0, 1) ** draws.chance(0.35)
    dome = (1 - draws.uniform(0.3, 1) * reach**2).clamp_min(0) ** draws.log_uniform(0.4, 2)
    profile = (top > 0) * rim * torch.where(draws.chance(0.35), dome, 1.0)
    nucleus = draws.chance(0.4) & (reach < draws.uniform(0.3, 0.8))
    profile = profile * torch.where(nucleus, draws.log_uniform(0.15, 4) * draws.chance(0.8), 1.0)
    membrane = draws.chance(0.25) & ((1 - reach) * pixels < draws.uniform(0.6, 2.5))
    profile = profile * torch.where(membrane, draws.log_uniform(1.5, 8), 1.0)
    tint = pick(_tints(draws, objects), index) + nucleus * draws.uniform(-0.6, 0.6)
    tint = tint + membrane * draws.uniform(-0.6, 0.6)
    return profile * pick(_brightnesses(draws, objects), index), tint


def cells(draws: Draws) -> Layer:
    """Scattered objects that overlap, from beads to organs that fill the field."""
    objects = 20 if draws.size <= 32 else 40
    bend = draws.chance(0.5) * draws.uniform(0, 0.04)
    y, x = (axis + bend * draws.field(draws.size / 4) for axis in (draws.y, draws.x))
    typical = draws.log_uniform(1.2 / draws.size, 0.35, 1)
    radius = typical * draws.log_uniform(0.4, 2.5, objects) ** draws.uniform(0, 1, 1)
    count = draws.log_uniform(1, objects * 1.5, 1)
    order = torch.arange(objects, device=draws.device)[:, None, None]
    body = draws.chance(0.2, 1) & (order == 0)  # a large object that the others lie on
    radius = torch.where(body, draws.uniform(0.3, 0.5, 1), radius)
    y, x = (axis[:, None] - 0.5 - draws.uniform(-0.47, 0.47, objects) * ~body for axis in (y, x))
    return _round_objects(draws, y, x, radius, order < count)


def wells(draws: Draws) -> Layer:
    """Equal objects in rows and columns."""
    rows, columns = draws.integers(1, 4, 1), draws.integers(1, 5, 1)
    well = torch.arange(20, device=draws.device)[:, None, None]
    span = draws.uniform(0.7, 1, 1)
    y = 0.5 + span * ((well // columns + 0.5) / rows - 0.5) + draws.uniform(-0.04, 0.04, 1)
    x = 0.5 + span * ((well % columns + 0.5) / columns - 0.5) + draws.uniform(-0.04, 0.04, 1)
    radius = span * draws.uniform(0.22, 0.48, 1) / torch.maximum(rows, columns)
    y, x = torch.broadcast_tensors(draws.y - y, draws.x - x)
    return _round_objects(draws, y, x, radius.expand(-1, 20, 1, 1), well < rows * columns)


def blobs(draws: Draws) -> Layer:
    """Gaussian glows, as seen through tissue, with or without their faint skirts."""
    objects = 12
    y = draws.y - draws.uniform(0.05, 0.95, objects)
    x = draws.x - draws.uniform(0.05, 0.95, objects)
    y, x = draws.turned(draws.uniform(0, math.pi, objects), y, x)
    width = draws.log_uniform(0.9 / draws.size, 0.25, 1) * draws.log_uniform(0.6, 1.6, objects)
    aspect = draws.log_uniform(0.6, 1.6, objects) ** draws.chance(0.6, 1)
    glow = torch.exp(-0.5 * ((y * aspect) ** 2 + (x / aspect) ** 2) / width**2)
    shown = torch.arange(objects, device=draws.device)[:, None, None] < draws.log_uniform(1, 14, 1)
    glow = glow * shown * _brightnesses(draws, objects).sqrt()
    total = glow.sum(1)
    tint = (glow * _tints(draws, objects)).sum(1) / total.clamp_min(1e-20)
    skirt = draws.chance(0.5) * draws.log_uniform(0.01, 0.3) * total.amax((1, 2), keepdim=True)
    return total * (total > skirt), tint


def mosaics(draws: Draws) -> Layer:
    """Tissue: touching cells with bright or dark walls."""
    objects = 24
    y = draws.y - draws.uniform(0, 1, objects)
    x = draws.x - draws.uniform(0, 1, objects)
    absent = torch.arange(objects, device=draws.device)[:, None, None] >= draws.uniform(2, 28, 1)
    distance = torch.hypot(y, x) + 9 * absent
    nearest, index = distance.min(1)
    second = distance.scatter(1, index[:, None], 9.0).amin(1)
    wall = draws.chance(0.5) & ((second - nearest) * draws.size < draws.uniform(0.7, 2.5))
    inside = pick(_brightnesses(draws, objects).sqrt() * draws.chance(0.93, objects), index)
    brightness = torch.where(wall, draws.log_uniform(0.05, 5) * draws.chance(0.7), inside)
    return brightness, torch.where(wall, draws.uniform(), pick(_tints(draws, objects), index))


def textures(draws: Draws) -> Layer:
    """Clouds with no dark background, islands cut from them, and the fibres along their zeros."""
    field, other = draws.field(1.5), draws.field(3)
    clouds = torch.exp(field * draws.log_uniform(0.08, 1.3))
    shore = field - draws.uniform(-1, 1.5)
    islands = (shore > 0) * shore.clamp_min(1e-6) ** (draws.uniform() * draws.chance(0.6))
    fibres = (1 - (other / draws.log_uniform(0.1, 0.6)) ** 2).clamp_min(0)
    kind = draws.uniform()
    brightness = torch.where(kind < 0.55, clouds, torch.where(kind < 0.8, islands, fibres))
    share = draws.uniform(-1, 1) * draws.chance(0.5)
    tint = share * field + (1 - share.abs()) * draws.field(3)
    return brightness, 0.5 + 0.5 * torch.tanh(
        tint * draws.log_uniform(0.3, 30) ** draws.chance(0.6)
    )


def targets(draws: Draws) -> Layer:
    """Bars, checks, rings and spokes."""
    y, x = draws.y - draws.uniform(0.2, 0.8), draws.x - draws.uniform(0.2, 0.8)
    y, x = draws.turned(draws.uniform(0, math.pi) * draws.chance(0.6), y, x)
    pitch = 2 * math.pi * draws.size / draws.log_uniform(3, draws.size)
    bars = torch.sin(pitch * y * (1 + draws.uniform(-1, 1) * draws.chance(0.3) * y))
    rings = torch.sin(pitch * torch.hypot(y, x))
    spokes = torch.sin(draws.integers(2, 12) * torch.atan2(y, x))
    kind = draws.uniform()
    wave = torch.where(kind < 0.6, bars * torch.sin(pitch * x) ** (kind < 0.25), rings)
    wave = torch.where(kind > 0.85, spokes, wave)
    wave = torch.where(draws.chance(0.6), (wave > draws.uniform(-0.3, 0.5)) * 1.0, 0.5 + wave / 2)
    floor = draws.chance(0.6) * draws.uniform(0.05, 1)
    inside = torch.hypot(y, x) < draws.uniform(0.3, 2)
    tint = torch.where(draws.chance(0.5), wave, 0.5 + draws.slope())
    return inside * torch.lerp(wave, torch.ones_like(wave), floor), tint


def plates(draws: Draws) -> Layer:
    """Many small wells or beads, in rows that are more or less regular."""
    pitch = draws.log_uniform(4, 12) / draws.size
    y, x = draws.turned(draws.uniform(0, math.pi) * draws.chance(0.3), draws.y, draws.x)
    y, x = y / (pitch * draws.log_uniform(0.7, 1.4)) + draws.uniform(), x / pitch + draws.uniform()
    well = (y.floor() * 11 + x.floor()).long() % 64
    loose = draws.chance(0.6) * draws.uniform(0, 0.15)
    y, x = (axis % 1 - 0.5 + loose * pick(draws.uniform(-1, 1, 64), well) for axis in (y, x))
    radius = draws.uniform(0.2, 0.42) + loose * pick(draws.uniform(-0.7, 0.7, 64), well)
    edge = (radius - torch.hypot(y, x)) * pitch * draws.size / draws.log_uniform(0.1, 2)
    brightness = (edge + 0.5).clamp(0, 1) * pick(_brightnesses(draws, 64).sqrt(), well)
    return brightness, pick(_tints(draws, 64), well)


def pictures(draws: Draws, photographs: Tensor) -> Layer:
    """Photographs, with lifetimes that follow the same one, another, or both."""
    picture = crops(draws, photographs)
    brightness = picture ** draws.log_uniform(0.7, 2.5) + draws.log_uniform(0.005, 0.3)
    tint = torch.lerp(picture, crops(draws, photographs), draws.uniform(-0.5, 2).clamp(0, 1))
    return brightness, torch.where(draws.chance(0.5), tint, 1 - tint)


def points(draws: Draws) -> Layer:
    """Single pixels."""
    lit = draws.speckle() > draws.uniform(1.3, 2.9)
    return lit * torch.exp(draws.speckle() * draws.uniform()), 0.5 + 0.25 * draws.speckle()


def _dressed(draws: Draws, brightness: Tensor, tint: Tensor) -> Scenes:
    """Give plain scenes texture, lifetimes, a second component, a backdrop and blur."""

    def sometimes(probability: float, low: float, high: float) -> Tensor:
        return draws.chance(probability) * draws.log_uniform(low, high)

    grain = draws.field(1, draws.size / 2)
    shading = sometimes(0.4, 0.05, 0.7) * grain + sometimes(0.25, 0.3, 2.5) * draws.slope()
    brightness = brightness / brightness.amax((1, 2), keepdim=True).clamp_min(1e-20)
    brightness = torch.where(draws.chance(0.08), 1 - draws.uniform(0.4, 1) * brightness, brightness)
    brightness = brightness * shading.exp() + sometimes(0.1, 0.1, 2) + sometimes(0.03, 2, 200)

    spread = draws.chance(0.92) * draws.uniform(0.05, 2.1) ** 2  # of ln(lifetime)
    low, high = math.log(0.1), math.log(6.0)
    start = low + draws.uniform() * (high - low - spread).clamp_min(0)
    drift = sometimes(0.25, 0.1, 1.5) * draws.slope() + sometimes(0.25, 0.02, 0.3) * draws.field(3)
    drift = drift + sometimes(0.15, 0.02, 0.2) * grain * draws.uniform(-1, 1).sign()
    lifetime = torch.exp(start + spread * tint + drift)

    # With two components, the tint sets either their shares, as FRET does, or both lifetimes.
    paired, shared = draws.chance(0.3), draws.chance(0.6)
    fraction = torch.where(shared, (tint + drift).clamp(0, 1), draws.uniform())
    fraction = paired * torch.lerp(draws.uniform(), fraction, draws.uniform(0.2, 1))
    lifetime = torch.where(paired & shared, draws.log_uniform(0.8, 5), lifetime)
    quenched = lifetime / draws.log_uniform(2, 10)

    glow = torch.exp(sometimes(0.6, 0.1, 0.7) * draws.field(draws.size / 4))
    backdrop = sometimes(0.3, 0.005, 0.6) * glow * ((brightness == 0) | draws.chance(0.5))
    behind = torch.exp(start + spread * draws.uniform() + draws.uniform(-0.5, 0.5) + drift)

    photons = torch.stack([brightness * (1 - fraction), brightness * fraction, backdrop], 1)
    # Samples that were themselves measured carry the grain of their own photons.
    speckle = torch.stack([draws.speckle() for _ in range(3)], 1)
    speckle = torch.where(draws.chance(0.5, 1), speckle, speckle[:, :1])
    photons = photons * torch.exp(sometimes(0.15, 0.02, 0.4)[:, None] * speckle)
    lifetimes = torch.stack([lifetime, quenched, behind], 1).clamp(SHORTEST, LONGEST)

    blur = sometimes(0.25, 0.4, 1.5)
    weight = photons + 1e-12
    logs = draws.blurred(weight * lifetimes.log(), blur) / draws.blurred(weight, blur)
    photons = draws.blurred(photons, blur)
    level = photons.sum(1).mean((1, 2), keepdim=True)
    ambient = torch.where(draws.chance(0.5), glow, photons.sum(1) / level.clamp_min(1e-20))
    ambient = sometimes(0.1, 0.02, 1) * ambient * level

    mean = draws.log_uniform(0.3, 300) * draws.log_uniform(1, 300)  # photons a pixel
    scale = mean / level.clamp_min(1e-6)
    return Scenes(photons * scale[:, None], logs.exp(), ambient * scale)


def varied_scenes(draws: Draws, bank: Tensor, photographs: Tensor) -> Scenes:
    """Draw scenes of every kind but the paper's, in random order."""
    kinds: list[tuple[Callable[[Draws], Layer], float]] = [
        (partial(letters, bank=bank), 0.09),
        (cells, 0.24),
        (wells, 0.06),
        (plates, 0.06),
        (blobs, 0.1),
        (mosaics, 0.05),
        (textures, 0.15),
        (partial(pictures, photographs=photographs), 0.19),
        (targets, 0.045),
        (points, 0.015),
    ]
    layers = [kind(draws.some(math.ceil(share * draws.count))) for kind, share in kinds]
    brightness, tint = (torch.cat(maps) for maps in zip(*layers, strict=True))
    order = torch.randperm(len(tint), generator=draws.generator, device=draws.device)
    brightness, tint = brightness[order[: draws.count]], tint[order[: draws.count]]
    # One scene in seven lies on top of its neighbour, which makes kinds that have no name.
    covered = draws.chance(0.15) & (brightness == 0)
    below = brightness.roll(1, 0) * draws.log_uniform(0.05, 1)
    brightness = torch.where(covered, below, brightness)
    return _dressed(draws, brightness, torch.where(covered, tint.roll(1, 0), tint))


def glyph_scenes(draws: Draws, bank: Tensor) -> Scenes:
    """Draw the paper's scenes, a quarter of them brighter or dimmer, and slower or faster."""
    photons, lifetime = paper_scenes(draws, bank)
    photons = photons * draws.log_uniform(0.1, 10) ** draws.chance(0.25)
    lifetime = lifetime * draws.log_uniform(0.33, 4) ** draws.chance(0.25)
    return Scenes(photons[:, None], lifetime[:, None].clamp(SHORTEST, LONGEST), 0 * photons)
