"""PicoQuant PHU files, which hold finished histograms."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import ptufile

from flimfast.errors import InputError
from flimfast.io.contents import Contents
from flimfast.io.library_logs import complaints
from flimfast.io.limits import check_complete
from flimfast.io.options import Options
from flimfast.io.units import bins_in_period, positive

_MOST_DETECTORS = 16  # more curves than this are a series


def read(path: Path, options: Options) -> Contents:
    """Read the curves, each as a channel with its number in the file."""
    with complaints("ptufile"), ptufile.PhuFile(path) as file:
        tags, count = file.tags, file.number_histograms
        starts, lengths = tags["HistResDscr_DataOffset"], tags["HistResDscr_HistogramBins"]
        if not 0 < count == len(starts) == len(lengths) or min(*starts, *lengths) <= 0:
            raise InputError("The header is damaged, or lists no curves.")
        for start, length in zip(starts, lengths, strict=True):
            check_complete((path.stat().st_size - start) // 4, length, "bins")
        series = count > _MOST_DETECTORS
        chosen = list(range(count) if series else options.chosen_channels(range(count)))
        # A curve's own resolution includes the binning, which the hardware's base one does not.
        widths = tags.get("HistResDscr_MDescResolution") or [file.tcspc_resolution] * count
        if len({(widths[number], lengths[number]) for number in chosen}) > 1:
            listed = ", ".join(f"{number}: {1e9 * widths[number]:g} ns" for number in chosen)
            raise InputError(f"The curves differ in their bins ({listed}). Choose with --channel.")
        counts = np.stack([file.histograms(number)[0] for number in chosen])
    bin_width = positive(1e9 * widths[chosen[0]])
    rates = tags.get("HistResDscr_SyncRate") or [0] * count
    rates = [rates[number] for number in chosen]
    steady = min(rates) >= 1e3 and max(rates) < 1.01 * min(rates)
    period = 1e9 * len(rates) / sum(rates) if steady else None
    contents = Contents(counts, "NH" if series else "CH", bin_width, period)
    contents.channels = None if series else chosen
    if period and bin_width:
        # The device always saves all of its bins, of which those past the period stay empty.
        bins = bins_in_period(period, bin_width, counts.shape[1])
        if (late := int(counts[:, bins:].sum())) <= 0.01 * counts.sum():
            contents.counts = counts[:, :bins].copy()
            if late:
                contents.metadata["photons_left_out"] = {"after the end of the period": late}
    return contents
