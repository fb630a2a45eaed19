"""The whole `net` call beside the paper's graph alone, and its memory."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import flimfast as ff
from flimfast.backend.devices import Device
from flimfast.singlepixel import networks
from flimfast.singlepixel.networks.runtime import Session
from flimfast.singlepixel.simulate import Instrument, glyph_scenes

# The shipped Net-FLICS has the full width: 4.7 billion multiply-adds a scene.
PAPER_GRAPH = Path(networks.__file__).with_name("netflics.onnx")


def call(instrument, scenes, method, threads):
    """Return the whole call on so many scenes, and their counts."""
    rng = np.random.default_rng(0)
    few = instrument.measure(*glyph_scenes(rng, min(scenes, 4), instrument.size), rng)
    counts = np.resize(few, (scenes, *few.shape[1:]))
    given = counts, instrument.timing, instrument.patterns, instrument.irf
    return lambda: ff.reconstruct(*given, method=method, threads=threads), counts


def paper_graph(counts, threads):
    session = Session(PAPER_GRAPH, Device(threads))
    inputs = {"differences": counts[:, :, 0].astype(np.float32) - counts[:, :, 1]}
    return lambda: session.run(inputs, [(len(counts), 32, 32)] * 2)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("scenes", [1, 64])
def test_net_beside_the_paper_graph(compare, scenes, threads):
    ours, counts = call(Instrument(), scenes, "net", threads)
    share = min(scenes, 4)
    work = f"`net`, {scenes} x 32 x 32, {threads} thread(s), whole call"
    peer = paper_graph(counts[:share], threads)
    compare(work, ours, peer, "Net-FLICS graph", target=10, peer_share=share / scenes)


def test_netflics_adds_little_to_its_graph(compare):
    ours, counts = call(Instrument(), 2, "netflics", 1)
    work = "`netflics`, 2 x 32 x 32, 1 thread, whole call"
    compare(work, ours, paper_graph(counts, 1), "Net-FLICS graph", target=0.85)


@pytest.mark.parametrize(
    ("size", "patterns", "bins"), [(16, 77, 37), (128, 1800, 256), (128, 200, 256), (256, 8192, 64)]
)
def test_net_at_other_sizes(compare, size, patterns, bins):
    instrument = Instrument(size, patterns, bins, ff.Timing(12.5 / bins, 12.5))
    ours, peer = (call(instrument, 1, method, 2)[0] for method in ("net", "tv"))
    compare(f"`net`, {size} x {size}, {patterns} patterns, 2 threads", ours, peer, "`tv`")


MEMORY = """
import re, sys, numpy as np, flimfast as ff
from flimfast.singlepixel.simulate import Instrument
def held(name):  # getrusage would report the parent's peak
    return 1024 * int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
size, scenes, threads = map(int, sys.argv[1:])
instrument = Instrument(size, size**2 // 8, 32, ff.Timing(12.5 / 32, 12.5))
one = instrument.measure(np.full((size, size), 50.0), 1.0, np.random.default_rng(0))
counts, before = np.stack([one] * scenes), held("VmRSS")
given = counts, instrument.timing, instrument.patterns, instrument.irf
output = sum(a.nbytes for a in ff.reconstruct(*given, "net", threads=threads)._arrays.values())
print((held("VmHWM") - before - output) / 1e6)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("size", "scenes", "threads"), [(32, 1000, 2), (32, 1000, 32), (256, 32, 32)]
)
def test_memory_beyond_input_and_output(record, timed, size, scenes, threads):
    command = [sys.executable, "-c", MEMORY, *map(str, (size, scenes if timed else 2, threads))]
    megabytes = float(subprocess.run(command, capture_output=True, check=True).stdout)
    work = f"`net`, {scenes:,} x {size} x {size}, {threads} threads: extra memory"
    record(work, megabytes, "MB", at_most=500)
