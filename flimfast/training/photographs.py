"""Crops of photographs, whose edges and textures no simple rule draws."""

from __future__ import annotations

import math
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flimfast.training.draws import Draws
from flimfast.training.glyphs import sample

# Pictures that come with scikit-image, all CC0 or in the public domain.
NAMES = "astronaut", "brick", "chelsea", "clock", "coffee", "grass", "gravel", "retina", "rocket"
_SIDE = 384
_BLURS = 0.0, 0.7, 1.5, 3.0  # pixels, against aliasing when a crop is shrunk 1, 2, 4 or 8 times


@cache
def sample_photographs() -> NDArray[np.float32]:
    """Return (picture, y, x) from 0 to 1: each colour of each picture, at each blur in turn."""
    import skimage.data
    from scipy.ndimage import gaussian_filter
    from skimage.transform import resize

    pictures = []
    for name in NAMES:
        image = resize(getattr(skimage.data, name)(), (_SIDE, _SIDE))
        for colour in np.atleast_3d(image).transpose(2, 0, 1)[::2]:
            pictures += [gaussian_filter(colour, blur) for blur in _BLURS]
    return np.array(pictures, np.float32)


def crops(draws: Draws, photographs: Tensor) -> Tensor:
    """Return crops at any place, angle and scale, each stretched to run from 0 to 1."""
    shrink = draws.log_uniform(1.7, 14).clamp(max=_SIDE / draws.size)
    blur = (shrink.log2() + draws.uniform(-0.7, 0.7)).round().clamp(0, len(_BLURS) - 1).long()
    picture = len(_BLURS) * draws.integers(0, len(photographs) // len(_BLURS) - 1) + blur
    quarters = draws.uniform(0, 4)
    angle = torch.where(draws.chance(0.5), quarters.floor(), quarters) * (math.pi / 2)
    width = shrink * draws.size / _SIDE
    y, x = draws.turned(angle, width * (draws.y - 0.5), width * (draws.x - 0.5))
    y, x = (axis + (1 - width) * draws.uniform(-0.5, 0.5) for axis in (y, x))
    y, x = (torch.where(axis.abs() > 0.5, axis.sign() - axis, axis) for axis in (y, x))
    image = sample(photographs, picture, y, x)
    image = image - image.amin((1, 2), keepdim=True)
    return image / image.amax((1, 2), keepdim=True).clamp_min(1e-6)
