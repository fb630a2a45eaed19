"""PNG files of a result, drawn without Matplotlib, which would cost more than the analysis."""

from __future__ import annotations

import struct
import threading
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from flimfast.report import colours
from flimfast.report.panels import Panel
from flimfast.report.stored import Groups, Scale, limits_of, titled

PICTURE = "picture.png"

_SIDE, _MARGIN, _TITLE, _BAR = 256, 10, 24, 36
_IMAGES = ("intensity", "lifetime", "labels")
_FONT_LOCK = threading.Lock()


def png(pixels: NDArray[np.uint8]) -> bytes:
    """Return a grey or RGB image as PNG.

    Row filters gain nothing on shot noise, and Pillow cannot leave them out.
    """
    height, width = pixels.shape[:2]
    rows = np.zeros((height, 1 + pixels[0].size), np.uint8)
    rows[:, 1:] = pixels.reshape(height, -1)
    header = struct.pack(">IIBBBBB", width, height, 8, 0 if pixels.ndim == 2 else 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + isal_zlib.compress(rows.data, 1), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", isal_zlib.crc32(chunk))
        for chunk in chunks
    )


def pixels_of(panel: Panel, scale: Scale = None) -> NDArray[np.uint8]:
    """Return an image panel or a phasor density as grey levels or RGB."""
    arrays = panel.arrays
    if panel.kind == "lifetime":
        return colours.colour_lifetimes(
            arrays["values"], arrays["levels"], *limits_of(panel, scale)
        )
    if panel.kind == "labels":
        return colours.label_table().take(arrays["labels"], axis=0)
    if panel.kind == "phasor":
        return colours.colour_phasors(arrays["levels"], arrays.get("labels"))
    return arrays["levels"]


def png_files(groups: Groups, scale: Scale = None) -> Iterator[tuple[str, bytes]]:
    """Yield the first image of each kind pixel for pixel, and one picture with titles and scales.

    The picture has a row for each channel, with its images or, where it has none, its decay.
    """
    rows, panels = [], iter(titled(groups))
    for channel, group in groups.items():
        own = [next(panels) for _ in group]
        tiles, kinds = [], set()
        for panel in (panel for panel in own if panel.kind in _IMAGES):
            pixels = pixels_of(panel, scale)
            tiles.append(_image_tile(panel, pixels, scale))
            if panel.kind not in kinds:
                prefix = f"ch{channel}_" if len(groups) > 1 else ""
                yield f"{prefix}{panel.kind}.png", png(pixels)
            kinds.add(panel.kind)
        tiles = tiles or [_decay_tile(panel) for panel in own if panel.kind == "decay"][:3]
        if tiles:
            rows.append(_join(tiles, axis=1))
    if rows:
        yield PICTURE, png(_join(rows, axis=0))


def _join(tiles: Sequence[NDArray[np.uint8]], axis: int) -> NDArray[np.uint8]:
    shape = np.array([tile.shape for tile in tiles]).max(axis=0).tolist()
    shape[axis] = sum(tile.shape[axis] for tile in tiles)
    joined, corner = np.full(shape, 255, np.uint8), [0, 0]
    for tile in tiles:
        _paste(joined, tile, *corner)
        corner[axis] += tile.shape[axis]
    return joined


def _paste(tile: NDArray[np.uint8], pixels: NDArray[np.uint8], top: int, left: int) -> None:
    pixels = np.atleast_3d(pixels)[: tile.shape[0] - top, : tile.shape[1] - left]
    tile[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels


@cache
def _font() -> Any:
    return ImageFont.load_default(13)


@lru_cache(maxsize=1024)
def _text(text: str) -> NDArray[np.uint8]:
    with _FONT_LOCK:
        image = Image.new("L", (int(_font().getlength(text)) + 2, 17), 255)
        ImageDraw.Draw(image).text((0, 0), text, fill=0, font=_font())
    return np.asarray(image)


def _image_tile(panel: Panel, pixels: NDArray[np.uint8], scale: Scale) -> NDArray[np.uint8]:
    longest = max(pixels.shape[:2])
    if longest <= _SIDE // 2:
        pixels = pixels.repeat(_SIDE // longest, axis=0).repeat(_SIDE // longest, axis=1)
    elif longest >= 2 * _SIDE and panel.kind != "labels":
        pixels = np.asarray(Image.fromarray(pixels).reduce(longest // _SIDE))
    elif longest >= 2 * _SIDE:
        pixels = pixels[:: longest // _SIDE, :: longest // _SIDE]
    title = _text(panel.title)
    height, bar = pixels.shape[0], max(pixels.shape[1], _SIDE)
    width = max(bar, title.shape[1])
    tile = np.full((_TITLE + height + _BAR, width + 2 * _MARGIN, 3), 255, np.uint8)
    _paste(tile, title, 4, _MARGIN)
    _paste(tile, pixels, _TITLE, _MARGIN)
    if panel.kind == "labels":
        return tile
    ramp = np.linspace(0, 255, bar).astype(np.uint8)
    lifetimes = panel.kind == "lifetime"
    low, high = limits_of(panel, scale) if lifetimes else panel.facts["limits"]
    top = _TITLE + height + 5
    shades = colours.lifetime_table()[ramp] if lifetimes else ramp[:, None]
    tile[top : top + 10, _MARGIN : _MARGIN + bar] = shades
    for at, text in (
        (0, f"{low:.4g}"),
        (0.5, panel.facts["unit"]),
        (1, f"{high:.4g}" if lifetimes or high < 100 else f"{high:,.0f}"),
    ):
        label = _text(text)
        _paste(tile, label, top + 12, _MARGIN + int(at * (bar - label.shape[1])))
    return tile


def _decay_tile(panel: Panel) -> NDArray[np.uint8]:
    width, height, left, top = 460, 250, 50, _TITLE
    image = Image.new("RGB", (left + width + 2 * _MARGIN, top + height + _BAR), "white")
    draw = ImageDraw.Draw(image)
    time, (low, high) = panel.arrays["time"], np.log10(panel.facts["limits"])
    end = time[-1] + time[0]
    for name, colour in (("irf", "#b4bcc4"), ("counts", "#1f5fa8"), ("model", "#d1452b")):
        if name in panel.arrays:
            known = np.isfinite(panel.arrays[name])
            decades = np.log10(np.clip(panel.arrays[name][known], *panel.facts["limits"]))
            points = (
                left + time[known] / end * width,
                top + (high - decades) / (high - low) * height,
            )
            if known.sum() > 1:
                draw.line(np.stack(points, axis=1).ravel().tolist(), colour, 1 + (name == "model"))
    draw.rectangle((left, top, left + width, top + height), outline="black")
    tile = np.array(image)
    _paste(tile, _text(f"{panel.title} (counts)"), 4, left)
    for decade in range(int(np.ceil(low)), int(np.floor(high)) + 1):
        label, y = _text(f"1e{decade}"), top + int((high - decade) / (high - low) * height)
        _paste(tile, label, y - 8, left - 6 - label.shape[1])
        tile[y, left - 4 : left] = 0
    for at, text in ((0, "0"), (0.5, "Time (ns)"), (1, f"{end:.3g}")):
        label = _text(text)
        _paste(tile, label, top + height + 4, left + int(at * (width - label.shape[1])))
    return tile
