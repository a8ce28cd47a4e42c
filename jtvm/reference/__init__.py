"""The graph evaluated in NumPy, operator by operator: the oracle for the compiler."""

from jtvm.reference.evaluator import evaluate

__all__ = ["evaluate"]
