"""What a host program may count on in every plan."""

import gc
import multiprocessing
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from flimfast.live import LiveImage
from tests.embedding.plans import BINS, KINDS, case

each_kind = pytest.mark.parametrize("kind", KINDS)


def busy_case(kind, threads=2):
    """Large enough for the plan to start threads of its own."""
    return case(kind, {"fit": (32, 64), "phasor": (256, 256)}.get(kind, (4,)), threads)


def peak_bytes(call):
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["fit", "phasor"])
def test_out_allocates_less_than_one_map(kind):
    frame = case(kind, (256, 256), 2)
    out, live = frame.allocate(), LiveImage(frame.batch, BINS)
    live.add_frame(frame.counts)
    assert peak_bytes(lambda: frame.plan(frame.counts, out=out)) < 256 * 256
    np.testing.assert_array_equal(frame.maps(out), frame.maps(frame.plan(frame.counts)))
    assert peak_bytes(lambda: live.maps(frame.plan, out=out)) < 256 * 256


@pytest.mark.parametrize("kind", ["tv", "net"])
def test_out_allocates_less_than_half_a_scenes_counts(kind):
    scene = case(kind, ())
    out = scene.allocate()
    assert peak_bytes(lambda: scene.plan(scene.counts, out=out)) < scene.counts.nbytes / 2
    np.testing.assert_array_equal(scene.maps(out), scene.maps(scene.plan(scene.counts)))


@each_kind
def test_a_call_releases_the_gil(kind):
    work, ticks, stop = busy_case(kind, 1), [0], threading.Event()
    work.plan(work.counts)

    def tick():
        while not stop.wait(1e-4):
            ticks[0] += 1

    # With so long an interval, the other thread runs only if the GIL is given up.
    interval, ticker = sys.getswitchinterval(), threading.Thread(target=tick)
    sys.setswitchinterval(1000)
    try:
        ticker.start()
        start, deadline = ticks[0], time.monotonic() + 20
        while ticks[0] < start + 5 and time.monotonic() < deadline:
            work.plan(work.counts)
        assert ticks[0] >= start + 5
    finally:
        sys.setswitchinterval(interval)
        stop.set()
        ticker.join()


@each_kind
def test_host_threads_share_a_plan(kind):
    work = busy_case(kind)
    inputs = [np.roll(work.counts, shift, axis=0) for shift in range(3)]

    def run(counts):
        return work.maps(work.plan(counts, out=work.allocate()))

    expected = [run(counts) for counts in inputs]
    with ThreadPoolExecutor(3) as hosts:
        np.testing.assert_array_equal(list(hosts.map(run, 4 * inputs)), 4 * expected)


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe on Linux only")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@each_kind
def test_a_plan_works_in_a_child_forked_while_it_is_in_use(kind):
    work, stop = busy_case(kind), threading.Event()
    expected = work.maps(work.plan(work.counts))

    def keep_calling():
        while not stop.is_set():
            work.plan(work.counts)

    def check():
        np.testing.assert_array_equal(work.maps(work.plan(work.counts)), expected)

    caller = threading.Thread(target=keep_calling)
    children = [multiprocessing.get_context("fork").Process(target=check) for _ in range(2)]
    caller.start()
    try:
        for child in children:
            child.start()
    finally:
        stop.set()
        caller.join()
    for child in children:
        child.join(60)
        child.kill()
    assert [child.exitcode for child in children] == [0, 0]


@each_kind
def test_calls_leave_no_objects_behind(kind):
    """bench/test_embedding.py follows the whole process's memory through 100,000 calls."""
    work = case(kind, (4,) if kind in ("fit", "phasor") else ())
    out = work.allocate()

    def blocks_after(calls):
        for _ in range(calls):
            work.plan(work.counts, out=out)
        # The interpreter keeps up to 4,096 names that C code has looked up, which is no leak.
        sys._clear_type_cache()
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(100)
    assert blocks_after(300) - before < 100


QUIET_IMPORT = """
import logging, os, signal, sys, threading, warnings
import numpy as np

def state():
    return {
        "threads": threading.active_count(),
        "native threads": sys.platform == "linux" and os.listdir("/proc/self/task"),
        "environment": dict(os.environ),
        "warnings": list(warnings.filters),
        "logging": (list(logging.root.handlers), logging.root.level),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "hooks": (sys.excepthook, list(sys.path), sys.getrecursionlimit()),
        "numpy": (np.geterr(), np.get_printoptions()),
        "denormals": float(np.float32(1e-30) * np.float32(1e-10)),
        "heavy imports": {"numba", "matplotlib", "onnxruntime", "torch"} & sys.modules.keys(),
    }

before = state()
import flimfast as ff, flimfast.live
ff.FitPlan, ff.PhasorPlan, ff.ReconstructPlan, ff.fwht([1, 2])
changed = [name for name, value in state().items() if value != before[name]]
assert not changed, changed
"""


def test_importing_starts_no_thread_changes_no_state_and_prints_nothing():
    run = subprocess.run([sys.executable, "-c", QUIET_IMPORT], capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")
