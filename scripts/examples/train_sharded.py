"""Train an MLP whose weights are split across ranks, and compare it with one process.

mpiexec -n 4 python scripts/examples/train_sharded.py
"""

import argparse
import sys

import numpy as np
from sklearn.datasets import load_digits

import jtvm as jt
from jtvm import nn, sharding
from jtvm.sharding import Sharded, shard, split

BATCH_SIZE = 100
HIDDEN = 250
TOLERANCE = 1e-4


class MLP(nn.Module):
    def __init__(self) -> None:
        self.first, self.second = nn.Linear(64, HIDDEN), nn.Linear(HIDDEN, 10)

    def execute(self, pixels: jt.Var, digits: jt.Var) -> jt.Var:
        return nn.cross_entropy_loss(self.second(nn.gelu(self.first(pixels))), digits)


class ShardedMLP(nn.Module):
    """Each rank has some of the hidden units, so the forward pass takes one all-reduce."""

    def __init__(self, whole: MLP) -> None:
        weights = whole.state_dict(to="numpy")
        self.first_weight = shard(weights["first.weight"], split(0))
        self.first_bias = shard(weights["first.bias"], split(0))
        self.second_weight = shard(weights["second.weight"], split(1))
        self.second_bias = shard(weights["second.bias"])

    def execute(self, pixels: jt.Var, digits: jt.Var) -> Sharded:
        hidden = sharding.linear(pixels, self.first_weight, self.first_bias).map(nn.gelu)
        scores = sharding.linear(hidden, self.second_weight, self.second_bias)
        return sharding.cross_entropy_loss(scores, digits)


def train(model: nn.Module, steps: int) -> list[float]:
    data, rng = load_digits(), np.random.default_rng(0)
    optimizer = nn.SGD(model.parameters(), lr=0.1, momentum=0.9)

    @jt.jit
    def step(pixels: jt.Var, digits: jt.Var) -> jt.Var | Sharded:
        loss: jt.Var | Sharded = model(pixels, digits)
        optimizer.backward(loss)
        optimizer.clip_grad_norm(0.5)
        optimizer.step()
        return loss

    batches = rng.integers(len(data.target), size=(steps, BATCH_SIZE))
    return [step(jt.array(data.data[b] / 16), jt.array(data.target[b])).item() for b in batches]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100, help="default: 100")
    steps = parser.parse_args().steps
    if steps < 1:
        parser.error(f"--steps must be at least 1, not {steps}")

    jt.set_seed(0)
    whole = MLP()
    sharded = ShardedMLP(whole)
    losses = train(sharded, steps)
    weight = sharded.first_weight.numpy()
    with jt.single_process_scope() as is_first_rank:
        if is_first_rank:
            apart = np.abs(np.subtract(losses, train(whole, steps))).max()
            apart = np.maximum(apart, np.abs(weight - whole.first.weight.numpy()).max())
            print(f"hidden units of each rank: {list(sharded.first_weight.placement.sizes)}")
            print(f"loss: {losses[0]:.4f} to {losses[-1]:.4f} in {steps} steps")
            print(f"largest difference from one process, in losses and weights: {apart:.1e}")
            if not apart < TOLERANCE:
                sys.exit(f"error: that is more than {TOLERANCE}")


if __name__ == "__main__":
    main()
