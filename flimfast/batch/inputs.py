"""Finding the inputs of a run among files, folders and globs."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from flimfast.errors import InputError
from flimfast.io.formats import EXTENSIONS, TEXT_EXTENSIONS
from flimfast.io.results import LEDGER, RECORD, is_result

Source = str | os.PathLike[str]

# Beside instrument files, files like these are masks, notes and other programs' exports.
_EXPORTS = {*TEXT_EXTENSIONS, ".json", ".tif", ".tiff"}
_RUN_FILES = ("summary*.csv", "index*.html", "settings*.toml")


@dataclass(frozen=True)
class Found:
    """The inputs, sorted, and the files in the given folders that were not taken for inputs."""

    paths: list[Path]
    left_out: list[Path]


def find_inputs(sources: Source | Iterable[Source], ignore: Iterable[Path] = ()) -> list[Path]:
    """Return the sorted absolute paths that files, folders and globs stand for.

    Folders are searched to any depth for files of known formats, without hidden files, earlier
    results and the files in `ignore`. A named file is always returned, even if it is missing.
    """
    sources = as_sources(sources)
    paths = search(sources, ignore).paths
    require_some(paths, sources)
    return paths


def as_sources(sources: Source | Iterable[Source]) -> list[Path]:
    """Return one or several sources as absolute paths or patterns."""
    several = [sources] if isinstance(sources, str | os.PathLike) else sources
    return [anchored(source, Path.cwd()) for source in several]


def anchored(source: Source, folder: Path) -> Path:
    """Return a path or a glob as seen from `folder`, whose own name is never a pattern."""
    path = Path(source).expanduser() if str(source).startswith("~/") else Path(source)
    if os.path.lexists(folder / path) or not _is_pattern(path):
        return folder / path
    return Path(glob.escape(str(folder))) / path


def require_some(paths: list[Path], sources: list[Path]) -> None:
    """Raise `InputError` unless some input exists."""
    if not any(map(os.path.exists, paths)):
        named = ", ".join(map(str, sources[:3])) + (", ..." if len(sources) > 3 else "")
        raise InputError(
            f"No input was found at {named or 'all'}. Give files that exist, or a folder or glob "
            "with files of a known format."
        )


def search(
    sources: list[Path],
    ignore: Iterable[Path] = (),
    depends_on: Callable[[Path], Iterable[Path]] = lambda path: (),
) -> Found:
    """Expand absolute sources. One that matches nothing stays, so that it can be reported.

    A file that another input depends on, such as its mask, is not an input itself.
    """
    ignored = {os.path.realpath(path) for path in ignore}
    paths: list[Path] = []
    left_out: list[Path] = []
    for source in sources:
        named = os.path.lexists(source) or not _is_pattern(source)
        for match in [source] if named else _matches(source):
            if os.path.isdir(match):  # noqa: PTH112 - Path.is_dir raises where access is denied
                inside = _walk(match, ignored)
                paths += inside.paths
                left_out += inside.left_out
            elif named or os.path.realpath(match) not in ignored:
                paths.append(match)
    # The same file may be reached by several routes.
    unique = {os.path.realpath(path): path for path in sorted(paths, reverse=True)}
    serving = {os.path.realpath(other) for path in unique.values() for other in depends_on(path)}
    accounted = serving | unique.keys()
    return Found(
        sorted(p.parent.resolve() / p.name for real, p in unique.items() if real not in serving),
        sorted(path for path in left_out if os.path.realpath(path) not in accounted),
    )


def _is_pattern(path: Path) -> bool:
    return any(mark in str(path) for mark in "*?[")


def _matches(pattern: Path) -> list[Path]:
    matches = [Path(match) for match in glob.glob(str(pattern), recursive=True)]  # noqa: PTH207
    ours = {parent for parent in {match.parent for match in matches} if is_result(parent)}
    return [m for m in matches if m.parent not in ours and not _is_run_file(m)] or [pattern]


def _is_run_file(path: Path) -> bool:
    if path.suffix == ".csv" and path.with_suffix(".decays").exists():  # a table of features
        return True
    return any(map(path.match, _RUN_FILES)) and (path.parent / LEDGER).exists()


def _walk(top: Path, ignored: set[str]) -> Found:
    """Return the files of known formats below a folder."""
    unreadable: list[OSError] = []
    known: list[Path] = []
    seen = set()
    for folder, folders, names in os.walk(top, onerror=unreadable.append, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen or (RECORD in names and is_result(Path(folder))):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        known += [
            path
            for path in (Path(folder, name) for name in names if not name.startswith("."))
            if path.suffix.lower() in EXTENSIONS and not _is_run_file(path)
        ]
    known = [path for path in known if os.path.realpath(path) not in ignored]
    beside = {path.parent for path in known if path.suffix.lower() not in _EXPORTS}
    # Notes and tables of conditions also lie above the folders of the days or samples.
    above = {parent for folder in beside for parent in folder.parents}
    found = Found([Path(error.filename) for error in unreadable], [])
    for path in known:
        export = path.parent in beside and path.suffix.lower() in _EXPORTS
        note = path.parent in above and path.suffix.lower() in TEXT_EXTENSIONS
        (found.left_out if export or note else found.paths).append(path)
    return found
