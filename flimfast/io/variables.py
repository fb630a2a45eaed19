"""Choosing among the arrays of a MAT, HDF5 or NPZ file, and reading the timing beside them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.errors import InputError, listing
from flimfast.io import units
from flimfast.io.axes import letters
from flimfast.io.contents import Contents
from flimfast.io.curve_shapes import DECAY, curve_shape
from flimfast.io.limits import check_array_size
from flimfast.io.options import Options
from flimfast.io.sums import profile
from flimfast.io.time_axis import MIN_BINS

IRF_NAME = re.compile(r"(?<![a-z])(irf|prompt|instrument.?response)(?![a-z])", re.IGNORECASE)

_UNIT = r"(?:[fpnum]?s|[kmg]?hz)?"
_BIN_WIDTH = re.compile(
    r"(?:binwidth|binsize|timebin|timestep|dt|(?:time|tcspc)(?:resolution|unit))" + _UNIT
)
_PERIOD = re.compile(rf"(?:laser|sync)?period{_UNIT}")
_RATE = re.compile(rf"(?:laser|sync)?(?:frequency|rep(?:etition)?rate){_UNIT}|syncrate{_UNIT}")
_TIMES = re.compile(
    rf"(?:(?:t|time)(?:s|axis|base|bins|vector)?|h|microtime|delays?|bin(?:edges|centers)){_UNIT}"
)
_SETTINGS_GROUP = re.compile(r"(?:meta(?:data)?|settings|param(?:eter)?s|info|header)/", re.I)
_FIRST_CHOICE = {
    "decays": ("counts",),
    "irf": ("counts",),
    "measurement": ("counts", "csdata", "meastdem"),
    "index": ("patternindex", "patidx"),
    "image": ("mask", "labels"),
    "array": (),
}
_BESIDE = {"axes", "dims", "channels", "pixelsize", "patternindex", "signed", "size"}
_UNIT_NAMES = {units.time_unit(name): name for name in ("fs", "ps", "ns", "us", "ms", "s")}
_SMALL = 2**18


@dataclass(frozen=True)
class Variable:
    """An array in a file, not yet read."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], NDArray[Any]]
    attributes: Callable[[], Mapping[str, Any]] = field(default=dict)
    unit: Callable[[], str] = field(default=str)

    @classmethod
    def holding(cls, value: Any) -> Variable:
        """Wrap a value that is in memory already."""
        array = np.asarray(value)
        return cls(array.shape, array.dtype, lambda: array)

    @property
    def rank(self) -> int:
        """The number of axes longer than one."""
        return sum(length > 1 for length in self.shape)


def read_variable(variables: Mapping[str, Variable], options: Options) -> Contents:
    """Read the array that the caller is after, with what the other variables say about it."""
    name = _chosen(variables, options)
    chosen = variables[name]
    check_array_size(chosen.shape, chosen.dtype)
    contents = Contents(chosen.load(), variable=name, metadata={"variable": name})
    beside = {other: variables[other] for other in describing(variables, name) if other != name}
    facts = {
        _with_unit(other.rpartition("/")[2], variable): variable.load()
        for other, variable in beside.items()
        if _describes(other) and math.prod(variable.shape) * variable.dtype.itemsize <= 8 * _SMALL
    }
    apply_facts(contents, facts | dict(chosen.attributes()))
    return contents


def describing(paths: Iterable[str], name: str) -> list[str]:
    """Return the paths in the groups above an array or in their settings, the nearest last.

    Examples
    --------
    >>> describing(["run1/dt", "run2/dt", "metadata/period"], "run1/counts")
    ['metadata/period', 'run1/dt']
    """
    groups = {path: path[: path.rfind("/") + 1] for path in paths}
    homes = {
        path: group if name.startswith(group) else _SETTINGS_GROUP.sub("", group)
        for path, group in groups.items()
    }
    return sorted((p for p in homes if name.startswith(homes[p])), key=lambda p: len(homes[p]))


def _with_unit(name: str, variable: Variable) -> str:
    """Add the unit of a ``units`` attribute to a name, as ``time`` becomes ``time_ps``."""
    unit = variable.unit()
    if unit and (scale := units.time_unit(unit)) and not _unit(name):
        return f"{name}_{_UNIT_NAMES[scale]}"
    return f"{name}_{unit}" if units.rate_unit(unit) and not units.rate_unit(name) else name


def apply_facts(contents: Contents, facts: Mapping[str, Any]) -> None:
    """Take timing, axes and an IRF from named values, such as ``bin_width_ps`` or ``period``."""
    for name, value in facts.items():
        key, array = _key(name), np.asarray(value).squeeze()
        numeric = array.dtype.kind in "uif"
        if key in ("axes", "dims", "dimensionlabels") and not numeric:
            contents.dims = _dims(array, contents.counts.shape) or contents.dims
        elif key == "pixelsize" and numeric and array.size in (1, 2) and (array > 0).all():
            contents.metadata["pixel_size"] = tuple(np.broadcast_to(array, 2).tolist())
        elif key in _BESIDE and array.dtype.kind in "buif":
            contents.beside[key] = array
        elif numeric and array.ndim == 0 and (number := units.positive(array)):
            _apply_number(contents, name, number)
        elif numeric and array.ndim == 1:
            _apply_curve(contents, name, array)
    numbers = contents.beside.get("channels", np.empty(0))
    lengths = dict(zip(contents.dims, contents.counts.shape, strict=False))
    if numbers.size == lengths.get("C") == len(set(numbers.flat)):
        contents.channels = [int(number) for number in numbers.ravel()]


def _apply_number(contents: Contents, name: str, number: float) -> None:
    key, unit = _key(name), _unit(name)
    if _BIN_WIDTH.fullmatch(key):
        if unit or 1e-4 <= number < (5 if key == "binwidth" else 1):
            contents.bin_width = number * (unit or 1.0)
        else:
            contents.no_bin_width = f"{name} = {number:g} names no unit, and ns is implausible."
    elif _PERIOD.fullmatch(key):
        if unit or 1 <= number <= 2000:
            contents.period = number * (unit or 1.0)
        else:
            contents.note(
                f"{name} = {number:g} was not used: it has no unit, and ns is implausible."
            )
    elif _RATE.fullmatch(key):
        contents.period = 1e3 / number / (units.rate_unit(name) or (1e-6 if number > 1e4 else 1))


def _apply_curve(contents: Contents, name: str, curve: NDArray[Any]) -> None:
    shape = contents.counts.shape
    fits = curve.size in shape or curve.size - 1 in shape  # times may be the edges of the bins
    if IRF_NAME.search(name) and curve.size in shape:
        contents.metadata["irf"] = curve.astype(np.float64)
    elif fits and _TIMES.fullmatch(_key(name)) and (step := units.even_step(curve)):
        unit = _unit(name) or float(units.plausible_ns(step, len(curve)))
        if 0 < step * unit < 1e3:  # anything slower is the time between frames
            contents.bin_width = contents.bin_width or step * unit
        elif not unit and step != 1:
            contents.no_bin_width = f"{name} goes up by {step:g} in no unit, and ns is implausible."


def _unit(name: str) -> float | None:
    return units.time_unit(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))


def _dims(labels: NDArray[Any], shape: tuple[int, ...]) -> str:
    texts = [name.decode() if isinstance(name, bytes) else str(name) for name in labels.ravel()]
    if len(texts) == 1:
        texts = re.findall(r"\w+", texts[0])
    if len(texts) == 1 and len(shape) > 1:
        texts = list(texts[0])
    return letters(texts) if len(texts) == len(shape) else ""


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, name.rpartition("/")[2].lower()))


def _describes(name: str) -> bool:
    key = _key(name)
    timing = any(pattern.fullmatch(key) for pattern in (_BIN_WIDTH, _PERIOD, _RATE, _TIMES))
    return timing or key in _BESIDE or bool(IRF_NAME.search(name))


def _chosen(variables: Mapping[str, Variable], options: Options) -> str:
    arrays = {name: v for name, v in variables.items() if v.dtype.kind in "buif" and v.rank}
    if options.variable is not None:
        wanted = options.variable.strip("/")
        for name in (wanted, wanted.replace(".", "/")):
            if name in variables:
                return name
        names = [name for name in arrays if name.endswith("/" + wanted)]
        if len(names) != 1:
            raise InputError(f"There is no variable {wanted!r}. The file has {_listed(arrays)}.")
        return names[0]
    if not arrays:
        raise InputError("The file holds no array of numbers.")
    names = list(arrays)
    for fits in _clues(options):
        if len(names) > 1:
            names = [name for name in names if fits(name, arrays[name])] or names
    if len(names) > 1:
        raise InputError(
            f"Several variables could be meant: {_listed({name: arrays[name] for name in names})}. "
            "Choose one with --variable (variable= in Python)."
        )
    return names[0]


def _clues(options: Options) -> list[Callable[[str, Variable], bool]]:
    """Return tests that narrow the choice, strongest first. One that nothing passes is ignored."""
    clues: list[Callable[[str, Variable], bool]] = [
        lambda name, _: options.purpose == "irf" and bool(IRF_NAME.search(name)),
        lambda name, _: _key(name) in _FIRST_CHOICE[options.purpose],
        lambda name, variable: variable.rank > 1 or not _describes(name),
        lambda name, _: not IRF_NAME.search(name),
        lambda _, variable: variable.rank == len(options.axes or ""),
    ]
    if options.purpose in ("decays", "irf", "measurement"):
        return [*clues, lambda _, variable: variable.rank >= 3, _has_decay]
    rank = {"image": 2, "index": 1}.get(options.purpose)
    return [*clues, lambda _, variable: variable.rank == rank]


def _has_decay(_: str, variable: Variable) -> bool:
    check_array_size(variable.shape, variable.dtype)
    array = variable.load()
    axes = [axis for axis, length in enumerate(array.shape) if length >= MIN_BINS]
    return any(curve_shape(profile(array, axis)).kind == DECAY for axis in axes)


def _listed(variables: Mapping[str, Variable]) -> str:
    return listing(f"{name} {one.shape}" for name, one in variables.items()) or "no arrays"
