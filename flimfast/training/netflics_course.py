"""How Net-FLICS is trained: by the paper's recipe, or by a quicker one."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flimfast.training.draws import Draws, seeded
from flimfast.training.glyphs import glyph_bank, paper_scenes
from flimfast.training.loop import Course, Figures, annealed
from flimfast.training.muon import Muon
from flimfast.training.netflics_model import NetFlics

LIFETIME_WEIGHT = 1e5
TABLE_ROWS = 48
_JITTER = 0.25  # gates: what is left of the laser's drift after the curves are aligned


@dataclass(frozen=True)
class Optics:
    """The +1/-1 patterns (pattern, pixel), and decays (TABLE_ROWS, gate) that each sum to 1.

    The decays' lifetimes are spaced evenly in their logarithm, over `lifetimes` in ns.
    """

    matrix: NDArray[np.float32]
    decays: NDArray[np.float32]
    lifetimes: tuple[float, float]


def _absolute_error(found: Tensor, truth: Tensor) -> Tensor:
    """Each scene's mean absolute error, where any negative value is right for background."""
    return torch.where(truth > 0, (found - truth).abs(), found.relu()).mean((1, 2))


class NetFlicsCourse(Course):
    """The "paper" recipe repeats one set of scenes; the "quick" one draws new ones each epoch."""

    def __init__(
        self,
        optics: Optics,
        glyphs: NDArray[np.uint8],
        device: torch.device,
        seed: int,
        recipe: str,
        scenes: tuple[int, int],
        batch: int,
        width: int,
    ) -> None:
        self.device, self.seed, self.batch, self.scenes = device, seed, batch, scenes
        self.paper = recipe == "paper"
        self.lifetimes = optics.lifetimes
        self.size = math.isqrt(optics.matrix.shape[1])
        self.steps_per_epoch = math.ceil(scenes[0] / batch)
        self.settings = {
            "network": "netflics",
            "recipe": recipe,
            "seed": seed,
            "batch": batch,
            "width": width,
            "scenes": list(scenes),
            "lifetimes": list(optics.lifetimes),
            "patterns": zlib.crc32(optics.matrix.tobytes()),
            "decays": zlib.crc32(optics.decays.round(5).tobytes()),
            "glyphs": zlib.crc32(glyphs.tobytes()),
        }
        self.bank = glyph_bank(glyphs, device)
        matrix = torch.tensor(optics.matrix, device=device)
        self.masks = torch.cat([matrix > 0, matrix < 0]).float()
        self.decays = torch.tensor(optics.decays, device=device)

        torch.manual_seed(seed)
        self.model: NetFlics = NetFlics(self.size, len(matrix), self.decays.shape[1], width)
        if not self.paper:
            self.model.start_at_inverse(matrix.cpu())
        self.model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimiser: torch.optim.RMSprop | Muon
        if self.paper:
            self.patience = 10
            self.optimiser = torch.optim.RMSprop(self.model.parameters(), alpha=0.9, eps=1e-7)
            for weight in self.model.parameters():  # made now, so that resuming can fill it
                state = {"step": torch.zeros(()), "square_avg": torch.zeros_like(weight)}
                self.optimiser.state[weight] = state
        else:
            self.optimiser = Muon(self.model, gentle=("to_pixels", "pixel_norm"))

    def draw(self, count: int, *keys: int) -> tuple[Tensor, Tensor]:
        """Return the photons and lifetimes of `count` scenes."""
        generator = seeded(self.device, self.seed, *keys)
        parts = [
            paper_scenes(Draws(generator, len(part), self.size), self.bank, self.lifetimes)
            for part in torch.arange(count).split(4096)
        ]
        photons, lifetimes = (torch.cat(maps) for maps in zip(*parts, strict=True))
        return photons, lifetimes

    def measure(self, photons: Tensor, lifetime: Tensor, generator: torch.Generator) -> Tensor:
        """Return Poisson counts of each pattern minus its complement: (scene, pattern, gate)."""
        shortest, longest = self.lifetimes
        place = (lifetime.clamp_min(shortest) / shortest).log() / math.log(longest / shortest)
        rows = torch.arange(TABLE_ROWS, device=self.device)
        shares = (1 - (place.flatten(1)[..., None] * (TABLE_ROWS - 1) - rows).abs()).relu()
        late = Draws(generator, len(photons), self.size).uniform(-_JITTER, _JITTER)
        moved = torch.where(late > 0, self.decays.roll(1, 1), self.decays.roll(-1, 1))
        decays = torch.lerp(self.decays, moved, late.abs())
        expected = self.masks @ (shares * photons.flatten(1)[..., None]) @ decays
        positive, negative = torch.poisson(expected, generator).chunk(2, 1)
        return positive - negative

    def steps(self, epoch: int, share: Callable[[], float]) -> Iterator[dict[str, Tensor]]:
        # The quick recipe keeps batch norm's first statistics: a batch's own would add noise.
        self.model.train(self.paper)
        photons, lifetimes = self.draw(self.scenes[0], 0, 0 if self.paper else epoch)
        generator = seeded(self.device, self.seed, 1, epoch)
        order = torch.randperm(len(photons), generator=generator, device=self.device)
        for chosen in order.split(self.batch):
            intensity, lifetime = photons[chosen], lifetimes[chosen]
            found = self.model(self.measure(intensity, lifetime, generator))
            errors = _absolute_error(found[0], intensity), _absolute_error(found[1], lifetime)
            if isinstance(self.optimiser, Muon):
                brightness = intensity.square().mean((1, 2)).sqrt() + 1
                loss = (errors[0] / brightness + 3 * errors[1] / self.lifetimes[1]).mean()
                self.optimiser.rate.fill_(1e-3 * annealed(share()))
                self.optimiser.step(torch.autograd.grad(loss, self.optimiser.parameters))
            else:
                loss = (found[0] - intensity).square().mean()
                loss = loss + LIFETIME_WEIGHT * (found[1] - lifetime).square().mean()
                self.optimiser.param_groups[0]["lr"] = 1e-3 * 0.5 ** (epoch // 10)
                self.optimiser.zero_grad()
                loss.backward()
                self.optimiser.step()
            yield {
                "intensity_mae": errors[0].detach().mean(),
                "lifetime_mae": errors[1].detach().mean(),
            }

    def held_out(self, count: int, key: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield batches of differences, photons and lifetimes that are not trained on."""
        self.model.eval()
        generator = seeded(self.device, self.seed, 2, key)
        photons, lifetimes = (maps.split(self.batch) for maps in self.draw(count, 3, key))
        for intensity, lifetime in zip(photons, lifetimes, strict=True):
            yield self.measure(intensity, lifetime, generator), intensity, lifetime

    def scene_errors(self, count: int, key: int) -> Tensor:
        """Return the intensity MAE and lifetime MAE of each held-out scene: (2, count)."""
        errors = []
        for differences, *truths in self.held_out(count, key):
            pairs = zip(self.model(differences), truths, strict=True)
            errors.append(torch.stack([_absolute_error(maps.relu(), true) for maps, true in pairs]))
        return torch.cat(errors, 1)

    def validate(self) -> Figures:
        intensity, lifetime = self.scene_errors(self.scenes[1], key=0).mean(1).tolist()
        return {"intensity_mae": intensity, "lifetime_mae": lifetime}

    def optimiser_state(self) -> dict[str, Tensor]:
        if isinstance(self.optimiser, Muon):
            return self.optimiser.state
        states = self.optimiser.state
        return {
            name: states[weight]["square_avg"] for name, weight in self.model.named_parameters()
        }
