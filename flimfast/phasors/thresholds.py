"""Intensity thresholds by name, and their comparison."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from flimfast.errors import InputError
from flimfast.phasors.coordinates import checked_mask
from flimfast.phasors.foreground import split_foreground
from flimfast.phasors.kde import intensity_density, plain_pixels

if TYPE_CHECKING:
    from pandas import DataFrame

CLASSIC = ("li", "mean", "otsu", "triangle", "yen", "isodata")
THRESHOLDS = ("auto", "kde", "abramson", *CLASSIC)


def threshold(intensity: ArrayLike, method: str = "auto") -> float:
    """Return the level that parts signal from background: foreground is ``intensity > level``.

    Parameters
    ----------
    intensity
        An image or a stack, on any scale. NaN is left out.
    method
        ``"auto"`` finds the background in the density of local means, and keeps dim cells. An
        image of one kind of pixel is all foreground if it is shaded or its noise shows more than
        45 photons a pixel, and otherwise has none.

        ``"kde"`` is the first minimum of the density's derivative
        after the noise peak, and ``"abramson"`` the same with an adaptive bandwidth. ``"li"``,
        ``"mean"``, ``"otsu"``, ``"triangle"``, ``"yen"`` and ``"isodata"`` are scikit-image's.

    Examples
    --------
    >>> mean = np.full((64, 64), 2.0)
    >>> mean[16:48, 16:48] = 50
    >>> image = np.random.default_rng(0).poisson(mean)
    >>> int((image > threshold(image)).sum())
    1024
    """
    name = checked_threshold(method)
    image = plain_pixels(intensity)
    if not image.size:
        return 0.0
    if name == "auto":
        return split_foreground(image).level
    if name in CLASSIC:
        return _classic(image, name)
    if not np.isfinite(image.flat[0]) and not np.isfinite(image).any():
        return 0.0
    return intensity_density(image, "silverman" if name == "kde" else name).inflection


def compare_thresholds(intensity: ArrayLike, reference: ArrayLike | None = None) -> DataFrame:
    """Compare every threshold's foreground with a reference mask or threshold.

    Returns a row for each method: its `threshold`, the `area` above it in pixels, `area_ratio`
    (that area over the reference's) and `jaccard` (intersection over union). The default
    reference is the ``"auto"`` threshold.

    Examples
    --------
    >>> mean = np.full((64, 64), 2.0)
    >>> mean[16:48, 16:48] = 50
    >>> table = compare_thresholds(np.random.default_rng(0).poisson(mean), mean > 2)
    >>> float(table.set_index("method").area_ratio["auto"])
    1.0
    """
    import pandas as pd

    image = plain_pixels(intensity)
    levels = {name: threshold(image, name) for name in THRESHOLDS}
    given = np.asarray(levels["auto"] if reference is None else reference)
    truth = checked_mask(given, image.shape) if given.ndim else image > given
    wanted = int(np.count_nonzero(truth))
    rows = []
    for name, level in levels.items():
        mask = image > level
        area, union = int(np.count_nonzero(mask)), int(np.count_nonzero(mask | truth))
        jaccard = (area + wanted - union) / union if union else np.nan
        rows.append((name, level, area, area / wanted if wanted else np.nan, jaccard))
    return pd.DataFrame(rows, columns=["method", "threshold", "area", "area_ratio", "jaccard"])


def checked_threshold(method: object) -> str:
    """Return a method's name in lower case."""
    if not isinstance(method, str) or method.lower() not in THRESHOLDS:
        raise InputError(f"There is no threshold {method!r}. Choose from {', '.join(THRESHOLDS)}.")
    return method.lower()


def _classic(image: Any, name: str) -> float:
    from skimage import filters

    values = image[np.isfinite(image)]
    if not values.size or values.min() == values.max():
        return float(values.max()) if values.size else 0.0
    # scikit-image gives whole counts a bin each, and other values 256 bins in all.
    whole = np.abs(values).max() < 1 << 22 and np.array_equal(values, np.rint(values))
    return float(getattr(filters, f"threshold_{name}")(values.astype(int) if whole else values))
