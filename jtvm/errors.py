"""The errors that jtvm raises.

Each is a `RuntimeError`, which programs written for Jittor catch, and also the built-in error
that a NumPy user would expect.
"""


class JtvmError(RuntimeError):
    """Base class of every error of jtvm's own."""


class ArgumentError(JtvmError, ValueError):
    """An argument has a value that the call cannot use."""


class ShapeError(ArgumentError):
    """Shapes, sizes or axes do not fit the operator."""


class DTypeError(JtvmError, TypeError):
    """A dtype, or the type of an argument, does not fit the operator."""


class IndexingError(JtvmError, IndexError):
    """An index is out of range or cannot be used as an index."""


class IntegerOverflowError(JtvmError, OverflowError):
    """An integer does not fit the dtype that would have to hold it."""


class GradientError(JtvmError):
    """A gradient cannot be taken."""


class DeviceError(JtvmError):
    """A device is missing or cannot do what was asked."""


class DeviceMemoryError(DeviceError, MemoryError):
    """A GPU has no room left."""


class ExchangeError(JtvmError, BufferError):
    """Memory cannot be shared with another library by DLPack."""


class CollectiveError(JtvmError):
    """The ranks of an MPI job do not agree on a collective, or one has not come in time."""


class CheckpointError(JtvmError, ValueError):
    """A saved file is damaged, too new, of an unknown kind, or would run code."""


class SaveError(JtvmError, OSError):
    """A file could not be written. What was there before is as it was."""


class PretrainedError(JtvmError, OSError):
    """Published weights could not be downloaded."""


class DataError(JtvmError):
    """A file of a data set is missing or damaged, or a worker that loads it has died."""


class CompileError(JtvmError):
    """A kernel could not be scheduled or built."""


class CheckError(JtvmError):
    """`check_kernels` has found a wrong result, or `check_nan` a NaN."""


class CustomOpError(JtvmError):
    """A custom operator failed. What its function raised is the `__cause__`."""


class LinAlgError(JtvmError, ValueError):
    """A matrix is singular, is not positive definite, or cannot be decomposed."""


class JitError(JtvmError):
    """A function under `jit` did what a replay cannot do."""


class ScriptError(JtvmError):
    """A program that was to be tuned or profiled failed, or ran no kernel."""


class DatabaseError(JtvmError):
    """The schedule database, or a file of its records, cannot be read or written."""
