"""`net`: four small U-Nets, each after a step back towards the measurements."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pixel_shuffle, relu

from flimfast.singlepixel.networks.channels import BANDS, CHANNELS

STAGES = 4
# Features at a half, a quarter and an eighth of the image's size. Multiples of 16 let ONNX
# Runtime keep its blocked layout, and nothing runs at full size, where convolutions cost most.
FINE, MIDDLE, COARSE = 48, 64, 80


class _Residual(nn.Module):
    def __init__(self, width: int, second_kernel: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, second_kernel, padding=second_kernel // 2)

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.second(relu(self.first(features)))
        return features + change


class _Denoiser(nn.Module):
    """A U-Net that hands its fine and middle features on to the next stage."""

    def __init__(self, maps: int) -> None:
        super().__init__()
        self.enter = nn.Conv2d(4 * CHANNELS, FINE, 2, stride=2)
        self.fine_in, self.fine_out = _Residual(FINE, 1), _Residual(FINE, 1)
        self.middle_in, self.middle_out = _Residual(MIDDLE, 3), _Residual(MIDDLE, 1)
        self.coarse = _Residual(COARSE, 3)
        self.fine_down = nn.Conv2d(FINE, MIDDLE, 2, stride=2)
        self.middle_down = nn.Conv2d(MIDDLE, COARSE, 2, stride=2)
        self.whole_scene = nn.Conv2d(MIDDLE, COARSE, 1)
        self.coarse_up = nn.Conv2d(COARSE, MIDDLE, 1)
        self.middle_up = nn.Conv2d(MIDDLE, FINE, 1)
        self.leave = nn.Conv2d(FINE, 4 * maps, 1)
        nn.init.zeros_(self.leave.weight)

    def forward(
        self, images: Tensor, fine: Tensor, middle: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        fine = self.fine_in(self.enter(images) + fine)
        below = self.fine_down(fine)
        mixed = self.middle_in(below if middle is None else below + middle)
        scene = self.whole_scene(nn.functional.adaptive_avg_pool2d(relu(mixed), 1))
        coarse = self.coarse(self.middle_down(mixed) + scene)
        mixed = self.middle_out(mixed + _doubled(self.coarse_up(coarse)))
        fine = self.fine_out(fine + _doubled(self.middle_up(mixed)))
        return pixel_shuffle(self.leave(fine), 2), fine, mixed


def _doubled(features: Tensor) -> Tensor:
    with torch.autocast(features.device.type, enabled=False):  # or it widens to float32
        doubled: Tensor = interpolate(features, scale_factor=2.0)
    return doubled


def _compressed(values: Tensor) -> Tensor:
    """Linear near zero and a square root beyond, so one wild pixel cannot swamp a stage."""
    return values / (1 + values.abs()).sqrt()


class Net(nn.Module):
    """Recover photons and decay shapes from an incomplete, noisy Hadamard spectrum.

    The spectrum (scene, CHANNELS, y, x) has unit noise where the precision is 1. A pixel's
    shape is its other channels over its photons. No lifetime or time axis enters the weights.
    """

    def __init__(self) -> None:
        super().__init__()
        self.setting = nn.Sequential(
            nn.Linear(CHANNELS + 1 + BANDS**2, 64),
            nn.ReLU(),
            nn.Linear(64, STAGES * (FINE + CHANNELS)),
        )
        maps = [2 * CHANNELS] * (STAGES - 1) + [2 * CHANNELS + 2]
        self.denoisers = nn.ModuleList(_Denoiser(count) for count in maps)

    def stages(
        self, spectrum: Tensor, precision: Tensor, coverage: Tensor, walsh: Tensor
    ) -> tuple[list[Tensor], list[Tensor], Tensor, Tensor]:
        """Return each stage's photons and shapes, the signal's logit and ln(error of shape)."""
        trusted = spectrum * precision.clamp(max=1)
        images = walsh @ trusted @ walsh
        level = ((trusted * trusted).mean((2, 3), keepdim=True) + 0.01).sqrt()
        missing = 1 - (precision * 1e6).clamp(max=1).mean((2, 3), keepdim=True)
        # Corrections are in units of the expected error, from noise and from missing patterns,
        # so that they have one size at every photon level.
        error = (1 + 0.01 * missing * level * level).sqrt()
        brightness, blur = level[:, :1], error[:, :1]
        contrast = (level[:, 1:] / brightness).sqrt()
        fill = images[:, :1].mean((2, 3), keepdim=True) / brightness
        setting = torch.cat([(level.log() / 3).flatten(1), fill.flatten(1), coverage], 1)
        settings = self.setting(setting)[:, :, None, None].split([FINE, CHANNELS] * STAGES, 1)

        intensities: list[Tensor] = []
        shapes: list[Tensor] = []
        misfit, fine, middle = images / brightness, None, None
        for stage, denoiser in enumerate(self.denoisers):
            bias, doubt = settings[2 * stage], (settings[2 * stage + 1] - 1).exp()
            if stage:
                residual = (spectrum - walsh @ images @ walsh) * (precision / (precision + doubt))
                residual = walsh @ residual @ walsh
                images = images + residual
                misfit = residual * ((1 + doubt) / error)
            photons, others = images.split([1, CHANNELS - 1], 1)
            lit = relu(photons)
            ratio = others / ((lit + 0.5 * blur) * contrast)
            features = [
                images / brightness,
                torch.tanh(images * (0.3 / error)),
                _compressed(misfit),
                _compressed(ratio),
                lit / (lit + 0.3 * brightness),
            ]
            shown = torch.cat(features, 1)
            with torch.autocast("cuda", torch.bfloat16, shown.is_cuda, cache_enabled=False):
                if shown.is_cuda:
                    shown = shown.to(torch.bfloat16, memory_format=torch.channels_last)
                    bias = bias.to(torch.bfloat16)
                maps, fine, middle = denoiser(shown, bias if fine is None else fine + bias, middle)
            maps = maps.to(torch.float32, memory_format=torch.contiguous_format)
            change, guess, trust = maps[:, : 2 * CHANNELS].split([CHANNELS, CHANNELS - 1, 1], 1)

            # A bright pixel keeps its own shape; a dim one takes what its surroundings suggest.
            photons, others = (images + error * change).split([1, CHANNELS - 1], 1)
            guess = contrast * guess * (1 + 0.5 * guess.abs().clamp(max=10))
            lit = relu(photons)
            needed = blur * (1.5 - 2 * trust).clamp(-3, 10).exp()
            shape = guess + (others - lit * guess) / (lit + needed)
            intensities.append(photons)
            shapes.append(shape)
            images = torch.cat([lit, lit * shape], 1)
        return intensities, shapes, 4 * maps[:, -2:-1], 2 * maps[:, -1:] - 3

    def forward(
        self, spectrum: Tensor, precision: Tensor, coverage: Tensor, walsh: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return photons, shapes, the chance of signal and the median error of the shapes."""
        intensities, shapes, logit, spread = self.stages(spectrum, precision, coverage, walsh)
        return relu(intensities[-1]), shapes[-1], torch.sigmoid(logit), spread.exp()
