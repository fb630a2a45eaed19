"""Epochs, the learning-rate schedule and checkpoints, for any network."""

from __future__ import annotations

import json
import math
import time
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flimfast.errors import DeviceError, InputError

CHECKPOINT_VERSION = 1
Figures = dict[str, float]


@dataclass(frozen=True)
class Progress:
    """Where a run stands. `figures` is empty until the epoch, counted from 0, has ended."""

    epoch: int
    share: float
    figures: Figures


@dataclass
class History:
    """What a run has done so far: one row of figures for each epoch."""

    epochs: list[Figures] = field(default_factory=list)
    steps: int = 0
    seconds: float = 0.0
    best_epoch: int = 0


class Course(ABC):
    """A network with its data and its optimiser."""

    model: nn.Module
    settings: dict[str, Any]  # a checkpoint is resumed only under the same settings
    steps_per_epoch: int
    # With a patience, the epoch with the best "validation_lifetime_mae" is kept, not the last.
    patience: int | None = None

    @abstractmethod
    def steps(self, epoch: int, share: Callable[[], float]) -> Iterator[dict[str, Tensor]]:
        """Train for an epoch, and yield each step's errors. `share()` of the run is over."""

    @abstractmethod
    def validate(self) -> Figures:
        """Return the errors on scenes that are not trained on."""

    @abstractmethod
    def optimiser_state(self) -> dict[str, Tensor]:
        """Return the optimiser's own tensors, which resuming overwrites."""


def training_device(name: str | None) -> torch.device:
    """Return the device asked for, or by default a GPU where PyTorch has one."""
    if name not in (None, "cpu", "cuda"):
        raise InputError(f'device must be "cpu" or "cuda", not {name!r}.')
    if name == "cuda" and not torch.cuda.is_available():
        raise DeviceError("PyTorch finds no CUDA device. Install its CUDA build, or use the CPU.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    torch.backends.cudnn.benchmark = True
    return torch.device("cuda")


def annealed(share: float) -> float:
    """The learning rate over its peak: a short rise, a plateau, and a straight fall to zero."""
    return max(0.0, min(0.02 + share / 0.02, 1.0, (1 - share) / 0.7))


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return a checkpoint's record and tensors. It is an NPZ file, so it holds no code."""
    try:
        with np.load(path, allow_pickle=False) as saved:
            record = json.loads(saved["record"].item())
            tensors = {key: torch.from_numpy(saved[key]) for key in saved if key != "record"}
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a training checkpoint ({error}).") from error
    if record.get("version") != CHECKPOINT_VERSION:
        raise InputError(f"{path} comes from a later release of flimfast. Upgrade to use it.")
    return record, tensors


def group(tensors: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    """Return a checkpoint's "model", "best" or "optimiser" tensors."""
    prefix = f"{name}/"
    return {key.removeprefix(prefix): v for key, v in tensors.items() if key.startswith(prefix)}


def start_from(path: Path, course: Course) -> None:
    """Give the course's network the weights that another run ended with."""
    tensors = read_checkpoint(path)[1]
    try:
        course.model.load_state_dict(group(tensors, "best") or group(tensors, "model"))
    except RuntimeError:
        raise InputError(f"{path} holds another network, or one of another size.") from None


def _save(path: Path, course: Course, history: History, best: dict[str, Tensor]) -> None:
    record = {"version": CHECKPOINT_VERSION, "settings": course.settings, "history": vars(history)}
    arrays: dict[str, Any] = {"record": np.array(json.dumps(record))}
    groups = {"model": course.model.state_dict(), "optimiser": course.optimiser_state()}
    for name, tensors in (groups | {"best": best}).items():
        arrays |= {f"{name}/{key}": value.cpu().numpy() for key, value in tensors.items()}
    unfinished = path.with_suffix(".unfinished.npz")
    np.savez(unfinished, **arrays)
    unfinished.replace(path)


def _resume(path: Path, course: Course) -> tuple[History, dict[str, Tensor]]:
    record, tensors = read_checkpoint(path)
    changed = [
        key for key, value in course.settings.items() if record["settings"].get(key) != value
    ]
    if changed:
        raise InputError(
            f"{path} belongs to a run with other settings ({', '.join(changed)}). "
            "Repeat them to resume it, or choose another output folder."
        )
    course.model.load_state_dict(group(tensors, "model"))
    for key, value in course.optimiser_state().items():
        value.copy_(tensors[f"optimiser/{key}"])
    return History(**record["history"]), group(tensors, "best")


def train(
    course: Course,
    checkpoint: Path,
    epochs: int,
    minutes: float | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> History:
    """Train until `epochs` or `minutes` have passed in all, from `checkpoint` if it exists."""
    history, best = _resume(checkpoint, course) if checkpoint.exists() else (History(), {})
    began = time.monotonic() - history.seconds

    def share() -> float:
        timed = (time.monotonic() - began) / (60 * minutes) if minutes else 0.0
        return max(history.steps / (epochs * course.steps_per_epoch), timed)

    def stalled() -> bool:
        waited = len(history.epochs) - 1 - history.best_epoch
        return course.patience is not None and waited >= course.patience

    while (share() < 1 or not history.epochs) and not stalled():
        epoch = len(history.epochs)
        errors = []
        for step_errors in course.steps(epoch, share):
            errors.append(step_errors)
            history.steps += 1
            if progress:
                progress(Progress(epoch, share(), {}))
            if share() >= 1:
                break
        figures = {
            f"training_{key}": torch.stack([step[key] for step in errors]).mean().item()
            for key in errors[0]
        }
        with torch.no_grad():
            figures |= {f"validation_{key}": value for key, value in course.validate().items()}
        if not all(map(math.isfinite, figures.values())):
            raise InputError(
                f"Training diverged in epoch {epoch + 1}. Try a lower rate or a larger batch."
            )
        history.epochs.append(figures)
        history.seconds = time.monotonic() - began
        if course.patience is None:
            history.best_epoch = epoch
        elif not epoch or (
            figures["validation_lifetime_mae"]
            < history.epochs[history.best_epoch]["validation_lifetime_mae"]
        ):
            history.best_epoch = epoch
            best = {key: value.clone() for key, value in course.model.state_dict().items()}
        _save(checkpoint, course, history, best)
        if progress:
            progress(Progress(epoch, share(), figures))
    if best:
        course.model.load_state_dict(best)
    return history
