"""When gradients are gathered and applied, and what a step leaves behind."""

import gc

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn

OPTIMIZERS = [
    pytest.param(lambda params: nn.SGD(params, 0.1, momentum=0.9), id="SGD"),
    pytest.param(lambda params: nn.Adam(params, 0.1), id="Adam"),
]


def weights():
    return jt.array([1.0, 2.0])


def test_backward_accumulates_and_step_applies():
    p = weights()
    optimizer = nn.SGD([p], 0.5)
    optimizer.backward(p * p)
    optimizer.backward(p * 3)
    assert p.numpy().tolist() == [1, 2]
    assert p.opt_grad(optimizer).numpy().tolist() == [5, 7]
    optimizer.step(p * 1)
    assert p.numpy().tolist() == [-2, -2]
    assert optimizer.param_groups[0]["grads"][0].numpy().tolist() == [6, 8]
    optimizer.step(p * 2)
    assert nn.opt_grad(p, optimizer).numpy().tolist() == [2, 2]
    assert optimizer.n_step == 2


def test_gradients_can_be_edited_before_the_step():
    p = weights()
    optimizer = nn.Optimizer([p], 1)
    optimizer.backward(p * p)
    gradient = p.opt_grad(optimizer)
    gradient.update(gradient * 0.25)
    optimizer.step()
    assert p.numpy().tolist() == [0.5, 1]


def test_parameters_with_the_same_gradient_keep_their_own():
    a, b = weights(), weights()
    optimizer = nn.SGD([a, b], 1)
    optimizer.backward((a + b) * 2)
    optimizer.backward(a * 1)
    optimizer.step()
    assert (a.numpy().tolist(), b.numpy().tolist()) == ([-2, -1], [-1, 0])


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_a_step_with_no_new_gradient_changes_nothing(make):
    p = weights()
    optimizer = make([p])
    optimizer.step(p * p)
    before = p.numpy()
    optimizer.step()
    optimizer.backward(p * p)
    optimizer.zero_grad()
    optimizer.step()
    np.testing.assert_array_equal(p.numpy(), before)
    assert optimizer.n_step == 1


def test_adam_counts_steps_and_not_backward_calls():
    once, twice = weights(), weights()
    whole, halves = nn.Adam([once], 0.1), nn.Adam([twice], 0.1)
    for _ in range(3):
        whole.step(once * once * 2)
        halves.backward(twice * twice)
        halves.step(twice * twice)
    np.testing.assert_allclose(twice.numpy(), once.numpy(), rtol=1e-6)


def test_stopped_parameters_are_skipped_and_all_stopped_is_a_warning():
    live, frozen = weights(), weights().stop_grad()
    optimizer = nn.SGD([frozen, live], 1, weight_decay=0.5)
    optimizer.step(live * frozen)
    live.stop_grad()
    with pytest.warns(UserWarning, match="nothing to train"):
        optimizer.step(live * frozen)
    assert (live.numpy().tolist(), frozen.numpy().tolist()) == ([-0.5, -1], [1, 2])
    assert frozen.opt_grad(optimizer).numpy().tolist() == [0, 0]


def test_an_unreached_parameter_rests_and_is_reported_once():
    used, spare = weights(), weights().name("spare")
    optimizer = nn.SGD([used, spare], 0.5, momentum=0.9)
    optimizer.step(used + spare)
    with jt.log_capture_scope(log_silent=1) as logs:
        for _ in range(3):
            optimizer.step(used * used)
    assert ["spare" in entry["msg"] for entry in logs if entry["level"] == "w"] == [True]
    assert spare.numpy().tolist() == [0.5, 1.5]
    assert spare.opt_grad(optimizer).numpy().tolist() == [0, 0]


def test_history_is_dropped_unless_retained():
    p = weights()
    optimizer, loss = nn.SGD([p], 0.1), p * p * p
    optimizer.backward(loss, retain_graph=True)
    optimizer.backward(loss)
    assert p.opt_grad(optimizer).numpy().tolist() == [6, 24]
    with pytest.raises(RuntimeError, match="retain_graph"):
        optimizer.backward(loss)


@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("make", OPTIMIZERS)
def test_a_failed_step_leaves_no_trace(make, accumulate):
    def train(fail):
        logits = jt.array([[1.0, 2.0, 3.0]])
        optimizer = make([logits])
        optimizer.step(nn.cross_entropy_loss(logits, [0]))
        if accumulate:
            optimizer.backward(nn.cross_entropy_loss(logits, [2]))
        if fail:
            with pytest.raises(IndexError):
                optimizer.step(nn.cross_entropy_loss(logits, [3]))
            logits.opt_grad(optimizer).sync()
        optimizer.step(nn.cross_entropy_loss(logits, [1]))
        return logits.numpy().tolist(), optimizer.n_step

    assert train(fail=True) == train(fail=False)


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_a_loop_keeps_its_counts_and_its_old_predictions(make):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm(4), nn.Dropout(0.5)).train()
    optimizer, x = make(model.parameters()), jt.array(np.arange(15.0).reshape(5, 3))
    gc.collect()  # What other tests left must not change the counts midway.
    counts = []
    for step in range(5):
        optimizer.lr = 0.1 / (step + 1)
        hidden = model[0](x)
        expected = x.numpy() @ model[0].weight.numpy().T + model[0].bias.numpy()
        optimizer.step(nn.mse_loss(model[1:](hidden), 1.0))
        np.testing.assert_allclose(hidden.numpy(), expected, atol=1e-5)
        counts.append(jt.liveness_info())
    assert counts[2] == counts[3] == counts[4]


@pytest.mark.parametrize("as_arrays", [False, True])
@pytest.mark.parametrize("make", OPTIMIZERS)
def test_a_loaded_state_continues_the_run(make, as_arrays):
    p = weights()
    optimizer = make([p])
    optimizer.lr = 0.03
    for _ in range(2):
        optimizer.step(p * p)
    state = optimizer.state_dict()
    assert (state["defaults"]["lr"], state["defaults"]["n_step"]) == (0.03, 2)
    if as_arrays:
        (group,) = state["defaults"]["param_groups"]
        group["values"] = [var.numpy() for var in group["values"]]
    twin = jt.array(p.numpy())
    resumed = make([twin])
    resumed.load_state_dict(state)
    for _ in range(2):
        optimizer.step(p * p)
        resumed.step(twin * twin)
    np.testing.assert_array_equal(twin.numpy(), p.numpy())
    assert resumed.n_step == 4


def test_a_state_that_does_not_fit_is_refused_whole():
    state = nn.Adam([jt.ones((3,))], 0.5).state_dict()
    optimizer = nn.Adam([weights()])
    with pytest.raises(ValueError, match=r"shape \[3\] for a parameter of shape \[2\]"):
        optimizer.load_state_dict(state)
    assert optimizer.lr == 1e-3


@pytest.mark.parametrize(
    ("saved", "loading", "words"),
    [
        (nn.SGD, nn.Adam, "another kind of optimizer: it has dampening.* lacks betas"),
        (nn.Adam, nn.RMSprop, "another kind"),
        (nn.RMSprop, nn.SGD, "another kind"),
        (nn.Adan, nn.Adam, "betas are two numbers"),
        (nn.Adam, nn.Adan, "betas are three numbers"),
    ],
)
def test_the_state_of_another_kind_is_refused_whole(saved, loading, words):
    optimizer = loading([weights()], 0.1)
    before = repr(optimizer.defaults)
    with pytest.raises(ValueError, match=words):
        optimizer.load_state_dict(saved([weights()], 0.5).state_dict())
    with pytest.raises(ValueError, match="PyTorch optimizer"):
        optimizer.load_state_dict({"state": {}, "param_groups": []})
    assert repr(optimizer.defaults) == before


def test_a_state_with_fewer_settings_loads_and_can_be_loaded_again():
    state = nn.RMSprop([{"params": [weights()], "own": [jt.zeros(2)]}], 0.5).state_dict()
    del state["defaults"]["centered"]
    optimizer = nn.RMSprop([weights()], 0.1)
    for _ in range(2):
        optimizer.load_state_dict(state)
        (own,) = optimizer.param_groups[0]["own"]
        assert (optimizer.lr, own.tolist()) == (0.5, [0, 0])
        own.update(own + 1)


def test_a_generator_duplicates_and_a_later_group():
    a, b = weights(), weights()
    optimizer = nn.SGD((p for p in (a, a)), 1)
    optimizer.add_param_group({"params": [b], "lr": 0.5})
    optimizer.step(a + b)
    assert (a.numpy().tolist(), b.numpy().tolist()) == ([0, 1], [0.5, 1.5])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: nn.SGD([], 0.1), ValueError, "empty"),
        (lambda p: nn.SGD(p, 0.1), TypeError, "list of parameters"),
        (lambda p: nn.SGD([p.numpy()], 0.1), TypeError, "not a ndarray"),
        (lambda p: nn.SGD([p], -1), ValueError, "lr.*not -1"),
        (lambda p: nn.SGD([{"lr": 1}], 1), ValueError, '"params"'),
        (lambda p: nn.SGD([{"params": [p]}, {"params": [p]}], 1), ValueError, "two groups"),
        (lambda p: nn.Adam([p], 0.1, betas=(0.9, 1)), ValueError, "less than 1"),
        (lambda p: nn.SGD([p], 1).step(1.5), TypeError, "loss"),
        (lambda p: weights().opt_grad(nn.SGD([p], 1)), RuntimeError, "no parameter of this SGD"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(weights())


def test_a_subclass_writes_its_step_between_pre_step_and_post_step():
    class Halving(nn.Optimizer):
        def step(self, loss=None):
            self.pre_step(loss)
            for group in self.param_groups:
                for p, g in zip(group["params"], group["grads"], strict=True):
                    p.update(p - g * self.lr / self.n_step)
            self.post_step()

    w = weights()
    optimizer = Halving([w], 0.5)
    optimizer.step(w.sum())
    optimizer.backward(w.sum())
    optimizer.step(w.sum())
    optimizer.step()
    assert (w.tolist(), optimizer.n_step) == ([0, 1], 2)


def test_running_statistics_skip_a_batch_that_cannot_be_computed():
    model = nn.Sequential(nn.Embedding(3, 4), nn.BatchNorm(4))
    optimizer = nn.SGD(model.parameters(), 0.0)
    tokens = jt.array([0, 1, 0, 9])
    model(tokens[:2])
    with pytest.raises(IndexError):
        optimizer.step(model(tokens[2:]).sqr().mean())
    batch_mean = model[0].weight.numpy()[:2].mean(0)
    np.testing.assert_allclose(model[1].running_mean.numpy(), 0.1 * batch_mean, atol=1e-6)
    optimizer.step(model(tokens[:2]).sqr().mean())
    np.testing.assert_allclose(model[1].running_mean.numpy(), 0.19 * batch_mean, atol=1e-6)
    assert model[1].running_mean.is_stop_grad()
