"""`jit`: records what a function makes the runtime do, and replays that with no graph."""

from jtvm.replay.function import jit

__all__ = ["jit"]
