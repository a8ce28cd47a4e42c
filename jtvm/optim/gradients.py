"""An optimizer's gradients, from the loss until a step applies them: found, summed and clipped."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from jtvm import ops
from jtvm.errors import DTypeError, GradientError, JtvmError
from jtvm.interrupts import interruptible
from jtvm.log import log
from jtvm.ops.fused.averaging import averaged_gradients, equalise, job
from jtvm.ops.fused.backward import reached_gradients
from jtvm.ops.fused.clipping import clip_to_norm
from jtvm.ops.fused.state import follow, is_stored, skip_failed_batches, zeros_view
from jtvm.ops.step import Updates
from jtvm.optim.arguments import number_in
from jtvm.optim.groups import Gradients, Group, GroupKeeper, Parameters, described
from jtvm.var import Var, node_of


class GradientKeeper(GroupKeeper):
    """Each group has the latest gradients of its parameters as `"grads"`."""

    # The further Vars that are differentiated for, so that the hooks on the way to them run.
    _inputs: tuple[Var, ...] = ()
    _has_averaged = False

    def __init__(self, params: Parameters) -> None:
        # The positions of the gradients that wait for a step, by the number of their group.
        self._unapplied: dict[int, list[int]] = {}
        self._warned_unreached: set[int] = set()
        self._inputs = ()
        super().__init__(params)

    def set_input_into_param_group(self, inputs: Var | Sequence[Any]) -> None:
        """Differentiate as far as these Vars too, so that their hooks run. They do not train."""
        if not isinstance(inputs, Var | list | tuple):
            raise DTypeError(f"the inputs are a Var or a list, not a {type(inputs).__name__}")
        listed = [inputs] if isinstance(inputs, Var) else inputs
        self._inputs = tuple(x for x in listed if isinstance(x, Var))

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget what `backward` gathered. The gradients can still be read."""
        self._unapplied = {}

    def clip_grad_norm(self, max_norm: float, norm_type: float = 2) -> Var:
        """Scale what `backward` gathered to a joint norm of at most `max_norm`.

        It gives the norm that they had, and is computed in the plan of the next `step`.
        """
        limit = number_in("clip_grad_norm: max_norm", max_norm, 0)
        order = number_in("clip_grad_norm: norm_type", norm_type, 1e-3)
        with ops.no_grad():
            return clip_to_norm(self._waiting(), limit, order)

    def clip_grad_value(self, clip_value: float) -> None:
        """Clamp each element of what `backward` gathered to `±clip_value`."""
        limit = number_in("clip_grad_value: clip_value", clip_value, 0)
        with ops.no_grad():
            for gradient in self._waiting():
                gradient.assign(gradient.clamp(-limit, limit))

    def find_grad(self, v: Var) -> Var:
        """The latest gradient of the parameter `v`."""
        for group in self.param_groups:
            for position, parameter in enumerate(group["params"]):
                if parameter is v:
                    return self._slots(group, "grads")[position]
        raise GradientError(f"{described(v)} is no parameter of this {type(self).__name__}")

    def _waiting(self) -> list[Var]:
        """The gradients that the next step applies."""
        groups = ((self.param_groups[n], waiting) for n, waiting in self._unapplied.items())
        pairs = [(group["params"][n], group["grads"][n]) for group, some in groups for n in some]
        for parameter, gradient in pairs:
            if parameter._is_sharded:
                gradient._is_sharded = True
        return [gradient for parameter, gradient in pairs if not parameter.is_stop_grad()]

    @interruptible
    def _differentiate(
        self, loss: Var | None, trainable: list[list[int]], retain_graph: bool
    ) -> list[dict[int, Var | None]]:
        """For each group, the gradients of its trainable parameters. None is no gradient."""
        if loss is None:
            return [dict.fromkeys(positions) for positions in trainable]
        groups = zip(self.param_groups, trainable, strict=True)
        targets = [group["params"][n] for group, positions in groups for n in positions]
        if job.is_shared:
            gradients = self._averaged(loss, targets, retain_graph)
        else:
            gradients = reached_gradients(loss, [*targets, *self._inputs], retain_graph)
            del gradients[len(targets) :]
        for target, gradient in zip(targets, gradients, strict=True):
            if gradient is None and id(target) not in self._warned_unreached:
                self._warned_unreached.add(id(target))
                log("w", f"the loss does not depend on {described(target)}, so it is not updated")
        in_order = iter(gradients)
        return [dict(zip(positions, in_order, strict=False)) for positions in trainable]

    def _averaged(self, loss: Var, targets: list[Var], retain_graph: bool) -> list[Var | None]:
        # The last step's gradients make room for these.
        self._drop_other_gradients()
        try:
            gradients = averaged_gradients(loss, targets, self._inputs, retain_graph)
        except JtvmError:
            self._skip_failed_batches()
            raise
        if not self._has_averaged:
            # One rank may have loaded weights since the optimizer was made.
            equalise(targets)
            self._has_averaged = True
        return gradients

    def _gather(
        self,
        group: Group,
        fresh: dict[int, Var | None],
        unapplied: Iterable[int],
        updates: Updates,
        outputs: list[Var],
    ) -> Gradients:
        """The sums of the fresh and the unapplied gradients, which the sync is told to store.

        Older gradients are let go here, before the sync, which can then use their memory.
        """
        slots, waiting = self._slots(group, "grads"), set(unapplied)
        totals = {}
        for position, parameter in enumerate(group["params"]):
            gradient = fresh.get(position)
            if position in waiting and position in fresh:
                follow([slots[position]], [parameter])
                totals[position] = slots[position]
                if gradient is not None:
                    totals[position] = slots[position] + gradient
                    updates.append((slots[position], node_of(totals[position].detach())))
            elif gradient is not None:
                totals[position] = slots[position] = gradient
                outputs.append(gradient)
            elif is_stored(slots[position]):
                slots[position] = zeros_view(parameter)
        return totals

    def _skip_failed_batches(self) -> None:
        for group in self.param_groups:
            skip_failed_batches(group["params"])

    def _drop_other_gradients(self) -> None:
        """Put zeros in the place of all gradients but those that wait for a step."""
        for number, group in enumerate(self.param_groups):
            slots = self._slots(group, "grads")
            for position, parameter in enumerate(group["params"]):
                if position not in self._unapplied.get(number, ()):
                    slots[position] = zeros_view(parameter)
