"""What `scripts/check_install` runs: an installed jtvm is complete, and it learns."""

import sys
from pathlib import Path

import numpy as np

import jtvm as jt
from jtvm import nn

STEPS = 30


def check_files() -> None:
    package = Path(jt.__file__).resolve().parent
    if not package.is_relative_to(Path(sys.prefix).resolve()):
        sys.exit(f"jtvm was imported from {package}, not from the environment {sys.prefix}")
    header = "backends/cuda/include/jtvm.cuh"
    for name in ("py.typed", "schedules/__init__.py", "tuner/__init__.py", header):
        if not (package / name).is_file():
            sys.exit(f"the installed package lacks {name}")


def check_training() -> None:
    jt.set_seed(0)
    x = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32)
    inputs, targets = jt.array(x), jt.array(x.sum(axis=1, keepdims=True))
    model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 1))
    optimizer = jt.optim.SGD(model.parameters(), lr=0.05)
    losses = []
    for _ in range(STEPS):
        loss = nn.mse_loss(model(inputs), targets)
        optimizer.step(loss)
        losses.append(loss.item())
    print(f"loss {losses[0]:.3f} -> {losses[-1]:.3f} in {STEPS} steps")
    if not losses[-1] < losses[0] / 4:
        sys.exit("the model did not learn")


if __name__ == "__main__":
    check_files()
    check_training()
