"""The real cuDNN builds descriptors and plans. This keeps what they were told, and runs them."""

import ctypes
import dataclasses
import functools
import json
from ctypes import POINTER, c_double, c_float, c_int, c_int64, c_size_t, c_void_p

import ml_dtypes
import numpy as np

from tests.cuda.stand_in import vendor
from tests.cuda.stand_in.building import HERE
from tests.cuda.stand_in.control import stand_in
from tests.cuda.stand_in.convolution import Convolution
from tests.cuda.stand_in.vendor import DeviceArray, exported, require

_values = functools.partial(vendor.enumerators, "cudnn_graph.h")
_names = functools.partial(vendor.names, "cudnn_graph.h")

_DTYPES = {"HALF": "float16", "BFLOAT16": ml_dtypes.bfloat16, "FLOAT": "float32", "DOUBLE": "f8"}
_ELEMENTS = {
    **dict.fromkeys(("HANDLE", "VOID_PTR", "BACKEND_DESCRIPTOR"), c_void_p),
    **dict.fromkeys(("BOOLEAN", "CHAR"), ctypes.c_byte),
    "INT64": c_int64,
    "FLOAT": c_float,
    "DOUBLE": c_double,
}
# By the kind of an operation: the word in its attributes, and their names for x, w and y.
_OPERATIONS = {
    "OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR": ("FORWARD", "X", "W", "Y"),
    "OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR": ("BWD_DATA", "DX", "W", "DY"),
    "OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR": ("BWD_FILTER", "X", "DW", "DY"),
}
_WORKSPACE_ALIGNMENT = 16


@dataclasses.dataclass
class Descriptor:
    kind: str
    attributes: dict = dataclasses.field(default_factory=dict)
    types: dict = dataclasses.field(default_factory=dict)
    is_finalized: bool = False
    # What it takes over from the descriptors that it is made of.
    operations: tuple = ()
    device: int | None = None

    def __getitem__(self, name):
        (value,) = self.attributes[name]
        return value

    def inherit(self, other):
        self.operations = self.operations or other.operations
        self.device = other.device if self.device is None else self.device


def _device_json(device):
    shared, *own = json.loads((HERE / "devices.json").read_text())
    return json.dumps(shared | own[device]).encode()


def _dtype(number):
    return np.dtype(_DTYPES[_names("CUDNN_DATA_")[number]])


def _bound(tensor, name, pointers, device):
    require(tensor["TENSOR_UNIQUE_ID"] in pointers, "BAD_PARAM", f"{name} has no pointer")
    array = DeviceArray(
        device,
        pointers[tensor["TENSOR_UNIQUE_ID"]] or 0,
        _dtype(tensor["TENSOR_DATA_TYPE"]),
        tensor.attributes["TENSOR_DIMENSIONS"],
        tensor.attributes["TENSOR_STRIDES"],
    )
    array.check(name, max(tensor["TENSOR_BYTE_ALIGNMENT"], array.dtype.itemsize))
    return array


def _convolution(plan, pack, device):
    is_single = len(plan.operations) == 1 and plan.operations[0].kind in _OPERATIONS
    require(is_single, "NOT_SUPPORTED", "the stand-in runs graphs of one convolution")
    (operation,) = plan.operations
    direction, *roles = _OPERATIONS[operation.kind]
    prefix = f"OPERATION_CONVOLUTION_{direction}_"
    ids, addresses = (pack.attributes[f"VARIANT_PACK_{x}"] for x in ("UNIQUE_IDS", "DATA_POINTERS"))
    pointers = dict(zip(ids, addresses, strict=True))
    x, w, y = (_bound(operation[prefix + role], role, pointers, device) for role in roles)
    geometry = operation[prefix + "CONV_DESC"]
    is_plain = len(x.shape) == geometry["CONVOLUTION_SPATIAL_DIMS"] + 2
    require(is_plain, "NOT_SUPPORTED", "the stand-in takes no axis of groups")
    scalar = "DOUBLE" if x.dtype == np.float64 else "FLOAT"
    are_right = operation.types[prefix + "ALPHA"] == operation.types[prefix + "BETA"] == scalar
    require(are_right, "BAD_PARAM", f"alpha and beta must be of type {scalar}")
    return Convolution(
        *(direction, x, w, y),
        strides=geometry.attributes["CONVOLUTION_FILTER_STRIDES"],
        dilations=geometry.attributes["CONVOLUTION_DILATIONS"],
        pre_paddings=geometry.attributes["CONVOLUTION_PRE_PADDINGS"],
        post_paddings=geometry.attributes["CONVOLUTION_POST_PADDINGS"],
        is_flipped=geometry["CONVOLUTION_CONV_MODE"] != _values("CUDNN_")["CROSS_CORRELATION"],
        alpha=operation[prefix + "ALPHA"],
        beta=operation[prefix + "BETA"],
        compute_dtype=_dtype(geometry["CONVOLUTION_COMP_TYPE"]),
        notes=plan["notes"],
        workspace_bytes=plan["workspace_bytes"],
    )


class Cudnn(vendor.Vendor):
    def __init__(self, real):
        borrowed = ("cudnnGetVersion", "cudnnGetErrorString", "cudnnGetProperty")
        super().__init__(real, borrowed, _values("CUDNN_STATUS_"))
        for name, method in vars(Cudnn).items():
            if name.startswith("cudnnBackend"):
                getattr(real, name).argtypes = method.parameters
        self._real, self._descriptors, self._devices = real, {}, {}
        self.cudnnGetLastErrorString = ctypes.CFUNCTYPE(None, c_void_p, c_size_t)(self._last_error)

    def _last_error(self, message, size):
        self._real.cudnnGetLastErrorString(c_void_p(message), c_size_t(size))
        if reason := vars(self.last).pop("reason", None):
            text = reason.value[: size - 1] + b"\0"
            ctypes.memmove(message, text, len(text))

    def _descriptor(self, address):
        require(address in self._descriptors, "BAD_PARAM", "a descriptor is unknown or destroyed")
        return self._descriptors[address]

    def _ask(self, address, attribute, kind, elements):
        count = c_int64()
        status = self._real.cudnnBackendGetAttribute(
            *(address, _values("CUDNN_ATTR_")[attribute], _values("CUDNN_TYPE_")[kind]),
            *(len(elements), ctypes.byref(count), elements),
        )
        require(not status, "INTERNAL_ERROR", f"cuDNN does not tell {attribute}")
        return elements[: count.value]

    def _notes(self, config):
        engine, kind = (c_void_p * 1)(), _values("CUDNN_BACKEND_")["ENGINE_DESCRIPTOR"]
        self._real.cudnnBackendCreateDescriptor(kind, engine)
        self._ask(config, "ENGINECFG_ENGINE", "BACKEND_DESCRIPTOR", engine)
        notes = self._ask(engine[0], "ENGINE_NUMERICAL_NOTE", "NUMERICAL_NOTE", (c_int * 32)())
        self._real.cudnnBackendDestroyDescriptor(engine[0])
        return frozenset(_names("CUDNN_NUMERICAL_NOTE_")[note] for note in notes)

    @exported(POINTER(c_void_p))
    def cudnnCreate(self, result):
        self.create(result, vendor.Handle)

    @exported(c_void_p, c_void_p)
    def cudnnSetStream(self, handle, stream):
        self.handle(handle).set_stream(stream)

    @exported(c_int, POINTER(c_void_p))
    def cudnnBackendCreateDescriptor(self, kind, result):
        if status := self._real.cudnnBackendCreateDescriptor(kind, result):
            return status
        name = next(x for x, n in _values("CUDNN_BACKEND_").items() if n == kind and "DESCR" in x)
        self._descriptors[result[0]] = Descriptor(name)
        return 0

    @exported(c_void_p)
    def cudnnBackendDestroyDescriptor(self, address):
        self._descriptor(address)
        del self._descriptors[address]
        return self._real.cudnnBackendDestroyDescriptor(address)

    @exported(c_void_p, c_int, c_int, c_int64, c_void_p)
    def cudnnBackendSetAttribute(self, address, attribute, kind, count, elements):
        descriptor = self._descriptor(address)
        name, type_name = _names("CUDNN_ATTR_").get(attribute), _names("CUDNN_TYPE_").get(kind)
        array = _ELEMENTS.get(type_name, c_int) * max(count, 0)
        values = tuple(array.from_address(elements)) if elements else ()
        if name and name.endswith("_HANDLE"):
            return self._set_handle(address, name, type_name, values)
        parts = [self._descriptor(x) for x in values if type_name == "BACKEND_DESCRIPTOR"]
        if status := self._real.cudnnBackendSetAttribute(address, attribute, kind, count, elements):
            return status
        descriptor.attributes[name], descriptor.types[name] = tuple(parts) or values, type_name
        for part in parts:
            descriptor.inherit(part)
        if name == "OPERATIONGRAPH_OPS":
            descriptor.operations = tuple(parts)
        if name == "EXECUTION_PLAN_ENGINE_CONFIG":
            descriptor.attributes["notes"] = (self._notes(values[0]),)
        return 0

    def _set_handle(self, address, name, type_name, values):
        """The real library cannot take our handle, and gets the device's properties later."""
        require(type_name == "HANDLE" and len(values) == 1, "BAD_PARAM", f"{name} is one handle")
        self._descriptor(address).device = self.handle(values[0]).device
        return 0

    def _describe_device(self, address, descriptor):
        device, real = descriptor.device, self._real
        require(device is not None, "BAD_PARAM", f"a {descriptor.kind} has no handle")
        names, types = _values("CUDNN_ATTR_"), _values("CUDNN_TYPE_")
        if device not in self._devices:
            made, text = (c_void_p * 1)(), _device_json(device)
            real.cudnnBackendCreateDescriptor(
                _values("CUDNN_BACKEND_")["DEVICEPROP_DESCRIPTOR"], made
            )
            name = names["DEVICEPROP_JSON_REPRESENTATION"]
            real.cudnnBackendSetAttribute(made[0], name, types["CHAR"], len(text) + 1, text)
            require(
                not real.cudnnBackendFinalize(made[0]), "INTERNAL_ERROR", "devices.json is refused"
            )
            self._devices[device] = made
        name, kind = (
            names[descriptor.kind.replace("DESCRIPTOR", "DEVICEPROP")],
            "BACKEND_DESCRIPTOR",
        )
        real.cudnnBackendSetAttribute(address, name, types[kind], 1, self._devices[device])

    @exported(c_void_p, c_int, c_int, c_int64, POINTER(c_int64), c_void_p)
    def cudnnBackendGetAttribute(self, address, attribute, kind, most, count, elements):
        descriptor, filled = self._descriptor(address), []
        if _names("CUDNN_TYPE_").get(kind) == "BACKEND_DESCRIPTOR" and elements:
            filled = [self._descriptor(x) for x in (c_void_p * most).from_address(elements)]
        status = self._real.cudnnBackendGetAttribute(
            address, attribute, kind, most, count, elements
        )
        for part in filled:
            part.operations, part.device = descriptor.operations, descriptor.device
        return status

    @exported(c_void_p)
    def cudnnBackendFinalize(self, address):
        descriptor = self._descriptor(address)
        if descriptor.kind in ("ENGINEHEUR_DESCRIPTOR", "EXECUTION_PLAN_DESCRIPTOR"):
            self._describe_device(address, descriptor)
        if status := self._real.cudnnBackendFinalize(address):
            return status
        descriptor.is_finalized = True
        if descriptor.kind == "EXECUTION_PLAN_DESCRIPTOR":
            size = self._ask(address, "EXECUTION_PLAN_WORKSPACE_SIZE", "INT64", (c_int64 * 1)())
            descriptor.attributes["workspace_bytes"] = size
        return 0

    @exported(c_void_p, c_void_p, c_void_p)
    def cudnnBackendExecute(self, handle, plan, pack):
        handle, plan, pack = self.handle(handle), self._descriptor(plan), self._descriptor(pack)
        for descriptor, kind in ((plan, "EXECUTION_PLAN"), (pack, "VARIANT_PACK")):
            require(descriptor.kind == f"{kind}_DESCRIPTOR", "BAD_PARAM", f"that is no {kind}")
            require(descriptor.is_finalized, "BAD_PARAM_NOT_FINALIZED", kind)
        require(plan.device == handle.device, "BAD_PARAM", "the plan is another device's")
        job = _convolution(plan, pack, handle.device)
        (address,) = pack.attributes.get("VARIANT_PACK_WORKSPACE", (0,))
        if workspace := vendor.workspace_at(handle.device, address, job.workspace_bytes):
            workspace.check("the workspace", _WORKSPACE_ALIGNMENT)
        inputs = [tensor for tensor in (job.x, job.w, job.y) if tensor is not job.result]
        handle.enqueue(job, inputs, job.result, workspace)
        stand_in.convolutions.append(job)
