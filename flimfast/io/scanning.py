"""From the markers of a scan to the place of each line: its frame, its row and its direction."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.time_tags import LINE
from flimfast.errors import InputError

NO_IMAGE = (
    "The file is a scan, but its header lacks the line markers or the image size, as with older "
    "piezo stages. All photons were summed to one decay. SymPhoTime 64 can export the image."
)
_WARP_STEPS = 2**18


@dataclass(frozen=True)
class Scan:
    """What the header says of a scan. Markers are bit masks, and 0 where there is none."""

    width: int
    height: int  # 0 for a line scan, where each line is a frame
    line_start: int
    line_stop: int
    frame_change: int
    planes: int = 1
    pixel_time: int = 0  # in laser periods
    bidirectional: bool = False
    sinusoidal: float = 0.0  # the share of a resonant mirror's swing that a line covers

    @property
    def marker_bits(self) -> int:
        """All markers that matter."""
        return self.line_start | self.line_stop | self.frame_change


@dataclass
class Lines:
    """The lines that have a place in an image, as a `LINE` table, and the frame of each."""

    table: NDArray[np.void]
    frame: NDArray[np.int64]
    notes: list[str] = field(default_factory=list)


def marker_bit(number: int) -> int:
    """Return the bit of a marker input, which PicoQuant's headers count from 1."""
    return 1 << (number - 1) if 1 <= number <= 12 else 0


def scan_lines(scan: Scan, markers: NDArray[np.void], records: int) -> Lines:
    """Find the lines of a scan. A frame that was broken off keeps the lines that it has."""
    starts = np.flatnonzero(markers["bits"] & scan.line_start)
    if scan.line_start == scan.line_stop:
        starts = starts[::2]
    if starts.size == 0:
        raise InputError("The header describes a scan, but the file has no line markers.")
    table = np.zeros(starts.size, LINE)
    table["first"] = markers["record"][starts]
    table["end"], table["duration"] = _ends(scan, markers, starts, records)
    if scan.height == 0:
        table["backward"] = scan.bidirectional * (np.arange(starts.size) % 2)
        return Lines(table, np.arange(starts.size))
    changes = np.flatnonzero(markers["bits"] & scan.frame_change)
    _, firsts, frame, lengths = np.unique(
        np.searchsorted(changes, starts, side="right"),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    line = np.arange(starts.size) - firsts[frame]
    table["backward"] = scan.bidirectional * (line % 2)
    closed = changes.size > 0 and changes[-1] > starts[0]
    longest, notes = int(lengths.max()), []
    repeats = longest // scan.height if longest % scan.height == 0 else 1
    if not closed:
        frame, line = np.divmod(line, scan.height)
        table["backward"] = scan.bidirectional * (line % 2)
        lengths, longest, repeats = np.bincount(frame), scan.height, 1
    elif repeats > 1:
        notes.append(f"Each row was taken to be scanned {repeats} times, and these were summed.")
    elif longest > 1.5 * scan.height + 2 or (lengths.size > 1 and 2 * longest < scan.height):
        raise InputError(
            f"The header gives {scan.height} lines a frame, but the markers give {longest}. "
            "Check the marker settings, or export the file again."
        )
    table["row"] = line // repeats
    # Without all of its lines, only the last frame is known to start at the top.
    whole = min(longest, scan.height * repeats)
    broken = lengths < whole - (whole >= 16)
    broken[-1] = False
    if broken.any():
        notes.append(f"{broken.sum()} frames lack lines, so their rows are unknown: left out.")
    if lengths.size > 1 and lengths[-1] == longest < scan.height - (whole >= 16):
        notes.append(f"The frames have {longest} of the header's {scan.height} rows.")
    elif lengths[-1] < scan.height * repeats - (whole >= 16):
        notes.append(
            f"The last frame is unfinished ({lengths[-1] // repeats} of {scan.height} rows). Its "
            "photons are included, so those rows are brighter. --frames :-1 leaves it out."
        )
    kept = ~broken[frame] & (table["row"] < scan.height)
    return Lines(table[kept], (np.cumsum(~broken) - 1)[frame[kept]], notes)


def _ends(
    scan: Scan, markers: NDArray[np.void], starts: NDArray[np.intp], records: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the record that ends each line, and the time that its pixels span."""
    stops = np.append(np.flatnonzero(markers["bits"] & scan.line_stop), markers.size)
    own_stop = stops[np.searchsorted(stops, starts, side="right")]
    ending = np.minimum(own_stop, np.append(starts[1:], markers.size))
    stopped = (ending == own_stop) & (ending < markers.size)
    times = np.append(markers["time"], 0)
    durations = times[ending] - times[starts]
    stopped &= durations > 0
    if stopped.any():
        usual = int(np.median(durations[stopped]))
    elif scan.pixel_time or starts.size > 1:
        usual = scan.pixel_time * scan.width or int(np.median(np.diff(times[starts])))
    else:
        raise InputError("The scan ends within its first line, so it has no image.")
    if usual < scan.width:
        raise InputError(
            f"The header or the markers are damaged: a line of {scan.width} pixels lasts only "
            f"{usual} laser periods."
        )
    # A line that was cut off keeps the usual speed.
    durations = np.where(stopped & (np.abs(durations - usual) <= 0.05 * usual), durations, usual)
    # Markers jitter by a period or so, and a pixel clock does not.
    pixel_time = scan.pixel_time or round(usual / scan.width)
    jitter = pixel_time if scan.pixel_time else 1
    durations[np.abs(durations - pixel_time * scan.width) <= jitter] = pixel_time * scan.width
    return np.append(markers["record"], records)[ending], durations


def warp(scan: Scan, duration: int) -> NDArray[np.int32]:
    """Return the pixel under a resonant mirror at equal times of a line; empty for even speed.

    The mirror is at ``sin(a)``, for angles ``a`` that run evenly between ``±asin(share)``.
    """
    if not scan.sinusoidal:
        return np.empty(0, np.int32)
    limit = math.asin(scan.sinusoidal)
    angles = np.linspace(-limit, limit, min(duration, _WARP_STEPS), endpoint=False)
    pixels = 0.5 * scan.width * (1 + np.sin(angles) / scan.sinusoidal)
    return np.asarray(pixels.clip(0, scan.width - 1), np.int32)
