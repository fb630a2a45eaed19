"""What acquisition software meets: short calls, their latency, photon events and long runs."""

import time

import numpy as np
import pytest

import flimfast as ff
from flimfast.live import LiveImage
from tests.embedding.plans import BINS, case

SIZE = 256


def caller(kind, batch, threads=None):
    work = case(kind, batch, threads)
    out = work.allocate()
    return lambda: work.plan(work.counts, out=out)


@pytest.mark.parametrize(("threads", "name"), [(1, "one thread"), (None, "all threads")])
def test_a_line_beside_a_frame(compare, threads, name):
    compare(
        f"FitPlan, a line of {SIZE} pixels, {name}",
        caller("fit", (SIZE,), threads),
        peer=caller("fit", (SIZE, SIZE), threads),
        peer_name=f"as many pixels of a {SIZE} x {SIZE} frame",
        peer_share=SIZE,
        target=0.5,
    )


@pytest.mark.parametrize(
    ("work", "kind", "batch", "calls"),
    [
        ("FitPlan, a line of 256 pixels", "fit", (SIZE,), 2000),
        ("FitPlan, a 256 x 256 frame", "fit", (SIZE, SIZE), 200),
        ("PhasorPlan, a line of 256 pixels", "phasor", (SIZE,), 2000),
        ("PhasorPlan, a 256 x 256 frame", "phasor", (SIZE, SIZE), 200),
        ("ReconstructPlan, a 32 x 32 scene, tv", "tv", (), 500),
        ("ReconstructPlan, a 32 x 32 scene, net", "net", (), 500),
    ],
)
def test_latency(record, timed, work, kind, batch, calls):
    call, marks = caller(kind, batch), []
    for _ in range(calls + 1 if timed else 2):
        call()
        marks.append(time.perf_counter())
    median, late = 1e3 * np.percentile(np.diff(marks), [50, 99])
    record(f"{work}: median latency", median, "ms")
    record(f"{work}: 99th-percentile latency", late, "ms")


@pytest.mark.parametrize(
    ("order", "events", "target"),
    [("scan", 2**23, 10), ("random", 2**22, None), ("scan", 2**12, None)],
)
def test_photon_events(compare, timed, order, events, target):
    rng, events = np.random.default_rng(0), events if timed else 2**12
    pixels = rng.integers(0, min(SIZE**2, events // 128), events, np.uint32)
    if order == "scan":
        pixels.sort()
    else:
        pixels = rng.integers(0, SIZE**2, events, np.uint32)
    micro_times = ((20 + rng.exponential(50, events)) % BINS).astype(np.uint16)
    live, counts = LiveImage((SIZE, SIZE), BINS), np.zeros((SIZE**2, BINS), np.uint32)
    work = f"{events:,} photon events in {order} order"

    def add():
        live.add_events(pixels, micro_times)

    compare(
        work,
        add,
        peer=lambda: np.add.at(counts, (pixels, micro_times), 1),
        peer_name="np.add.at",
        target=target,
    )
    compare(
        work,
        add,
        peer=lambda: np.add.at(counts.ravel(), pixels * np.intp(BINS) + micro_times, np.uint32(1)),
        peer_name="np.add.at on flat indices",
    )


@pytest.mark.parametrize("window", [None, 4])
def test_frames(compare, window):
    frame, live = case("fit", (SIZE, SIZE)).counts, LiveImage((SIZE, SIZE), BINS, window)
    total = np.zeros(frame.shape, np.uint32)
    for _ in range(window or 0):
        live.add_frame(frame)
    compare(
        f"A 256 x 256 frame into {'a sliding window' if window else 'a running sum'}",
        lambda: live.add_frame(frame),
        peer=lambda: np.add(total, frame, out=total),
        peer_name="np.add",
    )


def test_patterns(compare):
    plan = ff.ReconstructPlan(
        ff.Timing(0.05), ff.Patterns.by_frequency(128, 8192), BINS, method="direct"
    )
    live, counts = ff.LiveScene(plan), np.ones((8192, 2, BINS), np.uint16)
    held = np.zeros(counts.shape, np.float32)
    work = "8,192 pattern pairs into a LiveScene"
    compare(work, lambda: live.add(counts), lambda: np.copyto(held, counts), "np.copyto")


@pytest.mark.parametrize(
    ("name", "kind", "calls"),
    [
        ("FitPlan", "fit", 100_000),
        ("PhasorPlan", "phasor", 100_000),
        ("ReconstructPlan", "tv", 2000),
    ],
)
def test_memory_stays_flat(record, timed, name, kind, calls):
    process = pytest.importorskip("psutil").Process()
    call = caller(kind, () if kind == "tv" else (8,))

    def resident_after(count):
        for _ in range(count if timed else 1):
            call()
        return process.memory_info().rss

    # A leak shows in both stretches. One huge page that the system fills in does not.
    growth = np.diff([resident_after(count) for count in (100, calls, calls)]).min() / 1e6
    record(f"{name}: growth of memory in {calls:,} calls", growth, "MB", at_most=1)
