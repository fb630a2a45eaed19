"""``flimfast segment``: find the foreground and cluster its phasors."""

from pathlib import Path
from typing import Annotated, Any

import typer

from flimfast.batch.job import Job
from flimfast.cli.options import batch_command

_CLUSTERS, _FOREGROUND, _PHASORS, _COMPARE = "Clusters", "Foreground", "Phasors", "Comparisons"
_METHODS = "gmm, kmeans, minibatch, bgm, agglomerative or birch."
_THRESHOLDS = "An intensity, or auto, kde, abramson, li, mean, otsu, triangle, yen or isodata."


def _option(panel: str, metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


@batch_command
def segment(
    common: dict[str, Any],
    clusters: Annotated[
        str, _option(_CLUSTERS, "K", "How many. auto takes one for each peak of the phasor plot.")
    ] = "auto",
    method: Annotated[str, _option(_CLUSTERS, "NAME", _METHODS)] = "gmm",
    share_clusters: Annotated[
        bool,
        _option(
            _CLUSTERS, None, "One model, so a label means the same in all.", "--share-clusters"
        ),
    ] = False,
    components: Annotated[
        int | None,
        _option(_CLUSTERS, "1..4", "For the fit of each cluster's decay. Default: 1 or 2."),
    ] = None,
    seed: Annotated[int, _option(_CLUSTERS, "N", "Chooses the pixels that are fitted.")] = 0,
    threshold: Annotated[str, _option(_FOREGROUND, "RULE", _THRESHOLDS)] = "auto",
    filter_size: Annotated[
        str, _option(_FOREGROUND, "none|3|5", "The median filter.", "--filter-size", "--filter")
    ] = "auto",
    mask: Annotated[
        Path | None, _option(_FOREGROUND, "IMAGE", "Segment only where this image is positive.")
    ] = None,
    harmonic: Annotated[
        int | None, _option(_PHASORS, "N", "Default: the first that the file has.")
    ] = None,
    irf: Annotated[
        Path | None, _option(_PHASORS, "FILE", "The measured IRF. Default: estimate it.")
    ] = None,
    reference: Annotated[
        Path | None, _option(_PHASORS, "FILE", "A dye's decay or phasors, instead of an IRF.")
    ] = None,
    reference_lifetime: Annotated[
        float | None, _option(_PHASORS, "NS", "That dye's lifetime.")
    ] = None,
    shift: Annotated[
        float | None, _option(_PHASORS, "NS", "Fix the IRF's shift. Default: find it.")
    ] = None,
    compare: Annotated[
        bool, _option(_COMPARE, None, "Compare all thresholds and clusterers.", "--compare")
    ] = False,
    true_mask: Annotated[
        Path | None, _option(_COMPARE, "IMAGE", "Compare all thresholds with this mask.")
    ] = None,
    true_threshold: Annotated[
        float | None, _option(_COMPARE, "LEVEL", "Compare all thresholds with this one.")
    ] = None,
    cursor: Annotated[
        list[str] | None,
        _option(_COMPARE, "G,S,R", "A circle, or a polygon's corners G,S,G,S,...; repeatable."),
    ] = None,
) -> Job:
    """Find the foreground and cluster its phasors."""
    settings = {name: value for name, value in locals().items() if name != "common"}
    from flimfast.batch.segment import SegmentJob

    return SegmentJob(**settings, **common)
