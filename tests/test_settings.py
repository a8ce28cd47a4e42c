import threading

import pytest

import jtvm as jt


def in_another_thread(read):
    seen = []
    thread = threading.Thread(target=lambda: seen.append(read()))
    thread.start()
    thread.join()
    return seen[0]


def test_a_scope_restores_its_flags_even_after_an_error():
    with jt.flag_scope(log_v=5, log_vprefix="exe=10"):
        with pytest.raises(KeyError), jt.flag_scope(log_v=7):
            raise KeyError(jt.flags.log_v)
        assert (jt.flags.log_v, jt.flags.log_vprefix) == (5, "exe=10")
        jt.flags.log_v = 9
    assert (jt.flags.log_v, jt.flags.log_vprefix) == (0, "")


def test_a_scope_is_a_decorator_that_can_recurse():
    @jt.flag_scope(log_v=3)
    def depth(n):
        return jt.flags.log_v if n == 0 else depth(n - 1)

    assert (depth(2), jt.flags.log_v) == (3, 0)


def test_compile_options_merge():
    with jt.flag_scope(compile_options={"a": 1, "b": 1}):
        with jt.flag_scope(compile_options={"b": 2}):
            assert jt.flags.compile_options == {"a": 1, "b": 2}
        assert jt.flags.compile_options == {"a": 1, "b": 1}
    assert jt.flags.compile_options == {}


def test_a_flag_is_for_all_threads_and_a_scope_for_one():
    with jt.flag_scope(log_v=5):
        assert in_another_thread(lambda: jt.flags.log_v) == 0
    jt.flags.log_v = 6
    seen = in_another_thread(lambda: jt.flags.log_v)
    jt.flags.log_v = 0
    assert seen == 6


def test_the_environment_gives_the_start_value(run_python):
    done = run_python("import jtvm; print(jtvm.flags.lazy_execution)", lazy_execution=0)
    assert done.stdout == "0\n"


def test_a_bad_start_value_names_its_variable(run_python):
    program = """
        import traceback
        try:
            import jtvm
        except Exception:
            traceback.print_exc()
        """
    done = run_python(program, JTVM_CHECK_NAN="true")
    assert "JTVM_CHECK_NAN: the flag check_nan takes an integer, not 'true'" in done.stderr


def test_mistakes_are_refused():
    with pytest.raises(AttributeError, match="'no_such_flag' does not exist"):
        jt.flags.no_such_flag = 1
    with pytest.raises(AttributeError):
        jt.flag_scope(no_such_flag=1)
    with pytest.raises(AttributeError, match="read-only"):
        jt.flags.stat_allocator_total_alloc_call = 1
    with pytest.raises(ValueError, match="takes an integer, not 'loud'"):
        jt.flags.log_v = "loud"


@pytest.mark.parametrize("flag", ["use_cuda", "use_acl"])
def test_a_missing_device_cannot_be_chosen(flag):
    if flag == "use_cuda" and jt.has_cuda:
        pytest.skip("this machine has a GPU")
    setattr(jt.flags, flag, 0)
    with pytest.raises(RuntimeError, match=f"{flag}=1"):
        setattr(jt.flags, flag, 1)
