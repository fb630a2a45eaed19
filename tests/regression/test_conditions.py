from pathlib import PurePosixPath

import pandas as pd
import pytest

from flimfast import InputError
from flimfast.regression.conditions import match_conditions


def match(table, files, regions=None):
    paths = [PurePosixPath("/data", name) for name in files]
    return match_conditions(pd.DataFrame(table), paths, regions or [""] * len(paths), "labels.csv")


def test_names_match_in_any_case_with_or_without_folder_and_extension():
    names = ["DAY2\\A.PTU", "day1/a", "Be\u0301.1", "./c.ptu"]
    files = ["day1/a.ptu", "day2/a.ptu", "b\u00e9.1.ptu", "c.ptu"]
    found = match({"dose": range(4), "Recording": names}, files)
    assert (found.rows, found.notes, found.key_columns) == ([1, 0, 2, 3], [], ["Recording"])


def test_paths_from_another_computer_match_by_their_ends():
    names = ["D:\\flim\\day2\\a.ptu", "D:\\flim\\day1\\a.ptu", "D:\\flim\\b.ptu"]
    found = match({"file": names}, ["day1/a.ptu", "day2/a.ptu", "b.ptu"])
    assert (found.rows, found.notes) == ([1, 0, 2], [])


def test_a_name_in_another_folder_is_another_file():
    found = match({"file": ["day1/a.ptu", "day1/b.ptu"]}, ["day1/b.ptu", "day2/a.ptu"])
    assert found.rows == [1, None]


def test_everything_that_does_not_match_is_named():
    table = {"file": list("aabbcde"), "dose": [1, 1, 2, 3, None, 4, 5]}
    found = match(table, ["a.ptu", "b.ptu", "c.ptu", "x/e.ptu", "y/e.ptu", "z.ptu"])
    assert found.rows == [0, None, 4, None, None, None]
    words = ["more than once", "conflicting", "c has no dose", "d matches no", "any of", "z.ptu"]
    assert all(word in note for word, note in zip(words, found.notes, strict=True))


def test_two_spellings_of_one_file_may_not_conflict():
    found = match({"file": ["a.ptu", "A"], "dose": [1, 2]}, ["a.ptu"])
    assert found.rows == [None]
    assert "conflicting" in found.notes[0]


def test_a_cell_may_have_a_row_of_its_own():
    table = {"file": ["a", "a"], "region": [None, 2], "dose": [1, 5]}
    assert match(table, ["a.ptu"] * 3, ["1", "2", "3"]).rows == [0, 1, 0]


def test_a_table_without_file_names_is_refused():
    with pytest.raises(InputError, match="Add a column 'file'"):
        match({"dose": [1, 2]}, ["a.ptu"])
