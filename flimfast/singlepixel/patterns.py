"""The Hadamard patterns that a single-pixel system shows, and their order."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flimfast.errors import InputError
from flimfast.singlepixel.hadamard import hadamard_rows, sequency

LARGEST_SIZE = 256
ORDERS = ("natural", "sequency", "diagonal", "grid")


@dataclass(frozen=True, eq=False, repr=False)
class Patterns:
    """Rows of the Sylvester matrix ``H(size**2)``, each reshaped row by row to an image.

    Make them with `by_frequency` or `from_index`.

    Attributes
    ----------
    size
        Pixels along each side: a power of two up to 256.
    index
        The 0-based natural row of each pattern, in the order of measurement. Rows may repeat.

    Examples
    --------
    >>> Patterns.by_frequency(2, 3).matrix()
    array([[ 1,  1,  1,  1],
           [ 1, -1,  1, -1],
           [ 1,  1, -1, -1]], dtype=int8)
    """

    size: int
    index: NDArray[np.int32]

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", _checked_size(self.size))
        index = _in_range(_whole_numbers(self.index), self.size, base=0).astype(np.int32)
        index.flags.writeable = False
        object.__setattr__(self, "index", index)

    @classmethod
    def by_frequency(cls, size: int, count: int | None = None) -> Patterns:
        """Return the `count` coarsest patterns, or all of them.

        Patterns are ranked by their sign changes down plus across. Ties go by natural row.

        Examples
        --------
        >>> Patterns.by_frequency(128, 4).index
        array([   0,   64, 8192,   96], dtype=int32)
        """
        pixels = _checked_size(size) ** 2
        count = pixels if count is None else count
        if isinstance(count, bool) or not isinstance(count, Integral) or not 1 <= count <= pixels:
            raise InputError(
                f"A {size} x {size} image has 1 to {pixels} patterns, not {count!r}. "
                "Count a pattern and its complement as one."
            )
        return cls(size, hadamard_rows(pixels, "diagonal")[:count])

    @classmethod
    def from_index(
        cls,
        index: ArrayLike,
        size: int,
        *,
        order: str = "natural",
        base: int | None = None,
        column_major: bool = False,
    ) -> Patterns:
        """Return the patterns that an instrument's list of row numbers names.

        Parameters
        ----------
        index
            One row number for each pattern, in the order of measurement.
        size
            Pixels along each side.
        order
            How the rows are numbered. ``"natural"`` is Sylvester's order, ``"sequency"`` goes by
            the sign changes along the whole row, ``"diagonal"`` is the order of `by_frequency`,
            and ``"grid"`` is ``size * (sign changes down) + (sign changes across)``.
        base
            The number of the first row, 0 or 1. It is needed unless the list holds a 0.
        column_major
            Whether each row was reshaped column by column, as MATLAB does.

        Examples
        --------
        >>> Patterns.from_index([1, 2, 4], 2, base=1, column_major=True).index
        array([0, 2, 3], dtype=int32)
        """
        size = _checked_size(size)
        numbers = _whole_numbers(index)
        if order not in ORDERS:
            raise InputError(f"order must be one of {', '.join(ORDERS)}, not {order!r}.")
        if base not in (None, 0, 1):
            raise InputError(f"base must be 0 or 1, not {base!r}.")
        if base is None and numbers.min() > 0:
            raise InputError(
                "The pattern index holds no 0, so it may count from 1 as MATLAB does. "
                "Name its base, 1 or 0."
            )
        ranks = _in_range(numbers, size, base or 0)
        if order == "grid":
            walsh = hadamard_rows(size, "sequency")
            rows = walsh[ranks // size] * size + walsh[ranks % size]
        else:
            rows = hadamard_rows(size**2, order)[ranks]
        return cls(size, rows % size * size + rows // size if column_major else rows)

    @property
    def count(self) -> int:
        """How many patterns are shown, repeats included."""
        return len(self.index)

    @cached_property
    def repeats(self) -> NDArray[np.float32]:
        """How often each natural row is shown."""
        repeats = np.bincount(self.index, minlength=self.size**2).astype(np.float32)
        repeats.flags.writeable = False
        return repeats

    def matrix(self) -> NDArray[np.int8]:
        """Return the patterns as +1 and -1, with shape ``(count, size**2)``."""
        line = np.arange(self.size)
        signs = 1 - 2 * (np.bitwise_count(line[:, None] & line) & 1).astype(np.int8)
        down, across = np.divmod(self.index, self.size)
        images: NDArray[np.int8] = signs[down, :, None] * signs[across, None, :]
        return images.reshape(self.count, -1)

    def __len__(self) -> int:
        return self.count

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Patterns):
            return NotImplemented
        return self.size == other.size and np.array_equal(self.index, other.index)

    def __hash__(self) -> int:
        return hash((self.size, self.index.tobytes()))

    def __repr__(self) -> str:
        return f"Patterns({self.count} of {self.size} x {self.size})"


def _checked_size(size: object) -> int:
    side = int(size) if isinstance(size, Integral) and not isinstance(size, bool) else 0
    if not 1 <= side <= LARGEST_SIZE or side & (side - 1):
        raise InputError(
            f"size is the image's side, a power of two up to {LARGEST_SIZE}, not {size!r}."
        )
    return side


def _whole_numbers(index: ArrayLike) -> NDArray[np.int64]:
    try:
        numbers = np.atleast_1d(np.squeeze(np.asarray(index)))
    except ValueError as error:
        raise InputError("The pattern index must be a flat list of row numbers.") from error
    if numbers.ndim != 1 or numbers.size == 0 or numbers.dtype.kind not in "iuf":
        raise InputError(
            "The pattern index must be a list of one or more row numbers, "
            f"not {numbers.dtype} of shape {np.shape(index)}."
        )
    if not np.all((np.abs(numbers) < 2.0**62) & (numbers == np.round(numbers))):
        raise InputError("The pattern index must hold whole row numbers.")
    return numbers.astype(np.int64)


def _in_range(numbers: NDArray[np.int64], size: int, base: int) -> NDArray[np.int64]:
    last = size**2 - 1 + base
    outside = numbers[(numbers < base) | (numbers > last)]
    if outside.size:
        raise InputError(
            f"Pattern {outside[0]} is out of range: a {size} x {size} image has the rows "
            f"{base} to {last}. Check the size, and whether the index counts from 0 or 1."
        )
    return numbers - base


def likeliest_order(strength: NDArray[np.float64], size: int) -> str | None:
    """Return the order in which the first patterns were shown, if their signals make it plain.

    `strength` is the magnitude of each pattern's signal. In an image it falls with the pattern's
    frequency, so it is correlated with that fall in each order. The best must lead the others by
    more than chance allows. Patterns that are only transposed look alike, so "grid" is not tried.

    Examples
    --------
    >>> y, x = np.mgrid[:16, :16]
    >>> image = np.exp(-((y - 5) ** 2 + (x - 9) ** 2) / 20).ravel()
    >>> likeliest_order(abs(Patterns.by_frequency(16).matrix() @ image), 16)
    'diagonal'
    """
    count, changes = len(strength), sequency(size) + 1.0
    level = np.sqrt(strength[1:])  # The uniform pattern comes first in every order.
    if count < 16 or not level.std() > 0:
        return None
    fall = 1 / np.sqrt(np.outer(changes, changes)).ravel()
    scores = {
        order: np.corrcoef(level, fall[hadamard_rows(size**2, order)[1:count]])[0, 1]
        for order in ORDERS[:3]
    }
    *_, second, best = sorted(scores, key=scores.__getitem__)
    return best if scores[best] - scores[second] > 2 / np.sqrt(count) else None
