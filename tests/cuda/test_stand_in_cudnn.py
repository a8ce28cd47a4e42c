"""The stand-in for cuDNN runs the real library's plans as PyTorch computes them."""

import ctypes
from ctypes import c_double, c_float, c_int, c_int64, c_void_p

import numpy as np
import pytest
import torch

from jtvm.backends.cuda.libraries import result_of
from jtvm.backends.cuda.relay import cudnn_api as api
from jtvm.errors import DeviceError
from tests.cuda.stand_in.raw import RawGpu

ELEMENTS = {"INT64": c_int64, "FLOAT": c_float, "DOUBLE": c_double}
ELEMENTS |= dict.fromkeys(("HANDLE", "VOID_PTR", "BACKEND_DESCRIPTOR"), c_void_p)
PART = "BACKEND_DESCRIPTOR"
DIRECTIONS = {
    "FORWARD": ("FORWARD", ("X", "W", "Y"), 2),
    "BWD_DATA": ("BACKWARD_DATA", ("DX", "W", "DY"), 0),
    "BWD_FILTER": ("BACKWARD_FILTER", ("X", "DW", "DY"), 1),
}


def constant(name):
    return getattr(api, f"CUDNN_{name}")


def empty(kind):
    descriptor = c_void_p()
    kind = constant(f"BACKEND_{kind}_DESCRIPTOR")
    api.cudnn().cudnnBackendCreateDescriptor(kind, ctypes.byref(descriptor))
    return descriptor.value


def described(kind, prefix=None, **attributes):
    descriptor = empty(kind)
    for name, (element, *values) in attributes.items():
        array = (ELEMENTS.get(element, c_int) * len(values))(*values)
        name, element = constant(f"ATTR_{prefix or kind}_{name}"), constant(f"TYPE_{element}")
        api.cudnn().cudnnBackendSetAttribute(descriptor, name, element, len(values), array)
    api.cudnn().cudnnBackendFinalize(descriptor)
    return descriptor


def asked(descriptor, name, element, *values):
    array, count = (ELEMENTS[element] * len(values))(*values), c_int64()
    name, element = constant(f"ATTR_{name}"), constant(f"TYPE_{element}")
    get = api.cudnn().cudnnBackendGetAttribute
    get(descriptor, name, element, len(values), ctypes.byref(count), array)
    return array[: count.value]


def first_plan(handle, operation):
    graph = (PART, described("OPERATIONGRAPH", OPS=(PART, operation), HANDLE=("HANDLE", handle)))
    for mode in (api.CUDNN_HEUR_MODE_A, api.CUDNN_HEUR_MODE_FALLBACK):
        ranking = described("ENGINEHEUR", OPERATION_GRAPH=graph, MODE=("HEUR_MODE", mode))
        configs = [empty("ENGINECFG") for _ in range(16)]
        for config in asked(ranking, "ENGINEHEUR_RESULTS", PART, *configs):
            try:
                return described(
                    "EXECUTION_PLAN", ENGINE_CONFIG=(PART, config), HANDLE=("HANDLE", handle)
                )
            except DeviceError:
                continue
    raise AssertionError("cuDNN has no plan")


class Case:
    def __init__(self, raw, direction, dtype, sizes, groups, pre, post, is_last=False):
        rank = len(sizes)
        strides, dilations, taps = (2, 1, 1)[:rank], (1, 2, 1)[:rank], (3, 2, 2)[:rank]
        generator = torch.Generator().manual_seed(0)

        def random(*shape):
            return torch.randn(shape, generator=generator).double().requires_grad_()

        x, w = random(2, 16, *sizes), random(32, 16 // groups, *taps)
        paddings = [n for pair in zip(pre[::-1], post[::-1], strict=True) for n in pair]
        convolve = getattr(torch.nn.functional, f"conv{rank}d")
        y = convolve(torch.nn.functional.pad(x, paddings), w, None, strides, 0, dilations, groups)
        dy = random(*y.shape)
        kind, roles, self.place = DIRECTIONS[direction]
        answer = (*torch.autograd.grad(y, (x, w), dy), y)[self.place]
        self.order = (0, *range(2, rank + 2), 1) if is_last else tuple(range(rank + 2))
        self.stored = [self.in_memory(tensor).astype(dtype, order="C") for tensor in (x, w, dy)]
        self.expected = 2 * self.in_memory(answer) - self.stored[self.place]

        scalar = "DOUBLE" if dtype == "float64" else "FLOAT"
        data_type = ("DATA_TYPE", constant(f"DATA_{scalar}"))
        geometry = described(
            "CONVOLUTION",
            COMP_TYPE=data_type,
            CONV_MODE=("CONVOLUTION_MODE", api.CUDNN_CROSS_CORRELATION),
            SPATIAL_DIMS=("INT64", rank),
            FILTER_STRIDES=("INT64", *strides),
            DILATIONS=("INT64", *dilations),
            PRE_PADDINGS=("INT64", *pre),
            POST_PADDINGS=("INT64", *post),
        )
        operation = described(
            f"OPERATION_CONVOLUTION_{kind}",
            f"OPERATION_CONVOLUTION_{direction}",
            **{role: (PART, self.tensor(n, data_type)) for n, role in enumerate(roles)},
            CONV_DESC=(PART, geometry),
            ALPHA=(scalar, 2),
            BETA=(scalar, -1),
        )
        self.raw, self.handle = raw, result_of(api.cudnn().cudnnCreate, c_void_p)
        api.cudnn().cudnnSetStream(self.handle, raw.stream)
        self.plan = first_plan(self.handle, operation)
        (self.workspace_bytes,) = asked(self.plan, "EXECUTION_PLAN_WORKSPACE_SIZE", "INT64", 0)
        self.pointers = [raw.upload(array) for array in self.stored]

    def in_memory(self, tensor):
        return tensor.detach().numpy().transpose(self.order)

    def tensor(self, number, data_type):
        view = self.stored[number].transpose(np.argsort(self.order))
        return described(
            "TENSOR",
            DATA_TYPE=data_type,
            DIMENSIONS=("INT64", *view.shape),
            STRIDES=("INT64", *(step // view.itemsize for step in view.strides)),
            UNIQUE_ID=("INT64", number),
            BYTE_ALIGNMENT=("INT64", 16),
        )

    def error(self, pointers=None, workspace_bytes=None):
        pack = described(
            "VARIANT_PACK",
            UNIQUE_IDS=("INT64", 2, 1, 0),
            DATA_POINTERS=("VOID_PTR", *(pointers or self.pointers)[::-1]),
            WORKSPACE=("VOID_PTR", self.raw.allocate(workspace_bytes or self.workspace_bytes + 1)),
        )
        api.cudnn().cudnnBackendExecute(self.handle, self.plan, pack)
        like = self.stored[self.place]
        result = self.raw.download(self.pointers[self.place], like.shape, like.dtype)
        return abs(result - self.expected).max()


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    ("sizes", "groups", "padding", "is_last"),
    [((8, 7), 1, (1, 2), False), ((7, 6), 4, (2, 0), True), ((6, 5, 4), 2, (1, 0, 1), False)],
)
def test_convolutions_match_torch(raw, stand_in, direction, sizes, groups, padding, is_last):
    assert Case(raw, direction, "float64", sizes, groups, padding, padding, is_last).error() < 1e-11
    assert [(x.direction, x.groups) for x in stand_in.convolutions] == [(direction, groups)]


def test_an_engine_with_tensor_cores_rounds_to_tf32(stand_in):
    with RawGpu(1).current() as raw:
        error = Case(raw, "FORWARD", "float32", (33, 32), 1, (1, 0), (0, 2), True).error()
    assert "TENSOR_CORE" in stand_in.convolutions[0].notes
    assert 1e-3 < error < 1e-1


def test_pointers_and_the_workspace_are_checked(raw):
    case = Case(raw, "BWD_FILTER", "float32", (33, 32), 1, (1, 1), (1, 1), True)
    assert case.workspace_bytes > 1
    x, w, y = case.pointers
    for arguments, message in [
        ({"pointers": [x + 4, w, y]}, "X is not aligned to 16"),
        ({"pointers": [w, x, y]}, "X: .* not within an allocation"),
        ({"pointers": [x, y, y]}, "overlaps"),
        ({"workspace_bytes": case.workspace_bytes - 1}, "the workspace: .* not within"),
    ]:
        with pytest.raises(DeviceError, match=message):
            case.error(**arguments)
