import socket
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

import pytest

import flimfast as ff
from flimfast.batch import run
from tests.batch.arrival import ROOT, ArrivalJob, contents, wait_until, write_inputs

distributed = pytest.importorskip("distributed")

# Dask's own commands would open their HTTP ports on every interface.
WORKER = """
import asyncio, sys
from distributed import Worker
async def work():
    local = dict(host="127.0.0.1", dashboard=False, dashboard_address="127.0.0.1:0")
    async with Worker(sys.argv[1], nthreads=1, local_directory=sys.argv[2], **local) as w:
        await w.finished()
asyncio.run(work())
"""


@pytest.fixture
def cluster(tmp_path):
    """The address of a scheduler on loopback, and the processes of its two workers."""
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 0}
    with ExitStack() as stack:
        scheduler = distributed.LocalCluster(scheduler_kwargs={"dashboard": False}, **local)
        address = stack.enter_context(scheduler).scheduler_address
        command = [sys.executable, "-c", WORKER, address, tmp_path / "dask"]
        workers = [subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) for _ in range(2)]
        for worker in workers:
            stack.enter_context(worker)
            stack.callback(worker.kill)
        wait_until(lambda: len(scheduler.scheduler.workers) == 2)
        yield address, workers


def test_a_killed_worker_changes_nothing(tmp_path, cluster):
    address, workers = cluster
    paths, log = write_inputs(tmp_path / "in", 24), tmp_path / "log"
    bad = tmp_path / "in" / "bad.npy"
    bad.write_bytes(b"")
    job, finished = ArrivalJob(log=str(log), seconds=0.02, relative=True), []

    def kill_one(event):
        if event.kind == "done" and workers[0].poll() is None:
            finished.append(str(event.path))
            if len(finished) == 6:
                workers[0].kill()
                workers[0].wait()

    done = run(job, tmp_path / "in", tmp_path / "out", scheduler=address, progress=kill_one)
    assert workers[0].poll() is not None
    assert (sorted(done.done), list(done.failed)) == (paths, [bad])
    analysed = Counter(log.read_text().splitlines())
    assert {analysed[path] for path in finished} == {1}
    assert run(job, tmp_path / "in", tmp_path / "out", scheduler=address).done == []
    run(job, tmp_path / "in", tmp_path / "here")
    assert contents(tmp_path / "out") == contents(tmp_path / "here")


def test_a_scheduler_that_does_not_answer(tmp_path, monkeypatch):
    monkeypatch.setattr("flimfast.batch.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ff.InputError, match="No Dask scheduler answers"):
            run(ArrivalJob(), write_inputs(tmp_path, 1), tmp_path / "out", scheduler=address)
