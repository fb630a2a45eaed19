"""The output folder, which several runs may share and any of them may be killed in.

A result is written into a hidden folder and renamed into place. Every change that another run
could see is made under one lock, and only files that are known as ours are ever replaced.
"""

from __future__ import annotations

import errno
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from flimfast.batch.job import Writer
from flimfast.batch.provenance import checksum, is_unchanged
from flimfast.errors import InputError
from flimfast.io.results import LEDGER, RECORD, read_ledger, read_record

_PARTIAL = ".flimfast-partial-"
_REPLACED = ".flimfast-replaced-"
_NO_SPACE = (errno.ENOSPC, getattr(errno, "EDQUOT", errno.ENOSPC))


class OutputError(OSError):
    """The output folder cannot take more results. Those that it has are whole."""


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turn a failed write into an error that says what to do."""
    try:
        yield
    except OutputError:
        raise
    except OSError as error:
        cause = error.strerror or str(error)
        if error.errno in _NO_SPACE:
            cause = f"the disk is full ({cause}). Free some space"
        else:
            cause = f"{cause}. Put that right"
        raise OutputError(
            f"Results cannot be written to {folder}: {cause} and run the same command again. "
            "Finished results are whole, and will be kept."
        ) from error


def _flush(path: Path) -> None:
    """Wait for the disk, so that a power cut cannot leave a renamed file empty."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


class OutputFolder:
    """An output folder, open for one run.

    Attributes
    ----------
    path
        The folder.
    staging
        This run's hidden folder for results that are being written.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.staging = path / f"{_PARTIAL}{secrets.token_hex(8)}"
        self._lock = FileLock(path / ".flimfast.lock")
        self._alive = FileLock(self.staging / "alive")

    def __enter__(self) -> OutputFolder:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except OSError as error:
            if error.errno not in _NO_SPACE:
                raise InputError(
                    f"{self.path} cannot be the output folder: {error.strerror}. Choose another."
                ) from error
            with writing(self.path):
                raise
        try:
            with writing(self.path):
                self._recover()
                self.staging.mkdir()
                self._alive.acquire()
        finally:
            self._lock.release()
        return self

    def __exit__(self, *_: object) -> None:
        self._alive.release()
        shutil.rmtree(self.staging, ignore_errors=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs from changing the folder."""
        with writing(self.path), self._lock:
            yield

    def commit(self, staged: Path, name: str) -> None:
        """Put a finished result in place. The user's files in an earlier one are carried over."""
        target, replaced = self.path / name, self.path / f"{_REPLACED}{name}"
        with self._lock:
            if replaced.exists():
                self._settle(replaced)
            if not os.path.lexists(target):
                staged.rename(target)
                return
            if target.is_symlink() or not target.is_dir():
                raise FileExistsError(errno.EEXIST, f"{target} is in the way")
            target.rename(replaced)
            try:
                staged.rename(target)
            finally:
                self._settle(replaced)

    @contextmanager
    def ledger(self) -> Iterator[dict[str, Any]]:
        """Lock the folder and give its ledger, which is saved afterwards."""
        with self.locked():
            entries = read_ledger(self.path)
            yield entries
            self._save_ledger(entries)

    def is_free(self, destination: Path) -> bool:
        """Return whether a path is unused, or holds a file exactly as some run wrote it."""
        return self._is_free(destination, read_ledger(self.path))

    def publish(self, ledger: dict[str, Any], destination: Path, write: Writer) -> Path:
        """Write a file of the whole run, and return its path.

        If someone else made or edited the destination, a number is added to the name.
        """
        temporary = self.staging / destination.name
        write(temporary)
        _flush(temporary)
        free = next(path for path in _numbered(destination) if self._is_free(path, ledger))
        key, new = self._key(free), checksum(temporary)
        # Both versions count as ours until the new one is in place.
        ledger["files"][key] = [*ledger["files"].get(key, []), new]
        self._save_ledger(ledger)
        temporary.replace(free)
        ledger["files"][key] = [new]
        return free

    def _key(self, path: Path) -> str:
        return os.path.relpath(path, self.path)

    def _is_free(self, path: Path, ledger: Mapping[str, Any]) -> bool:
        if not os.path.lexists(path):
            return True
        ours = ledger["files"].get(self._key(path), [])
        return bool(ours) and path.is_file() and checksum(path) in ours

    def _save_ledger(self, entries: Mapping[str, Any]) -> None:
        (self.staging / LEDGER).write_bytes(json.dumps(entries).encode())
        _flush(self.staging / LEDGER)
        (self.staging / LEDGER).replace(self.path / LEDGER)

    def _recover(self) -> None:
        """Finish or undo what killed runs left."""
        for path in list(self.path.glob(".flimfast-*")):
            if path.name.startswith(_REPLACED):
                self._settle(path)
            elif re.fullmatch(f"{re.escape(_PARTIAL)}[0-9a-f]{{16}}", path.name):
                # The system frees a run's lock when its process ends, however it ends.
                with suppress(Timeout, OSError):
                    with FileLock(path / "alive", timeout=0):
                        pass
                    shutil.rmtree(path)

    def _settle(self, replaced: Path) -> None:
        """End a replacement. Each step can be repeated, so a kill at any point loses nothing."""
        target = self.path / replaced.name.removeprefix(_REPLACED)
        if not target.exists():
            replaced.rename(target)
            return
        try:
            ours = read_record(replaced)["files"] | {RECORD: None}
        except InputError:
            ours = {}
        # The record goes last, since it says which files are ours.
        for path in sorted(replaced.iterdir(), key=lambda path: path.name == RECORD):
            if path.name in ours and (path.name == RECORD or is_unchanged(path, ours[path.name])):
                path.unlink()
            else:
                path.rename(
                    next(p for p in _numbered(target / path.name) if not os.path.lexists(p))
                )
        replaced.rmdir()


def _numbered(path: Path) -> Iterator[Path]:
    """Yield ``maps.ome.tif``, ``maps-2.ome.tif``, and so on."""
    yield path
    suffix = ".ome.tif" if path.name.endswith(".ome.tif") else path.suffix
    for number in count(2):
        yield path.with_name(f"{path.name.removesuffix(suffix)}-{number}{suffix}")
