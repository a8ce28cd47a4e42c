"""Loss layers. Each is called with the model's output and the target."""

from __future__ import annotations

from typing import Any

from jtvm.nn.module import Module
from jtvm.ops.fused import pointwise_losses as pointwise
from jtvm.ops.fused.ctc import ctc_loss
from jtvm.ops.fused.losses import check_reduction, cross_entropy_loss, nll_loss
from jtvm.var import Var, as_var


def _constant(weight: Var | None) -> Var | None:
    return None if weight is None else as_var(weight).detach().stop_grad()


class _WeightedLoss(Module):
    _buffer_names = frozenset({"weight", "pos_weight"})


class CrossEntropyLoss(_WeightedLoss):
    """`-weight[target] * log_softmax(output, 1)[target]`, for logits `[N, C, ...]`.

    `target` has integer labels `[N, ...]`; those that equal `ignore_index` or -100 count for
    nothing. The mean divides by the total weight of the others. `weight` is `[C]`, and is not
    trained.
    """

    label_smoothing = 0.0

    def __init__(
        self,
        weight: Var | None = None,
        ignore_index: int | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        check_reduction("CrossEntropyLoss", reduction)
        self.weight = _constant(weight)
        self.ignore_index = ignore_index
        self.reduction = reduction
        if label_smoothing:
            self.label_smoothing = label_smoothing

    def execute(self, output: Var, target: Var) -> Var:
        return cross_entropy_loss(
            output, target, self.weight, self.ignore_index, self.reduction, self.label_smoothing
        )


class MSELoss(Module):
    """`(output - target) ** 2`, averaged or summed unless `reduction` is "none"."""

    def __init__(self, reduction: str = "mean") -> None:
        check_reduction("MSELoss", reduction)
        self.reduction = reduction

    def execute(self, output: Var, target: Var) -> Var:
        return pointwise.mse_loss(output, target, self.reduction)


class NLLLoss(_WeightedLoss):
    """`CrossEntropyLoss` for an output that holds log-probabilities already."""

    def __init__(
        self, weight: Var | None = None, ignore_index: int | None = -100, reduction: str = "mean"
    ) -> None:
        check_reduction("NLLLoss", reduction)
        self.weight = _constant(weight)
        self.ignore_index = ignore_index
        self.reduction = reduction

    def execute(self, output: Var, target: Var) -> Var:
        return nll_loss(output, target, self.weight, self.ignore_index, self.reduction)


class L1Loss(Module):
    """`abs(output - target)`."""

    def __init__(self, reduction: str = "mean") -> None:
        check_reduction("L1Loss", reduction)
        self.reduction = reduction

    def execute(self, output: Var, target: Var) -> Var:
        return pointwise.l1_loss(output, target, self.reduction)


class SmoothL1Loss(Module):
    """`L1Loss` with a parabola where the error is below `beta`."""

    def __init__(self, reduction: str = "mean", beta: float = 1.0) -> None:
        check_reduction("SmoothL1Loss", reduction)
        self.reduction = reduction
        self.beta = beta

    def execute(self, output: Var, target: Var) -> Var:
        return pointwise.smooth_l1_loss(output, target, self.reduction, self.beta)


class BCELoss(_WeightedLoss):
    """`-weight * (target * log(output) + (1 - target) * log(1 - output))`, for probabilities."""

    def __init__(
        self, weight: Var | None = None, size_average: bool = True, reduction: str | None = None
    ) -> None:
        self.weight = _constant(weight)
        self.reduction = pointwise.chosen_reduction("BCELoss", size_average, reduction)

    def execute(self, output: Var, target: Var) -> Var:
        return pointwise.bce_loss(output, target, self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(_WeightedLoss):
    """`BCELoss` of `sigmoid(output)`, with no overflow. `pos_weight` scales the first term."""

    def __init__(
        self,
        weight: Var | None = None,
        pos_weight: Var | None = None,
        size_average: bool = True,
        reduction: str | None = None,
    ) -> None:
        self.weight = _constant(weight)
        self.pos_weight = _constant(pos_weight)
        self.reduction = pointwise.chosen_reduction("BCEWithLogitsLoss", size_average, reduction)

    def execute(self, output: Var, target: Var) -> Var:
        return pointwise.binary_cross_entropy_with_logits(
            output, target, self.weight, self.pos_weight, reduction=self.reduction
        )


class KLDivLoss(Module):
    """`target * (log(target) - input)`, for log-probabilities `input`."""

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        pointwise.check_kl_reduction("KLDivLoss", reduction)
        self.reduction = reduction
        self.log_target = log_target

    def execute(self, input: Var, target: Var) -> Var:
        return pointwise.kl_div(input, target, self.reduction, self.log_target)


class CTCLoss(Module):
    """`ctc_loss`, for log-probabilities `[T, N, C]`."""

    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        check_reduction("CTCLoss", reduction)
        self.blank = blank
        self.reduction = reduction
        self.zero_infinity = zero_infinity

    def execute(self, log_probs: Var, targets: Any, input_lengths: Any, target_lengths: Any) -> Var:
        settings = self.blank, self.reduction, self.zero_infinity
        return ctc_loss(log_probs, targets, input_lengths, target_lengths, *settings)
