"""Times flimfast beside a peer in one run, and holds the ratio to its target."""

import json
import platform
import time
from pathlib import Path

import numpy as np
import pytest

from bench.figures import MISSED_TARGET, describe, misses_target
from flimfast.backend.devices import Device
from flimfast.backend.inventory import describe_gpu
from tests.conftest import data, gpu  # noqa: F401

_ROUND_SECONDS = 0.02
_CASE_SECONDS = 0.6
_PATIENCE = 4  # A case with a target gets so many times the turns, to outlast a busy spell.
_FIGURES = pytest.StashKey[list]()


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


@pytest.fixture
def timed(request):
    """False under --benchmark-disable, where each case runs once to show that it works."""
    return not request.config.getoption("benchmark_disable")


@pytest.fixture
def figures(request):
    """The rows that this case adds to the table. Targets are checked once all are measured."""
    rows = []
    yield rows
    request.config.stash.setdefault(_FIGURES, []).extend(
        row | {"case": request.node.nodeid} for row in rows
    )


@pytest.fixture
def compare(benchmark, timed, figures):
    """Return compare(work, ours, peer, peer_name, target, peer_share), which gives the ratio.

    The ratio is the peer's best time over ours. The two take turns, so both meet the same machine.
    A slow peer may be given `peer_share` of the work, and its time is scaled up.
    """
    recorded = []

    def run(work, ours, peer=None, peer_name="", target=None, peer_share=1.0):
        first = [seconds(call) for call in (ours, peer) if call is not None]
        if not recorded:  # pytest-benchmark takes one callable from each case.
            recorded.append(work)
            benchmark.pedantic(ours, rounds=5 if first[0] < 0.2 else 1)
        if not timed:
            return None
        peer_times, patience = [], _PATIENCE if target else 1
        budget = patience * _CASE_SECONDS

        def peer_turn():
            if peer is not None and (len(peer_times) < 2 or sum(peer_times) < budget):
                peer_times.append(min(seconds(peer) for _ in range(repeats(first[1]))))

        def our_turn():
            return min(seconds(ours) for _ in range(repeats(first[0])))

        def repeats(duration):
            return max(1, min(200, int(_ROUND_SECONDS / duration)))

        first[0] = seconds(ours)
        our_times = []
        rounds = max(3, min(15 * patience, int(budget / first[0])))
        for _ in range(rounds):
            our_times.append(our_turn())
            peer_turn()
        row = {"work": work, "seconds": min(our_times), "at_least": target}
        row["usual_seconds"] = float(np.median(our_times))
        if peer is not None:
            peer_seconds = min(peer_times) / peer_share
            row |= {"peer": peer_name, "peer_seconds": peer_seconds, "unit": "x"}
            row["value"] = peer_seconds / row["seconds"]
        figures.append(row)
        return row.get("value")

    return run


@pytest.fixture
def record(timed, figures):
    """Return record(work, value, unit, at_most, at_least), for a figure that is not a ratio."""

    def run(work, value, unit, at_most=None, at_least=None):
        if timed:
            limits = {"at_most": at_most, "at_least": at_least}
            figures.append({"work": work, "value": float(value), "unit": unit} | limits)

    return run


def pytest_addoption(parser):
    parser.addoption("--figures", type=Path, help="save the figures and the hardware as JSON")


def pytest_sessionstart():
    # glibc maps large blocks afresh, with a fault for each page, until one as large has been freed.
    # Without this, a case would take another time alone than after the others.
    np.empty(2**25 - 2**16, np.uint8)


def hardware():
    from pytest_benchmark.plugin import get_cpu_info

    cpu, card = Device(), describe_gpu()
    name = get_cpu_info().get("brand_raw", platform.machine())
    parts = [f"{card['GPU']}, CuPy {card['CuPy']}"] if "CuPy" in card else []
    parts += [f"{name} ({cpu.threads} cores, {cpu.cpu.target})"]
    return "; ".join([*parts, f"{platform.system()}, Python {platform.python_version()}"])


def pytest_terminal_summary(terminalreporter, config):
    for row in config.stash.get(_FIGURES, []):
        terminalreporter.write_line(describe(row))


def pytest_sessionfinish(session):
    rows = session.config.stash.get(_FIGURES, [])
    if saved := session.config.getoption("--figures", None):
        saved.write_text(json.dumps({"hardware": hardware(), "figures": rows}, indent=1))
    if session.exitstatus == 0 and any(map(misses_target, rows)):
        session.exitstatus = MISSED_TARGET
