import numpy as np
import pytest

import jtvm as jt
from tests.ops.checks import assert_same, sample


def greedy(rows, fails):
    kept = []
    for i, row in enumerate(rows):
        if not any(fails(rows[j], row) for j in kept):
            kept.append(i)
    return kept


def overlap(a, b):
    width, height = (max(min(a[n + 2], b[n + 2]) - max(a[n], b[n]) + 1, 0) for n in range(2))
    areas = sum((box[2] - box[0] + 1) * (box[3] - box[1] + 1) for box in (a, b))
    return width * height / (areas - width * height)


@pytest.mark.parametrize("count", [0, 1, 300])
def test_nms_keeps_the_best_of_overlapping_boxes(count):
    boxes = sample(count, 5, low=0, high=40)
    boxes[:, 2:4] = boxes[:, :2] + boxes[:, 2:4] / 2
    order = np.argsort(-boxes[:, 4])
    kept = greedy(boxes[order].tolist(), lambda a, b: overlap(a, b) > 0.3)
    assert_same(jt.nms(jt.array(boxes), 0.3), order[kept], "int32")


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(
    ("condition", "fails"),
    [
        ("(@x(j,0)>@x(i,0))or(@x(j,1)>@x(i,1))", lambda a, b: a[0] > b[0] or a[1] > b[1]),
        ("(@x(j,0)>@x(i,0))and(@x(j,1)>@x(i,1))", lambda a, b: a[0] > b[0] and a[1] > b[1]),
        ("max((Tx)0, @x(j,xshape1-1) - @x(i,1)) > 30", lambda a, b: a[1] - b[1] > 30),
        ("0", lambda a, b: False),
    ],
)
def test_candidate_compares_with_the_rows_that_were_kept(condition, fails, dtype):
    rows = sample(200, 2, dtype=dtype, low=0, high=50)
    assert_same(jt.array(rows, dtype).candidate(condition), greedy(rows.tolist(), fails), "int32")


def test_candidate_reads_other_rows_but_not_outside():
    x = jt.array([1, 1, 2, 2, 2, 1])
    assert_same(jt.candidate(x, "@x(i - 1) == @x(i)", "int64"), [0, 2, 5], "int64")
    with pytest.raises(IndexError, match=r"outside shape \[6\]"):
        jt.candidate(x, "@x(i + 1) == @x(j)")


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="bad index expression"):
        jt.candidate([1, 2], "rand() > 0")
    with pytest.raises(ValueError, match=r"score, not \[3, 4\]"):
        jt.nms(jt.ones(3, 4), 0.5)
