"""A run: one job over many inputs, into one folder."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from flimfast import __version__
from flimfast.batch import provenance, summary
from flimfast.batch.folder import OutputFolder
from flimfast.batch.inputs import Source, as_sources, require_some, search
from flimfast.batch.job import PLACE_SETTINGS, Job
from flimfast.batch.local import LocalPool
from flimfast.batch.progress import Event, Run
from flimfast.batch.watch import changes
from flimfast.batch.work import Current, Failure, Staged, Stray, Work
from flimfast.errors import InputError, listing
from flimfast.io.results import SavedResult, read_record

T = TypeVar("T")

_DEFAULT_MEMORY_GB = 2.0
_REFRESH_SECONDS = 60.0


def run(
    job: Job,
    inputs: Source | Iterable[Source],
    output: Source,
    *,
    figures: bool = False,
    scale: tuple[float, float] | None = None,
    watch: bool = False,
    scheduler: Any = None,
    memory: float | None = None,
    progress: Callable[[Event], None] | None = None,
) -> Run:
    """Analyse files as the commands do, skipping those whose result is already there.

    Parameters
    ----------
    job
        The analysis and its settings, such as ``FitJob(irf="irf.sdt", components=2)``.
    inputs
        Files, folders and globs.
    output
        The folder for the results.
    figures
        Also write a Matplotlib figure for each input.
    scale
        The ends of the lifetime colour scale, in ns.
    watch
        Go on until Ctrl-C, and take new and changed files once they are at rest.
    scheduler
        The address of a Dask scheduler, or a `distributed.Client`.
    memory
        GB for the inputs that are in work at once on this machine. The default is 2.
    progress
        Called with an `Event` for each step.

    Returns
    -------
    Run
        An input that fails is listed in ``failed``, and raises no error.

    Raises
    ------
    InputError
        If no input exists, or the settings or the output cannot be used.
    OSError
        If results cannot be written. Those that are finished are whole.
    """
    if memory is not None and not 0 < memory < math.inf:
        raise InputError(f"memory must be a positive number of GB, not {memory}.")
    if scale is not None and not -math.inf < scale[0] < scale[1] < math.inf:
        raise InputError(f"The scale must run from a lower to a higher lifetime, not {scale}.")
    tell = progress or (lambda event: None)
    sources, output = as_sources(inputs), Path(output).absolute()
    job.check()
    if job.device is not None and scheduler is None:
        from flimfast.backend.devices import select_device

        select_device(None, job.device, job.threads)
    named = {source.parent.resolve() / source.name for source in sources}
    find = partial(search, sources, [*job.files, output], job.depends_on)
    found = find()
    if not watch:
        require_some(found.paths, sources)
    for absent in (path for path in found.paths if watch and not path.exists()):
        tell(Event("note", text=f"There is nothing at {absent} yet."))
    if found.left_out:
        names = listing(path.name for path in found.left_out)
        text = f"Not taken, as they lie beside instrument files: {names}."
        tell(Event("note", text=f"{text} Name them to analyse them."))
    with OutputFolder(job.folder(output)) as folder:
        if folder.path != output and not folder.is_free(output):
            raise InputError(
                f"{output} exists, and is not as flimfast wrote it. Choose another name."
            )
        with closing(_pool(job, folder, scheduler, memory, tell)) as pool:
            runner = _Runner(job, named, folder, output, pool, figures, scale, tell)
            call = {"inputs": sources, "output": output, "figures": figures or None, "scale": scale}
            runner.result.settings = summary.write_settings(folder, job, call)
            if watch:
                runner.watch(lambda: find().paths)
            else:
                runner.take(found.paths, found.paths)
    return runner.result


def _pool(
    job: Job,
    folder: OutputFolder,
    scheduler: Any,
    memory: float | None,
    tell: Callable[[Event], None],
) -> LocalPool:
    if scheduler is None:
        return LocalPool(1e9 * (memory or _DEFAULT_MEMORY_GB), job.threads)
    from flimfast.batch.cluster import ClusterPool

    pool = ClusterPool(scheduler, folder.staging)
    if not pool.workers:
        tell(Event("note", text="The cluster has no workers yet. Waiting for one."))
    return pool


@dataclass
class _Runner:
    job: Job
    named: set[Path]
    folder: OutputFolder
    output: Path
    pool: LocalPool
    figures: bool
    scale: tuple[float, float] | None
    tell: Callable[[Event], None]

    def __post_init__(self) -> None:
        self.result = Run(self.folder.path)
        self._states: dict[Path, Failure | None] = {}
        self._remarks: list[str] = []

    def watch(self, find: Callable[[], list[Path]]) -> None:
        """Take files as they come. Ctrl-C between files is the ordinary end."""
        waiting = Event("waiting", text="Watching for new files. Ctrl-C ends the run.")
        arrivals = changes(self.job, find)
        while True:
            try:
                self.tell(waiting)
                paths, changed = next(arrivals)
            except KeyboardInterrupt:
                return
            # A new copy has forgotten what it read, such as an IRF that has changed since.
            self.job = replace(self.job)
            try:
                self.take(paths, paths if self.job.shares else changed)
            except InputError as error:
                self.tell(Event("note", text=str(error)))

    def take(self, paths: Sequence[Path], wanted: Sequence[Path]) -> None:
        """Bring the results of the wanted inputs up to date, and then the summary."""
        work = self._plan(paths)
        self.tell(Event("start", count=len(wanted)))
        refresh = time.monotonic() + _REFRESH_SECONDS
        skipping = ((path, Current()) for path in wanted)
        strays = {}
        for path, ending in self.pool.map(work.process, self.job, wanted) if work else skipping:
            if isinstance(ending, Stray) and not self._is_expected(path):
                strays[path] = ending
                self.tell(Event("skipped", path))
            else:
                self._note(path, ending)
            # A long run can be looked at while it goes on, for a twentieth of its time at most.
            if (began := time.monotonic()) > refresh:
                self._summarise()
                refresh = began + max(_REFRESH_SECONDS, 20 * (time.monotonic() - began))
        if strays and self._states:
            names = listing(path.name for path in sorted(strays))
            text = f"Not taken, as they hold no measurement: {names}."
            self.tell(Event("note", text=text))
        elif strays:
            self.tell(Event("start", count=len(strays)))
            for path, ending in strays.items():
                self._note(path, ending)
        try:
            self._finish([path for path in paths if self._states.get(path, "not taken") is None])
        except InputError:
            self._summarise()
            raise
        self._summarise()

    def _is_expected(self, path: Path) -> bool:
        result = self.folder.path / provenance.folder_name(path, self.job.command)
        return path in self.named or result.exists()

    def _plan(self, paths: Sequence[Path]) -> Work | None:
        """Return the work, or None where inputs share a step and all their results are there."""
        job = self.job
        settings = {k: v for k, v in job.settings.items() if k not in PLACE_SETTINGS}
        dependencies = provenance.checksums(job.files)
        recipe = [__version__, job.command, settings, dependencies, self.scale]
        work = Work(replace(job), "", dependencies, self.folder.path, self.folder.staging)
        work = replace(work, figures=self.figures, scale=self.scale)
        if not job.shares:
            return replace(work, recipe=provenance.digest(recipe))
        contents = dict(self.pool.map(work.fingerprint, job, paths))
        readable = [contents[path] for path in paths if not isinstance(contents[path], Failure)]
        work = replace(work, recipe=provenance.digest([recipe, readable]))
        if all(current is True for _, current in self.pool.map(work.check, job, paths)):
            return None
        return replace(
            work, shared=self.pool.call(partial(job.prepare, _Inputs(self, work, paths)))
        )

    def _note(self, path: Path, ending: object) -> None:
        if isinstance(ending, Staged):
            with self.folder.locked():
                try:
                    self.folder.commit(
                        ending.folder, provenance.folder_name(path, self.job.command)
                    )
                except (PermissionError, FileExistsError) as error:
                    ending = Failure(f"Its earlier result cannot be replaced: {error.strerror}.")
        self._states[path] = ending if isinstance(ending, Failure) else None
        self.result.failed.pop(path, None)
        if isinstance(ending, Failure):
            self.result.failed[path] = ending.cause
            self.tell(Event("failed", path, ending.cause))
        else:
            new = isinstance(ending, Staged)
            (self.result.done if new else self.result.skipped).append(path)
            self.tell(Event("done" if new else "skipped", path))

    def _summarise(self) -> None:
        result = self.result
        written = summary.write_summary(
            self.folder, self.job, self._states, self._remarks, self.scale
        )
        result.summary, result.report, result.rows, result.remarks = written

    def _finish(self, paths: Sequence[Path]) -> None:
        if type(self.job).finish is Job.finish or not paths:
            return
        folders = (self.folder.path / provenance.folder_name(p, self.job.command) for p in paths)
        with self.folder.ledger() as ledger:
            results = [SavedResult(folder, read_record(folder)) for folder in folders]
            made = self.pool.call(partial(self.job.finish, results, self.output))
            self._remarks = list(self.job.remarks(results))
            self.result.files = [self.folder.publish(ledger, *file) for file in made.items()]


@dataclass
class _Inputs:
    runner: _Runner
    work: Work
    paths: Sequence[Path]

    def map(self, function: Callable[[Path, Any], T]) -> Iterator[tuple[Path, T]]:
        runner, step = self.runner, partial(self.work.survey, function)
        runner.tell(Event("survey", count=len(self.paths)))
        early: dict[Path, Any] = {}
        arriving = runner.pool.map(step, runner.job, self.paths)
        for path in self.paths:
            while path not in early:
                early.update([next(arriving)])
            value = early.pop(path)
            runner.tell(Event("surveyed", path))
            if not isinstance(value, Failure):
                yield path, value
