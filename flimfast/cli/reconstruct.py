"""``flimfast reconstruct``: images from single-pixel measurements."""

from pathlib import Path
from typing import Annotated, Any

import typer

from flimfast.batch.job import Job
from flimfast.cli.options import batch_command


def _option(metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


@batch_command
def reconstruct(
    common: dict[str, Any],
    method: Annotated[str, _option("NAME", "auto, net, tv, direct, netflics or tvrecon.")] = "auto",
    size: Annotated[int | None, _option("N", "The image's side, if the file lacks it.")] = None,
    layout: Annotated[
        str | None,
        _option("pairs|signed|grid", "What the file holds. Default: from its shape and signs."),
    ] = None,
    index: Annotated[
        Path | None, _option("FILE", "The patterns' row numbers, in the order of measurement.")
    ] = None,
    order: Annotated[
        str | None,
        _option("NAME", "How rows are numbered: natural, sequency, diagonal or grid."),
    ] = None,
    base: Annotated[int | None, _option("0|1", "The number of the first row in --index.")] = None,
    column_major: Annotated[
        bool, _option(None, "Patterns were reshaped by column, as in MATLAB.", "--column-major")
    ] = False,
    irf: Annotated[
        Path | None, _option("FILE", "The measured IRF. Default: estimate it from the data.")
    ] = None,
    reference_lifetime: Annotated[
        float | None, _option("NS", "--irf is the decay of a dye with this lifetime.")
    ] = None,
    shift: Annotated[
        float | None, _option("NS", "Fix the IRF's shift. Default: find it for each scene.")
    ] = None,
    dark: Annotated[
        Path | None, _option("FILE", "A curve or a whole measurement without a sample.")
    ] = None,
    flat: Annotated[Path | None, _option("IMAGE", "The illumination's flat field.")] = None,
    exposure: Annotated[Path | None, _option("FILE", "The exposure of each pattern.")] = None,
    components: Annotated[
        int | None, _option("1|2", "With 2, two shared lifetimes and each pixel's fractions.")
    ] = None,
    lifetimes: Annotated[
        str | None, _option("NS,NS", "Those two lifetimes, such as 0.3,1.0 or free,1.0.")
    ] = None,
    weight: Annotated[float, _option("FACTOR", "More or less regularisation for tv.")] = 1.0,
    model: Annotated[Path | None, _option("FILE.onnx", "A network from flimfast train.")] = None,
    decays: Annotated[bool, _option(None, "Also save each pixel's decay.", "--decays")] = False,
) -> Job:
    """Make intensity and lifetime images from single-pixel measurements."""
    settings = {name: value for name, value in locals().items() if name != "common"}
    from flimfast.batch.reconstruct import ReconstructJob

    return ReconstructJob(**settings, **common)
