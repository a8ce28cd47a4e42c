"""The process in which one contender predicts. It imports only that contender's framework."""

from collections.abc import Callable
from typing import Any, Protocol

from scripts.benchmark.contenders import COMPILED, JAX, JIT, Contender
from scripts.benchmark.draw import Array
from scripts.benchmark.inference.networks import images
from scripts.benchmark.process import serve
from scripts.benchmark.timing import time_round

# More than `jt.jit` needs, so that the call that is checked is of the kind that is timed.
WARM_UP_CALLS = 4


class Predictor(Protocol):
    def upload(self, images: Array) -> Any:
        """Copy a batch into the framework's own array, still row-major. This is not timed."""

    def predict(self, images: Any) -> Array:
        """Change the layout if need be, run the network, and read its scores."""


def make_predictor(network: str, contender: Contender) -> Predictor:
    if not contender.is_peer:
        from scripts.benchmark.inference.in_jtvm import JtvmPredictor

        return JtvmPredictor(network, jit=contender.framework == JIT)
    if contender.framework == JAX:
        from scripts.benchmark.inference.in_jax import JaxPredictor

        return JaxPredictor(network, channels_last=contender.channels_last)
    from scripts.benchmark.inference.in_torch import TorchPredictor

    compiled = contender.framework == COMPILED
    return TorchPredictor(network, compiled=compiled, channels_last=contender.channels_last)


class InferenceWorker:
    def prepare(
        self, framework: str, channels_last: bool, network: str, batch: int, size: int
    ) -> Any:
        """The scores for images that the earlier calls have not seen."""
        predictor = make_predictor(network, Contender(framework, channels_last))
        first, second = (predictor.upload(images(number, batch, size)) for number in range(2))
        for _ in range(WARM_UP_CALLS):
            predictor.predict(first)
        self.step: Callable[[], Array] = lambda: predictor.predict(second)
        return self.step().tolist()

    def time_round(self, seconds: float) -> list[float]:
        return time_round(self.step, seconds)


if __name__ == "__main__":
    serve(InferenceWorker())
