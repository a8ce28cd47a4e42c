"""Libraries that run a kernel's matrix product or convolution in place of generated code."""

from __future__ import annotations

from jtvm.ir.kernel import Kernel


def is_installed() -> bool:
    return False


def refusal(kernel: Kernel) -> str | None:
    """Why no library can run the kernel here. None if one can."""
    return "jtvm has no relay library"
