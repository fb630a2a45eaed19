"""Phasors, intensity thresholds and clustering."""

from flimfast.phasors.clusters import ClusterModel
from flimfast.phasors.comparison import compare_clusterers, jaccard
from flimfast.phasors.coordinates import Phasor, lifetime_phasor
from flimfast.phasors.cursors import Circle, Polygon, compare_cursors, cursor_labels
from flimfast.phasors.filters import median_filter
from flimfast.phasors.frequency_domain import calibrate_phasor, phasor_from_phases
from flimfast.phasors.kde import Density, intensity_density
from flimfast.phasors.plan import PhasorPlan
from flimfast.phasors.segmentation import Segmentation, fit_clusters, segment
from flimfast.phasors.thresholds import compare_thresholds, threshold
from flimfast.phasors.transform import phasor

__all__ = [
    "Circle",
    "ClusterModel",
    "Density",
    "Phasor",
    "PhasorPlan",
    "Polygon",
    "Segmentation",
    "calibrate_phasor",
    "compare_clusterers",
    "compare_cursors",
    "compare_thresholds",
    "cursor_labels",
    "fit_clusters",
    "intensity_density",
    "jaccard",
    "lifetime_phasor",
    "median_filter",
    "phasor",
    "phasor_from_phases",
    "segment",
    "threshold",
]
