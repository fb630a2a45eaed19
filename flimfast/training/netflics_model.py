"""Net-FLICS: a shared segment, an intensity segment and a lifetime segment."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import relu

FULL_WIDTH = 256


class ResBlock(nn.Module):
    """Two 3 x 3 convolutions beside a skip, which is a projection where the widths differ."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(inputs, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        self.skip = nn.Identity() if inputs == width else nn.Conv2d(inputs, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        return relu(self.second(relu(self.first(features))) + self.skip(features))


def recon_block(inputs: int) -> nn.Sequential:
    """ReconNet's block. Its one output is linear, as a ReLU there can die and end learning."""
    return nn.Sequential(
        nn.Conv2d(inputs, 64, 1),
        nn.ReLU(),
        nn.Conv2d(64, 32, 1),
        nn.ReLU(),
        nn.Conv2d(32, 1, 3, padding=1),
    )


class NetFlics(nn.Module):
    """Map pattern differences (scene, pattern, gate) to photons and lifetimes in ns."""

    def __init__(self, size: int, patterns: int, gates: int, width: int = FULL_WIDTH) -> None:
        super().__init__()
        self.size, self.gates = size, gates
        self.to_pixels = nn.Conv1d(patterns, size**2, 1)
        self.pixel_norm = nn.BatchNorm1d(size**2)
        self.intensity_features = ResBlock(gates, width)
        self.intensity = recon_block(width)
        self.lifetime_features = nn.Sequential(
            nn.Conv2d(gates, 2 * width, 1),  # the paper's Conv1D of kernel 1 along the pixels
            nn.BatchNorm2d(2 * width),
            nn.ReLU(),
            ResBlock(2 * width, width),
            ResBlock(width, width),
        )
        self.lifetime = nn.Sequential(recon_block(width), recon_block(1))

    def start_at_inverse(self, matrix: Tensor) -> None:
        """Start the first layer at the inverse of the +1/-1 patterns (pattern, pixel)."""
        with torch.no_grad():
            for layer in self.modules():
                if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                    nn.init.kaiming_normal_(layer.weight, a=0.5)
                    layer.bias.zero_()
            self.to_pixels.weight.copy_(matrix.T[:, :, None] / self.size)
            self.to_pixels.get_parameter("bias").zero_()
            self.pixel_norm.bias.fill_(0.1)  # lets small negative noise through the ReLU

    def segments(self, differences: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the features at the end of the three segments, and the scene's brightness."""
        sums = differences.sum(2, keepdim=True)
        # Each scene is scaled to one brightness: the layers then serve every photon level.
        brightness = ((sums * sums).sum(1, keepdim=True) + 1).sqrt() / self.size**2
        scaled = differences * (self.gates**0.5 / self.size / brightness)
        with torch.autocast("cuda", torch.bfloat16, scaled.is_cuda):
            decays = relu(self.pixel_norm(self.to_pixels(scaled)))
            shared = decays.reshape(-1, self.size, self.size, self.gates).permute(0, 3, 1, 2)
            intensity, lifetime = self.intensity_features(shared), self.lifetime_features(shared)
        return shared, intensity, lifetime, brightness

    def forward(self, differences: Tensor) -> tuple[Tensor, Tensor]:
        """Return photons and lifetimes (scene, y, x). Values below zero mean background."""
        _, intensity, lifetime, brightness = self.segments(differences)
        photons = self.intensity(intensity.float())[:, 0] * brightness
        return photons, self.lifetime(lifetime.float())[:, 0]
