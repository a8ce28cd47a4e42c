import jtvm as jt
from tests.tuner.sample_records import filled, record


def test_info_counts_the_kernels_and_clear_removes_only_them(jtvm, tmp_path, run_python):
    home = tmp_path / "home"
    with jt.flag_scope(cache_path=home):
        assert jtvm.json("cache", "info")["kernels"] == 0
        run_python("import jtvm as jt; (jt.array([1.0, 2.0]) + 1).sync()", JTVM_HOME=home)
        sizes = [file.stat().st_size for file in (home / "kernels").iterdir()]
        database = filled(home / "schedules.db", record("a"))
        (home / "kernels" / "notes.txt").write_text("mine")

        info = jtvm.json("cache", "info")
        assert (info["kernels"], info["bytes"]) == (len(sizes), sum(sizes))
        assert str(home / "kernels") in jtvm("cache", "info")
        assert f"Removed {len(sizes)} kernel" in jtvm("cache", "clear")

    assert sizes
    assert [file.name for file in (home / "kernels").iterdir()] == ["notes.txt"]
    assert database.all_records() == [record("a")]
