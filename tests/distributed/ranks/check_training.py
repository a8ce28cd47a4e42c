"""Data-parallel training against the same script in one process, on the same global batches."""

import itertools

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from jtvm.dataset import Dataset, RandomSampler
from jtvm.errors import CollectiveError, IndexingError

RANK, SIZE = jt.rank, jt.world_size
IMAGES = np.random.default_rng(0).normal(2, 1, (33, 3, 4, 4)).astype("float32")


class Pictures(Dataset):
    """Batches of 8 leave one sample for the last, so all ranks but one get none."""

    def __init__(self, count=33, **settings):
        super().__init__(batch_size=8)
        self.set_attrs(total_len=count, **settings)

    def __getitem__(self, index):
        return IMAGES[index], index % 3, {"name": f"sample {index}", "index": index}


def of_all_ranks(array):
    return jt.array64(np.asarray(array)[None]).mpi_all_gather().numpy()


def network():
    features = nn.Conv2d(3, 8, 1, bias=False), nn.BatchNorm(8), nn.Tanh()
    return nn.Sequential(*features, lambda x: x.view(len(x), -1), nn.Linear(128, 3))


def linear():
    return nn.Sequential(nn.Flatten(), nn.Linear(48, 3))


def train(build, batches, wrapper=lambda step: step, apply=nn.SGD.step):
    jt.set_global_seed(1)
    model = build()
    optimizer = nn.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=0.01)

    @wrapper
    def step(x, y):
        loss = nn.cross_entropy_loss(model(x), y)
        apply(optimizer, loss)
        return loss

    losses = [jt.mpi.batch_mean(step(x, y), len(y)).item() for x, y, _ in batches()]
    return [np.array(losses), *(var.numpy() for var in model.parameters())]


def check_against_one_process(*arguments, **keywords):
    with jt.single_process_scope():
        alone = train(*arguments)
    together = train(*arguments, **keywords)
    for got, want in zip(together, alone, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, equal_nan=False)
    weights = of_all_ranks(np.concatenate([each.ravel() for each in together]))
    assert (weights == weights[0]).all()


def epochs(count, dataset):
    return lambda: itertools.chain.from_iterable([dataset()] * count)


def test_batch_norm_and_empty_shards():
    check_against_one_process(network, epochs(2, lambda: Pictures(shuffle=True)))


def test_a_gradient_penalty_through_batch_norm():
    def penalty_gradient(rows):
        x = jt.array(IMAGES[rows, :, 0, 0])
        y = nn.batch_norm(x, None, None, training=True)
        slope = jt.grad((y * jt.array(IMAGES[rows, :, 1, 1])).tanh(), x)
        return jt.grad(slope.sqr(), x).numpy()

    own = np.array_split(np.arange(7), SIZE)[RANK]
    with jt.single_process_scope():
        want = penalty_gradient(np.arange(7))[own]
    np.testing.assert_allclose(penalty_gradient(own), want, rtol=1e-3, atol=1e-5)


def test_jit_replays_even_and_uneven_steps():
    bodies = itertools.count()

    def counted(step):
        return jt.jit(lambda x, y: (next(bodies), step(x, y))[1])

    check_against_one_process(network, epochs(4, Pictures), wrapper=counted)
    assert next(bodies) < 10


@pytest.mark.parametrize("wrapper", [lambda step: step, jt.jit])
def test_a_batch_keeps_its_weight_when_it_is_used_later(wrapper):
    check_against_one_process(linear, lambda: list(Pictures(15)) * 5, wrapper=wrapper)


def test_accumulation_and_clipping_see_the_averages():
    def apply(optimizer, loss):
        optimizer.backward(loss, retain_graph=True)
        optimizer.backward(loss)
        optimizer.clip_grad_norm(0.5)
        optimizer.step()

    check_against_one_process(linear, lambda: Pictures(15), lambda step: step, apply)


@pytest.fixture
def in_numpy(monkeypatch):
    from tests.distributed.uncompiled import compute_in_numpy

    compute_in_numpy(monkeypatch)


@pytest.mark.parametrize(("count", "is_combined"), [(7, False), (1, False), (7, True)])
def test_a_mean_over_labels_is_that_of_all_ranks(count, is_combined, in_numpy):
    """On four ranks, one has only labels that are ignored."""
    labels, scores = np.array([0, 1, 2, 2, 1, 1, 0], "int32"), IMAGES[:, :, 0, 0]

    def trained(rows):
        shift, weight, y = jt.zeros(3), jt.array([1.0, 5, 2]), jt.array(labels[rows])
        loss = nn.cross_entropy_loss(jt.array(scores[rows]) + shift, y, weight, ignore_index=2)
        of_all = jt.mpi.batch_mean(loss, weight[y] * (y != 2))
        optimizer = nn.SGD([shift] if is_combined else [shift, weight], 1)
        jt.mpi.set_sample_count(len(rows))
        optimizer.step(of_all if is_combined else loss)
        jt.mpi.set_sample_count(None)
        return [of_all.item(), *shift.tolist(), *weight.tolist()]

    with jt.single_process_scope():
        want = trained(np.arange(count))
    assert trained(np.array_split(np.arange(count), SIZE)[RANK]) == pytest.approx(want, abs=1e-5)


def test_ranks_may_add_up_different_numbers_of_such_means(in_numpy):
    logs = jt.zeros((1, 2))
    loss = sum(nn.nll_loss(logs, jt.array([0])) for _ in range(RANK + 1))
    with pytest.warns(UserWarning, match="different numbers of means"):
        nn.SGD([logs], 1).step(loss)
    assert logs.tolist() == [[(SIZE + 1) / 2, 0]]


def test_a_replay_divides_by_the_labels_of_its_own_batch():
    logs, bodies = jt.zeros((1, 2)), itertools.count()
    optimizer = nn.SGD([logs], 1)

    @jt.jit
    def step(y):
        next(bodies)
        optimizer.step(nn.nll_loss(logs.expand(len(y), 2), y))

    for ignored in range(5):
        labels = np.int32([-100] * ignored + [0] + [1] * (7 - ignored))
        step(jt.array(np.array_split(labels, SIZE)[RANK]))
    first = sum(1 / used for used in range(4, 9))
    np.testing.assert_allclose(logs.numpy(), [[first, 5 - first]], rtol=1e-5)
    assert next(bodies) < 5


class Reader(nn.Module):
    def __init__(self):
        self.norm, self.cell = nn.LayerNorm(16), nn.GRU(16, 4, batch_first=True)
        self.attention = jt.attention.MultiheadAttention(4, 2, batch_first=True)

    def execute(self, x):
        states, _ = self.cell(self.norm(x.view(len(x), 3, -1)))
        return self.attention(states, states, states)[0].mean(1)


def test_empty_shards_of_sequences(in_numpy):
    check_against_one_process(Reader, lambda: Pictures(9))


def test_ranks_cut_the_rate_together():
    optimizer = nn.SGD([jt.zeros(1)], 1)
    scheduler = jt.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
    for metrics in ([2, 2, 2, 2], [3, 0, 3, 0], [0, 4, np.nan, 4]):
        scheduler.step(metrics[RANK])
    assert scheduler.get_last_lr() == [pytest.approx(0.1)]


def test_training_goes_on_after_a_step_that_failed():
    norm = nn.BatchNorm(3, sync=False)
    optimizer, table = nn.SGD(norm.parameters(), 0), jt.array(IMAGES[:2, :, 0, 0])
    if RANK == 1:
        with pytest.raises(IndexingError):
            optimizer.step(norm(table[jt.array([0, 2])]).sum())
    optimizer.step(norm(table[jt.array([0, 1])]).sum())
    np.testing.assert_allclose(norm.running_mean.numpy(), table.numpy().mean(0) / 10, rtol=1e-5)


@pytest.mark.parametrize("settings", [{}, {"shuffle": True, "num_workers": 1}, {"sampled": True}])
def test_every_sample_is_seen_once(settings):
    jt.set_global_seed(RANK)
    dataset = Pictures(**{key: value for key, value in settings.items() if key != "sampled"})
    if "sampled" in settings:
        RandomSampler(dataset)
    seen = np.zeros(33, "int32")
    for x, y, extra in dataset:
        indices = extra["index"].tolist()
        assert (x.shape[0], y.shape[0]) == (len(indices),) * 2
        assert extra["name"] == [f"sample {index}" for index in indices]
        assert of_all_ranks(len(indices)).sum() == (8 if dataset.batch_id < 4 else 1)
        seen[indices] += 1
    assert of_all_ranks(seen).sum(0).tolist() == [1] * 33


def test_a_dataset_can_stay_whole():
    assert [len(x) for x, _, _ in Pictures(9, split_batches=False)] == [8, 1]


def test_parameters_start_equal():
    jt.set_seed(RANK)
    model, other = nn.Linear(2, 2), nn.Linear(2, 2)
    before = [of_all_ranks(layer.weight.numpy()) for layer in (model, other)]
    assert (before[0][0] != before[0][1]).all()
    optimizer = nn.SGD(model.parameters(), 0)
    other.mpi_param_broadcast(1)
    assert (model.weight.numpy() == before[0][0]).all()
    assert (other.weight.numpy() == before[1][1]).all()
    if RANK == 0:
        model.load_parameters({"weight": np.eye(2, dtype="float32"), "bias": np.zeros(2)})
    optimizer.step(model(jt.ones((1, 2))).sum())
    assert model.weight.tolist() == [[1, 0], [0, 1]]


def test_random_numbers_are_shared_and_masks_are_not():
    jt.set_global_seed(3)
    x = jt.ones(64 + RANK)
    layers = nn.Dropout(is_train=True), nn.Dropout(is_train=True, seed=5)
    masks = [of_all_ranks(layer(x).numpy()[:64]) for layer in layers for _ in range(2)]
    assert len({row.tobytes() for rows in masks for row in rows}) == 4 * SIZE
    for shared in (jt.random((4,)), layers[1].stream):
        assert len({row.tobytes() for row in of_all_ranks(shared.numpy())}) == 1


def test_a_program_that_splits_its_own_batches():
    weight = jt.zeros(1)
    optimizer = nn.SGD([weight], 1)
    jt.mpi.set_sample_count(RANK)
    optimizer.step((weight * jt.full((RANK,), float(RANK))).mean())
    jt.mpi.set_sample_count(None)
    assert weight.item() == pytest.approx(-sum(r * r for r in range(SIZE)) / sum(range(SIZE)))


def test_a_parameter_that_some_ranks_or_none_reach():
    shared, own, unused = (jt.ones(1) for _ in range(3))
    optimizer = nn.SGD([shared, own, unused], 1, weight_decay=0.5)
    with jt.flag_scope(log_silent=1):
        optimizer.step(shared + own * SIZE if RANK == 1 else shared * 1)
    assert (shared.item(), own.item(), unused.item()) == (-0.5, -0.5, 1)


def test_parameters_with_one_and_the_same_gradient():
    a, b = jt.zeros(2), jt.zeros(2)
    nn.SGD([a, b], 1).step(((a + b) * jt.array([RANK * 2.0, 1])).sum())
    assert a.tolist() == b.tolist() == [1 - SIZE, -1]


def test_gradients_that_the_ranks_lay_out_differently():
    x = np.random.default_rng(0).normal(size=(2, 16, 3, 3)).astype("float32")
    weight = jt.zeros((4, 16, 3, 3))
    optimizer = nn.SGD([weight], 1)
    spelled_out = (weight * jt.array(x.sum(0))).sum()
    optimizer.step(spelled_out if RANK else nn.conv2d(jt.array(x), weight).sum())
    np.testing.assert_allclose(weight.numpy(), -np.stack([x.sum(0)] * 4), atol=1e-5)


def test_buckets_leave_while_the_backward_pass_runs():
    model = nn.Sequential(*(layer for _ in range(3) for layer in (nn.Linear(16, 16), nn.Tanh())))
    optimizer = nn.SGD(model.parameters(), 0.1)
    settings = {"log_silent": 1, "log_vprefix": "op.cc=100,fused_op.cc=100"}
    with jt.log_capture_scope(mpi_bucket_bytes=1024, **settings) as logs:
        optimizer.backward(model(jt.ones((4, 16))).sum())
    events = "".join("S" if "mpi_all_reduce" in log["msg"] else "k" for log in logs)
    assert events.count("S") == 3
    assert "SS" not in events


def test_ranks_with_different_models_are_told_so():
    with pytest.raises(CollectiveError, match="rank 0: the broadcast of 2 parameters with 6 "):
        nn.SGD(nn.Linear(2, 2 + bool(RANK)).parameters(), 0.1)
