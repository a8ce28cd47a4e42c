import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import jtvm as jt
from jtvm import nn
from tests.ops.fused.oracle import check, normal

LABELS = np.array([3, 0, 6, 2, 3])
WEIGHT = np.linspace(0.5, 2, 7)


def check_cross_entropy(logits, labels, weight=None, order=1, dtype="float32", **options):
    reference_weight = None if weight is None else torch.tensor(weight)
    check(
        lambda x: nn.cross_entropy_loss(x, jt.array(labels), weight, **options),
        lambda x: F.cross_entropy(x, torch.tensor(labels).long(), reference_weight, **options),
        [logits],
        order,
        dtype,
    )


def test_cross_entropy_and_two_derivatives():
    check_cross_entropy(*normal((5, 7)), LABELS, order=2)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_weight_and_ignored_label(reduction):
    check_cross_entropy(*normal((5, 7)), LABELS, WEIGHT, ignore_index=3, reduction=reduction)


def test_minus_one_hundred_is_always_ignored():
    logits = jt.array(normal((3, 4))[0])
    loss = nn.cross_entropy_loss(logits, jt.array([-100, 255, 1]), ignore_index=255)
    assert loss.item() == pytest.approx(-nn.log_softmax(logits, 1).numpy()[2, 1], rel=1e-5)


def test_a_label_for_each_pixel():
    labels = np.random.default_rng(0).integers(0, 3, (2, 5, 4)).astype("uint8")
    check_cross_entropy(*normal((2, 3, 5, 4)), labels)


def test_labels_in_a_column():
    logits = jt.array(normal((5, 7))[0])
    column = nn.cross_entropy_loss(logits, jt.array(LABELS[:, None]), reduction="none")
    flat = nn.cross_entropy_loss(logits, jt.array(LABELS), reduction="none")
    np.testing.assert_allclose(column.numpy(), flat.numpy()[:, None], rtol=1e-6)


def test_large_and_masked_logits():
    check_cross_entropy(np.array([[100, 99, -np.inf], [-200, 0, 1]]), np.array([1, 0]))


def test_half_precision_logits():
    check_cross_entropy(*normal((5, 7)), LABELS, dtype="float16")


def test_the_mean_of_an_empty_batch_is_nan():
    logits = jt.zeros((0, 3))
    assert math.isnan(nn.cross_entropy_loss(logits, jt.zeros((0,), "int32")).item())
    assert math.isnan(nn.mse_loss(logits, logits).item())


@pytest.mark.parametrize("label", [7, -1])
def test_label_out_of_range(label):
    with pytest.raises(IndexError, match=f"{label} is out of range for the 7 classes"):
        nn.cross_entropy_loss(jt.ones((5, 7)), jt.array([0, 1, label, 2, 3])).item()


def test_bad_arguments():
    logits, labels = jt.ones((5, 7)), jt.array(LABELS)
    with pytest.raises(ValueError, match=r"labels of shape \[5\], not \[4\]"):
        nn.cross_entropy_loss(logits, labels[:4])
    with pytest.raises(TypeError, match="not float32"):
        nn.cross_entropy_loss(logits, labels.float32())
    with pytest.raises(ValueError, match=r"weight of shape \[7\], not \[6\]"):
        nn.cross_entropy_loss(logits, labels, jt.ones((6,)))
    with pytest.raises(ValueError, match="'average'"):
        nn.mse_loss(logits, logits, "average")


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_mean_squared_error(reduction):
    check(
        lambda a, b: nn.mse_loss(a, b, reduction),
        lambda a, b: F.mse_loss(a, b, reduction=reduction),
        normal((5, 3), (5, 3)),
    )
