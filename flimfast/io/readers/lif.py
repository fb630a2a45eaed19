"""Leica LIF files: the phasor images that LAS X stores beside its decays."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

from flimfast.errors import InputError
from flimfast.io.contents import Contents, StoredPhasor
from flimfast.io.limits import check_array_size, check_complete
from flimfast.io.options import Options
from flimfast.io.units import positive

_PARTS = ("Phasor Intensity", "Phasor Real", "Phasor Imaginary")


def read(path: Path, options: Options) -> Contents:
    """Refuse: the decays cannot be decoded."""
    raise InputError(
        "Leica stores decays in a closed encoding. In LAS X, export the raw data as PTU and open "
        "that. For the phasor images in this file, use ff.read_phasor or flimfast segment."
    )


def read_phasor(path: Path, options: Options) -> StoredPhasor:
    """Read one image's phasors, and apply the reference that LAS X found for each channel."""
    import liffile

    with liffile.LifFile(path) as file:
        images = {image.path: image for image in file.images}
        name = _chosen(images, options.variable)
        parts = [images[f"{name}/{part}"] for part in _PARTS]
        for part in parts:
            check_complete(path.stat().st_size, part.nbytes)
            check_array_size(part.shape, np.float32)
        intensity, g, s = (part.asarray().astype(np.float32) for part in parts)
        dims = "".join(dim if dim in "TCZYX" else "N" for dim in parts[0].dims)
        settings = images.get(name, file).xml_element
    if dims.count("N") > 1:
        raise InputError(f"The image has too many axes ({parts[0].dims}). Export a part of it.")
    stored = StoredPhasor(intensity, g[np.newaxis], s[np.newaxis], (1,), dims)
    rate = positive(settings.findtext(".//RawData/LaserPulseFrequency"))
    stored.frequency, stored.metadata["variable"] = rate and rate / 1e6, name
    if size := positive(settings.findtext(".//RawData/VoxelSizeX")):
        stored.metadata["pixel_size"] = (1e6 * size, 1e6 * size)
    _calibrate(stored, settings.findall(".//PhasorData/Channels"))
    return stored


def _chosen(images: dict[str, Any], variable: str | None) -> str:
    names = [path.rpartition("/")[0] for path in images if path.endswith("/" + _PARTS[0])]
    if not names:
        raise InputError(
            "The file holds no phasor images. In LAS X, save them or export the decays as PTU."
        )
    matching = [name for name in names if variable in (None, name, *name.split("/"))]
    if len(matching) != 1:
        raise InputError(f"The file has the images {names}. Choose one with --variable.")
    return matching[0]


def _calibrate(stored: StoredPhasor, references: list[Any]) -> None:
    axis = stored.dims.find("C")
    g, s = (np.moveaxis(part[0], axis, 0) if axis >= 0 else part for part in (stored.g, stored.s))
    references = [r for r in references if positive(r.findtext("AutomaticReferenceAmplitude"))]
    if len(references) < len(g):
        stored.metadata["notes"] = ["The file has no reference, so the phasors are not calibrated."]
        return
    for channel, reference in enumerate(references[: len(g)]):
        phase = math.radians(float(reference.findtext("AutomaticReferencePhase")))
        gain = 1 / float(reference.findtext("AutomaticReferenceAmplitude"))
        cos, sin = gain * math.cos(phase), gain * math.sin(phase)
        g[channel], s[channel] = (
            g[channel] * cos + s[channel] * sin,
            s[channel] * cos - g[channel] * sin,
        )
