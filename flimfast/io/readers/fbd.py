"""FLIMbox FBD files: a stream of photons, sorted into phase bins over one period."""

from __future__ import annotations

import math
import warnings
from pathlib import Path

import fbdfile
import numpy as np

from flimfast.errors import InputError
from flimfast.io.contents import Contents
from flimfast.io.limits import check_array_size
from flimfast.io.options import Options

_MOST_MARKERS = 2**20


def read(path: Path, options: Options) -> Contents:
    """Read the frames that fbdfile finds between the markers."""
    with warnings.catch_warnings(record=True) as caught, fbdfile.FbdFile(path) as file:
        warnings.simplefilter("always")
        check_array_size((path.stat().st_size // 2, 10 + file.channels), np.uint8)  # when decoded
        records = file.decode(max_markers=_MOST_MARKERS)
        if len(records[2]) < 2:
            raise InputError("The file has no whole frame between two markers.")
        scanned, markers = file.frames(records)
        markers = np.asarray(markers)[list(options.chosen_frames(len(markers)))]
        shape = (file.channels, file.frame_size, file.frame_size, file.pmax // file.pdiv)
        # fbdfile counts in 16 bits. A pixel gets at most one photon a clock tick, so this many
        # frames cannot overflow them.
        safe = 1 if options.series else max(1, 65535 // math.ceil(file.units_per_sample + 1))
        dtype = np.uint32 if len(markers) > safe and not options.series else np.uint16
        frames = len(markers) if options.series else 1
        check_array_size((frames, *shape), dtype)
        counts = np.zeros((frames, *shape), dtype)
        for first in range(0, len(markers), safe):
            image = file.asimage(records, (scanned, markers[first : first + safe]))[0]
            counts[first % frames, :, : image.shape[1], : image.shape[2]] += image
        period = 1e9 / (file.laser_frequency * file.harmonics)
    contents = Contents(counts, "TCYXH", period / shape[-1], period, frames_chosen=True)
    if not options.series:
        contents.metadata["frames"] = len(markers)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        contents.note("fbdfile: " + " ".join(message.split()))
    return contents
