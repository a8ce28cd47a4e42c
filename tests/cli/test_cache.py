import jtvm as jt
from tests.tuner.sample_records import filled, record


def test_info_counts_the_kernels_and_clear_removes_only_them(jtvm, tmp_path, run_python):
    home = tmp_path / "home"
    with jt.flag_scope(cache_path=home):
        assert jtvm.json("cache", "info")["kernels"] == 0
        run_python("import jtvm as jt; (jt.array([1.0, 2.0]) + 1).sync()", JTVM_HOME=home)
        sizes = [file.stat().st_size for file in (home / "kernels").glob("[0-9a-f]*")]
        database = filled(home / "schedules.db", record("a"))
        (home / "kernels" / "notes.txt").write_text("mine")

        info = jtvm.json("cache", "info")
        assert (info["kernels"], info["bytes"]) == (len(sizes), sum(sizes))
        assert str(home / "kernels") in jtvm("cache", "info")
        assert f"Removed {len(sizes)} kernel" in jtvm("cache", "clear")

    assert sizes
    assert [file.name for file in (home / "kernels").iterdir()] == ["notes.txt"]
    assert database.all_records() == [record("a")]


def test_info_shows_the_limit(jtvm, tmp_path):
    for limit, shown in (5000, 5000), (-1, None):
        with jt.flag_scope(cache_path=tmp_path, cache_size_limit=limit):
            assert jtvm.json("cache", "info")["limit"] == shown


def test_a_cache_that_is_not_private_is_named_and_left_alone(jtvm, tmp_path):
    entry = tmp_path / "kernels" / ("a" * 40)
    entry.parent.mkdir()
    entry.parent.chmod(0o777)
    entry.touch()
    with jt.flag_scope(cache_path=tmp_path):
        for action in ("info", "clear"):
            assert "other users can write to it" in jtvm.error("cache", action)
    assert entry.exists()
