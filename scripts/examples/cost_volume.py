"""A cost volume, the operator of optical-flow networks, in a few lines of `reindex`.

It is checked against PyTorch on scikit-learn's two photographs, tuned, and timed beside it.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import jtvm as jt

RADIUS = 4
SIDE = 2 * RADIUS + 1
PATCH = 4
ROWS, COLUMNS = 100, 152  # the patches of a photograph that leave room for the motion
MOTION = (2, -3)  # of the second frame, in patches
TUNED_STEPS = 10

Step = Callable[[], Sequence[Any]]


def cost_volume(a: jt.Var, b: jt.Var) -> jt.Var:
    """`[n, dy, dx, y, x]` is how well the features of `a` at a pixel match those of `b` nearby."""
    n, c, h, w = a.shape
    shape = [n, SIDE, SIDE, h, w, c]
    here = a.reindex(shape, ["i0", "i5", "i3", "i4"])
    nearby = b.reindex(shape, ["i0", "i5", f"i3 + i1 - {RADIUS}", f"i4 + i2 - {RADIUS}"])
    return (here * nearby).sum(5)


def features(image: NDArray[Any], top: int, left: int, height: int, width: int) -> NDArray[Any]:
    """`[48, height, width]`: each patch of a crop, with no mean and a length of one."""
    crop = image[top * PATCH :, left * PATCH :][: height * PATCH, : width * PATCH]
    pixels = crop.reshape(height, PATCH, width, PATCH * 3).transpose(1, 3, 0, 2)
    patches = pixels.reshape(-1, height, width).astype(np.float32)
    patches -= patches.mean(0)
    return np.ascontiguousarray(patches / np.maximum(np.linalg.norm(patches, axis=0), 1))


def frames(height: int, width: int) -> list[NDArray[Any]]:
    """Two frames of each photograph, and a gradient for their cost volume."""
    from sklearn.datasets import load_sample_images

    photographs = load_sample_images().images
    top, left = (ROWS - height) // 2 + RADIUS, (COLUMNS - width) // 2 + RADIUS
    a, b = (
        np.stack([features(x, top - down, left - right, height, width) for x in photographs])
        for down, right in ((0, 0), MOTION)
    )
    shape = (len(a), SIDE, SIDE, height, width)
    return [a, b, np.random.default_rng(0).standard_normal(shape, np.float32)]


def jtvm_step(data: Sequence[NDArray[Any]]) -> Step:
    a, b, dout = map(jt.array, data)

    def step() -> list[jt.Var]:
        volume = cost_volume(a, b)
        results = [volume, *jt.grad(volume * dout, [a, b])]
        jt.sync(results)
        return results

    return step


def check(ours: Step, peers: dict[str, Step]) -> None:
    results = [x.numpy() for x in ours()]
    for name, step in peers.items():
        for result, expected in zip(results, step(), strict=True):
            np.testing.assert_allclose(result, expected.detach(), 1e-4, 1e-4, err_msg=name)
    print("the values and both gradients agree with PyTorch's")
    best = np.unravel_index(results[0].sum((0, 3, 4)).argmax(), (SIDE, SIDE))
    print(f"the best match is at {tuple(int(n) - RADIUS for n in best)}; the motion is {MOTION}")


def race(steps: dict[str, Step], rounds: int) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            time.sleep(0.02)  # the last one's threads stop spinning
            step()
            start = time.perf_counter()
            step()
            seconds[name].append(time.perf_counter() - start)
    print(f"forward and backward, as medians of {rounds} alternating rounds:")
    for name, times in seconds.items():
        ratio = statistics.median(np.divide(times, seconds["jtvm"]))
        print(f"  {name:<32}{statistics.median(times) * 1e3:9.2f} ms{ratio:8.2f}x")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--height", type=int, default=96, help="in patches; default: 96")
    parser.add_argument("--width", type=int, default=128, help="in patches; default: 128")
    parser.add_argument("--budget", default="20s", help="for tuning, or 0 for none; default: 20s")
    parser.add_argument("--rounds", type=int, default=9, help="default: 9")
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    parser.add_argument("--steps-only", action="store_true", help="what the tuner runs")
    arguments = parser.parse_args()
    if not (1 <= arguments.height <= ROWS and 1 <= arguments.width <= COLUMNS):
        parser.error(f"the photographs have room for 1 to {ROWS} by 1 to {COLUMNS} patches")
    if arguments.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {arguments.rounds}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    data = frames(arguments.height, arguments.width)
    ours = jtvm_step(data)
    if arguments.steps_only:
        for _ in range(TUNED_STEPS):
            ours()
        return
    try:
        from cost_volume_in_torch import torch_steps
    except ModuleNotFoundError as error:
        sys.exit(f"error: this example compares with PyTorch, and needs {error.name}")

    with tempfile.TemporaryDirectory() as folder:
        os.environ["JTVM_DB"] = str(Path(folder, "schedules.db"))
        if arguments.budget != "0":
            tune = [sys.executable, "-m", "jtvm", "tune", "--budget", arguments.budget]
            script = [__file__, *sys.argv[1:], "--steps-only"]
            if status := subprocess.run([*tune, *script], check=False).returncode:
                sys.exit(status)
        peers = torch_steps(data, RADIUS, arguments.compile)
        check(ours, peers)
        race({"jtvm": ours, **peers}, arguments.rounds)


if __name__ == "__main__":
    main()
