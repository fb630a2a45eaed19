"""Running a batch on this machine: while one input is analysed, others are read and written."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import is_dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from flimfast.batch.job import Job
from flimfast.batch.work import Turns

T = TypeVar("T")
Step = Callable[[Job, Turns, Path], T]

# On Windows, Ctrl-C does not end a wait.
_WAKE = 0.2


class SharedTurns:
    """One analysis at a time, since each uses all cores, and no more inputs than memory allows.

    A file's size says little about its data, so an input is expected to be as large as the largest
    so far, and the first is read alone. One input is always let in, however large.
    """

    def __init__(self, budget: float) -> None:
        self._budget = budget
        self._held = 0.0
        self._largest: float | None = None
        self._changed = threading.Condition()
        self._analysing = threading.Lock()
        self.stopped = False

    @contextmanager
    def memory(self, file_size: int) -> Iterator[Callable[[Any], None]]:
        """Wait for memory. Call the context's value with the data, once they are read."""

        share = 0

        def expected() -> float:
            return self._budget if self._largest is None else max(self._largest, file_size)

        def holding(data: Any) -> None:
            nonlocal share
            # Readers hold the file beside its data, and maps and pictures come on top.
            size = file_size + 1.5 * _bytes_of(data)
            with self._changed:
                self._largest = max(self._largest or 0, size)
                self._held, share = self._held - share + int(size), int(size)
                self._changed.notify_all()

        with self._changed:
            self._changed.wait_for(
                lambda: not self._held or self._held + expected() <= self._budget
            )
            share = int(expected())
            self._held += share
        try:
            self._go_on()
            yield holding
        finally:
            with self._changed:
                self._held -= share
                self._changed.notify_all()

    @contextmanager
    def cores(self) -> Iterator[None]:
        """Wait until the analysis may run."""
        with self._analysing:
            self._go_on()
            yield
        self._go_on()

    def _go_on(self) -> None:
        if self.stopped:
            raise CancelledError


class LocalPool:
    """Threads of this process. Readers, kernels and compression all release the GIL."""

    def __init__(self, memory: float, threads: int | None) -> None:
        self._turns = SharedTurns(memory)
        self._width = min(threads or os.cpu_count() or 1, 8) + 1
        # One more thread serves `call`, whose function may itself use `map`.
        self._caller = ThreadPoolExecutor(1, "flimfast-prepare")
        self._threads = ThreadPoolExecutor(self._width, "flimfast-batch")

    def map(self, step: Step[T], job: Job, paths: Sequence[Path]) -> Iterator[tuple[Path, T]]:
        """Yield each input with what the step returns for it, as they finish."""
        waiting = iter(paths)
        running: dict[Future[T], Path] = {}
        while True:
            for path in islice(waiting, 2 * self._width - len(running)):
                running[self._threads.submit(step, job, self._turns, path)] = path
            if not running:
                return
            finished = wait(running, _WAKE, FIRST_COMPLETED).done
            if self._turns.stopped:
                raise CancelledError
            for future in sorted(finished, key=lambda each: each.exception() is not None):
                yield running.pop(future), future.result()

    def call(self, function: Callable[[], T]) -> T:
        """Call a function on another thread, so that a long kernel cannot delay Ctrl-C."""
        future = self._caller.submit(function)
        while not wait([future], _WAKE).done:
            pass
        return future.result()

    def close(self) -> None:
        """Stop without waiting. A thread ends at its next step, and its result is dropped."""
        self._turns.stopped = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._caller.shutdown(wait=False, cancel_futures=True)


def _bytes_of(data: Any) -> int:
    """Return the size of the arrays in whatever a job has read."""
    if hasattr(data, "nbytes"):
        return int(data.nbytes)
    if is_dataclass(data):
        return _bytes_of(list(vars(data).values()))
    if isinstance(data, dict):
        return _bytes_of(list(data.values()))
    return sum(map(_bytes_of, data)) if isinstance(data, list | tuple) else 0
