"""Running a batch on Dask workers that see the same files as this process.

Workers only write into the run's hidden folder, and this process puts their results in place. So
a worker may die, or repeat a task, without harm.
"""

from __future__ import annotations

import pickle
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from flimfast import __version__
from flimfast.batch.job import Job
from flimfast.batch.local import LocalPool, Step
from flimfast.batch.work import Failure
from flimfast.errors import DeviceError, InputError

T = TypeVar("T")

_CONNECT_SECONDS = 10
# Enough to keep a large cluster busy, and to show an adaptive one that it should grow.
_QUEUED = 2048


class ClusterPool(LocalPool):
    """The workers of a Dask scheduler, given by its address or as a `distributed.Client`."""

    def __init__(self, scheduler: Any, staging: Path) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise InputError(
                '--scheduler needs Dask. In the checkout, run: pip install ".[cluster]"'
            ) from error
        self._staging = staging
        self._own_client = not isinstance(scheduler, Client)
        try:
            self._client: Any = (
                Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call, unused-ignore]
                if self._own_client
                else scheduler
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {scheduler}: {error}. Give the address that "
                "`dask scheduler` printed."
            ) from error
        self._running: dict[Any, Path] = {}
        super().__init__(memory=1, threads=1)

    @property
    def workers(self) -> int:
        """How many workers the cluster has now."""
        return len(self._client.nthreads())

    def map(self, step: Step[T], job: Job, paths: Sequence[Path]) -> Iterator[tuple[Path, Any]]:
        """Yield each input with what the step returns for it, as they finish."""
        import cloudpickle
        from distributed import KilledWorker, as_completed

        # Unlike scattered data, a task's value is made again when its worker dies.
        packed = self._client.submit(bytes, cloudpickle.dumps((step, job)), pure=False)
        finished: Any = as_completed(loop=self._client.loop)  # type: ignore[no-untyped-call, unused-ignore]
        waiting = iter(paths)

        def submit(count: int) -> None:
            for path in islice(waiting, count):
                key = f"flimfast-{secrets.token_hex(8)}"
                arguments = packed, path, self._staging, __version__
                future = self._client.submit(_on_worker, *arguments, key=key)
                self._running[future] = path
                finished.add(future)

        submit(_QUEUED)
        for future in finished:
            try:
                value = future.result()
            except KilledWorker:
                value = Failure("Every worker that took it died, probably for lack of memory.")
            except Exception as error:
                if future.status == "error":
                    raise
                raise ConnectionError(
                    "The Dask scheduler was lost. Run the same command again to go on."
                ) from error
            yield self._running.pop(future), value
            future.release()
            submit(1)

    def close(self) -> None:
        """Withdraw what has not finished, and leave the cluster running."""
        super().close()
        for future in list(self._running):
            future.release()
        if self._own_client:
            self._client.close(timeout=1)


class _NoTurns:
    """Dask decides how many tasks a worker takes."""

    def memory(self, file_size: int) -> AbstractContextManager[Callable[[Any], None]]:
        return nullcontext(lambda data: None)

    def cores(self) -> AbstractContextManager[object]:
        return nullcontext()


@lru_cache(maxsize=2)
def _unpacked(packed: bytes) -> tuple[Step[Any], Job]:
    """Set a job up once for each worker, so that it reads its IRF and makes its plans once."""
    step, job = pickle.loads(packed)
    # Dask runs a task on each of a worker's cores.
    return step, replace(job, threads=job.threads or 1)


def _on_worker(packed: bytes, path: Path, staging: Path, version: str) -> Any:
    if version != __version__:
        raise DeviceError(f"A worker has flimfast {__version__}. Install {version} on all of them.")
    if not staging.is_dir():
        raise DeviceError(
            f"A worker cannot see {staging.parent}. Inputs and results must lie in folders that "
            "all workers share, under the same paths."
        )
    step, job = _unpacked(packed)
    return step(job, _NoTurns(), path)
