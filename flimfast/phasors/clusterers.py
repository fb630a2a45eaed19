"""Six of scikit-learn's clusterers, each giving the quadratic forms that assign every pixel."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from flimfast.errors import InputError
from flimfast.phasors.modes import Groups
from flimfast.phasors.sample import Points

_WARD_POINTS = 2000  # Its memory and time go as the square.
# Pixels are assigned by Student's t with the fitted covariances. Under Gaussian tails the widest
# cluster would take every dim or stray pixel of a narrow one.
_DEGREES_OF_FREEDOM = 5

Fitted = tuple[Points, Points, Groups]


def _gmm(points: Points, groups: Groups, seed: int) -> Fitted:
    from sklearn.mixture import GaussianMixture

    centres = group_means(points, groups)
    spreads = [np.cov(points[groups == k].T, ddof=0) for k in range(len(centres))]
    mixture = GaussianMixture(
        len(centres),
        weights_init=np.bincount(groups) / len(groups),
        means_init=centres,
        precisions_init=np.linalg.inv(np.array(spreads) + 1e-6 * np.eye(2)),
        init_params="random_from_data",
        random_state=seed,
    )
    return _from_mixture(mixture.fit(points))


def _bayesian_gmm(points: Points, groups: Groups, seed: int) -> Fitted:
    from sklearn.mixture import BayesianGaussianMixture

    centres = group_means(points, groups)
    mixture = BayesianGaussianMixture(
        n_components=len(centres),
        # The default priors take the whole plot for one cluster's size.
        covariance_prior=np.cov((points - centres[groups]).T) + 1e-6 * np.eye(2),
        mean_precision_prior=1e-3,
        n_init=2,
        random_state=seed,
    )
    return _from_mixture(mixture.fit(points))


def _kmeans(points: Points, groups: Groups, seed: int) -> Fitted:
    from sklearn.cluster import KMeans

    start = group_means(points, groups)
    with _one_thread():
        centres = KMeans(len(start), init=start, random_state=seed).fit(points).cluster_centers_
    return centres, nearest_forms(centres), np.arange(len(centres))


def _minibatch_kmeans(points: Points, groups: Groups, seed: int) -> Fitted:
    from sklearn.cluster import MiniBatchKMeans

    start = group_means(points, groups)
    # Reassignment would move the centre of a small cluster into a large one.
    model = MiniBatchKMeans(len(start), init=start, reassignment_ratio=0, random_state=seed)
    with _one_thread():
        centres = model.fit(points).cluster_centers_
    return centres, nearest_forms(centres), np.arange(len(centres))


def _agglomerative(points: Points, groups: Groups, seed: int) -> Fitted:
    from sklearn.cluster import AgglomerativeClustering

    points = points[:_WARD_POINTS]
    found = AgglomerativeClustering(int(groups.max()) + 1).fit_predict(points)
    return group_means(points, found), *_borders(points, found)


def _birch(points: Points, groups: Groups, seed: int) -> Fitted:
    from sklearn.cluster import AgglomerativeClustering, Birch

    count, points, groups = int(groups.max()) + 1, points[:_WARD_POINTS], groups[:_WARD_POINTS]
    # The default radius, 0.5, would cover the whole plot.
    radius = 0.5 * float((points - group_means(points, groups)[groups]).std())
    with _one_thread():
        while True:
            tree = Birch(threshold=radius, n_clusters=None).fit(points)
            leaves, first = np.unique(tree.labels_, return_index=True)
            if len(leaves) >= count or radius < 1e-9:
                break
            radius /= 4
    # Birch's own last step would count a leaf of one stray pixel like a leaf of hundreds.
    found = AgglomerativeClustering(count).fit_predict(tree.subcluster_centers_[tree.labels_])
    return group_means(points, found), *_borders(tree.subcluster_centers_[leaves], found[first])


CLUSTERERS: dict[str, Callable[[Points, Groups, int], Fitted]] = {
    "gmm": _gmm,
    "kmeans": _kmeans,
    "minibatch": _minibatch_kmeans,
    "bgm": _bayesian_gmm,
    "agglomerative": _agglomerative,
    "birch": _birch,
}
_ALIASES = {"minibatchkmeans": "minibatch", "bayesiangmm": "bgm", "bayesian": "bgm", "bgmm": "bgm"}


def checked_method(method: object) -> str:
    """Return a clusterer's name, however it is capitalised or hyphenated."""
    name = "".join(filter(str.isalnum, str(method).lower()))
    name = _ALIASES.get(name, name)
    if name not in CLUSTERERS:
        raise InputError(f"There is no clusterer {method!r}. Choose from {', '.join(CLUSTERERS)}.")
    return name


def _one_thread() -> Any:
    """Keep scikit-learn's OpenMP serial: its threads hang after ``fork`` and reorder sums."""
    return _thread_pools().limit(limits=1, user_api="openmp")


@cache
def _thread_pools() -> Any:
    """Find the loaded libraries once, after scikit-learn's. It takes longer than a small fit."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def group_means(points: Points, groups: Groups) -> Points:
    """Return the centre of each group."""
    sums = np.column_stack([np.bincount(groups, axis) for axis in points.T])
    return np.asarray(sums / np.maximum(np.bincount(groups), 1)[:, None])


def nearest_forms(points: Points) -> Points:
    """Return the forms that give a pixel to the nearest of these points."""
    return np.column_stack([points, np.tile([1.0, 0.0, 1.0, 0.0], (len(points), 1))])


def _borders(points: Points, groups: Groups) -> tuple[Points, Groups]:
    """Keep the points whose Voronoi cells touch another group's: they decide every pixel."""
    from scipy.spatial import Delaunay

    if len(points) > 50:
        triangles = Delaunay(points).simplices
        kept = np.unique(triangles[np.ptp(groups[triangles], axis=1) > 0])
        points, groups = points[kept], groups[kept]
    return nearest_forms(points), groups


def _from_mixture(mixture: Any) -> Fitted:
    # The highest w sqrt(det P) (1 + x'Px / v)**(-v/2 - 1) is the least c (1 + x'Px / v).
    precisions = mixture.precisions_
    heights = mixture.weights_ * np.sqrt(np.linalg.det(precisions))
    cost = (heights / heights.max()) ** (-2 / (_DEGREES_OF_FREEDOM + 2))
    terms = precisions[:, [0, 0, 1], [0, 1, 1]] * [1, 2, 1] * cost[:, None] / _DEGREES_OF_FREEDOM
    return mixture.means_, np.column_stack([mixture.means_, terms, cost]), np.arange(len(cost))
