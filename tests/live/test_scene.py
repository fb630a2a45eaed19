import numpy as np
import pytest

import flimfast as ff
from flimfast.live import LiveScene
from flimfast.singlepixel.simulate import Instrument


@pytest.fixture(scope="module")
def acquisition():
    instrument = Instrument(size=16, patterns=128, bins=64, timing=ff.Timing(12.5 / 64, 12.5))
    truth = np.zeros((2, 16, 16))
    truth[0, 3:10, 5:12] = truth[1, 7:14, 1:6] = 500
    counts = instrument.measure(truth, 1.2, np.random.default_rng(0))
    plan = ff.ReconstructPlan(instrument.timing, instrument.patterns, 64, instrument.irf, "tv")
    return plan, counts, truth


def test_the_image_sharpens_and_ends_as_that_of_the_whole_measurement(acquisition):
    plan, counts, truth = acquisition
    live, out, errors = LiveScene(plan), plan.allocate(), []
    for pair in counts[0]:
        live.add(pair)
        if live.measured in (1, 16, 128):
            errors.append(np.abs(live.image(out).intensity - truth[0]).mean())
    assert errors[0] > errors[1] > errors[2]
    np.testing.assert_allclose(out.intensity, plan(counts[0]).intensity, atol=0.01)
    assert np.median(out.lifetime[truth[0] > 0]) == pytest.approx(1.2, rel=0.03)


def test_a_second_round_replaces_the_first(acquisition):
    plan, counts, _ = acquisition
    live = LiveScene(plan)
    live.add(counts[0, :100])
    live.add(np.concatenate([counts[0, 100:], counts[1]]))
    np.testing.assert_allclose(live.image().intensity, plan(counts[1]).intensity, atol=0.01)


def test_lost_patterns_and_leading_axes(acquisition):
    plan, counts, _ = acquisition
    live, arrived = LiveScene(plan, shape=(2,)), np.ones(128, bool)
    arrived[40:50] = False
    live.add(counts[:, :40])
    live.add(counts[:, 50], first=50)
    live.add(counts[:, 51:])
    assert live.measured == 118
    expected = plan(counts, measured=arrived).intensity
    np.testing.assert_allclose(live.image().intensity, expected, atol=0.01)


def test_one_gate_needs_no_time_axis():
    live = LiveScene(
        ff.ReconstructPlan(None, ff.Patterns.by_frequency(2), 1, None, "direct", signed=True)
    )
    live.add(10)
    live.add([-2, -4, 0])
    assert live.image().intensity.tolist() == [[1, 2], [3, 4]]


def test_bad_input_names_its_cause(acquisition):
    plan, counts, _ = acquisition
    live = LiveScene(plan)
    with pytest.raises(ff.InputError, match=r"\(2, 64\)"):
        live.add(counts[0, 0, 0])
    with pytest.raises(ff.InputError, match="0 to 127"):
        live.add(counts[0, 0], first=128)
    with pytest.raises(ff.InputError, match="ReconstructPlan"):
        LiveScene(None)
    live.add(counts[0])
    live.clear()
    with pytest.raises(ff.InputError, match="No pattern"):
        live.image()
