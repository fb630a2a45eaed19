"""Train a reconstruction network into a folder: checkpoint, ONNX file and report."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import adaptive_avg_pool2d

from flimfast.errors import InputError
from flimfast.report.training import Embedding, training_page
from flimfast.singlepixel.glyphs import draw_letters
from flimfast.singlepixel.networks.net import SMALLEST_SIZE
from flimfast.singlepixel.simulate import Instrument
from flimfast.training.export import export
from flimfast.training.glyphs import LIFETIMES
from flimfast.training.loop import (
    Course,
    History,
    Progress,
    start_from,
    train,
    training_device,
)
from flimfast.training.net_course import NetCourse, scene_errors
from flimfast.training.netflics_course import TABLE_ROWS, NetFlicsCourse, Optics
from flimfast.training.netflics_model import FULL_WIDTH

RECIPES = ("paper", "quick")
_MOST_WEIGHTS = 2**27  # in the first layer. 1,800 patterns of 128 x 128 need 2**25
_TEST_SCENES, _EMBEDDED_SCENES = 800, 400  # as in the paper


@dataclass(frozen=True)
class Trained:
    """What a run wrote, and how far the ONNX file is from PyTorch, relative to its outputs."""

    model: Path
    report: Path
    history: History
    export_error: float


def use_threads(count: int) -> None:
    """Limit PyTorch's threads on the CPU, for the whole process."""
    torch.set_num_threads(count)


def with_letters(glyphs: NDArray[np.uint8] | None, count: int) -> NDArray[np.uint8]:
    """Return the glyphs with a fifth as many drawn letters, or else `count` letters."""
    rng = np.random.default_rng(0)
    if glyphs is None:
        return draw_letters(rng, min(count, 5000))
    if glyphs.ndim != 3 or glyphs.dtype != np.uint8 or not glyphs.any():
        raise InputError("glyphs must be a stack of 8-bit images, bright on black.")
    if glyphs.shape[1] != glyphs.shape[2]:
        return glyphs
    letters = draw_letters(rng, min(math.ceil(len(glyphs) / 5), 5000), glyphs.shape[1])
    return np.concatenate([glyphs, letters])


def train_net(
    folder: Path | str,
    glyphs: NDArray[np.uint8] | None = None,
    *,
    epochs: int = 60,
    steps: int = 800,
    batch: int = 256,
    rate: float = 2e-3,
    minutes: float | None = None,
    start: Path | str | None = None,
    seed: int = 0,
    device: str | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Trained:
    """Train `net` on simulated scenes and instruments, or resume the run in `folder`.

    Parameters
    ----------
    glyphs
        ``(n, y, x)`` images such as MNIST's. Without them, letters are drawn.
    epochs, steps, batch
        The epochs, the steps in each, and the scenes of 32 x 32 pixels in a step.
    minutes
        Fit the schedule into this time, if the epochs would take longer.
    start
        The checkpoint of another run, whose weights this one starts from.
    """
    _require_positive(epochs=epochs, steps=steps, batch=batch, rate=rate, minutes=minutes)
    bank = with_letters(glyphs, epochs * steps * batch)
    course = NetCourse(bank, training_device(device), _checked(seed), batch, steps, rate)
    folder, history = _run(course, folder, epochs, minutes, start, progress)
    model = folder / "net.onnx"
    error = export_net(course, _card(course, history), model)
    with torch.no_grad():
        errors = scene_errors(course.model, course.walsh[32], course.validation_batch())
    titles = "Intensity MAE (noise deviations)", "Decay shape MAE"
    distributions = dict(zip(titles, (values.cpu().numpy() for values in errors), strict=True))
    return _report(course, model, history, error, distributions, [])


def train_netflics(
    folder: Path | str,
    instrument: Instrument | None = None,
    glyphs: NDArray[np.uint8] | None = None,
    *,
    recipe: str = "paper",
    lifetimes: tuple[float, float] = LIFETIMES,
    width: int = FULL_WIDTH,
    epochs: int = 100,
    scenes: tuple[int, int] = (32_000, 8_000),
    batch: int = 64,
    minutes: float | None = None,
    start: Path | str | None = None,
    seed: int = 0,
    device: str | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Trained:
    """Train Net-FLICS for one instrument, or resume the run in `folder`.

    Parameters
    ----------
    recipe
        "paper": squared errors with the lifetime's weighted 1e5, RMSprop from 1e-3 halved every
        10 epochs, and a stop after 10 epochs without a better lifetime MAE. "quick": absolute
        errors, Muon, new scenes in each epoch, and a first layer that starts at the inverse.
    lifetimes
        The range of the scenes' lifetimes, in ns.
    scenes
        How many to train on in an epoch, and to validate on.

    The other parameters are those of `train_net`.
    """
    instrument = instrument or Instrument()
    _require_positive(width=width, epochs=epochs, scenes=min(scenes), batch=batch, minutes=minutes)
    if recipe not in RECIPES:
        raise InputError(f'recipe must be "paper" or "quick", not {recipe!r}.')
    if not 0 < lifetimes[0] < lifetimes[1] < math.inf:
        raise InputError("lifetimes must be two positive numbers of ns, the smaller first.")
    patterns = instrument.patterns
    if instrument.size < 4 or instrument.bins < 2:
        raise InputError("Net-FLICS needs two or more bins, and 4 x 4 pixels or more.")
    if patterns.count * instrument.size**2 > _MOST_WEIGHTS:
        raise InputError(
            f"The first layer would have {patterns.count * instrument.size**2:,} weights, and the "
            f'limit is {_MOST_WEIGHTS:,}. Use fewer patterns, or the method "net".'
        )
    decays = instrument.decays(np.geomspace(*lifetimes, TABLE_ROWS))
    optics = Optics(patterns.matrix().astype(np.float32), decays.astype(np.float32), lifetimes)
    bank = with_letters(glyphs, 4 * sum(scenes))
    place = training_device(device)
    course = NetFlicsCourse(optics, bank, place, _checked(seed), recipe, scenes, batch, width)
    folder, history = _run(course, folder, epochs, minutes, start, progress)
    model = folder / "netflics.onnx"
    error = export_netflics(course, instrument, _card(course, history), model)
    with torch.no_grad():
        errors = course.scene_errors(min(_TEST_SCENES, scenes[1]), key=1).cpu().numpy()
        embeddings = _embeddings(course, min(_EMBEDDED_SCENES, scenes[1]))
    distributions = {"Intensity MAE (photons)": errors[0], "Lifetime MAE (ns)": errors[1]}
    return _report(course, model, history, error, distributions, embeddings)


def export_net(course: NetCourse, card: dict[str, Any], path: Path) -> float:
    """Write `net`, and check it at two image sizes."""

    def inputs(size: int) -> dict[str, torch.Tensor]:
        spectrum, precision, coverage = (part.cpu() for part in course.validation_batch(size)[:3])
        # One call has one choice of patterns, so every scene takes the first one's.
        return {
            "spectrum": spectrum[:8] * (precision[:1] > 0),
            "precision": precision[:1],
            "coverage": coverage[:1].repeat(8, 1),
            "walsh": course.walsh[size].cpu(),
        }

    free = {"spectrum": (0, 2, 3), "precision": (2, 3), "coverage": (0,), "walsh": (0, 1)}
    outputs = ["intensity", "shape", "signal", "error"]
    return export(course.model, [inputs(32), inputs(SMALLEST_SIZE)], free, outputs, card, path)


def export_netflics(
    course: NetFlicsCourse, instrument: Instrument, card: dict[str, Any], path: Path
) -> float:
    """Write Net-FLICS with the instrument that it serves."""
    card = card | {
        "size": instrument.size,
        "index": instrument.patterns.index.tolist(),
        "bin_width": instrument.timing.bin_width,
        "period": instrument.timing.period,
        "irf": instrument.irf.round(7).tolist(),
    }
    differences = torch.cat([batch[0] for batch in course.held_out(3, key=1)])
    examples = [{"differences": differences[:2]}, {"differences": differences[2:]}]
    outputs = ["intensity", "lifetime"]
    return export(course.model, examples, {"differences": (0,)}, outputs, card, path)


def _require_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} must be above zero, not {value!r}.")


def _checked(seed: int) -> int:
    if not 0 <= seed < 2**32:
        raise InputError(f"seed must be a whole number from 0 to {2**32 - 1}, not {seed!r}.")
    return seed


def _run(
    course: Course,
    folder: Path | str,
    epochs: int,
    minutes: float | None,
    start: Path | str | None,
    progress: Callable[[Progress], None] | None,
) -> tuple[Path, History]:
    folder, name = Path(folder), course.settings["network"]
    checkpoint = folder / f"{name}-checkpoint.npz"
    for path in (folder / f"{name}.onnx", folder / f"{name}.html"):
        if path.exists() and not checkpoint.exists():
            raise InputError(f"{path} exists, and no checkpoint to resume. Choose another folder.")
    if start is not None:
        start_from(Path(start), course)
    folder.mkdir(parents=True, exist_ok=True)
    return folder, train(course, checkpoint, epochs, minutes, progress)


def _card(course: Course, history: History) -> dict[str, Any]:
    weights = sum(weight.numel() for weight in course.model.parameters())
    return course.settings | {"weights": weights, "steps": history.steps}


def _embeddings(course: NetFlicsCourse, count: int) -> list[Embedding]:
    """Each segment's features, averaged over the image, with the scenes' true values."""
    rows = []
    for differences, photons, lifetime in course.held_out(count, key=1):
        *segments, brightness = course.model.segments(differences)
        features = [adaptive_avg_pool2d(maps.float(), 1).flatten(1) for maps in segments]
        # The scene's brightness bypasses the layers, and joins the intensity at its end.
        features[1] = (features[1] * brightness[:, 0]).log1p()
        total = photons.sum((1, 2)).clamp_min(1)
        rows.append(
            [*features, total / photons[0].numel(), (photons * lifetime).sum((1, 2)) / total]
        )
    shared, intensity, lifetimes, mean, tau = (
        torch.cat(column).cpu().numpy() for column in zip(*rows, strict=True)
    )
    return [
        Embedding("Common segment", shared, tau, "Mean lifetime, intensity-weighted (ns)"),
        Embedding("Intensity segment", intensity, mean, "Mean photons a pixel", log=True),
        Embedding("Lifetime segment", lifetimes, tau, "Mean lifetime, intensity-weighted (ns)"),
    ]


def _report(
    course: Course,
    model: Path,
    history: History,
    error: float,
    distributions: dict[str, NDArray[np.float32]],
    embeddings: list[Embedding],
) -> Trained:
    facts = _card(course, history) | {
        "epochs": len(history.epochs),
        "kept_epoch": history.best_epoch + 1,
        "minutes": history.seconds / 60,
        "export_error": error,
    }
    report = model.with_suffix(".html")
    page = training_page(facts, history.epochs, distributions, embeddings)
    report.write_text(page, encoding="utf-8")
    return Trained(model, report, history, error)
