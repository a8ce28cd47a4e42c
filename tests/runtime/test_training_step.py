"""A training step is one cached plan that updates in place, and never spoils a value in use."""

import gc

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn, optim
from tests.kernels import address_of, stored, watch

pytestmark = pytest.mark.usefixtures("nothing_pending")
BATCH = 8
OPTIMIZERS = {
    "sgd": lambda parameters: optim.SGD(parameters, 0.1, momentum=0.9),
    "adam": lambda parameters: optim.Adam(parameters, 0.01),
}
every_optimizer = pytest.mark.parametrize("optimizer", OPTIMIZERS)


def dense():
    return nn.Sequential(nn.Linear(12, 20), nn.Tanh(), nn.Linear(20, 5))


def convolutional():
    return nn.Sequential(
        lambda x: x.reshape(-1, 2, 3, 2),
        nn.Conv2d(2, 8, 3, padding=1),
        nn.BatchNorm(8),
        nn.ReLU(),
        nn.Dropout(0.25),
        lambda x: x.reshape(-1, 48),
        nn.Linear(48, 5),
    )


class Training:
    """Each batch is a slice of one big Var. The latest input, prediction and loss stay held."""

    def __init__(self, network=dense, optimizer="sgd"):
        jt.set_seed(0)
        rng = np.random.default_rng(0)
        self.inputs = stored(rng.normal(size=(30 * BATCH, 12)).astype("float32")).stop_grad()
        self.labels = stored(rng.integers(5, size=30 * BATCH, dtype="int32"))
        self.model = network()
        self.model.train()
        self.optimizer = OPTIMIZERS[optimizer](self.model.parameters())

    def step(self, number, label_shift=0):
        batch = slice(number * BATCH, (number + 1) * BATCH)
        self.x = self.inputs[batch]
        self.prediction = self.model(self.x)
        self.loss = nn.cross_entropy_loss(self.prediction, self.labels[batch] + label_shift)
        self.optimizer.step(self.loss)

    def warmed_up(self):
        for number in range(2):
            self.step(number)
        return self

    def values(self):
        return [var.numpy() for var in self.model.parameters()]

    def addresses(self):
        return [address_of(var) for var in self.model.parameters() if not var.is_stop_grad()]


def assert_all_equal(got, expected):
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize(("network", "optimizer"), [(dense, "sgd"), (convolutional, "adam")])
def test_nothing_compiles_from_the_third_step_on(network, optimizer):
    training = Training(network, optimizer).warmed_up()
    with watch() as activity:
        for number in range(2, 30):
            training.optimizer.lr = [0, 1e-3, 0.01 / number][number % 3]
            training.step(number)
            if number % 7 == 0:
                assert 0 < training.loss.item() < 10
    assert (activity.new_kernels, activity.planned) == ([], [])
    assert activity.runs == 28


@every_optimizer
def test_the_cached_plan_follows_the_batch_and_the_learning_rate(optimizer):
    training = Training(optimizer=optimizer)
    w, b, v, c = theirs = [torch.tensor(x).double().requires_grad_() for x in training.values()]
    peer = torch.optim.SGD(theirs, 1, 0.9) if optimizer == "sgd" else torch.optim.Adam(theirs)
    inputs, labels = torch.tensor(training.inputs.numpy()), torch.tensor(training.labels.numpy())
    for number in range(8):
        training.optimizer.lr = peer.param_groups[0]["lr"] = 0.05 / (1 + number)
        training.step(number)
        batch = slice(number * BATCH, (number + 1) * BATCH)
        prediction = (inputs[batch].double() @ w.T + b).tanh() @ v.T + c
        peer.zero_grad()
        torch.nn.functional.cross_entropy(prediction, labels[batch].long()).backward()
        peer.step()
        np.testing.assert_allclose(
            training.prediction.numpy(), prediction.detach().numpy(), 0, 1e-4
        )
    for got, want in zip(training.values(), theirs, strict=True):
        np.testing.assert_allclose(got, want.detach().numpy(), atol=1e-4)


def test_the_cached_plan_draws_a_new_dropout_mask_at_each_step():
    weight = jt.array(np.zeros(200, "float32"))
    optimizer, masks = optim.SGD([weight], 1), set()
    for _ in range(6):
        before = weight.numpy()
        mask = nn.dropout(jt.ones(200), 0.5, is_train=True)
        optimizer.step((weight * mask).sum())
        np.testing.assert_array_equal(before - weight.numpy(), mask.numpy())
        masks.add(mask.numpy().tobytes())
    assert len(masks) == 6


@pytest.mark.parametrize(("network", "optimizer"), [(dense, "sgd"), (convolutional, "adam")])
def test_parameters_are_updated_in_place_and_the_counts_stay_constant(network, optimizer):
    training = Training(network, optimizer).warmed_up()
    addresses, counts = training.addresses(), jt.liveness_info()
    assert len(set(addresses) - {0}) == len(addresses) >= 4
    gc.disable()
    try:
        for number in range(2, 7):
            before = training.values()
            training.step(number)
            assert training.addresses() == addresses
            assert not np.array_equal(training.values()[0], before[0])
            assert jt.liveness_info() == counts
            jt.graph_check()
    finally:
        gc.enable()


READERS = {
    "data": (lambda p: p.data, lambda old: old),
    "clone": (lambda p: p.clone(), lambda old: old),
    "reshape": (lambda p: p.detach().reshape(-1).sync(), lambda old: old.ravel()),
    "pending view": (lambda p: p.t(), lambda old: old.T),
    "pending sum": (lambda p: p + 1, lambda old: old + 1),
    "pending chain": (lambda p: (p * 2).broadcast([3, 20, 12])[1], lambda old: old * 2),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_step_spares_an_old_value_that_can_still_be_read(reader):
    read, expected = READERS[reader]
    training, twin = Training().warmed_up(), Training().warmed_up()
    weight = training.model.parameters()[0]
    old, address = weight.numpy(), address_of(weight)
    kept = read(weight)
    training.step(2)
    if reader in ("data", "clone", "reshape"):
        assert address_of(weight) != address
    training.step(3)
    np.testing.assert_array_equal(np.asarray(kept), expected(old))
    for number in (2, 3):
        twin.step(number)
    assert_all_equal(training.values(), twin.values())


@pytest.mark.parametrize("is_the_loss", [True, False])
@pytest.mark.parametrize("shift", [0, 1])
def test_a_later_gradient_sees_the_weights_from_before_the_step(is_the_loss, shift):
    w, x = jt.array([1.0, 2.0, 3.0]), jt.array([1.0, 1.0, 1.0])
    later = ((w + shift if shift else w) * x).sum()
    nn.SGD([w], 0.5).step(later if is_the_loss else w.sum(), retain_graph=is_the_loss)
    np.testing.assert_array_equal(jt.grad(later, x).numpy() - shift, [1, 2, 3])


def test_a_held_activation_that_was_fused_away_keeps_its_value():
    weight = jt.array(np.arange(40, dtype="float32"))
    optimizer = optim.SGD([weight], 0.5)
    for step in range(4):
        shifted, spread = weight + 1, weight.broadcast([3, 40])
        optimizer.step(shifted.sum() + spread.sum())
        np.testing.assert_array_equal(shifted.numpy(), np.arange(40) - 2 * step + 1)
        np.testing.assert_array_equal(spread.numpy(), [np.arange(40) - 2 * step] * 3)


@pytest.mark.parametrize("tuned", [1, 0])
def test_updates_that_read_other_elements_of_the_old_state(tuned):
    a, b = np.arange(49, dtype="float32").reshape(7, 7), np.eye(7, dtype="float32")[::-1]
    x, y, z = stored(a), stored(b), stored(a + 1)
    c = a + 1
    for _ in range(3):
        with jt.flag_scope(enable_tuner=tuned):
            with jt.step_scope():
                updates = [(x, x.t() + y), (y, y - x), (z, z @ stored(np.eye(7, k=1, dtype="f")))]
            jt.sync_step(updates)
        a, b, c = a.T + b, b - a, c @ np.eye(7, k=1)
        assert_all_equal([x.numpy(), y.numpy(), z.numpy()], [a, b, c])


@pytest.mark.parametrize(("network", "optimizer"), [(dense, "sgd"), (convolutional, "adam")])
def test_a_bad_label_found_at_run_time_leaves_the_model_intact(network, optimizer):
    training = Training(network, optimizer).warmed_up()
    before = {name: var.numpy() for name, var in training.model.state_dict().items()}
    with pytest.raises(IndexError, match=r"test_training_step\.py:\d+"):
        training.step(2, label_shift=1000)
    trained = [name for name in before if name.endswith(("weight", "bias"))]
    after = training.model.state_dict()
    assert_all_equal([after[name].numpy() for name in trained], [before[name] for name in trained])
    del after
    training.step(2)
    assert 0 < training.loss.item() < 10
    jt.graph_check()


@every_optimizer
def test_a_run_goes_on_after_a_bad_label_as_if_it_had_not_happened(optimizer):
    training, twin = (Training(optimizer=optimizer).warmed_up() for _ in range(2))
    with pytest.raises(IndexError):
        training.step(9, label_shift=1000)
    for number in (2, 3):
        training.step(number)
        twin.step(number)
    assert_all_equal(training.values(), twin.values())


@pytest.mark.parametrize("is_enabled", [True, False])
def test_a_step_leaves_the_garbage_collector_as_it_was(is_enabled):
    training = Training()
    (gc.enable if is_enabled else gc.disable)()
    try:
        training.warmed_up().step(2)
        assert gc.isenabled() == is_enabled
        with pytest.raises(IndexError):
            training.step(3, label_shift=5)
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
