"""The checks that hold figures to their targets and to an earlier run can fail."""

import pytest

from bench.figures import misses_target, slowdowns


def run(hardware, *times):
    rows = [
        {"work": work, "peer": "SciPy", "value": theirs / ours}
        | {"seconds": ours, "usual_seconds": ours}
        for work, (ours, theirs) in zip("abcd", times, strict=True)
    ]
    return {"hardware": hardware, "figures": rows}


@pytest.mark.parametrize(("hardware", "slower"), [("same", ["a"]), ("another", ["a", "d"])])
def test_a_fallen_ratio_is_found(hardware, slower):
    before = run("same", *[(1, 10)] * 4)
    after = run(hardware, (1.27, 10), (1.23, 10), (2, 20), (1, 5))
    assert [new["work"] for _, new in slowdowns(before, after, 0.2)] == slower


def test_a_lucky_turn_is_not_held_against_later_runs():
    before = run("same", *[(1, 10)] * 4)
    for row in before["figures"]:
        row["usual_seconds"] = 1.4
    after = run("same", (1.4, 10), (1.8, 10), (1, 10), (1.5, 10))
    assert [new["work"] for _, new in slowdowns(before, after, 0.2)] == ["b"]


def test_a_missed_target_is_found():
    assert misses_target({"value": 99, "at_least": 100})
    assert misses_target({"value": 65, "at_most": 64})
    assert not misses_target({"value": 100, "at_least": 100, "at_most": None})
