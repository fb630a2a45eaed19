"""Scales that the estimators learn from their training rows."""

from __future__ import annotations

import numpy as np

from flimfast.regression.columns import Floats


def spread(values: Floats) -> Floats:
    """Return each column's standard deviation, or 1 where it varies by rounding alone."""
    deviation = values.std(axis=0)
    return np.where(deviation > 1e-9 * np.abs(values).max(axis=0), deviation, 1.0)
