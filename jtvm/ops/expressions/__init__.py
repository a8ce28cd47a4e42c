"""Operators that the user writes as TVM tensor expressions, translated to meta-operators."""
