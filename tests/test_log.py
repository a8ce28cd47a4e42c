import pytest

import jtvm as jt


def messages(**flags):
    with jt.log_capture_scope(log_silent=1, **flags) as logs:
        jt.LOG.i("plain")
        jt.LOG.v("verbose")
        jt.LOG.vv("very verbose")
    return [entry["msg"] for entry in logs]


def test_entries_are_dicts_of_strings_that_arrive_on_exit(capsys):
    with jt.log_capture_scope() as logs:
        jt.LOG.w("value", 3)
        jt.LOG.e("worse")
        assert logs == []
    assert logs[0].pop("lineno").isdigit()
    assert logs[0] == {"level": "w", "verbose": "0", "name": "test_log.py", "msg": "value 3"}
    assert logs[1]["level"] == "e"
    assert "value 3" in capsys.readouterr().err


def test_silence_stops_printing_but_not_capture(capsys):
    assert messages() == ["plain"]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ({"log_v": 1}, 2),
        ({"log_v": 10}, 3),
        ({"log_vprefix": "test_log=10"}, 3),
        ({"log_vprefix": "log.py=10"}, 1),
        ({"log_vprefix": "test_log.py=10,test=1"}, 2),
        ({"log_v": 10, "log_vprefix": "test=0"}, 1),
    ],
)
def test_the_shortest_matching_prefix_sets_the_verbosity(flags, count):
    assert len(messages(**flags)) == count


def test_capture_does_not_nest():
    with jt.log_capture_scope(), pytest.raises(RuntimeError, match="does not nest"):
        messages()
    assert messages() == ["plain"]
