import os
import random
import shutil
import signal
import time
from collections import Counter
from itertools import count

import numpy as np
import pytest

import flimfast as ff
from flimfast.batch import run, watch
from tests.batch.arrival import (
    ArrivalJob,
    contents,
    killed_at,
    results_in,
    start,
    wait_until,
    write_input,
    write_inputs,
)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def test_a_run_killed_at_random_moments_ends_as_an_unbroken_one(tmp_path):
    paths, out, log = write_inputs(tmp_path / "in", 40), tmp_path / "out", tmp_path / "log"
    job, rng = ArrivalJob(log=str(log), seconds=0.01), random.Random(5)
    run(job, paths, tmp_path / "unbroken")
    finished, counts = set(), []
    for _ in range(5):
        log.write_text("")
        with start(tmp_path / "in", "-o", out, "--log", log, "--seconds", 0.01) as process:
            wait_until(lambda: len(results_in(out)) > len(finished) or process.poll() is not None)  # noqa: B023
            time.sleep(rng.uniform(0, 0.08))
            process.kill()
        assert not finished & set(log.read_text().splitlines())
        assert len(list(out.glob("cell*"))) == len(results_in(out))
        finished = {str(result.input) for result in ff.load(out) if result.maps}
        counts.append(len(finished))
    assert 0 < counts[0] < len(paths)
    assert set(map(str, run(job, paths, out).skipped)) == finished
    assert contents(out) == contents(tmp_path / "unbroken")
    assert not list(out.glob(".flimfast-*"))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_kill_at_every_step_of_replacing_a_result_loses_nothing(tmp_path):
    path, first, out = write_input(tmp_path / "cell.npy"), tmp_path / "first", tmp_path / "out"
    run(ArrivalJob(), path, first)
    (ff.load(first)[0].folder / "regions.zip").write_text("mine")

    def again():
        run(ArrivalJob(gain=2.0), path, out)

    def anew():
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(first, out)

    anew()
    again()
    expected, names = contents(out), sorted(os.listdir(out))  # noqa: PTH208
    assert b"mine" in expected.values()
    for step in count(1):
        anew()
        if not killed_at(step, again):
            break
        for record in results_in(out):
            assert ff.load(record).maps
        again()
        assert contents(out) == expected
        assert sorted(os.listdir(out)) == names  # noqa: PTH208
    assert step > 15


def test_two_runs_share_a_folder(tmp_path):
    paths, out = write_inputs(tmp_path / "in", 30), tmp_path / "out"
    options = "-o", out, "--seconds", 0.02
    with start(*paths[:20], *options) as one, start(*paths[10:], *options) as other:
        errors = one.communicate()[1] + other.communicate()[1]
    assert (one.returncode, other.returncode) == (0, 0), errors
    run(ArrivalJob(seconds=0.02), paths, tmp_path / "alone")
    assert contents(out) == contents(tmp_path / "alone")
    assert len(list(out.glob("settings*.toml"))) == 2


def test_two_runs_with_other_settings_leave_each_result_whole(tmp_path):
    paths, out = write_inputs(tmp_path / "in", 20), tmp_path / "out"
    options = tmp_path / "in", "-o", out, "--seconds", 0.02, "--gain"
    with start(*options, 1) as one, start(*options, 3) as other:
        errors = one.communicate()[1] + other.communicate()[1]
    assert (one.returncode, other.returncode) == (0, 0), errors
    for path, result in zip(paths, ff.load(out), strict=True):
        counts = np.load(path)[0]
        expected = result.settings["gain"] * (counts @ (0.1 * np.arange(32))) / counts.sum(-1)
        np.testing.assert_allclose(result.maps["arrival_ns"], expected, rtol=1e-6)


def test_ctrl_c_does_not_wait_for_the_analysis(tmp_path):
    paths, out, log = write_inputs(tmp_path / "in", 3), tmp_path / "out", tmp_path / "log"
    with start(*paths, "-o", out, "--seconds", 600, "--log", log) as process:
        try:
            wait_until(log.exists)
            process.send_signal(signal.SIGINT)
            assert "same command again" in process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert not [path for path in out.iterdir() if path.is_dir()]


def test_watch_takes_a_file_when_it_is_whole_and_again_when_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "QUIET_SECONDS", 0.1)
    folder, log = tmp_path / "in", tmp_path / "log"
    folder.mkdir()
    whole = write_input(tmp_path / "whole.npy").read_bytes()
    steps = iter(
        [
            lambda: (folder / "a.npy").write_bytes(whole[:1000]),
            lambda: (folder / "a.npy").write_bytes(whole),
            lambda: write_input(folder / "deep" / "b.npy"),
        ]
    )
    seen = []

    def instrument(event):
        if event.path:
            seen.append((event.kind, event.path.name))
        if event.kind == "waiting":
            next(steps, lambda: signal.default_int_handler(signal.SIGINT, None))()

    done = run(ArrivalJob(log=str(log)), folder, tmp_path / "out", watch=True, progress=instrument)
    assert seen == [("failed", "a.npy"), ("done", "a.npy"), ("done", "b.npy")]
    assert set(Counter(log.read_text().splitlines()).values()) == {1}
    assert not done.failed
    assert len(done.summary.read_text().splitlines()) == 3


def test_watch_waits_while_a_file_grows(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "QUIET_SECONDS", 0.05)
    path, pieces = tmp_path / "a.npy", [b"x"] * 8

    def search():
        if pieces:
            with path.open("ab") as file:
                file.write(pieces.pop())
        return [path]

    assert next(watch.changes(ArrivalJob(), search)) == ([path], [path])
    assert path.stat().st_size == 8
