"""Whether CUDA can be used, and what happens when `use_cuda` or `device_id` changes."""

from __future__ import annotations

from collections.abc import Mapping

from jtvm.errors import DeviceError
from jtvm.runtime.devices import gpu_for
from jtvm.runtime.sync import compute_followers
from jtvm.settings import Flags, flags, guard_device_flags


def cuda_absence(index: int = 0) -> str | None:
    """What keeps that GPU from being used, and how to get it."""
    from jtvm.backends.cuda.gpu import check_usable

    try:
        check_usable(index)
    except DeviceError as error:
        return str(error)
    return None


def has_cuda() -> bool:
    return cuda_absence() is None


def get_device_count() -> int:
    """The number of GPUs, which is 0 if CUDA cannot be used."""
    from jtvm.backends.cuda.gpu import gpu_count

    return gpu_count() if has_cuda() else 0


def _selected(use_cuda: int, device_id: int) -> int | None:
    return gpu_for(device_id) if use_cuda else None


def _require(index: int | None) -> None:
    if index is not None and (absence := cuda_absence(index)):
        raise DeviceError(f"use_cuda=1: {absence}")


def _before_change(values: Mapping[str, int], is_request: bool) -> None:
    new = _selected(
        values.get("use_cuda", flags.use_cuda), values.get("device_id", flags.device_id)
    )
    if new != _selected(flags.use_cuda, flags.device_id):
        if is_request:
            _require(new)
        compute_followers()


_require(_selected(Flags.use_cuda, Flags.device_id))
guard_device_flags(_before_change)
