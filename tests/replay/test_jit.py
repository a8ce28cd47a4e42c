"""A jitted function against the plain one, on twin models that see the same data."""

import dataclasses
import gc
import itertools
import types

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from jtvm.errors import GradientError, JitError
from jtvm.testing import find_log_with_re

pytestmark = pytest.mark.usefixtures("nothing_pending")

# An iterator's state is hidden from `jit`, so counting with one does not change what it sees.
_ticks = itertools.count()


class Calls:
    """How often bodies that call `next(_ticks)` ran inside the block."""

    def __enter__(self):
        self._first = next(_ticks)
        return self

    def __exit__(self, *exception):
        self.count = next(_ticks) - self._first - 1


class Net(nn.Module):
    def __init__(self):
        self.first, self.norm = nn.Linear(5, 7), nn.BatchNorm(7)
        self.drop, self.last = nn.Dropout(0.3), nn.Linear(7, 3)
        self.gain = 1.0

    def execute(self, x):
        return self.last(self.drop(nn.relu(self.norm(self.first(x))))) * self.gain


class Halving(nn.Optimizer):
    def __init__(self, params):
        super().__init__(params, 0.1)
        self.share = 0.5

    def step(self, loss):
        self.pre_step(loss)
        group = self.param_groups[0]
        for p, g in zip(group["params"], group["grads"], strict=True):
            if not p.is_stop_grad():
                p.update(p - g * (self.lr * self.share))
        self.post_step()


OPTIMIZERS = {
    "plain": lambda params: nn.SGD(params, 0.1),
    "momentum": lambda params: nn.SGD(params, 0.1, momentum=0.9, weight_decay=0.01),
    "adam": lambda params: nn.Adam(params, 0.01),
    "own": Halving,
}


def batch(number, size=6):
    rng = np.random.default_rng(number)
    return jt.array(rng.normal(size=(size, 5))), jt.array(rng.integers(3, size=size))


def train(wrap, between=None, optimizer="momentum", steps=12):
    """All that training leaves, and how often the body ran. `between` may return Vars to keep."""
    jt.set_seed(3)
    model = Net().train()
    opt = OPTIMIZERS[optimizer](model.parameters())

    @wrap
    def step(x, labels):
        next(_ticks)
        loss = nn.cross_entropy_loss(model(x), labels)
        opt.step(loss)
        return loss

    kept = []
    with Calls() as calls:
        for n in range(steps):
            kept.append(step(*batch(n)))
            kept += (between and between(n, model, opt)) or []
    group = opt.param_groups[0]
    kept += [*model.parameters(), *group["grads"], *group.get("values", []), jt.random(2)]
    return [np.array(value) for value in (*kept, opt.n_step)], calls.count


def assert_like_plain(between=None, most_calls=3, **settings):
    expected, _ = train(lambda function: function, between, **settings)
    found, calls = train(jt.jit, between, **settings)
    for value, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(value, wanted, rtol=2e-5, atol=2e-6)
    assert calls <= most_calls


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_replay_trains_as_the_plain_function_does(optimizer):
    assert_like_plain(optimizer=optimizer)


@pytest.mark.parametrize("optimizer", ["momentum", "adam"])
def test_a_learning_rate_schedule_is_replayed(optimizer):
    def decay(n, model, opt):
        opt.lr *= 0.7

    assert_like_plain(decay, optimizer=optimizer)


def test_a_groups_learning_rate_is_honoured():
    def decay(n, model, opt):
        opt.param_groups[0]["lr"] = 0.1 / (n + 2)

    assert_like_plain(decay)


KEEPERS = {
    "clone": lambda model, opt: model.first.weight.clone(),
    "expression": lambda model, opt: model.first.weight.detach().transpose(),
    "gradient": lambda model, opt: model.last.bias.opt_grad(opt),
    "statistic": lambda model, opt: model.norm.running_mean.detach(),
    "view": lambda model, opt: model.last.bias.data,
    "velocity": lambda model, opt: opt.param_groups[0]["values"][0].clone(),
}


@pytest.mark.parametrize("keep", KEEPERS.values(), ids=KEEPERS)
def test_what_was_taken_from_the_state_keeps_its_value(keep):
    assert_like_plain(lambda n, model, opt: [keep(model, opt)] * (n > 4))


def test_a_moving_average_outside_keeps_its_value():
    averages = {}

    def average(n, model, opt):
        weight = model.first.weight.detach()
        averages[model] = 0.9 * averages[model] + 0.1 * weight if n else weight
        return [averages[model]] * (n == 11)

    assert_like_plain(average, most_calls=4)


def _replace(model, opt):
    model.last.bias = opt.param_groups[0]["params"][-1] = jt.array([1.0, 2.0, 3.0])


def _write(model, opt):
    model.last.bias.data[:] = 2


CHANGES = {
    "number": lambda model, opt: setattr(model, "gain", 2.0),
    "layer's number": lambda model, opt: setattr(model.drop, "p", 0.6),
    "momentum": lambda model, opt: setattr(opt, "momentum", 0.5),
    "mode": lambda model, opt: model.norm.eval(),
    "frozen": lambda model, opt: setattr(model.first.weight, "requires_grad", False),
    "loaded": lambda model, opt: model.load_state_dict(
        model.state_dict() | {"last.bias": np.ones(3, "float32")}
    ),
    "replaced": _replace,
    "written": _write,
    "layer": lambda model, opt: setattr(model, "drop", nn.Identity()),
    "seed": lambda model, opt: jt.set_seed(9),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_is_noticed(change):
    def between(n, model, opt):
        if n == 5:
            change(model, opt)

    assert_like_plain(between, most_calls=6)


@pytest.mark.parametrize("name", ["share", "lr"])
def test_a_number_on_the_users_optimizer_is_noticed(name):
    def between(n, model, opt):
        if n == 5:
            setattr(opt, name, 0.03)

    assert_like_plain(between, most_calls=6, optimizer="own")


def test_the_steady_state_makes_no_copies_and_no_garbage():
    model = Net().train()
    opt = nn.Adam(model.parameters(), 0.01)
    step = jt.jit(lambda x, labels: opt.step(nn.cross_entropy_loss(model(x), labels)))
    seen = set()
    for n in range(10):
        step(*batch(n))
        state = [model.first.weight, *opt.param_groups[0]["grads"][:2]]
        seen.add((n > 3, *(var.debug_msg() for var in state), jt.number_of_lived_vars()))
        del state
    assert len([entry for entry in seen if entry[0]]) == 1


def test_shapes_dtypes_and_python_arguments_choose_the_recording():
    @jt.jit
    def scaled(x, factor, *, shift=0):
        next(_ticks)
        return {"y": x * factor + shift, "size": x.shape[0]}

    cases = [(3, "float32", 2, 0), (4, "float32", 2, 0), (3, "int32", 2, 0), (3, "int32", 2.5, 1)]
    with Calls() as calls:
        for n, (size, dtype, factor, shift) in enumerate(cases * 5):
            data = np.arange(n, n + size).astype(dtype)
            result = scaled(jt.array(data) if n % 3 else data, factor, shift=shift)
            np.testing.assert_array_equal(result["y"].numpy(), data * factor + shift)
            assert result["size"] == size
    assert calls.count == 2 * len(cases)


def test_arguments_that_are_one_var_are_told_from_two():
    @jt.jit
    def difference(a, b):
        a += 1
        return a - b

    for n in range(12):
        a = jt.array([1.0, 2.0])
        b = (a, a.clone(), jt.array([5.0, 5.0]))[n % 3]
        expected = ([0, 0], [1, 1], [-3, -2])[n % 3]
        assert difference(a, b).tolist() == expected
        assert a.tolist() == [2, 3]


SCALE = 2.0
SETTINGS = types.SimpleNamespace(shift=1.0, unused=0)
TABLE = np.zeros(2, "float32")


def _uses_globals(x):
    next(_ticks)
    return x * SCALE + SETTINGS.shift + jt.array(TABLE)


def test_globals_and_small_arrays_are_watched(monkeypatch):
    function, x = jt.jit(lambda x: _uses_globals(x) + 0), jt.array([1.0, 2.0])
    monkeypatch.setitem(globals(), "TABLE", TABLE.copy())
    changes = {
        4: lambda: monkeypatch.setitem(globals(), "SCALE", 3.0),
        8: lambda: monkeypatch.setattr(SETTINGS, "shift", 7.0),
        12: lambda: TABLE.fill(5),
    }
    with Calls() as calls:
        for n in range(16):
            changes.get(n, lambda: None)()
            SETTINGS.unused = n
            expected = x.numpy() * SCALE + SETTINGS.shift + TABLE
            np.testing.assert_array_equal(function(x).numpy(), expected)
    assert calls.count == 8


@dataclasses.dataclass
class Output:
    total: jt.Var
    before: jt.Var


class Carrier:
    def __init__(self):
        self.state = (jt.zeros(2), jt.zeros(2))
        self.total = jt.zeros(2)
        self.is_odd = False

    @jt.jit
    @jt.no_grad()
    def advance(self, x):
        next(_ticks)
        before, self.total = self.total, self.total + x
        self.state, self.is_odd = (self.state[1], x * 2), not self.is_odd
        return Output(self.total, before)


def test_a_method_carries_state_in_attributes():
    carrier = Carrier()
    with Calls() as calls:
        outputs = [carrier.advance(jt.array([n, 1.0])) for n in range(15)]
    assert calls.count <= 7
    for n, output in enumerate(outputs):
        assert output.total.tolist() == [n * (n + 1) / 2, n + 1]
        assert output.before.tolist() == [n * (n - 1) / 2, n]
    assert [var.tolist() for var in carrier.state] == [[26, 2], [28, 2]]
    assert carrier.is_odd


def test_gradients_accumulate_across_two_jitted_functions():
    def run(wrap):
        jt.set_seed(1)
        model = nn.Linear(5, 3)
        opt = nn.SGD(model.parameters(), 0.1, momentum=0.5)
        gather = wrap(lambda x, labels: opt.backward(nn.cross_entropy_loss(model(x), labels)))
        apply = wrap(opt.step)
        for n in range(18):
            gather(*batch(n))
            if n % 3 == 2:
                apply()
        return model.weight.numpy(), opt.n_step

    (found, steps), (expected, _) = run(jt.jit), run(lambda function: function)
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert steps == 6


def test_random_numbers_are_drawn_anew_around_syncs():
    def draw():
        first = jt.random(3).sync()
        return first + jt.randn(3)

    def run(function):
        jt.set_seed(5)
        return [(function().tolist(), jt.random(1).item()) for _ in range(6)]

    assert run(jt.jit(draw)) == run(draw)


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.sum().item(),
        lambda x: 1 if x.sum() > 0 else 2,
        lambda x: x.numpy(),
        lambda x: x.data,
        lambda x: x[x > 0],
        lambda x: jt.fetch(x, print),
    ],
)
def test_reading_a_value_names_the_line(read):
    with pytest.raises(JitError, match=rf"test_jit\.py:{read.__code__.co_firstlineno} reads"):
        jt.jit(read)(jt.array([1.0, 2.0]))
    assert jt.array([4.0]).item() == 4


def test_a_bad_label_in_a_replay_raises_and_changes_nothing():
    model = nn.Linear(5, 3)
    opt = nn.SGD(model.parameters(), 0.1)
    step = jt.jit(lambda x, labels: opt.step(nn.cross_entropy_loss(model(x), labels)))
    for n in range(5):
        step(*batch(n))
    before = model.weight.numpy()
    with pytest.raises(IndexError, match="index 7 is out of range"):
        step(batch(0)[0], jt.array([0, 1, 7, 0, 0, 0]))
    np.testing.assert_array_equal(model.weight.numpy(), before)
    assert opt.n_step == 5


def _counting():
    counter = types.SimpleNamespace(steps=0)

    def function(x):
        counter.steps += 1
        return x * counter.steps

    return function


def _appending():
    seen = []
    return lambda x: seen.append(x + 0) or x * len(seen)


def _iterating():
    numbers = iter(range(1, 100))
    return lambda x: x * next(numbers)


def _drawing():
    rng, numbers = np.random.default_rng(0), iter(range(1, 100))
    return lambda x: x * next(numbers) if rng.random() < 2 else x


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (_counting, "steps changes at each call"),
        (_appending, "the length of a container"),
        (_iterating, "something else at each call"),
        (_drawing, "random numbers"),
    ],
)
def test_what_cannot_be_replayed_stays_right_and_warns_once(make, reason):
    function, x = jt.jit(make()), jt.array([1.0])
    with jt.log_capture_scope(log_silent=1) as logs:
        assert [function(x).item() for _ in range(30)] == list(range(1, 31))
    assert len(find_log_with_re(logs, f"is not replayed: .*{reason}")) == 1


def test_a_var_out_of_sight_is_not_frozen():
    hidden = jt.array([1.0])
    source = itertools.repeat(hidden)
    function = jt.jit(lambda x: x + next(source))
    for n in range(6):
        hidden.assign(jt.array([float(n)]))
        assert function(jt.array([1.0])).item() == n + 1


def test_differentiating_a_replayed_result_is_an_error_unless_it_is_frozen():
    model, head = nn.Linear(5, 3), nn.Linear(3, 1)
    forward, x = jt.jit(model), batch(0)[0]
    for _ in range(4):
        features = forward(x)
    np.testing.assert_allclose(features.numpy(), model(x).numpy(), rtol=1e-6)
    assert jt.grad(head(features).sum(), head.bias).tolist() == [6]
    with pytest.raises(GradientError, match="jit"):
        jt.grad(features.sum(), model.weight)


def test_a_gradient_flows_into_an_arguments_history():
    weight = jt.array([2.0])
    slope = jt.jit(lambda x: jt.grad((x + weight).sum(), weight))
    other = jt.array([1.0])
    for n in range(8):
        assert slope(other + 1).item() == 1
        assert slope(weight + 1).item() == 2, n


def test_a_jitted_function_is_freed_with_what_it_holds():
    before = jt.number_of_hold_vars()
    train(jt.jit)
    gc.collect()
    assert jt.number_of_hold_vars() == before


def test_an_observer_may_come_and_go_during_a_recording():
    weights = jt.array([1.0, 2.0])

    @jt.jit
    def slope(x):
        with jt.flag_scope(check_graph=1):
            doubled = (x * 2).sync()
        return jt.grad((doubled * weights).sum(), weights)

    for n in range(4):
        np.testing.assert_array_equal(slope(jt.array([n, 3.0])).numpy(), [2 * n, 6])
