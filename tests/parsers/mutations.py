"""Random damage to bytes, pickles, text and JSON. `rng` is a `random.Random`."""

import pickle
import pickletools
import re

_EDGES = [0, 1, 2, 127, 128, 255, 2**15, 2**16 - 1, 2**24, 2**31 - 1, 2**31, 2**32 - 1]
_EDGES += [2**40, 2**62, 2**63 - 1, 2**63, 2**64 - 1]
_JSON_VALUES = [None, True, "", "a\0", "\ud800", "O", "x" * 3000, [], {}, [[]], 0.5, -1, *_EDGES]
_JSON_VALUES += [float("nan"), float("inf"), 10**400, {"type": "range", "items": [0, 10**12, 1]}]


def _times(rng):
    return range(rng.choice([1, 1, 1, 2, 3, 6]))


def _respliced(rng, parts, others):
    """One part is dropped, replaced, added or repeated, or the rest is cut off."""
    at = rng.randrange(len(parts) + 1)
    match rng.randrange(12):
        case 0:
            del parts[at:]
        case 1 | 2:
            del parts[at : at + rng.choice([1, 1, 3])]
        case 3:
            parts[at:at] = parts[at : at + rng.randint(1, 6)] * rng.choice([1, 2, 30, 300])
        case 4 | 5 | 6:
            parts.insert(at, rng.choice(others))
        case _:
            parts[at : at + 1] = [rng.choice(others)]


def damaged_bytes(rng, content):
    data = bytearray(content)
    for _ in _times(rng):
        # Headers are at the start, and a zip's directory is at the end.
        near = min(int(rng.expovariate(1 / 60)), len(data))
        at = rng.choice([near, len(data) - near, rng.randint(0, len(data))])
        match rng.randrange(3):
            case 0:
                _respliced(rng, data, range(256))
            case 1:
                data[at : at + 1] = rng.randbytes(1)
            case 2:
                width, order = rng.choice([1, 2, 4, 8]), rng.choice(["little", "big"])
                data[at : at + width] = (rng.choice(_EDGES) % 256**width).to_bytes(width, order)
    return bytes(data)


def instructions(pickled):
    """Those of the first pickle, and then whatever follows it."""
    starts = [start for _, _, start in pickletools.genops(pickled)]
    return [pickled[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]


_PICKLE_PARTS = [pickle.dumps(n, 2)[2:-1] for n in [-1, *_EDGES]]
_PICKLE_PARTS += [
    bytes([code]) for code in b"()012NR]abdelostu}\x81\x85\x86\x87\x8f\x90\x91\x92\x98"
]
_PICKLE_PARTS += [b"h" + bytes([n]) for n in range(12)]
_PICKLE_PARTS += [
    b"cbuiltins\n" + name + b"\n" + call
    for name in (b"bytes", b"bytearray", b"list", b"set", b"dict", b"range", b"slice")
    for call in (b"", b"\x8a\x05\0\0\0\0\x10\x85R")
]


def damaged_pickle(rng, parts):
    """Whole instructions change, so that the reader gets further than the first of them."""
    others, parts = parts + _PICKLE_PARTS, list(parts)
    for _ in _times(rng):
        numbers = [n for n, part in enumerate(parts) if part[:1] in b"KMJ"]
        if numbers and rng.random() < 0.3:
            parts[rng.choice(numbers)] = rng.choice(_PICKLE_PARTS[: len(_EDGES) + 1])
        else:
            _respliced(rng, parts, others)
    return b"".join(parts)


def damaged_text(rng, text, words=()):
    parts = re.findall(r"\w+|\W", text)
    odd = [*"\0\n\r\t é²٣\ufeff\ud800-+.,_~", "9" * 18, "9" * 5000, "1e999", "nan", "0"]
    others = parts + list(words) * 3 + odd
    for _ in _times(rng):
        _respliced(rng, parts, others)
    return "".join(parts)


def _values_in(value):
    yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values_in(item)


def damaged_json(rng, value, others=None):
    """A copy in which one value, at any depth, is another or is gone."""
    others = others or rng.choice([_JSON_VALUES, list(_values_in(value))])
    if not isinstance(value, dict | list) or not value or rng.random() < 0.05:
        return rng.choice(others)
    copy = value.copy()
    key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if rng.random() < 0.05:
        del copy[key]
    else:
        copy[key] = damaged_json(rng, copy[key], others)
    return copy
