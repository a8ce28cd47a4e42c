"""Attention, however it is spelled, keeps its scores out of memory and gives PyTorch's values."""

import dataclasses
import math

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm.backends.cpu import kernel_cache
from jtvm.backends.cpu.host import host_target
from jtvm.runtime.collecting import collect_from_step
from jtvm.runtime.observing import observing
from jtvm.runtime.profiling import Profiler
from jtvm.schedules.cpu.loop_nest_template import LOOP_NEST
from jtvm.tuner import bench
from jtvm.tuner.subject import Subject
from tests.kernels import compiling_for, stored, watch

pytestmark = pytest.mark.usefixtures("nothing_pending", "two_threads")

# A prime: it is cut into blocks, and leaves a shorter last one.
LONG, WIDTH = 331, 8


@pytest.fixture(scope="module")
def two_threads():
    with compiling_for(dataclasses.replace(host_target(), threads=2)):
        yield


def arrays(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, dtype="float32") for shape in shapes]


def heads(tokens, batch=2, count=5):
    return arrays(*[(batch, count, tokens, WIDTH)] * 3)


def plain(lib, q, k, v):
    return (q @ k.transpose(-1, -2) / math.sqrt(WIDTH)).softmax(-1) @ v


def causal_by_position(lib, q, k, v):
    places = lib.arange(q.shape[-2])
    scores = lib.where(places[:, None] >= places[None, :], q @ k.transpose(-1, -2), -math.inf)
    return scores.softmax(-1) @ v


def heads_folded_into_the_batch(lib, q, k, v):
    scores = (q @ k.transpose(-1, -2)).reshape(-1, k.shape[-2])
    return scores.softmax(-1).reshape(*q.shape[:-1], -1) @ v


def by_meta_operators(lib, q, k, v):
    powers = ((q[..., :, None, :] * k[..., None, :, :]).sum(-1) * 0.25).exp()
    weights = powers / powers.sum(-1, keepdim=True)
    return (weights[..., None] * v[..., None, :, :]).sum(-2)


def keys_first(lib, q, k, v):
    return (k @ q.transpose(-1, -2)).softmax(-2).transpose(-1, -2) @ v


def one_head(lib, x, memory, weights):
    return plain(lib, x @ (weights[0] / 3), memory @ (weights[1] / 3), memory)


def with_bias(lib, q, k, v, bias):
    return (q @ k.transpose(-1, -2) + bias).softmax(-1) @ v


def assert_close(got, wanted):
    wanted = wanted.detach().numpy()
    np.testing.assert_allclose(got.numpy(), wanted, rtol=0, atol=2e-5 * abs(wanted).max())


def value_and_gradients(attend, data):
    inputs = list(map(stored, data))
    out = attend(jt, *inputs)
    return [x.stop_grad() for x in (out, *jt.grad((out * out).sum(), inputs))]


def check(attend, data):
    """Gives the plan."""
    results = value_and_gradients(attend, data)
    with watch() as activity:
        jt.sync(results, weak_sync=False)
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in data]
    out = attend(torch, *tensors)
    for got, wanted in zip(
        results, (out, *torch.autograd.grad((out * out).sum(), tensors)), strict=True
    ):
        assert_close(got, wanted)
    (plan,) = activity.plans
    return plan


def whole_scores(plan, size):
    return [buffer for buffer in plan.temporaries if plan.buffers[buffer].size >= size]


@pytest.mark.parametrize(
    "attend", [plain, causal_by_position, heads_folded_into_the_batch, by_meta_operators]
)
def test_no_long_score_is_ever_whole(attend):
    assert not whole_scores(check(attend, heads(LONG)), 10 * LONG * LONG)


def test_short_weights_are_kept_for_the_backward_pass_and_nothing_else():
    assert len(whole_scores(check(plain, heads(96)), 10 * 96 * 96)) == 1


@pytest.mark.parametrize(
    ("attend", "shapes"),
    [
        (keys_first, [(2, 2, 160, WIDTH)] * 3),
        (one_head, [(400, WIDTH), (LONG, WIDTH), (2, WIDTH, WIDTH)]),
        (plain, [(2, 2, 3, 100, WIDTH), (2, 2, 1, 130, WIDTH), (2, 2, 1, 130, WIDTH)]),
        (with_bias, [*[(2, 5, LONG, WIDTH)] * 3, (5, LONG, LONG)]),
    ],
    ids=["keys first", "no batch", "shared keys", "learned bias"],
)
def test_other_forms_are_swept_where_they_can_be(attend, shapes):
    assert any(step.sweep for step in check(attend, arrays(*shapes)).steps)


def test_a_wide_result_in_another_order_stays_within_its_buffer():
    def there_and_back(lib, q, k, v):
        weights = (q @ k.transpose(-1, -2)).softmax(-1).transpose(-1, -2)
        return weights @ (v @ weights).transpose(-1, -2)

    data = arrays((8, 384, WIDTH), (8, 384, WIDTH), (8, 385, 384))
    with jt.no_grad(), watch() as activity:
        out = there_and_back(jt, *map(stored, data))
        assert_close(out, there_and_back(torch, *map(torch.tensor, data)))
    (plan,) = activity.plans
    assert any(step.sweep for step in plan.steps)
    for step in plan.steps:
        for store in step.kernel.stores:
            assert store.offset.high < plan.buffers[step.buffers[store.operand]].size


def test_weights_that_the_user_holds_are_whole():
    q, k, v = heads(96)
    with jt.no_grad(), watch() as activity:
        weights = (stored(q) @ stored(k).transpose(-1, -2)).softmax(-1)
        out = weights @ stored(v)
        jt.sync([weights, out])
    wanted = (torch.tensor(q) @ torch.tensor(k).mT).softmax(-1)
    assert_close(weights, wanted)
    assert_close(out, wanted @ torch.tensor(v))
    assert all(step.sweep for step in activity.plans[0].steps)


def test_a_map_writes_each_block_of_a_held_value_in_its_place():
    q, k, _ = heads(96)
    with jt.no_grad(), jt.flag_scope(exclude_pass="fusion"), watch() as activity:
        scores = stored(q) @ stored(k).transpose(-1, -2)
        held = [scores.tanh(), scores.softmax(-1)]
        del scores
        jt.sync(held)
    wanted = torch.tensor(q) @ torch.tensor(k).mT
    assert_close(held[0], wanted.tanh())
    assert_close(held[1], wanted.softmax(-1))
    (plan,) = activity.plans
    (step,) = (x for x in plan.steps if "tanh" in str(x.kernel))
    assert step.sweep
    assert not LOOP_NEST.takes(step.kernel)


def test_the_backward_pass_draws_the_same_dropout():
    def attend(lib, q, k, v):
        return jt.nn.dropout((q @ k.transpose(-1, -2)).softmax(-1), 0.3, is_train=True) @ v

    jt.set_seed(3)
    out, _, _, dv = (x.numpy() for x in _synced(value_and_gradients(attend, heads(LONG))))
    jt.set_seed(3)
    kept = jt.nn.dropout(jt.ones((2, 5, LONG, LONG)), 0.3, is_train=True).numpy()
    q, k, v = map(torch.tensor, heads(LONG))
    weights = ((q @ k.mT).softmax(-1) * torch.tensor(kept)).numpy()
    np.testing.assert_allclose(out, weights @ v.numpy(), atol=1e-4)
    np.testing.assert_allclose(dv, weights.swapaxes(-1, -2) @ (2 * out), atol=1e-3)


def _synced(variables):
    jt.sync(variables, weak_sync=False)
    return variables


@pytest.mark.parametrize("wrap", [lambda step: step, jt.jit], ids=["plain", "jit"])
def test_a_step_may_overwrite_what_the_scores_came_from(wrap):
    data = heads(LONG)
    mine, theirs = list(map(stored, data)), [torch.tensor(x, requires_grad=True) for x in data]
    optimizer, reference = jt.optim.SGD(mine, lr=0.1), torch.optim.SGD(theirs, lr=0.1)

    @wrap
    def step():
        optimizer.step(plain(jt, *mine).sqr().sum())

    for _ in range(4):
        step()
        reference.zero_grad()
        plain(torch, *theirs).square().sum().backward()
        reference.step()
    for got, wanted in zip(mine, theirs, strict=True):
        assert_close(got, wanted)


def test_a_profile_reruns_a_sweep_and_counts_all_its_blocks():
    profiler = Profiler(traces=False, warmup=1, rerun=2)
    with observing(profiler):
        check(plain, heads(LONG))
    kernels = profiler.profile.report().kernels
    products = [times for times in kernels if times.template == "contraction"]
    # Two products forward, the first of them again, and four for the gradients.
    flops = sum(times.work.flops * times.calls for times in products)
    assert flops == pytest.approx(3 * 7 * 2 * 10 * LONG * LONG * WIDTH, rel=0.01)


def test_the_tuner_takes_a_sweep_s_kernels():
    q, k, v = (stored(x).stop_grad() for x in heads(96))
    tasks = collect_from_step(lambda: plain(jt, q, k, v))
    assert [task.use.turns for task in tasks] == [10] * 3
    for task in tasks:
        subject = Subject(task.use)
        other = subject.choice(
            {"lanes": 4} if "lanes" in subject.space.candidates else {"parts": 2}
        )
        built = [bench.Built(c, kernel_cache.build(c.schedule)) for c in (subject.default, other)]
        assert bench.check(task.use, *built)[0] is None


def test_too_few_slices_for_the_threads_are_not_swept():
    with compiling_for(dataclasses.replace(host_target(), threads=64)), jt.no_grad():
        assert "sweep" not in jt.explain(plain(jt, *map(stored, heads(96))))
        assert "sweep" in jt.explain(plain(jt, *map(stored, heads(96, batch=16, count=4))))


def test_a_layer_is_not_swept():
    x, first, second = map(stored, arrays((1024, WIDTH), (WIDTH, 512), (512, WIDTH)))
    with jt.no_grad():
        assert "sweep" not in jt.explain(jt.nn.relu(x @ first) @ second)


def test_the_pass_is_turned_off():
    with jt.flag_scope(exclude_pass="sweeps"):
        assert not any(step.sweep for step in check(plain, heads(96)).steps)
