"""Several runs of eight floats as one value in Numba kernels, on the machine's own vectors.

Left to itself, LLVM folds its vectors to one number at the end of every loop and reads no memory
ahead, which makes the phasor transform twice as slow. Nor does it keep a filter's window in
registers.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import binding, ir
from numba import config, extending, types

from flimfast.phasors.weights import STEP

_config: Any = config
_FEATURES = _config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
# A value fills two registers, so that one is at work while the other waits for its last sum.
RUNS = 4 if "+avx512f" in _FEATURES else 2
LANES = RUNS * STEP
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)
_extending: Any = extending
_types: Any = types
_intrinsic: Callable[[Any], Any] = _extending.intrinsic


class _Lanes(_types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("flimfast.Lanes")


@_extending.register_model(_Lanes)
class _LanesModel(_extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_LANES = _Lanes()


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(lanes))(list(lanes)))


def _as_floats(builder: Any, values: Any, dtype: Any) -> Any:
    floats = ir.VectorType(ir.FloatType(), STEP)
    if dtype in _types.real_domain:
        return values if dtype == _types.float32 else builder.fptrunc(values, floats)
    if dtype != _types.int64:
        return (builder.sitofp if dtype.signed else builder.uitofp)(values, floats)
    # Before AVX-512 no vector instruction converts 64-bit integers, so each is split in two.
    halves = builder.bitcast(values, ir.VectorType(_INT, 2 * STEP))
    low, high = (_shuffle(builder, halves, halves, range(k, 2 * STEP, 2)) for k in (0, 1))
    high = builder.add(high, builder.lshr(low, low.type([31] * STEP)))
    high = builder.fmul(builder.sitofp(high, floats), floats([2.0**32] * STEP))
    return builder.fadd(high, builder.sitofp(low, floats))


@_intrinsic
def repeat(typing: Any, value: Any) -> Any:
    """Return one number in every lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), args[0], _INT(0))
        return _shuffle(builder, first, first, [0] * LANES)

    return _LANES(_types.float32), build


@_intrinsic
def zero(typing: Any) -> Any:
    """Return zeros."""
    return _LANES(), lambda *_: ir.Constant(_VECTOR, None)


@_intrinsic
def load_runs(typing: Any, array: Any, index: Any, apart: Any, last: Any) -> Any:
    """Return runs of eight that lie `apart`, from a flat index of a contiguous array, as float32.

    The runs after number `last` repeat it.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored, runs = ir.VectorType(context.get_data_type(array.dtype), STEP), []
        for run in map(args[3].type, range(RUNS)):
            run = builder.select(builder.icmp_signed("<", run, args[3]), run, args[3])
            at = builder.add(args[1], builder.mul(run, args[2]))
            pointer = _address(context, builder, array, args[0], at)
            values = builder.load(builder.bitcast(pointer, stored.as_pointer()), align=1)
            runs.append(_as_floats(builder, values, array.dtype))
        while len(runs) > 1:
            pairs = zip(runs[::2], runs[1::2], strict=True)
            runs = [_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
        return runs[0]

    return _LANES(array, _types.intp, _types.intp, _types.intp), build


@_intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Ask for the memory of `LANES` values from a flat index. Past the end this does nothing."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        byte = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [byte, _INT, _INT, _INT])
        function = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        pointer = builder.bitcast(_address(context, builder, array, *args), byte)
        for line in range(0, LANES * array.dtype.bitwidth // 8, 64):
            builder.call(function, [builder.gep(pointer, [_INT(line)]), _INT(0), _INT(3), _INT(1)])

    return _types.void(array, _types.intp), build


@_intrinsic
def add(typing: Any, first: Any, second: Any) -> Any:
    """Return ``first + second``."""
    return _LANES(_LANES, _LANES), lambda context, builder, signature, args: builder.fadd(*args)


@_intrinsic
def multiply_add(typing: Any, first: Any, second: Any, total: Any) -> Any:
    """Return ``first * second + total``."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(args[0], args[1], flags=["contract"])
        return builder.fadd(product, args[2], flags=["contract"])

    return _LANES(_LANES, _LANES, _LANES), build


@_intrinsic
def fold_runs(typing: Any, values: Any) -> Any:
    """Return, for each run, its sum in each of eight values."""
    eight = _types.UniTuple(_types.float32, 8)
    result = _types.UniTuple(eight, RUNS)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def fold(a: Any, b: Any, pattern: list[int], apart: int) -> Any:
            # In each run, the pattern counts through that run of `a` and then of `b`.
            left = [at + k % STEP + k // STEP * LANES for at in starts for k in pattern]
            right = [lane + apart for lane in left]
            return builder.fadd(_shuffle(builder, a, b, left), _shuffle(builder, a, b, right))

        def sums(at: int) -> Any:
            numbers = [builder.extract_element(folded, _INT(at + k)) for k in range(8)]
            return context.make_tuple(builder, eight, numbers)

        starts = range(0, LANES, STEP)
        parts = [builder.extract_value(args[0], k) for k in range(8)]
        while len(parts) > 2:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [fold(a, b, [0, 2, 8, 10, 4, 6, 12, 14], 1) for a, b in pairs]
        folded = fold(parts[0], parts[1], [0, 1, 2, 3, 8, 9, 10, 11], 4)
        return context.make_tuple(builder, result, list(map(sums, starts)))

    return result(values), build


@_intrinsic
def store(typing: Any, array: Any, index: Any, values: Any) -> Any:
    """Write to a contiguous float32 array from a flat index on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _address(context, builder, array, *args[:2])
        builder.store(args[2], builder.bitcast(pointer, _VECTOR.as_pointer()), align=1)

    return _types.void(array, _types.intp, _LANES), build


@_intrinsic
def window_median(typing: Any, lines: Any, index: Any, stride: Any, side: Any) -> Any:
    """Return the medians of square windows that start at a flat index, leaving out NaN.

    `side` is a tuple as long as a window is wide, so that the sorting is unrolled in registers.
    Missing values become +inf and -inf in turn, which leaves the median in its place.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        filler, values = _VECTOR([math.inf] * LANES), []
        for y, x in itertools.product(map(args[1].type, range(side.count)), repeat=2):
            at = builder.add(builder.add(args[1], x), builder.mul(args[2], y))
            pointer = _address(context, builder, lines, args[0], at)
            value = builder.load(builder.bitcast(pointer, _VECTOR.as_pointer()), align=1)
            missing = builder.fcmp_unordered("uno", value, value)
            values.append(builder.select(missing, filler, value))
            filler = builder.select(missing, builder.fneg(filler), filler)
        # LLVM drops the comparisons that the middle does not depend on.
        for low, high in _sorting_network(len(values)):
            a, b = values[low], values[high]
            values[low] = builder.select(builder.fcmp_ordered("<", a, b), a, b)
            values[high] = builder.select(builder.fcmp_ordered(">", a, b), a, b)
        # An odd number missing leaves an even number, whose median is a mean of two.
        below, middle = values[len(values) // 2 - 1 : len(values) // 2 + 1]
        mean = builder.fmul(builder.fadd(below, middle), _VECTOR([0.5] * LANES))
        return builder.select(builder.fcmp_ordered(">", filler, _VECTOR(None)), middle, mean)

    return _LANES(lines, _types.intp, _types.intp, side), build


def _sorting_network(count: int) -> Iterator[tuple[int, int]]:
    """Yield the comparisons of Batcher's odd-even merge sort."""
    run = 1
    while run < count:
        gap = run
        while gap:
            for first in range(gap % run, count - gap, 2 * gap):
                for low in range(first, min(first + gap, count - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap
            gap //= 2
        run *= 2
