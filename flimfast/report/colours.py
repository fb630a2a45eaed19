"""The colour maps, and images coloured with them."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Told apart on black and on white, the first six also with the common colour-vision deficiencies.
LABEL_COLOURS = (
    *("#e69f00", "#3fa7e0", "#009e73", "#cc5fa0", "#5b5fd6", "#d1452b"),
    *("#b5bd22", "#2ec4c4", "#a0703c", "#f291a5", "#9a63c9", "#8c99a3"),
)
CURVE_COLOURS = ("#1f5fa8", "#d1452b", "#009e73", "#e69f00", "#9a63c9", "#5f6b76")
# Dim structure stays visible in a lifetime image when brightness rises faster than intensity.
BRIGHTNESS_GAMMA = 0.7

# OKLab (Ottosson 2020): Lab to the cube roots of cone responses, and these to linear sRGB.
_TO_CONES = np.array(
    [
        [1, 0.3963377774, 0.2158037573],
        [1, -0.1055613458, -0.0638541728],
        [1, -0.0894841775, -1.291485548],
    ]
)
_TO_RGB = np.array(
    [
        [4.0767416621, -3.3077115913, 0.2309699292],
        [-1.2684380046, 2.6097574011, -0.3413193965],
        [-0.0041960863, -0.7034186147, 1.707614701],
    ]
)


def label_colour(label: int) -> str:
    """Return the colour of a label from 1 up, as ``#rrggbb``."""
    return LABEL_COLOURS[(label - 1) % len(LABEL_COLOURS)]


@cache
def label_table() -> NDArray[np.uint8]:
    """Return the (256, 3) colours of labels, with black for the background."""
    colours = ["#000000", *map(label_colour, range(1, 256))]
    return np.array([list(bytes.fromhex(colour[1:])) for colour in colours], np.uint8)


@cache
def lifetime_table() -> NDArray[np.uint8]:
    """Return the (256, 3) lifetime colours, from violet through cyan and green to yellow.

    Steps are equal in OKLab and lightness rises throughout. Unlike viridis it starts bright, since
    in an intensity-weighted image a dark colour would read as few photons.
    """
    along = np.linspace(0, 1, 2048)
    knots = np.linspace(0, 1, 5)
    chroma = np.polyval(np.polyfit(knots, [0.235, 0.165, 0.122, 0.17, 0.185], 4), along)
    hue = np.radians(np.polyval(np.polyfit(knots, [297, 254, 198, 146, 103], 4), along))
    lab = np.stack([0.54 + 0.38 * along, chroma * np.cos(hue), chroma * np.sin(hue)], axis=1)
    distance = np.concatenate([[0], np.linalg.norm(np.diff(lab, axis=0), axis=1).cumsum()])
    even = np.linspace(0, distance[-1], 256)
    lab = np.stack([np.interp(even, distance, axis) for axis in lab.T], axis=1)
    linear = np.clip((lab @ _TO_CONES.T) ** 3 @ _TO_RGB.T, 0, 1)
    encoded = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.asarray(np.rint(255 * encoded), np.uint8)


@cache
def _weighted_table() -> NDArray[np.uint8]:
    brightness = np.linspace(0, 1, 256) ** BRIGHTNESS_GAMMA
    return np.rint(brightness[:, None, None] * lifetime_table()).astype(np.uint8).reshape(-1, 3)


def colour_lifetimes(
    values: NDArray[Any], levels: NDArray[np.uint8], low: float, high: float
) -> NDArray[np.uint8]:
    """Return an RGB image with the lifetime as colour and `levels` as brightness. NaN is black."""
    known = np.isfinite(values)
    colour = np.clip((np.where(known, values, low) - low) * (255 / (high - low)) + 0.5, 0, 255)
    index = (levels * known).astype(np.uint16) << 8 | colour.astype(np.uint8)
    return np.asarray(_weighted_table().take(index, axis=0))


def colour_phasors(
    levels: NDArray[np.uint8], labels: NDArray[np.uint8] | None
) -> NDArray[np.uint8]:
    """Return a phasor density as RGB on white, in its labels' colours where it has any."""
    if labels is None:
        colours = lifetime_table()[levels]
        opacity = np.minimum(levels / 48, 1)
    else:
        colours = label_table()[labels]
        opacity = np.where(levels > 0, 0.12 + 0.88 * levels / 255, 0)
    mixed: NDArray[np.float64] = 255 + opacity[..., None] * (colours - 255.0)
    return mixed.astype(np.uint8)
