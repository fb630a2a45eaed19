import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import flimfast as ff
from tests.singlepixel.scenes import Scene

SCENE = Scene()


@pytest.mark.parametrize("method", ["tv", "direct"])
def test_a_plan_gives_what_the_function_gives(method):
    plan, frames = SCENE.plan(method), [Scene(shift=0.1 * k).counts(seed=k) for k in range(4)]
    out = plan.allocate()
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(plan, frames))
    for frame, image in zip(frames, together, strict=True):
        assert plan(frame, out=out) is out
        np.testing.assert_array_equal(out.lifetime, image.lifetime)
        np.testing.assert_array_equal(out.decays(), SCENE.reconstruct(frame, method).decays())


@pytest.mark.parametrize("method", ["tv", "direct"])
def test_a_call_with_out_allocates_less_than_half_a_frame(method):
    scene = Scene(patterns=ff.Patterns.from_index(np.arange(1024) % 256, 16))
    plan, counts = scene.plan(method, threads=1), scene.counts()
    out = plan(counts)
    tracemalloc.start()
    plan(counts, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < counts.nbytes / 2


@pytest.mark.parametrize("period", [12.5, None])
def test_calibration_fixes_an_estimated_irf(period):
    plan = ff.ReconstructPlan(ff.Timing(12.5 / 256, period), SCENE.patterns, 256, method="tv")
    assert plan.calibrate(SCENE.counts()).irf_source == "estimated"
    late = Scene(shift=0.2)
    image = plan(late.counts())
    late.check(image)
    assert image.shift == pytest.approx(0.2, abs=0.01)
    with pytest.raises(ff.InputError, match="no decay"):
        plan.calibrate(np.zeros((160, 2, 256)))


@pytest.mark.parametrize("method", ["tv", "direct"])
def test_only_the_patterns_that_arrived_are_read(device, method):
    exposure = np.linspace(1, 2, 160)
    plan = SCENE.plan(method, exposure=exposure, device=device)
    counts = SCENE.counts() * exposure[:, None, None]
    counts[70:] = np.nan
    first = Scene(patterns=ff.Patterns.by_frequency(16, 70))
    expected = first.reconstruct(counts[:70], method, exposure=exposure[:70], device=device)
    for measured in (70, np.arange(160) < 70):
        image = plan(counts, measured=measured)
        np.testing.assert_allclose(image.lifetime, expected.lifetime, rtol=1e-4)
        np.testing.assert_allclose(image.decays(), expected.decays(), atol=0.01)
    np.testing.assert_allclose(plan(counts, measured=1).intensity, SCENE.intensity.mean(), 0.02)


def test_refusals():
    plan, counts = SCENE.plan(), SCENE.counts()
    for call, cause in (
        (lambda: plan(counts[..., :99]), "256 gates"),
        (lambda: plan(counts, out=plan.allocate((2,))), "out.intensity"),
        (lambda: plan(counts, out=SCENE.plan("direct").allocate()), "of this plan"),
        (lambda: plan(counts, measured=0), "measured"),
        (lambda: plan(counts, measured=161), "measured"),
    ):
        with pytest.raises(ff.InputError, match=cause):
            call()
