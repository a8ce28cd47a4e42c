"""Train a small convolutional network on handwritten digits, and test it on held-out ones."""

import argparse
import math
import sys
from pathlib import Path

import numpy as np
from tqdm import tqdm

import jtvm as jt
from jtvm import nn
from jtvm.dataset.idx import IdxError, Split, read_folder

BATCH_SIZE = 64
TEST_BATCH_SIZE = 500
PEAK_LR = 3e-3
DIGITS_EPOCHS = 20
IDX_EPOCHS = 2
HELD_OUT_DIGITS = 360
SHRINK = 4  # two 2x2 poolings


def conv_block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
        nn.MaxPool2d(2, stride=2),
    )


class DigitNet(nn.Module):
    def __init__(self, height: int, width: int, classes: int) -> None:
        self.features = nn.Sequential(conv_block(1, 32), conv_block(32, 64))
        self.dropout = nn.Dropout(0.2)
        self.classify = nn.Linear(64 * (height // SHRINK) * (width // SHRINK), classes)

    def execute(self, images: jt.Var) -> jt.Var:
        features = self.features(images.unsqueeze(1).float32() / 255)
        return self.classify(self.dropout(features.reshape(images.shape[0], -1)))


def bundled_digits(rng: np.random.Generator) -> tuple[Split, Split]:
    """The 1,797 images of 8x8 pixels that come with scikit-learn, split at random."""
    from sklearn.datasets import load_digits  # slow to import, and --data does without it

    digits = load_digits()
    images = (digits.images * (255 / 16)).astype(np.uint8)
    labels = digits.target.astype(np.uint8)
    held_out, rest = np.split(rng.permutation(len(images)), [HELD_OUT_DIGITS])
    return Split(images[rest], labels[rest]), Split(images[held_out], labels[held_out])


def train(model: nn.Module, data: Split, epochs: int, rng: np.random.Generator) -> None:
    # Only whole batches: a shorter last one would need kernels of its own.
    batch_size = min(BATCH_SIZE, len(data.images))
    batches = len(data.images) // batch_size
    steps = epochs * batches
    optimizer = jt.optim.Adam(model.parameters(), lr=PEAK_LR)
    model.train()
    with tqdm(range(steps), unit="step") as progress:
        for step in progress:
            epoch, batch = divmod(step, batches)
            if batch == 0:
                order = rng.permutation(len(data.images))
            chosen = order[batch * batch_size : (batch + 1) * batch_size]

            optimizer.lr = PEAK_LR * (1 + math.cos(math.pi * step / steps)) / 2
            logits = model(jt.array(data.images[chosen]))
            loss = nn.cross_entropy_loss(logits, jt.array(data.labels[chosen].astype(np.int32)))
            optimizer.step(loss)
            progress.set_postfix(epoch=epoch + 1, loss=f"{loss.item():.4f}", refresh=False)


def count_correct(model: nn.Module, data: Split) -> int:
    model.eval()
    correct = 0
    with jt.no_grad():
        for start in range(0, len(data.images), TEST_BATCH_SIZE):
            batch = slice(start, start + TEST_BATCH_SIZE)
            predicted, _ = model(jt.array(data.images[batch])).argmax(1)
            correct += int((predicted.numpy() == data.labels[batch]).sum())
    return correct


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="a folder of MNIST-format files, in place of scikit-learn's digits",
    )
    parser.add_argument(
        "--epochs", type=int, help=f"default: {DIGITS_EPOCHS}, or {IDX_EPOCHS} with --data"
    )
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    arguments = parser.parse_args()
    if arguments.epochs is None:
        arguments.epochs = IDX_EPOCHS if arguments.data else DIGITS_EPOCHS
    if arguments.epochs < 1:
        parser.error(f"--epochs must be at least 1, not {arguments.epochs}")
    if arguments.seed < 0:
        parser.error(f"--seed must be at least 0, not {arguments.seed}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    jt.set_seed(arguments.seed)
    rng = np.random.default_rng(arguments.seed)
    try:
        training, held_out = read_folder(arguments.data) if arguments.data else bundled_digits(rng)
    except IdxError as error:
        sys.exit(f"error: {error}")
    count, height, width = training.images.shape
    if min(height, width) < SHRINK:
        sys.exit(
            f"error: {arguments.data}: the images are {height}x{width}, but the network needs at "
            f"least {SHRINK}x{SHRINK}"
        )

    classes = int(training.labels.max()) + 1
    print(f"training on {count} images of {height}x{width} pixels, in {classes} classes")
    model = DigitNet(height, width, classes)
    train(model, training, arguments.epochs, rng)
    correct, total = count_correct(model, held_out), len(held_out.labels)
    print(f"held-out accuracy: {correct / total:.2%} ({correct} of {total})")


if __name__ == "__main__":
    main()
