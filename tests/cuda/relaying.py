"""Runs a function of two tensors with both its gradients, and sees what was relayed."""

import contextlib
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

import jtvm as jt
from jtvm.ir.dtypes import NUMPY
from jtvm.runtime.executable import Executable
from jtvm.schedules.cuda.relay import CUDA_RELAY
from jtvm.schedules.cuda.relay.staging import staging_of
from jtvm.schedules.cuda.relay.tensors import AMPERE
from jtvm.testing import find_log_with_re
from tests.backends.relay.by_hand import capture, normal
from tests.kernels import stored

# As a share of the largest element. For half floats it is two roundings.
TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 2e-5, "float64": 1e-12}


def rounded(*shape, dtype="float32", seed=0):
    return normal(*shape, seed=seed).astype(NUMPY[dtype])


def torch_answers(function, arrays):
    """A gradient for the result; and the result and the gradients of the arrays, in float64."""
    inputs = [torch.tensor(array.astype("float64"), requires_grad=True) for array in arrays]
    y = function(*inputs)
    dy = rounded(*y.shape, dtype=arrays[0].dtype.name, seed=1)
    y.backward(torch.tensor(dy.astype("float64")))
    return dy, [y.detach().numpy(), *(x.grad.numpy() for x in inputs)]


def with_gradients(function, arrays, dy):
    inputs = list(map(stored, arrays))
    y = function(*inputs)
    results = [y, *jt.grad((y * stored(dy)).sum(), inputs)]
    jt.sync(results)
    return results


def assert_close(actual, expected):
    atol = TOLERANCES[str(actual.dtype)] * np.abs(expected).max()
    np.testing.assert_allclose(actual.numpy().astype("float64"), expected, rtol=0, atol=atol)


def stagings(schedules):
    return [staging_of(x.kernel, AMPERE) for x in schedules if x.template == CUDA_RELAY]


class Relayed(NamedTuple):
    logs: list
    schedules: list

    @property
    def keys(self):
        return find_log_with_re(self.logs, r"Jit op key (?:not )?found: (cu(?:blas|dnn)_\S+)")

    @property
    def names(self):
        return sorted(key.partition("«")[0] for key in self.keys)

    @property
    def operations(self):
        return [staging.operation for staging in stagings(self.schedules)]

    @property
    def copies(self):
        """The launches that relayed kernels have beside their calls."""
        return sum(len(x.before) + len(x.after) for x in stagings(self.schedules))


def check(function, in_torch, shapes, dtype="float32", **flags):
    """Compares the function and its gradients on the GPU with PyTorch's."""
    arrays = [rounded(*shape, dtype=dtype, seed=n) for n, shape in enumerate(shapes)]
    dy, answers = torch_answers(in_torch, arrays)
    with running(**flags) as relayed:
        results = with_gradients(function, arrays, dy)
    for actual, expected in zip(results, answers, strict=True):
        assert actual.dtype == dtype
        assert_close(actual, expected)
    return relayed


@contextlib.contextmanager
def running(**flags):
    """Gives a `Relayed`, which is filled on exit."""
    relayed, run = Relayed([], []), Executable.run

    def recorded(executable, *arguments):
        relayed.schedules.extend(executable.schedules)
        return run(executable, *arguments)

    with mock.patch.object(Executable, "run", recorded), capture(**flags) as logs:
        yield relayed
    relayed.logs.extend(logs)
