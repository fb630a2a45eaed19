"""Letters and digits drawn with a wobbling pen, as the objects of simulated scenes."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from flimfast.errors import InputError

# Each word is one pen stroke through points on a 5 x 7 grid: a digit across, then a digit down.
_STROKES = {
    "A": "062046 1434",
    "B": "060030414233 03334445 453606",
    "C": "4130100105163645",
    "D": "00062644422000",
    "E": "40000646 0333",
    "F": "400006 0333",
    "G": "41301001051636454323",
    "H": "0006 4046 0343",
    "I": "2026 1030 1636",
    "J": "303526160504",
    "K": "0006 400346",
    "L": "000646",
    "M": "0600244046",
    "N": "06004640",
    "O": "100105163645413010",
    "P": "06003041423303",
    "Q": "100105163645413010 2446",
    "R": "06003041423303 2346",
    "S": "413010010213334445361605",
    "T": "0040 2026",
    "U": "000516364540",
    "V": "002640",
    "W": "0016223640",
    "X": "0046 4006",
    "Y": "002340 2326",
    "Z": "00400646",
    "0": "2011031526354331 3120",
    "1": "112026",
    "2": "01103041420646",
    "3": "01103041423323 334445361605",
    "4": "36300444",
    "5": "4000023243453606",
    "6": "302002051636454433 331304",
    "7": "004016",
    "8": "13020110304142331304051636454433",
    "9": "423313020110304144 442616",
}


def draw_letters(
    rng: np.random.Generator, count: int, size: int = 28, text: str | None = None
) -> NDArray[np.uint8]:
    """Return `count` bright glyphs on black, with shape ``(count, size, size)``.

    They are random capitals and digits, or those of `text` in turn. Slant, width, pen and the
    course of each stroke vary as handwriting does.

    Examples
    --------
    >>> draw_letters(np.random.default_rng(0), 3, text="RPI").shape
    (3, 28, 28)
    """
    if text is not None and (not text or set(text.upper()) - set(_STROKES)):
        raise InputError(f"Only the letters A to Z and digits can be drawn, not {text!r}.")
    names = rng.choice(list(_STROKES), count) if text is None else np.resize([*text.upper()], count)
    glyphs = np.empty((count, size, size), np.uint8)
    for glyph, name in zip(glyphs, names, strict=True):
        glyph[...] = np.round(255 * _draw(rng, _STROKES[name], size))
    return glyphs


def _draw(rng: np.random.Generator, strokes: str, size: int) -> NDArray[np.float64]:
    # Points are complex numbers, across + i down, in units of the glyph's side.
    across, down = np.meshgrid(np.arange(-2, 3), np.arange(-3, 4), indexing="ij")
    grid = across * rng.uniform(0.085, 0.135) + down * (rng.normal(0, 0.015) + 0.105j)
    grid = grid + rng.normal(0, 0.014, grid.shape) + 1j * rng.normal(0, 0.014, grid.shape)
    grid = grid * np.exp(1j * rng.normal(0, 0.1))
    paths = [
        grid[list(map(int, word[::2])), list(map(int, word[1::2]))] for word in strokes.split()
    ]
    start = np.concatenate([path[:-1] for path in paths])
    step = np.concatenate([np.diff(path) for path in paths])

    line = (np.arange(size) + 0.5) / size - 0.5
    offset = (line + 1j * line[:, None])[..., None] - start
    distance = np.abs(offset - (offset / step).real.clip(0, 1) * step).min(axis=-1)
    pen, edge = rng.uniform(0.035, 0.065), max(1 / size, 0.05)
    ink: NDArray[np.float64] = ((pen - distance) / edge + 0.5).clip(0, 1)
    return ink
