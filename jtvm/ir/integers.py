"""Rounding of counts, as blocks, vectors and threads need it."""


def ceil_div(a: int, b: int) -> int:
    """Either may be a `Size`."""
    return -(-a // b)


def power_of_two_within(number: int) -> int:
    """The largest that is no larger, but at least 1."""
    return 1 << max(number, 1).bit_length() - 1


def power_of_two_from(number: int) -> int:
    """The smallest that is no smaller."""
    return 1 << max(number - 1, 0).bit_length()
