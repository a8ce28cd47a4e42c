"""Helpers for tests that read what `log_capture_scope` captured."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Mapping
from typing import Any

from jtvm.errors import ArgumentError, DTypeError

__all__ = ["find_log_with_re", "simple_parser"]

_BARE_KEY = re.compile(r"(?<=[{,])\s*([A-Za-z_][^\s:,{}\[\]]*)\s*:")


def find_log_with_re(
    logs: Iterable[Mapping[str, str]], pattern: str | re.Pattern[str]
) -> list[Any]:
    """For each entry whose `msg` matches, the first result of `re.findall`."""
    try:
        expression = re.compile(pattern)
        results = [expression.findall(entry["msg"]) for entry in logs]
    except re.error as error:
        raise ArgumentError(f"{pattern!r} is no regular expression: {error}") from None
    except (TypeError, KeyError):
        raise DTypeError(
            "find_log_with_re takes the entries of log_capture_scope, and a pattern"
        ) from None
    return [found[0] for found in results if found]


def simple_parser(text: str) -> dict[str, Any]:
    """The dict that a log line writes as `{order0:[0,], split1:[2048,], }` or `{k:2, }`."""
    if not isinstance(text, str):
        raise DTypeError(f"simple_parser takes a string, not {text!r}")
    try:
        parsed = ast.literal_eval(_BARE_KEY.sub(lambda key: f"{key[1]!r}:", text.strip()))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        parsed = None
    if not isinstance(parsed, dict):
        raise ArgumentError(f"simple_parser reads text like '{{k:2, order0:[0,], }}', not {text!r}")
    return parsed
