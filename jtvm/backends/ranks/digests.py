"""Numbers by which ranks compare what they have, without sending it."""

import functools
import hashlib


@functools.lru_cache(4096)
def digest_of(*parts: object) -> int:
    """Equal in all processes, and fit for an int64."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=7).digest())
