"""How `net` is trained: fresh scenes at every step, at four image sizes."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flimfast.singlepixel.networks.channels import walsh_matrix
from flimfast.training.draws import Draws, seeded
from flimfast.training.glyphs import glyph_bank
from flimfast.training.loop import Course, Figures, annealed
from flimfast.training.measurements import measure, random_instrument
from flimfast.training.muon import Muon
from flimfast.training.net_model import Net
from flimfast.training.photographs import sample_photographs
from flimfast.training.scenes import glyph_scenes, varied_scenes

SIZES = (32, 64, 32, 16, 32, 128, 32, 64, 32, 32)  # taken in turn, with equal pixels in a batch
PAPER_SHARE = {16: 0.1, 32: 0.33, 64: 0.1, 128: 0.1}  # of the scenes, which are the paper's glyphs
_BATCHES_AT_ONCE = 16  # drawing is many small operations, so it is done for many steps at once
_PIXELS = (-3, -2, -1)
_ERRORS = ("loss", "intensity_mae", "shape_mae", "signal_error")


def _errors(
    intensities: list[Tensor], shapes: list[Tensor], batch: list[Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean errors (stage, scene) of photons and shapes, and each pixel's of shape."""
    intensity, shape, signal = batch[3:]
    found = torch.stack(intensities)
    photon_error = torch.where(intensity > 0, (found - intensity).abs(), found.relu())
    distance = ((torch.stack(shapes) - shape).square().sum(2, keepdim=True) + 1e-7).sqrt()
    relative = distance / (1 + 0.5 * shape.norm(dim=1, keepdim=True))
    return photon_error.mean(_PIXELS), _mean_over(signal, relative), distance


def _mean_over(signal: Tensor, values: Tensor) -> Tensor:
    return (values * signal).mean(_PIXELS) / (signal.mean(_PIXELS) + 1e-4)


def scene_errors(model: Net, walsh: Tensor, batch: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Return each scene's mean error of photons, in units of the noise, and of shapes."""
    intensities, shapes, _, _ = model.stages(batch[0], batch[1], batch[2], walsh)
    photon_error, shape_error, _ = _errors(intensities, shapes, batch)
    return photon_error[-1], shape_error[-1]


def losses(model: Net, walsh: Tensor, batch: list[Tensor]) -> Tensor:
    """Return the loss, then the errors of photons (in noise units), shapes and the signal mask.

    Each scene adds the logarithms of its errors, so that a gain of 1% counts the same in easy
    and hard scenes. Earlier stages count a tenth.
    """
    spectrum, precision, coverage, intensity, _, signal = batch
    intensities, shapes, logit, spread = model.stages(spectrum, precision, coverage, walsh)
    photon_error, shape_error, distance = _errors(intensities, shapes, batch)
    surprise = torch.nn.functional.binary_cross_entropy_with_logits(logit, signal, reduction="none")
    calibration = _mean_over(signal, (distance[-1].detach().log() - spread).abs())

    photon_loss = (photon_error + 0.01 + 0.002 * intensity.mean(_PIXELS)).log().mean(1)
    stages = photon_loss + (shape_error + 0.005).log().mean(1)
    loss = stages[-1] + 0.1 * stages[:-1].sum() + 0.05 * calibration.mean()
    loss = loss + 0.7 * (surprise.mean(_PIXELS) + 0.02).log().mean()
    typical = photon_error[-1].clamp_min(1e-3).log().mean().exp()
    wrong = ((logit > 0) != (signal > 0)).float().mean()
    return torch.stack([loss, typical, shape_error[-1].mean(), wrong])


class _Replayed:
    """A training step as one CUDA graph. Its kernels are too small to launch one by one."""

    def __init__(self, step: Callable[[list[Tensor]], Tensor], batch: list[Tensor]) -> None:
        self.batch = [part.clone() for part in batch]
        aside = torch.cuda.Stream()
        aside.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(aside):
            for _ in range(2):  # cuDNN picks its kernels here, which it cannot do in a capture
                step(self.batch)
        torch.cuda.current_stream().wait_stream(aside)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.errors = step(self.batch)

    def __call__(self, batch: list[Tensor]) -> Tensor:
        torch._foreach_copy_(self.batch, batch)
        self.graph.replay()
        return self.errors.clone()


class NetCourse(Course):
    """`batch` counts scenes of 32 x 32 pixels."""

    def __init__(
        self,
        glyphs: NDArray[np.uint8],
        device: torch.device,
        seed: int,
        batch: int,
        steps_per_epoch: int,
        rate: float,
    ) -> None:
        self.device, self.seed, self.batch, self.rate = device, seed, batch, rate
        self.steps_per_epoch = steps_per_epoch
        self.settings = {
            "network": "net",
            "seed": seed,
            "batch": batch,
            "steps_per_epoch": steps_per_epoch,
            "rate": rate,
            "glyphs": zlib.crc32(glyphs.tobytes()),
        }
        torch.manual_seed(seed)
        self.model: Net = Net().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimiser = Muon(self.model)
        self.bank = glyph_bank(glyphs, device)
        self.photographs = torch.tensor(sample_photographs(), device=device)
        rng = np.random.default_rng(seed)
        instruments = np.stack([random_instrument(rng) for _ in range(min(8 * batch, 1024))])
        self.instruments = torch.tensor(instruments, dtype=torch.float32, device=device)
        self.walsh = {size: torch.tensor(walsh_matrix(size), device=device) for size in SIZES}
        self.steppers: dict[int, Callable[[list[Tensor]], Tensor]] = {}

    def draw(self, generator: torch.Generator, count: int, size: int) -> list[Tensor]:
        """Return `count` measured scenes with their truth, in random order."""
        glyphs = Draws(generator, max(1, round(PAPER_SHARE[size] * count)), size)
        others = glyphs.some(max(1, count - glyphs.count))
        parts = zip(
            measure(glyphs, glyph_scenes(glyphs, self.bank), self.instruments, usual=0.65),
            measure(
                others,
                varied_scenes(others, self.bank, self.photographs),
                self.instruments,
                usual=0.25,
            ),
            strict=True,
        )
        order = torch.randperm(glyphs.count + others.count, generator=generator, device=self.device)
        return [torch.cat(part)[order[:count]] for part in parts]

    def _batches(self, generator: torch.Generator, size: int) -> Iterator[list[Tensor]]:
        count = max(1, self.batch * 32**2 // size**2)
        at_once = min(_BATCHES_AT_ONCE, self.steps_per_epoch)
        while True:
            drawn = self.draw(generator, count * at_once, size)
            yield from map(list, zip(*(part.split(count) for part in drawn), strict=True))

    def _step(self, size: int, batch: list[Tensor]) -> Tensor:
        errors = losses(self.model, self.walsh[size], batch)
        self.optimiser.step(torch.autograd.grad(errors[0], self.optimiser.parameters))
        return errors.detach()

    def steps(self, epoch: int, share: Callable[[], float]) -> Iterator[dict[str, Tensor]]:
        generator = seeded(self.device, self.seed, epoch)
        batches = {size: self._batches(generator, size) for size in self.walsh}
        for step in range(self.steps_per_epoch):
            size = SIZES[step % len(SIZES)]
            batch = next(batches[size])
            self.optimiser.rate.fill_(self.rate * annealed(share()))
            if size not in self.steppers:
                plain = partial(self._step, size)
                self.steppers[size] = _Replayed(plain, batch) if batch[0].is_cuda else plain
            yield dict(zip(_ERRORS, self.steppers[size](batch), strict=True))

    def validation_batch(self, size: int = 32) -> list[Tensor]:
        return self.draw(seeded(self.device, self.seed, -1), 8 * self.batch * 32 // size, size)

    def validate(self) -> Figures:
        errors = losses(self.model, self.walsh[32], self.validation_batch())
        return dict(zip(_ERRORS, errors.tolist(), strict=True))

    def optimiser_state(self) -> dict[str, Tensor]:
        return self.optimiser.state
