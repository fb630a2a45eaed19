"""Muon for hidden convolutions and Adam for the rest, in a form that a CUDA graph can replay.

Muon replaces the momentum of each weight matrix by the nearest orthogonal matrix.
"""

from __future__ import annotations

from itertools import groupby

import torch
from torch import Tensor, nn


def _flat(tensor: Tensor) -> Tensor:
    """The values in the order of channels-last memory."""
    return (tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor).reshape(-1)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Bring the singular values of a stack of matrices near 1, by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    x: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x


class Muon:
    """Update a channels-last model. Parameters named in `gentle` move at a 50th of the rate."""

    def __init__(self, model: nn.Module, gentle: tuple[str, ...] = (), decay: float = 0.03) -> None:
        def matrix_shape(item: tuple[str, Tensor]) -> tuple[int, int]:
            name, weight = item
            hidden = weight.ndim == 4 and min(weight.shape[:2]) > 1 and "leave" not in name
            return (len(weight), weight[0].numel()) if hidden else (0, 0)

        named = sorted(model.named_parameters(), key=matrix_shape)
        self.parameters = [weight for _, weight in named]
        self.sizes = [weight.numel() for weight in self.parameters]
        # All state lies in flat buffers, where matrices of one shape form one stack.
        self.stacks = [
            (shape, sum(weight.numel() for _, weight in group))
            for shape, group in groupby(named, matrix_shape)
        ]
        self.pace = torch.cat(
            [
                torch.full_like(_flat(weight.detach()), 0.02 if name.startswith(gentle) else 1.0)
                for name, weight in named
            ]
        )
        self.decay = decay
        self.rate = self.pace.new_zeros(())
        self.state = {
            "momentum": torch.zeros_like(self.pace),
            "square": self.pace.new_zeros(self.stacks[0][1]),
            "steps": self.pace.new_zeros(()),
        }

    @torch.no_grad()
    def step(self, gradients: tuple[Tensor, ...]) -> None:
        """Apply the gradients of `self.parameters` at `self.rate`."""
        gradient = torch.cat([_flat(part) for part in gradients]).nan_to_num_(0, 0, 0)
        # Both rules ignore the gradient's scale, so this only keeps one odd batch from ruling.
        gradient /= gradient.norm().clamp_min(1e-12)
        momentum, square, steps = (self.state[key] for key in ("momentum", "square", "steps"))
        steps += 1
        update = torch.lerp(gradient, momentum.lerp_(gradient, 0.07), 0.93)
        plain, *stacks = update.split([size for _, size in self.stacks])
        square.lerp_(gradient[: len(square)].square(), 0.01)
        plain /= (square / (1 - 0.99**steps)).sqrt() + 1e-10
        weights = [_flat(weight) for weight in self.parameters]
        for stack, (shape, _) in zip(stacks, self.stacks[1:], strict=True):
            matrices = stack.view(-1, *shape)
            matrices.copy_(orthogonalised(matrices)).mul_(0.2 * max(shape) ** 0.5)  # as Adam's
        update[len(square) :] += self.decay * torch.cat(weights)[len(square) :]
        torch._foreach_sub_(weights, (update * self.pace * self.rate).split(self.sizes))
