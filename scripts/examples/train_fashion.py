"""Train a VGG-style network on Fashion-MNIST, and test it on the held-out images."""

import argparse
import sys
import time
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
STEPS_PER_LINE = 100


def stage(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        convolution = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.MaxPool2d(2, stride=2))


class FashionNet(nn.Module):
    def __init__(self) -> None:
        self.features = nn.Sequential(stage(1, 32), stage(32, 64), nn.Flatten())
        self.classify = nn.Sequential(
            nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Dropout(0.3), nn.Linear(128, 10)
        )

    def execute(self, images: jt.Var) -> jt.Var:
        return self.classify(self.features(images.unsqueeze(1).float32() / 255))


def load(folder: Path | None, train: bool) -> Dataset:
    """The pixels stay bytes until the network's first kernel reads them."""
    arrays = FashionMNIST(folder, train, download=folder is None).mnist
    return VarDataset(arrays["images"], arrays["labels"])


def log_loss(epoch: int, step: int, loss: NDArray[np.float32]) -> None:
    print(f"epoch {epoch}, step {step}: loss {loss.item():.4f}", flush=True)


def accuracy(model: nn.Module, data: Dataset) -> float:
    model.eval()
    correct = total = 0
    with jt.no_grad():
        for images, labels in data:
            predicted, _ = model(images).argmax(1)
            correct += int((predicted.numpy() == labels.numpy()).sum())
            total += len(labels)
    return correct / total


def train(training: Dataset, held_out: Dataset, epochs: int) -> None:
    model = FashionNet()
    optimizer = jt.optim.Adam(model.parameters(), lr=PEAK_LR)
    schedule = jt.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(training))
    for epoch in range(1, epochs + 1):
        began = time.perf_counter()
        model.train()
        for step, (images, labels) in enumerate(training):
            loss = nn.cross_entropy_loss(model(images), labels)
            optimizer.step(loss)
            schedule.step()
            if step % STEPS_PER_LINE == 0:
                jt.fetch(epoch, step, loss, log_loss)  # The loop does not wait for the value.
        jt.sync_all(True)
        seconds = time.perf_counter() - began
        print(
            f"epoch {epoch}: {seconds:.1f} s, {jt.number_of_lived_vars()} live Vars, "
            f"held-out accuracy: {accuracy(model, held_out):.2%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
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
    train(training, held_out.set_attrs(batch_size=TEST_BATCH_SIZE), arguments.epochs)


if __name__ == "__main__":
    main()
