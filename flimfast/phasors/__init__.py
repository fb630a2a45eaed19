"""Phasors, intensity thresholds and clustering."""

from flimfast.phasors.clusters import ClusterModel
from flimfast.phasors.coordinates import Phasor, lifetime_phasor
from flimfast.phasors.filters import median_filter
from flimfast.phasors.kde import Density, intensity_density
from flimfast.phasors.segmentation import Segmentation, fit_clusters, segment
from flimfast.phasors.thresholds import compare_thresholds, threshold
