"""The checks that hold figures to their targets and to an earlier run can fail."""

from bench.figures import misses_target, slowdowns


def test_a_fallen_ratio_is_found():
    before = [{"work": work, "peer": "SciPy", "value": 10.0} for work in "abc"]
    after = [row | {"value": value} for row, value in zip(before, (7.9, 8.1, 20), strict=True)]
    assert [new["work"] for _, new in slowdowns(before, after, 0.2)] == ["a"]


def test_a_missed_target_is_found():
    assert misses_target({"value": 99, "at_least": 100})
    assert misses_target({"value": 65, "at_most": 64})
    assert not misses_target({"value": 100, "at_least": 100, "at_most": None})
