import pytest

import jtvm as jt
from jtvm.testing import find_log_with_re, simple_parser

LOGS = [{"msg": "k:1 k:2"}, {"msg": "nothing"}, {"msg": "j:3"}]


def test_each_matching_entry_gives_its_first_match():
    assert find_log_with_re(LOGS, r"\w:\d") == ["k:1", "j:3"]
    assert jt.testing.find_log_with_re(LOGS, r"(\w):(\d)") == [("k", "1"), ("j", "3")]


def test_a_bad_pattern_or_bad_logs_are_named():
    with pytest.raises(ValueError, match="no regular expression"):
        find_log_with_re(LOGS, "(")
    with pytest.raises(TypeError, match="entries of log_capture_scope"):
        find_log_with_re(["k:1"], "k")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{}", {}),
        ("{k:2, vector_axis:-1, }", {"k": 2, "vector_axis": -1}),
        ("{order0:[0,], order1:[0,1,], }", {"order0": [0], "order1": [0, 1]}),
    ],
)
def test_logged_dicts_are_read(text, expected):
    assert simple_parser(text) == expected


@pytest.mark.parametrize("text", ["", "[1,]", "{k:2", "{k:len('abc')}", "{k:1+1}"])
def test_other_text_is_refused_and_never_run(text):
    with pytest.raises(ValueError, match="simple_parser reads"):
        simple_parser(text)
