"""Train the Fashion-MNIST network in jtvm and in PyTorch, from equal weights on equal batches."""

import importlib.util
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray
from train_fashion import FashionNet, History, live_vars, prepare, steps_per_line, train

from jtvm.dataset import Dataset, VarDataset

# PyTorch is faster when glibc keeps freed memory. jtvm runs as its users get it.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}


def usage() -> str:
    return f"{live_vars()}, {psutil.Process().memory_info().rss / 2**20:.0f} MiB resident"


def coming_batches(training: Dataset, epochs: int) -> list[NDArray[Any]]:
    """For each epoch, the indices that the loader will draw."""
    indices = VarDataset(np.arange(training.total_len or 0))
    indices.set_attrs(batch_size=training.batch_size, shuffle=True, drop_last=True)
    indices.load_state_dict(training.state_dict())
    return [np.stack([batch.numpy() for (batch,) in indices]) for _ in range(epochs)]


def train_in_torch(*arguments: Any) -> History:
    import fashion_in_torch  # Here, so that PyTorch is no part of jtvm's memory.

    return fashion_in_torch.train(*arguments)


def print_comparison(own: History, peer: History, window: int) -> None:
    print(f"\n{'':24}{'jtvm':>10}{'PyTorch':>10}")
    print(f"{'loss, step 1':24}{own.losses[0]:10.4f}{peer.losses[0]:10.4f}")
    for end in range(window, len(own.losses) + 1, window):
        means = (np.mean(history.losses[end - window : end]) for history in (own, peer))
        print(f"{f'loss, {end - window + 1} to {end}':24}", *(f"{m:10.4f}" for m in means), sep="")
    for at, (ours, theirs) in enumerate(zip(own.seconds, peer.seconds, strict=True)):
        print(f"{f'accuracy, epoch {at + 1}':24}{own.accuracies[at]:10.2%}", end="")
        print(f"{peer.accuracies[at]:10.2%}")
        print(f"{f'seconds, epoch {at + 1}':24}{ours:10.1f}{theirs:10.1f}{theirs / ours:8.2f}x")


def main() -> None:
    training, held_out, epochs = prepare(__doc__)
    if importlib.util.find_spec("torch") is None:
        sys.exit('error: the comparison needs PyTorch: pip install ".[bench]"')
    model = FashionNet()
    weights = {name: parameter.numpy().copy() for name, parameter in model.named_parameters()}
    batches = coming_batches(training, epochs)
    own = train(model, training, held_out, epochs, usage)
    os.environ.update(KEEP_FREED_MEMORY)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        peer = process.submit(train_in_torch, weights, training.args, held_out.args, batches)
        print_comparison(own, peer.result(), steps_per_line(training))


if __name__ == "__main__":
    main()
