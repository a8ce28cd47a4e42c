"""Mixed precision."""

from jtvm.ops.mixed_precision import autocast
from jtvm.optim.scaler import GradScaler

__all__ = ["GradScaler", "autocast"]
