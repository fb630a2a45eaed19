"""Decays as text: plain columns, and the exports of Horiba, Becker & Hickl and PicoQuant."""

from __future__ import annotations

import math
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flimfast.errors import InputError
from flimfast.io import units
from flimfast.io.arranging import take
from flimfast.io.cells import split
from flimfast.io.contents import Contents
from flimfast.io.delimited import Block, find_block, is_usual_length, read_text
from flimfast.io.limits import check_complete
from flimfast.io.options import Options
from flimfast.io.time_axis import MIN_BINS
from flimfast.io.variables import IRF_NAME

_NUMBER = r"(\d+(?:[.,]\d*)?(?:e[-+]?\d+)?)"
_BETWEEN = r"([^\d\n]{0,16})"
_BIN_WIDTH = re.compile(
    r"(?:time.?calibration|bin.?(?:width|size)|time.?(?:step|per.?(?:bin|channel))|resolution"
    rf"|channel.?width){_BETWEEN}{_NUMBER}(.{{0,16}})"
)
_PER_BIN = re.compile(rf"([pn]s) ?/ ?(?:bin|ch[a-z]*)\W*?{_NUMBER}([^\n]*)")
_RATE = re.compile(
    rf"(?:rep(?:etition|\.)?.?rate|(?:sync|laser).?(?:rate|frequency)){_BETWEEN}{_NUMBER}(.{{0,8}})"
)
_PERIOD = re.compile(rf"\bperiod{_BETWEEN}{_NUMBER}(.{{0,8}})")
_DERIVED = re.compile(
    r"(?<![a-z])(fit(ted)?|model|resid(ual)?s?|err(or)?s?|std(ev)?|sigma|weights?)(?![a-z])",
    re.IGNORECASE,
)
_TIME_NAME = re.compile(r"\W*(time|t|delay|chan(nel)?|bin)(?![a-z\d]| \d)", re.IGNORECASE)
_UNIT_ALONE = re.compile(r"[(\[].*[)\]]|\S?s|co?u?nts|a\.?u\.?|-|", re.IGNORECASE)
_BH_BLOCK, _BH_HEADER_LINES = "*BLOCK", 1000


def read(path: Path, options: Options) -> Contents:
    """Read the curves of a table, or for masks and patterns the table as it stands."""
    block = _table(read_text(path))
    values = _without_count(block.values)
    if not np.isfinite(values).all() and options.purpose != "image":
        row = int(np.argmin(np.isfinite(values).all(1)))
        raise InputError(f"Row {row + 1} of the numbers holds NaN or infinity. Correct it.")
    if options.purpose in ("image", "array", "index"):
        return Contents(values)
    labels = _labels(block, values.shape[1])
    named = not any(labels) and options.purpose != "measurement" and _begins_with_names(values)
    if named:
        values, labels = values[1:], [f"{name:g}" for name in values[0]]
    if len(values) < MIN_BINS <= values.shape[1] or options.axes == "NH":
        values, labels = values.T, [""] * len(values)  # a curve in each row
    if len(values) < MIN_BINS:
        raise InputError(f"The file has {len(values)} rows of numbers, too few for a decay.")
    contents = Contents(values)
    if named:
        contents.note(f"The first row ({', '.join(labels[:8])}) was taken as the columns' names.")
    _read_header("\n".join(block.above).lower(), contents, len(values))
    scales = _scales(values, labels, options)
    curves = [column for column in range(values.shape[1]) if column not in scales]
    if not curves:
        raise InputError("The file has times or bin numbers, but no column of counts.")
    if scales:
        if values[0, min(scales)] > values[-1, min(scales)]:
            values = values[::-1]
        _read_times(values, scales, labels, block, contents)
    elif options.purpose == "measurement":
        return contents
    elif block.delimiter == "," and labels == ["", ""] and (values == np.floor(values)).all():
        raise InputError(
            "Rows such as 12,5 could be two curves or one with decimal commas. Add a header "
            "line that names the columns, or use decimal points."
        )
    curves = _measured(curves, values, labels, contents, options)
    contents.counts = np.ascontiguousarray(take(values.T, curves, 0))
    if scales or any(labels) or len(curves) < 2 * MIN_BINS or options.axes:
        contents.dims = "NH"
        if len(curves) > 1:
            contents.metadata["names"] = [labels[i] or f"column {i + 1}" for i in curves]
    if options.axes == "HN":
        contents.counts = contents.counts.T
    return contents


def _table(text: str) -> Block:
    """Return the numbers. Becker & Hickl write a block for each curve, which become columns."""
    lines = text.split("\n")
    if "*" not in text or "\n" + _BH_BLOCK not in "\n".join(["", *lines[:_BH_HEADER_LINES]]):
        return find_block(lines)
    starred = [number for number, line in enumerate(lines) if "*" in line]
    starts = [number for number in starred if lines[number].startswith(_BH_BLOCK)]
    last = max((number for number in starred if lines[number].startswith("*END")), default=0)
    if last < starts[-1]:
        raise InputError("The file is cut short: its closing *END is missing. Export it again.")
    stops = [*starts[1:], last]
    blocks = [find_block(lines[a:b], a + 1) for a, b in zip(starts, stops, strict=True)]
    for block, first, stop in zip(blocks, starts, stops, strict=True):
        # Between its title and its end, a block has nothing but rows and perhaps empty lines.
        others = stop - first - len(block.values)
        if others != 1 and others != sum(line.strip()[:1] in "*" for line in lines[first:stop]):
            raise InputError(f"The block at line {first + 1} has a line that is no row of numbers.")
    if len({block.values.shape for block in blocks}) > 1:
        raise InputError("The blocks differ in length. Export each curve to its own file.")
    values = np.hstack([block.values for block in blocks])
    return Block(values, lines[: starts[0]] + blocks[0].above, None, blocks[0].first_line)


def _without_count(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Drop a first line that only says how many values follow."""
    counted = values.shape[1] == 1 and values[0, 0] == len(values) - 1
    if not counted or len(values) <= MIN_BINS:
        return values
    # 256 lines that begin with 255 are a decay or an index, as 257 that begin with 256 are not.
    return values if len(values) & (len(values) - 1) == 0 else values[1:]


def _begins_with_names(values: NDArray[np.float64]) -> bool:
    """Tell a header of numbers, such as wavelengths or pandas's 0, 1, 2, from a first bin."""
    first, rest = values[0], values[1:]
    if len(rest) < MIN_BINS:
        return False
    numbered = first.tolist() == list(range(len(first)))
    unlike_counts = len(first) > 1 and first[0] > 2 * rest[0, 0] + 10
    if unlike_counts:
        rising = (np.diff(first) > 0).all() and (first == first.round()).all()
        unlike_counts = rising and (first > 2 * rest[0] + 10).all()
    if not (numbered or unlike_counts) or units.even_step(values[:, 0]):
        return False
    indexed = numbered and len(first) > 1 and rest[0, 0] == 0 and units.even_step(rest[:, 0])
    return bool(indexed) or is_usual_length(len(rest))


def _labels(block: Block, columns: int) -> list[str]:
    """Return the text above each column, from up to two lines, such as names and then units."""
    labels = [""] * columns
    for line in [line for line in block.above if line.strip(" \t,;")][::-1][:2]:
        line = line.lstrip("#%/! ").strip(" ")
        glued = re.sub(r" +(?=[(\[/])|(?<=/) +", "", line)  # "Time (ns)" is one label
        for cells in (
            split(line, block.delimiter),
            split(glued, None),
            re.split(r" {2,}|\t", line),
            split(line, ","),
        ):
            cells = cells if len(cells) == columns else [cell for cell in cells if cell]
            if len(cells) == columns and not (columns == 1 and any(labels)):
                labels = [
                    f"{cell} {label}".strip() for cell, label in zip(cells, labels, strict=True)
                ]
                break
        else:
            break
        if not all(_UNIT_ALONE.fullmatch(label) for label in labels) or labels == ["counts"]:
            break  # so the line above is a title, not the names
    return labels


def _scales(values: NDArray[np.float64], labels: list[str], options: Options) -> dict[int, float]:
    """Return the columns that hold times or bin numbers, with the step of each."""
    scales = {}
    rises, falls = (
        np.bitwise_count(np.packbits(compare(values[1:], values[:-1]).T, 1)).sum(1).tolist()
        for compare in (np.greater, np.less)
    )
    for column, (up, down) in enumerate(zip(rises, falls, strict=True)):
        rising = up / (len(values) - 1)
        if not up and values.shape[1] > 1 and (column == 0 or _TIME_NAME.match(labels[column])):
            if step := units.even_step(values[::-1, column]):
                scales[column] = step
        elif rising > 0.9 or (rising > 0.1 and not down):
            times = values[:, column]
            if step := units.even_step(times):
                scales[column] = step
            elif options.purpose != "measurement":
                steps = np.diff(times)
                row = int(np.abs(steps - np.median(steps)).argmax())
                raise InputError(
                    f"The times in column {column + 1} are not evenly spaced: {times[row]:g} is "
                    f"followed by {times[row + 1]:g}. Export every bin once, with more decimals."
                )
    return scales


def _read_times(
    values: NDArray[np.float64],
    scales: dict[int, float],
    labels: list[str],
    block: Block,
    contents: Contents,
) -> None:
    """Take the bin width from a column of times, unless the columns only number the bins."""
    above = " ".join(block.above[-3:]).lower()
    titled = re.search(r"\btimes?(?: in |[ _]*[(\[/_] *)(\w+)(?![)\]]? *[:=])\b", above)
    found = []
    for column, step in scales.items():
        unit = units.time_unit(labels[column])
        if unit is None and titled and step != 1:
            unit = units.time_unit(titled[1])
        if unit or (step != 1 and contents.bin_width is None):
            if unit or units.plausible_ns(step, len(values)):
                found.append((step * (unit or 1.0), float(values[0, column]) * (unit or 1.0)))
            else:
                contents.no_bin_width = (
                    f"The times go up in steps of {step:g} and name no unit, and ns is "
                    "implausible. A header such as 'time (ps)' would name it."
                )
                contents.unitless_step = step
        elif step == 1:
            contents.no_bin_width = "The file numbers its bins, but holds no bin width."
    if not found:
        return
    if not all(math.isclose(step, found[0][0], rel_tol=1e-3) for step, _ in found):
        raise InputError("The curves have different bin widths. Export each to its own file.")
    step, offset = found[0]
    # A header's figure has more digits than the rounded times, where the two mean the same.
    if contents.bin_width is None or abs(step / contents.bin_width - 1) > 1e-3:
        contents.bin_width = step
    contents.metadata["time_offset"] = offset


def _read_header(header: str, contents: Contents, bins: int) -> None:
    if not header:
        return
    if found := re.search(rf"\[sp_tac_tc,f,{_NUMBER}\]", header):
        contents.bin_width = units.positive(_number(found[1]) * 1e9)
    elif (found := _BIN_WIDTH.search(header)) and (unit := _unit_beside(found)):
        contents.bin_width = units.positive(_number(found[2]) * unit)
    elif found := _PER_BIN.search(header):
        widths = {_number(width) for width in re.findall(_NUMBER, found[2] + found[3])}
        if len(widths) > 1 and "#" + found[1] in header:
            raise InputError("The curves have different bin widths. Export each to its own file.")
        contents.bin_width = units.positive(_number(found[2]) * (units.time_unit(found[1]) or 0))
    if (found := _RATE.search(header)) and (unit := units.rate_unit(f"{found[3]} {found[1]}")):
        rate = units.positive(_number(found[2]) * unit)
        contents.period = 1e3 / rate if rate else None
    elif (found := _PERIOD.search(header)) and (unit := _unit_beside(found)):
        contents.period = units.positive(_number(found[2]) * unit)
    if found := re.search(r"#channels per curve\s+(\d+)", header):
        check_complete(bins, int(found[1]), "rows")


def _unit_beside(found: re.Match[str]) -> float | None:
    return units.time_unit(found[3]) or units.time_unit(found[1])


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def _measured(
    curves: list[int],
    values: NDArray[np.float64],
    labels: list[str],
    contents: Contents,
    options: Options,
) -> list[int]:
    """Return the columns to analyse, and set aside an IRF or a fit that was exported with them."""
    if options.variable is not None:
        chosen = [i for i in curves if labels[i].lower() == options.variable.lower()]
        if not chosen:
            raise InputError(f"No column is named {options.variable!r}. The names are {labels}.")
        return chosen
    if not any(labels):
        return curves
    responses = [column for column in curves if IRF_NAME.search(labels[column])]
    if options.purpose == "irf" and responses:
        return responses
    decays = [i for i in curves if i not in responses and not _DERIVED.search(labels[i])]
    if decays and len(responses) == 1:
        contents.metadata["irf"] = values[:, responses[0]].copy()
    if decays and (others := [labels[i] for i in curves if i not in decays]):
        contents.note(f"These columns were not taken as decays: {', '.join(others)}.")
    return decays or curves
