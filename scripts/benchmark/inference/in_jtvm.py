"""Inference in jtvm, with its own models as they come: the batch norms are left to the compiler."""

import jtvm as jt
from scripts.benchmark.draw import Array
from scripts.benchmark.inference.networks import weights


class JtvmPredictor:
    def __init__(self, network: str, *, jit: bool) -> None:
        model = getattr(jt.models, network)()
        model.load_state_dict(weights(network), strict=True)
        model.eval()
        self.forward = jt.jit(model) if jit else model

    def upload(self, images: Array) -> jt.Var:
        return jt.array(images).stop_grad().sync()

    def predict(self, images: jt.Var) -> Array:
        with jt.no_grad():
            scores: Array = self.forward(images).numpy()
        return scores
