import copy

from pynet._recent import Recent


def test_only_the_latest_entries_stay_and_none_is_copied():
    recent = Recent(2)
    assert [recent.keep(key, key.upper()) for key in "abc"] == ["A", "B", "C"]
    assert recent == {"b": "B", "c": "C"}
    assert copy.deepcopy(recent) == {}
