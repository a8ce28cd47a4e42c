import re

import pytest

import jtvm as jt
from jtvm.var import node_of

VAR = re.compile(r"Var\(\d+:\d+:\d+:\d+:i\d+:o\d+:s[01]:n[01]:g[01],\w+,[\w.]*,[0-9a-f]+\)\[.*\]")
OP = re.compile(r"Op\(\d+:\d+:\d+:\d+:i\d+:o1:s[01]:g[01],[\w.]+->[\w.]+\)")


def address(var):
    return re.search(r",([0-9a-f]+)\)", var.debug_msg())[1]


def test_dump_lists_vars_and_operators_with_their_edges():
    a, b = jt.array([1.0, 2.0]).name("left"), jt.array([3.0, 4.0]).name("right")
    product = (a * b).name("product")
    total = product.sum().name("total")
    dump = jt.dump_all_graphs()
    assert all(VAR.fullmatch(line) or OP.fullmatch(line) for line in dump.nodes_info)
    labels = [re.search(r",([\w.]+)->", line)[1] for line in dump.nodes_info[-8::2]]
    assert labels == ["array", "array", "binary.multiply", "reduce.add"]
    multiply = len(dump.nodes_info) - 4
    assert dump.nodes_info[multiply].endswith("binary.multiply->product)")
    assert [dump.nodes_info[n] for n in dump.inputs[multiply]] == [a.debug_msg(), b.debug_msg()]
    assert [dump.nodes_info[n] for n in dump.outputs[multiply]] == [product.debug_msg()]
    assert dump.hold_vars[-1] == total.debug_msg()
    assert len(dump.hold_vars) == jt.core.number_of_hold_vars()
    assert len(dump.nodes_info) == jt.core.number_of_lived_vars() + jt.core.number_of_lived_ops()


def test_a_vars_line_shows_its_state():
    x = jt.array([1.0, 2.0]).name("x")
    y = (x * x).name("y")
    assert ":o1:s1:n1:g1,float32,x," in x.debug_msg()
    assert y.debug_msg().endswith(":i1:o0:s0:n0:g1,float32,y,0)[2,]")
    y.stop_grad().sync()
    assert ":i0:o0:s1:n0:g0," in y.debug_msg()
    assert int(address(y), 16) == y.data.ctypes.data


def test_a_fused_var_is_not_stored_unless_it_stops_fusion():
    x = jt.array([1.0, 2.0])
    fused, boundary = x + 1, (x + 2).stop_fuse()
    (fused * boundary).sync()
    assert (":s0:" in fused.debug_msg(), address(fused)) == (True, "0")
    assert ":s1:" in boundary.debug_msg()
    assert fused.tolist() == [2, 3]


def test_reductions_of_one_broadcast_leave_it_unstored():
    spread = jt.array([1.0, 2.0]).broadcast([5, 2])
    jt.sync([spread.sum(), spread.min(), spread.max()])
    assert ":s0:" in spread.debug_msg()


def test_a_computed_reshape_has_the_address_of_its_input():
    x = (jt.array([1.0, 2.0]) + 1).sync()
    assert address(x.reshape(2, 1).sync()) == address(x)


def test_graph_check_finds_a_wrong_count():
    x = jt.array([1.0, 2.0])
    y = (x * x).sync()
    jt.graph_check()
    node_of(y).tape.live_parents += 1
    with pytest.raises(RuntimeError, match="counts 3 live parents, and has 2"):
        jt.graph_check()
    node_of(y).tape.live_parents -= 1


def test_memory_info_is_logged():
    jt.gc()
    with jt.log_capture_scope(log_silent=1) as logs:
        jt.display_memory_info()
    assert re.search(r"hold_vars: \d+.*memory pool: [\d.]+ MiB", logs[0]["msg"])


def test_find_vars_gives_the_held_vars_by_a_part_of_their_name():
    a, b, gone = (jt.ones(2).name(name) for name in ("sought.a", "b.sought", "sought.c"))
    del gone
    assert list(map(id, jt.find_vars("sought"))) == [id(a), id(b)]
