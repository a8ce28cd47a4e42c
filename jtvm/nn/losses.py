"""Loss layers. Each is called with the model's output and the target."""

from __future__ import annotations

from jtvm.nn.module import Module
from jtvm.ops.fused.losses import check_reduction, cross_entropy_loss, mse_loss
from jtvm.var import Var, as_var


class CrossEntropyLoss(Module):
    """`-weight[target] * log_softmax(output, 1)[target]`, for logits `[N, C, ...]`.

    `target` has integer labels `[N, ...]`; those that equal `ignore_index` or -100 count for
    nothing. The mean divides by the total weight of the others. `weight` is `[C]`, and is not
    trained.
    """

    def __init__(
        self, weight: Var | None = None, ignore_index: int | None = None, reduction: str = "mean"
    ) -> None:
        check_reduction("CrossEntropyLoss", reduction)
        self.weight = None if weight is None else as_var(weight).detach().stop_grad()
        self.ignore_index = ignore_index
        self.reduction = reduction

    def execute(self, output: Var, target: Var) -> Var:
        return cross_entropy_loss(output, target, self.weight, self.ignore_index, self.reduction)


class MSELoss(Module):
    """`(output - target) ** 2`, averaged or summed unless `reduction` is "none"."""

    def __init__(self, reduction: str = "mean") -> None:
        check_reduction("MSELoss", reduction)
        self.reduction = reduction

    def execute(self, output: Var, target: Var) -> Var:
        return mse_loss(output, target, self.reduction)
