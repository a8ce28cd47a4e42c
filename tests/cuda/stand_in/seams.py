"""Puts the stand-ins in place of NVIDIA's libraries, for this process and those that it starts."""

import contextlib
import os
import sys
from pathlib import Path
from unittest import mock

from jtvm.backends.cuda import driver, libraries, nccl_api, nvrtc
from jtvm.backends.cuda.relay import cublas_api, cudnn_api
from jtvm.settings import Flags
from tests.cuda.stand_in import building, control

_SITE = str(building.HERE / "site")
_real_shared_object = libraries.shared_object
# Handles and plans outlive a test, so these do too.
_vendors = {}


def child_environment():
    """The variables with which another Python process has the stand-in too."""
    paths = dict.fromkeys([_SITE, *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        building.FOLDER_VARIABLE: str(building.FOLDER),
    }


def _shared_object(name):
    if name == libraries.DRIVER:
        return control.native()
    # Most processes need none.
    from tests.cuda.stand_in.cublas import Cublas
    from tests.cuda.stand_in.cudnn import Cudnn
    from tests.cuda.stand_in.nccl import Nccl

    real = _real_shared_object(name)
    if name not in _vendors:
        _vendors[name] = {"cublas": Cublas, "cudnn": Cudnn, "nccl": Nccl}[name](real)
    return _vendors[name]


def _set_variable(name, value):
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _own_kernel_cache():
    """So that its images never meet a real GPU, nor real ones the stand-in."""
    path, name = Path(Flags.cache_path), f"stand-in-{building.kernel_identity()[:12]}"
    return str(path if path.name == name else path / name)


def switch_on():
    """Gives what switches it off again when closed."""
    undo = contextlib.ExitStack()
    for patch in (
        mock.patch.object(libraries, "shared_object", _shared_object),
        mock.patch.object(nvrtc, "compiled", building.compiled),
        mock.patch.object(Flags, "cache_path", _own_kernel_cache()),
    ):
        undo.enter_context(patch)
    for name, value in child_environment().items():
        undo.callback(_set_variable, name, os.environ.get(name))
        _set_variable(name, value)
    # The tuner's workers take their path from this one.
    sys.path.append(_SITE)
    undo.callback(sys.path.remove, _SITE)
    for bindings in (driver.driver, cublas_api.cublas, cudnn_api.cudnn, nccl_api.nccl):
        bindings.cache_clear()
        undo.callback(bindings.cache_clear)
    return undo
