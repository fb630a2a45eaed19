"""What a run tells its caller: each step as it goes, and at the end what it did."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal


@dataclass(frozen=True)
class Event:
    """A step of a run, for showing progress.

    ``start`` and ``survey`` begin a pass over `count` inputs. ``done``, ``skipped``, ``failed``
    and ``surveyed`` each end one input. ``waiting`` and ``note`` carry only their `text`.
    """

    kind: Literal["start", "survey", "surveyed", "done", "skipped", "failed", "waiting", "note"]
    path: Path | None = None
    text: str = ""
    count: int = 0


@dataclass
class Run:
    """What a run did.

    Attributes
    ----------
    folder
        The folder of results, for `flimfast.load`.
    done, skipped
        The inputs that were analysed, and those whose result was already there.
    failed
        The cause for each input that has no result.
    rows
        The rows of ``summary.csv`` for the inputs that have one.
    report, summary, settings
        ``index.html``, ``summary.csv`` and ``settings.toml``.
    files
        What the job made from all results, such as a table of features.
    remarks
        What the user should know about the whole run.
    """

    folder: Path
    done: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)
    failed: dict[Path, str] = field(default_factory=dict)
    rows: list[dict[str, Any]] = field(default_factory=list, repr=False)
    report: Path | None = None
    summary: Path | None = None
    settings: Path | None = None
    files: list[Path] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
