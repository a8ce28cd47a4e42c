"""Train a VGG-style network on Fashion-MNIST, and test it on the held-out images."""

import argparse
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import jtvm as jt
from jtvm import nn
from jtvm.dataset import Dataset, FashionMNIST, VarDataset
from jtvm.errors import DataError

BATCH_SIZE = 64
TEST_BATCH_SIZE = 500
PEAK_LR = 2e-3
WIDTHS = (16, 32, 128)
LINES_PER_EPOCH = 5


def stage(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        convolution = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.MaxPool2d(2, stride=2))


class FashionNet(nn.Module):
    def __init__(self) -> None:
        narrow, wide, hidden = WIDTHS
        self.features = nn.Sequential(stage(1, narrow), stage(narrow, wide), nn.Flatten())
        self.classify = nn.Sequential(
            nn.Linear(wide * 7 * 7, hidden), nn.ReLU(), nn.Linear(hidden, 10)
        )

    def execute(self, images: jt.Var) -> jt.Var:
        return self.classify(self.features(images.unsqueeze(1).float32() / 255))


def load(folder: Path | None, train: bool) -> VarDataset:
    """The pixels stay bytes until the network's first kernel reads them."""
    arrays = FashionMNIST(folder, train, download=folder is None).mnist
    return VarDataset(arrays["images"], arrays["labels"])


@dataclass
class History:
    losses: list[float] = field(default_factory=list)  # of each step
    seconds: list[float] = field(default_factory=list)  # of each epoch
    accuracies: list[float] = field(default_factory=list)


def accuracy(model: nn.Module, data: Dataset) -> float:
    model.eval()
    correct = total = 0
    with jt.no_grad():
        for images, labels in data:
            predicted, _ = model(images).argmax(1)
            correct += int((predicted.numpy() == labels.numpy()).sum())
            total += len(labels)
    return correct / total


def steps_per_line(training: Dataset) -> int:
    return max(len(training) // LINES_PER_EPOCH, 1)


def live_vars() -> str:
    return f"{jt.number_of_lived_vars()} live Vars"


def train(
    model: nn.Module,
    training: Dataset,
    held_out: Dataset,
    epochs: int,
    usage: Callable[[], str] = live_vars,
) -> History:
    history, window = History(), steps_per_line(training)

    def log_loss(loss: NDArray[np.float32]) -> None:
        history.losses.append(loss.item())
        if (step := len(history.losses)) % window == 0:
            print(f"step {step}: loss {np.mean(history.losses[-window:]):.4f}, {usage()}")

    optimizer = jt.optim.Adam(model.parameters(), lr=PEAK_LR)
    schedule = jt.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(training))
    for epoch in range(1, epochs + 1):
        began = time.perf_counter()
        model.train()
        for images, labels in training:
            loss = nn.cross_entropy_loss(model(images), labels)
            optimizer.step(loss)
            schedule.step()
            jt.fetch(loss, log_loss)  # The loop does not wait for the value.
        jt.sync_all(True)
        history.seconds.append(seconds := time.perf_counter() - began)
        history.accuracies.append(score := accuracy(model, held_out))
        print(f"epoch {epoch}: {seconds:.1f} s, held-out accuracy: {score:.2%}")
    return history


def prepare(description: str | None) -> tuple[VarDataset, VarDataset, int]:
    """The training set, the held-out set and the number of epochs, from the command line."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="the folder of the files (default: download them)"
    )
    parser.add_argument("--epochs", type=int, default=2, help="default: 2")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    arguments = parser.parse_args()
    if arguments.epochs < 1:
        parser.error(f"--epochs must be at least 1, not {arguments.epochs}")
    jt.set_global_seed(arguments.seed)
    try:
        training, held_out = load(arguments.data, train=True), load(arguments.data, train=False)
    except DataError as error:
        sys.exit(f"error: {error}")
    # Only whole batches: a shorter last one would need kernels of its own.
    training.set_attrs(batch_size=BATCH_SIZE, shuffle=True, drop_last=True)
    if not len(training):
        sys.exit(f"error: {training.total_len} images do not fill a batch of {BATCH_SIZE}")
    return training, held_out.set_attrs(batch_size=TEST_BATCH_SIZE), arguments.epochs


def main() -> None:
    training, held_out, epochs = prepare(__doc__)
    train(FashionNet(), training, held_out, epochs)


if __name__ == "__main__":
    main()
