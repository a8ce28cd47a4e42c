"""Writes small data sets in MNIST's format."""

import numpy as np

NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


def encode(array):
    sizes = np.array(array.shape, ">u4").tobytes()
    return bytes([0, 0, 8, array.ndim]) + sizes + array.astype(np.uint8).tobytes()


def write_data_set(folder, names=NAMES, pack=bytes, size=(9, 7)):
    """Noisy images in which the label is the number of the one bright row. Returns the arrays."""
    rng = np.random.default_rng(0)
    arrays = []
    for count in (300, 21):
        labels = rng.integers(3, size=count)
        images = rng.integers(64, size=(count, *size))
        images[np.arange(count), labels] = 255
        arrays += [images, labels]
    for name, array in zip(names, arrays, strict=True):
        (folder / name).write_bytes(pack(encode(array)))
    return arrays
