"""``flimfast fit``: lifetime maps of images, and lifetimes of single curves."""

from pathlib import Path
from typing import Annotated, Any

import typer

from flimfast.batch.job import Job
from flimfast.cli.options import batch_command


def _option(panel: str, metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


@batch_command
def fit(
    common: dict[str, Any],
    irf: Annotated[
        Path | None,
        _option("Response", "FILE", "The measured IRF. Default: estimate it from the data."),
    ] = None,
    reference: Annotated[
        Path | None, _option("Response", "FILE", "A dye's decay, instead of an IRF.")
    ] = None,
    reference_lifetime: Annotated[
        float | None, _option("Response", "NS", "That dye's lifetime.")
    ] = None,
    shift: Annotated[
        float | None,
        _option("Response", "NS", "Fix the IRF's shift. Default: find it for each file."),
    ] = None,
    share_shift: Annotated[
        bool, _option("Response", None, "Use one shift for all files.", "--share-shift")
    ] = False,
    components: Annotated[
        int | None, _option("Model", "1..4", "Exponential components. Default: 1.")
    ] = None,
    estimator: Annotated[
        str, _option("Model", "poisson|lsq|neyman", "What the fit optimises.")
    ] = "poisson",
    lifetimes: Annotated[
        str | None, _option("Model", "NS,...", "Fixed lifetimes, such as 0.4,free.")
    ] = None,
    bounds: Annotated[
        str | None, _option("Model", "LOW:HIGH,...", "Limits of the lifetimes, such as 0.2:1,1:5.")
    ] = None,
    background: Annotated[
        str | None, _option("Model", "COUNTS", "Fix the background of a bin, or limit it as 0:2.")
    ] = None,
    share_lifetimes: Annotated[
        str | None,
        _option("Model", "image|files", "A global fit: of each image, or of all files together."),
    ] = None,
    tail: Annotated[
        bool, _option("Model", None, "Fit after the pulse, with no convolution.", "--tail")
    ] = False,
    scatter: Annotated[
        bool, _option("Model", None, "Add a term for scattered light.", "--scatter")
    ] = False,
    blank: Annotated[
        Path | None, _option("Model", "FILE", "Add this measured decay with a free amplitude.")
    ] = None,
    donor_lifetime: Annotated[
        float | None, _option("Model", "NS", "Fit FRET, with this lifetime of the donor alone.")
    ] = None,
    pulses: Annotated[
        float | None, _option("Model", "N", "Laser pulses in a pixel, to correct for pile-up.")
    ] = None,
    fit_range: Annotated[
        str | None, _option("What to fit", "NS:NS", "The times to fit. Default: all valid bins.")
    ] = None,
    exclude: Annotated[
        list[str] | None, _option("What to fit", "NS:NS", "Times to leave out; repeatable.")
    ] = None,
    binning: Annotated[
        int, _option("What to fit", "RADIUS", "Sum neighbours: 1 is 3 x 3, and 2 is 5 x 5.")
    ] = 0,
    min_photons: Annotated[
        float | None, _option("What to fit", "N", "The threshold, after binning. Default: 10.")
    ] = None,
    mask: Annotated[
        Path | None, _option("What to fit", "IMAGE", "Fit only where this image is positive.")
    ] = None,
    mask_suffix: Annotated[
        str | None,
        _option("What to fit", "TEXT", "Each input's own mask: its name, ending in this instead."),
    ] = None,
    labels: Annotated[
        Path | None, _option("What to fit", "IMAGE", "Also fit each region of this label image.")
    ] = None,
    labels_suffix: Annotated[
        str | None,
        _option("What to fit", "TEXT", "Each input's own labels, such as _cp_masks.png."),
    ] = None,
    curves: Annotated[
        bool, _option("What to fit", None, "Save each pixel's curve and residuals.", "--curves")
    ] = False,
) -> Job:
    """Fit lifetimes in every pixel or curve."""
    settings = {name: value for name, value in locals().items() if name != "common"}
    from flimfast.batch.fit import FitJob

    return FitJob(**settings, **common)
