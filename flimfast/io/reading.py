"""The functions that open a measurement: decays, an instrument response or phasors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from flimfast.decay.recording import Recording
from flimfast.decay.timing import Timing
from flimfast.errors import InputError
from flimfast.io.arranging import arrange, take, timing_of
from flimfast.io.channels import pooled, signal_photons
from flimfast.io.contents import Contents, StoredPhasor
from flimfast.io.formats import AnyPath, Format, load, opened
from flimfast.io.options import Channels, Frames, Options, checked_options

if TYPE_CHECKING:
    from flimfast.phasors.coordinates import Phasor


def read(
    path: AnyPath,
    *,
    period: float | None = None,
    frequency: float | None = None,
    bin_width: float | None = None,
    channel: Channels = None,
    frames: Frames = None,
    axes: str | Sequence[str] | None = None,
    variable: str | None = None,
) -> Recording:
    """Read the decays of an instrument file, an array file or a text export.

    Parameters
    ----------
    path
        The file. Its extension, in any letter case, names the format.
    period, frequency
        The time between laser pulses in ns, or their rate in MHz, in place of the file's.
    bin_width
        In ns, in place of the file's. A file that holds none cannot be read without it.
    channel
        The instrument's number of a channel, or several. By default, every channel with a decay.
    frames
        The frames to sum: ``3``, ``[0, 2]``, ``slice(2, 5)`` or ``"2:5"``. By default, all.
        ``"each"`` or ``"each:2:5"`` keeps them apart along T.
    axes
        A letter for each axis as stored, such as ``"HYX"``, where H is the time bins.
    variable
        The array to read from a MAT, HDF5 or NPZ file.

    Raises
    ------
    InputError
        Where the file is damaged, ambiguous or too large. No part of such a file is returned.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = Path(folder, "decay.csv")
    ...     _ = file.write_text("time (ps),counts\\n0,2\\n50,90\\n100,41\\n150,20\\n200,9\\n")
    ...     read(file, frequency=80)
    Recording(H=5, bin_width=0.05, period=12.5, channels=(0,))
    """
    options = checked_options(
        period=period,
        frequency=frequency,
        bin_width=bin_width,
        channel=channel,
        frames=frames,
        axes=axes,
        variable=variable,
    )
    with opened(path) as (file, kind):
        contents = load(file, kind, options)
        arrange(contents, options)
        timing = timing_of(contents, options)
    channels = tuple(contents.channels or (0,))
    return Recording(contents.counts, tuple(contents.dims), timing, channels, contents.metadata)


def read_irf(
    path: AnyPath,
    like: Recording | Timing | None = None,
    *,
    bin_width: float | None = None,
    variable: str | None = None,
) -> Recording:
    """Read an instrument response or a reference dye as one curve. An image is summed.

    Parameters
    ----------
    path
        Any file that `read` takes.
    like
        The data that the curve is for. From a file of several channels, the data's own is taken.
        Where the file holds no bin width or period, the data's are used.
    bin_width, variable
        As for `read`.

    Raises
    ------
    InputError
        Where the curve is flat or empty, or the file lacks the data's channel.
    """
    options = checked_options("irf", bin_width=bin_width, variable=variable)
    wanted = like.channels if isinstance(like, Recording) else ()
    with opened(path) as (file, kind):
        status = file.stat()
        stored = _curves(file.resolve(), kind, options, (status.st_size, status.st_mtime_ns))
        numbers = list(stored.channels or (0,))
        skipped = stored.metadata.get("skipped_channels", {})
        if len(wanted) == 1 and len(numbers) + len(skipped) > 1 and wanted[0] not in numbers:
            cause = skipped.get(wanted[0], "no curve")
            raise InputError(f"For the data's channel {wanted[0]}, this IRF has {cause}.")
        if len(numbers) > 1 and len(wanted) != 1:
            raise InputError(f"The IRF has the channels {numbers}. Choose one with --channel.")
        place = numbers.index(wanted[0]) if len(numbers) > 1 else 0
        if signal_photons(stored.counts[place]) <= 0:
            raise InputError("The curve is flat or empty, so it is no instrument response.")
        contents = replace(stored, metadata=dict(stored.metadata))
        if timing := like.timing if isinstance(like, Recording) else like:
            # Times in an unknown unit can still show that the bins are not the data's.
            power = math.log((contents.unitless_step or timing.bin_width) / timing.bin_width, 1000)
            if abs(power - round(power)) < 1e-3:
                contents.bin_width = contents.bin_width or timing.bin_width
            contents.period = contents.period or timing.period
        timing = timing_of(contents, options)
    curve = stored.counts[place].copy()
    return Recording(curve, ("H",), timing, (numbers[place],), contents.metadata)


@lru_cache(maxsize=8)
def _curves(path: Path, kind: Format, options: Options, version: tuple[int, int]) -> Contents:
    """Pool each channel of a file. `version` only serves the cache."""
    contents = load(path, kind, options)
    arrange(contents, options)
    if contents.dims == "NH" and "names" in contents.metadata:
        raise InputError(
            f"The table has several curves ({', '.join(contents.metadata['names'][:8])}). "
            "Name the IRF's column 'irf', or save it alone."
        )
    planes = contents.counts if "C" in contents.dims else contents.counts[np.newaxis]
    return replace(contents, counts=np.stack([pooled(plane) for plane in planes]), dims="CH")


def read_phasor(
    path: AnyPath,
    *,
    harmonic: int | Sequence[int] | None = None,
    frequency: float | None = None,
    period: float | None = None,
    channel: Channels = None,
    frames: Frames = None,
    variable: str | None = None,
) -> Phasor:
    """Read the calibrated phasor images of an R64, REF, IFLI, FLIF, LIF, TIFF or JSON file.

    Parameters
    ----------
    path
        The file. For one that holds decays, use `read` and `flimfast.phasor`.
    harmonic
        One harmonic, by default the file's lowest, or several along a first axis of `g` and `s`.
    frequency, period
        The fundamental in MHz, or its period in ns. R64 and REF files hold neither.
    channel, frames
        As for `read`. Frames are merged by weighting their phasors with their intensities.
    variable
        The name of the image, in a LIF file with several.
    """
    from flimfast.phasors.coordinates import Phasor

    options = checked_options(
        frequency=frequency, period=period, channel=channel, frames=frames, variable=variable
    )
    with opened(path) as (file, kind):
        if not kind.phasors:
            raise InputError(
                f"A {kind.name} file holds no phasors. Use ff.read, and then ff.phasor."
            )
        stored: StoredPhasor = kind.reader.read_phasor(file, options)
        held = list(stored.harmonics)
        wanted = np.ravel(held[0] if harmonic is None else harmonic).tolist()
        if not wanted or not set(wanted) <= set(held):
            raise InputError(f"There is no harmonic {harmonic!r}. The file has {held}.")
        places = [held.index(number) for number in wanted]
        stored.g, stored.s = take(stored.g, places, 0), take(stored.s, places, 0)
        _choose_planes(stored, options)
        single = np.ndim(harmonic) == 0  # type: ignore[arg-type]
        g, s = (stored.g[0], stored.s[0]) if single else (stored.g, stored.s)
        harmonics = wanted[0] if single else tuple(wanted)
        rate = 1e3 / options.period if options.period else stored.frequency
        metadata = {"path": str(file), "format": kind.name, **stored.metadata}
        metadata |= {"dims": tuple(stored.dims), "channels": tuple(stored.channels or (0,))}
        metadata["harmonics"] = tuple(held)
        if stored.polar:
            return Phasor.from_polar(
                stored.intensity,
                g,
                s,
                degrees=True,
                frequency=rate,
                harmonic=harmonics,
                metadata=metadata,
            )
        lit = (stored.intensity > 0) & ((g != 0) | (s != 0))
        g, s = (np.where(lit, part, np.float32("nan")) for part in (g, s))
        return Phasor(stored.intensity, g, s, rate, harmonics, metadata)


def _choose_planes(stored: StoredPhasor, options: Options) -> None:
    def pick(name: str, places: Sequence[int]) -> None:
        if (axis := stored.dims.find(name)) >= 0:
            stored.intensity = take(stored.intensity, places, axis)
            stored.g, stored.s = take(stored.g, places, axis + 1), take(stored.s, places, axis + 1)

    lengths = dict(zip(stored.dims, stored.intensity.shape, strict=True))
    present = stored.channels or range(lengths.get("C", 1))
    stored.channels = options.chosen_channels(present)
    pick("C", [present.index(number) for number in stored.channels])
    frames = options.chosen_frames(lengths.get("T", 1))
    pick("T", frames)
    if len(frames) > 1 and not options.series:
        axis = stored.dims.index("T")
        weights = np.nan_to_num(stored.intensity).astype(np.float32)
        stored.intensity = weights.sum(axis, keepdims=True)
        weights /= np.where(stored.intensity > 0, stored.intensity, 1)
        stored.g, stored.s = (
            np.nansum(part * weights, axis + 1, keepdims=True) for part in (stored.g, stored.s)
        )
        stored.metadata["frames"] = len(frames)
    lengths = dict(zip(stored.dims, stored.intensity.shape, strict=True))
    stored.dims = "".join(name for name in stored.dims if lengths[name] > 1 or name in "YX")
    shape = [lengths[name] for name in stored.dims]
    stored.intensity = stored.intensity.reshape(shape)
    stored.g, stored.s = stored.g.reshape(-1, *shape), stored.s.reshape(-1, *shape)
