"""General plans give what NumPy and PyTorch give, at sizes that they were not made from."""

import dataclasses

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from jtvm.backends.cpu.host import host_target
from tests.compiler.random_graphs import assert_matches_reference
from tests.kernels import compiling_for, watch, whole_numbers
from tests.shapes.programs import SizedProgram

FIRST_SIZES = (9, 21, 12, 30)
# Around vectors and register tiles, equal to other axes, and at both ends of the range.
LATER_SIZES = (2, 3, 4, 6, 8, 15, 16, 17, 32, 33, 48, 64, 65, 100, 128)


def check_sizes(check, first=FIRST_SIZES, later=LATER_SIZES):
    for n in first:
        check(n)
    with watch() as activity:
        for n in later:
            check(n)
    assert activity.runs >= len(later)
    assert not activity.planned
    assert not activity.new_kernels
    return activity.plans


@pytest.mark.parametrize(
    "shapes",
    [lambda n: (n, 20, 33), lambda n: (20, n, 33), lambda n: (20, 33, n), lambda n: (n, n, n)],
    ids=["rows", "depth", "columns", "all"],
)
def test_a_matmul_is_exact(shapes):
    def check(n):
        rows, depth, columns = shapes(n)
        a, b = whole_numbers(rows, depth), whole_numbers(depth, columns, seed=1)
        np.testing.assert_array_equal((jt.array(a) @ jt.array(b) + 1).numpy(), a @ b + 1)

    check_sizes(check)


def test_a_long_sum_of_products_is_exact_in_any_number_of_parts():
    def check(n):
        a, b = whole_numbers(n, 7), whole_numbers(n, 18, seed=1)
        np.testing.assert_array_equal((jt.array(a).t() @ jt.array(b)).numpy(), a.T @ b)

    check_sizes(check, (30_000, 9_001, 50_000, 20_002), (2, 17, 256, 257, 513, 16_385, 262_144))


def test_many_rows_are_cut_into_tasks():
    def check(n):
        a, b = whole_numbers(n, 40), whole_numbers(40, 70, seed=1)
        np.testing.assert_array_equal((jt.array(a) @ jt.array(b)).numpy(), a @ b)

    check_sizes(check, (900, 700, 1500, 1100), (2, 7, 13, 1536, 1537, 3073, 8192))


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_mean_divides_by_its_own_count_and_does_not_drift(axis):
    def check(n):
        x = np.full((n, 24), 0.1, "float32")
        got = jt.array(x).mean() if axis is None else jt.array(x).mean(axis)
        np.testing.assert_allclose(got.numpy(), x.mean(axis, "float64"), rtol=2e-6)

    check_sizes(check, (30_000, 9_001, 50_000, 20_002), (2, 5, 24, 1025, 262_144))


def test_two_sizes_change_independently():
    def check(shape):
        x = np.random.default_rng(0).normal(size=(*shape, 5)).astype("float32")
        y = nn.softmax(jt.array(x).transpose(0, 1).reshape(-1, 5), dim=0)
        expected = torch.tensor(x).transpose(0, 1).reshape(-1, 5).softmax(0)
        np.testing.assert_allclose(y.numpy(), expected.numpy(), rtol=1e-5)

    first = [(3, 11), (7, 4), (5, 19), (12, 9), (6, 14)]
    check_sizes(check, first, [(2, 2), (5, 5), (16, 3), (3, 16), (64, 64)])


def test_a_strided_convolution_takes_odd_and_even_widths():
    def check(n):
        x, w = whole_numbers(2, 3, 5, n), whole_numbers(8, 3, 3, 3)
        image = torch.tensor(x, requires_grad=True)
        expected = torch.nn.functional.conv2d(image, torch.tensor(w), stride=2, padding=1)
        expected.square().sum().backward()
        ours = jt.array(x)
        y = nn.conv2d(ours, jt.array(w), stride=2, padding=1)
        np.testing.assert_array_equal(jt.grad((y * y).sum(), ours).numpy(), image.grad.numpy())

    check_sizes(check, (*FIRST_SIZES, 19), LATER_SIZES[1:-2])


@pytest.mark.parametrize("seed", range(3))
def test_random_programs_match_the_reference(seed):
    for n in (7, 11, 9, 19, 13, 15, 21, 3, 17, 16):
        assert_matches_reference(*SizedProgram(seed, n).grow(3))


class Attention(nn.Module):
    def __init__(self):
        self.token, self.position = nn.Embedding(11, 16), nn.Embedding(130, 16)
        self.norm, self.qkv, self.head = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 11)
        self._visible = jt.array(np.tri(130, dtype=bool))

    def execute(self, text):
        batch, n = text.shape
        x = self.token(text) + self.position(jt.arange(n))
        q, k, v = (
            part.reshape(batch, n, 2, 8).transpose(1, 2)
            for part in self.qkv(self.norm(x)).split(16, dim=2)
        )
        scores = jt.where(self._visible[:n, :n], q @ k.transpose(2, 3), -np.inf)
        x = x + (nn.softmax(scores, dim=-1) @ v).transpose(1, 2).reshape(batch, n, 16)
        return self.head(x).reshape(-1, 11)


def attention_in_torch(w, text):
    f, (batch, n) = torch.nn.functional, text.shape
    x = w["token.weight"][text] + w["position.weight"][:n]
    normed = f.layer_norm(x, (16,), w["norm.weight"], w["norm.bias"])
    parts = f.linear(normed, w["qkv.weight"], w["qkv.bias"]).split(16, dim=2)
    q, k, v = (part.reshape(batch, n, 2, 8).transpose(1, 2) for part in parts)
    mixed = f.scaled_dot_product_attention(q, k, v, is_causal=True, scale=1)
    x = x + mixed.transpose(1, 2).reshape(batch, n, 16)
    return f.linear(x, w["head.weight"], w["head.bias"]).reshape(-1, 11)


class Convolutions(nn.Module):
    def __init__(self):
        self.conv, self.norm = nn.Conv2d(3, 8, 3, stride=2, padding=1), nn.BatchNorm2d(8)
        self.head = nn.Linear(32, 11)

    def execute(self, x):
        x = nn.avg_pool2d(jt.tanh(self.norm(self.conv(x))), 2)
        return self.head(x.reshape(x.shape[0], -1))


def convolutions_in_torch(w, x):
    f = torch.nn.functional
    x = f.conv2d(x, w["conv.weight"], w["conv.bias"], stride=2, padding=1)
    statistics = w["norm.running_mean"], w["norm.running_var"]
    x = f.batch_norm(x, *statistics, w["norm.weight"], w["norm.bias"], training=True)
    return f.linear(f.avg_pool2d(x.tanh(), 2).flatten(1), w["head.weight"], w["head.bias"])


@pytest.mark.parametrize(
    ("make", "in_torch", "draw"),
    [
        (Attention, attention_in_torch, lambda rng, n: rng.integers(11, size=(3, n))),
        (Convolutions, convolutions_in_torch, lambda rng, n: rng.normal(size=(n, 3, 8, 8))),
    ],
    ids=["length of a transformer", "batch of a CNN"],
)
def test_training_follows_torch(make, in_torch, draw):
    jt.set_seed(0)
    model, rng = make(), np.random.default_rng(0)
    weights = {
        name: torch.tensor(value.numpy(), dtype=torch.float64, requires_grad="running" not in name)
        for name, value in model.state_dict().items()
    }
    ours = jt.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    theirs = torch.optim.SGD([w for w in weights.values() if w.requires_grad], 0.05, momentum=0.9)

    def step(n):
        data = draw(rng, n)
        logits = in_torch(weights, torch.tensor(data))
        labels = rng.integers(11, size=len(logits))
        expected = torch.nn.functional.cross_entropy(logits, torch.tensor(labels))
        theirs.zero_grad()
        expected.backward()
        theirs.step()
        loss = nn.cross_entropy_loss(model(jt.array(data).stop_grad()), jt.array(labels))
        ours.step(loss)
        assert loss.item() == pytest.approx(expected.item(), rel=1e-4)

    check_sizes(step, (9, *FIRST_SIZES))
    for name, value in model.state_dict().items():
        np.testing.assert_allclose(value.numpy(), weights[name].detach().numpy(), atol=1e-4)


def test_attention_is_swept_at_any_batch_and_length():
    def check(n):
        data = [whole_numbers(n % 5 + 2, 8, n, 8, seed=seed) / 4 for seed in range(3)]
        inputs, tensors = (
            list(map(jt.array, data)),
            [torch.tensor(x).requires_grad_() for x in data],
        )
        out, wanted = ((q @ k.transpose(2, 3)).softmax(-1) @ v for q, k, v in (inputs, tensors))
        gradients = [x.stop_grad() for x in jt.grad(out.sqr().sum(), inputs)]
        del out
        jt.sync(gradients, weak_sync=False)
        wanted.square().sum().backward()
        for got, tensor in zip(gradients, tensors, strict=True):
            np.testing.assert_allclose(got.numpy(), tensor.grad, atol=1e-4)

    with compiling_for(dataclasses.replace(host_target(), threads=2)):
        plans = check_sizes(check, (120, 131, 112, 143, 109, 127), (2, 17, 64, 101, 330))
    assert any(step.sweep for step in plans[0].steps)


@pytest.mark.parametrize("dim", [0, 1])
def test_sorts_and_scans_follow_a_changing_axis(dim):
    def check(n):
        data = whole_numbers(9, n)
        got = jt.array(data).argsort(dim)[1].cumsum(dim)
        np.testing.assert_array_equal(got.numpy(), np.sort(data, dim).cumsum(dim))

    check_sizes(check, (90, 210, 120, 300), (2, 3, 16, 17, 128, 129, 257, 1000))
