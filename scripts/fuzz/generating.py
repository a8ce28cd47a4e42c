"""Draws a whole program from a seed."""

import contextlib
import dataclasses
import math
import random
from collections.abc import Callable, Sequence

from jtvm.compiler.passes import Passes
from scripts.fuzz import oracle
from scripts.fuzz.catalog import ENTRIES, FAMILIES, Entry
from scripts.fuzz.drafting import Call, Draft, RefusalError
from scripts.fuzz.drawing import ANY, WIDE_FLOAT, Draw, Style
from scripts.fuzz.oracle import UnsuitableError
from scripts.fuzz.program import Machine, Program
from scripts.fuzz.values import Value

FEWEST_OPS, MOST_OPS = 5, 50
_MOST_ATTEMPTS = 400
_OPTIMIZERS = [
    ("SGD", "lr=0.125, momentum=0.5, weight_decay=0.125"),
    ("SGD", "lr=0.125, momentum=0.5, nesterov=True"),
    ("Adam", "lr=0.125, eps=0.25"),
    ("AdamW", "lr=0.125, eps=0.25, weight_decay=0.25"),
    ("RMSprop", "lr=0.125, eps=0.25"),
    ("RMSprop", "lr=0.125, eps=0.25, momentum=0.5, centered=True"),
    ("Adan", "lr=0.125, eps=0.25"),
]


def generate(seed: int, device: str = "cpu") -> Program:
    """The same seed gives the same program, for one version of this package and of jtvm."""
    return first_suitable(_program, seed, device)


def first_suitable(
    draw: Callable[[random.Random, int], Program], seed: int, device: str
) -> Program:
    rng = random.Random(seed)
    while True:
        with contextlib.suppress(UnsuitableError):
            program = draw(rng, seed)
            return dataclasses.replace(program, machine=_machine(rng, device))


def _machine(rng: random.Random, device: str) -> Machine:
    unusual: list[tuple[float, str, int | str]] = [
        (0.15, "exclude_pass", rng.choice(Passes._fields)),
        (0.04, "enable_tuner", 0),
        (0.03, "lazy_execution", 0),
        (0.05, "use_winograd", 0),
        (0.1, "deterministic" if device == "cuda" else "use_mkl", 1),
        (device == "cuda", "use_cuda", 1),
    ]
    return Machine(
        flags=tuple((name, value) for share, name, value in unusual if rng.random() < share),
        threads=rng.choice([1, 2, 2, 3, 4, 7]),
        schedule_seed=rng.randrange(1000) if rng.random() < 0.4 else None,
        splits_everything=rng.random() < 0.5,
        thinks_large=rng.random() < 0.6,
        hides_avx512=rng.random() < 0.5,
    )


def sizes(rng: random.Random, is_jitted: bool) -> list[int]:
    """One round, a few alike, or enough of different sizes for an axis to become symbolic."""
    kind = rng.random()
    if kind < 0.12:
        least = rng.choice([2, 2, 5, 14])
        drawn = rng.sample(range(least, least + 12), 6)
        return [drawn[0]] * 3 + [drawn[1]] * 3 + drawn[:1] if is_jitted else drawn
    return [2] * (4 if is_jitted else 3 if kind < 0.3 else 1)


def style(rng: random.Random) -> Style:
    return Style(
        main_dtype=rng.choice(["float32"] * 20 + ["float64", "float16", "bfloat16"] * 2 + ANY),
        mixing=rng.choice([0, 0.05, 0.4]),
        has_empty_axes=rng.random() < 0.1,
        is_jitted=rng.random() < 0.15,
    )


def _program(rng: random.Random, seed: int) -> Program:
    manner = style(rng)
    (room,) = rng.choices([4_000, 40_000, 400_000], [70, 26, 4])
    draft = Draft(sizes(rng, manner.is_jitted), rng.random() < 0.2, room)
    d = Draw(rng, draft, manner)
    # Few ops are as likely as many in proportion, since a short program fails more legibly.
    wanted = round(math.exp(rng.uniform(math.log(FEWEST_OPS), math.log(MOST_OPS))))
    try:
        _fill(d, wanted)
        returned = outputs(d, share=0.1)
        if len(draft.sizes) > 1 and d.chance():
            with contextlib.suppress(UnsuitableError):
                _optimizer_step(d)
    except RefusalError:
        return program_of(d, seed, ())
    program = program_of(d, seed, returned)
    d.need(returned and FEWEST_OPS <= len(program.ops) <= MOST_OPS)
    return answerable(program)


def program_of(d: Draw, seed: int, returned: tuple[str, ...]) -> Program:
    return Program(seed, tuple(d.draft.statements), returned, d.draft.sizes, d.style.is_jitted)


def answerable(program: Program) -> Program:
    try:
        oracle.expected(program)
    except oracle.TORCH_REFUSALS as error:
        raise UnsuitableError(f"in a later round: {error}") from None
    return program


def _weights(rng: random.Random) -> list[float]:
    """A program leaves some families out, and so goes deeper into the others."""
    shares = {family: weight * rng.choice([0, 1, 1, 3]) for family, weight in FAMILIES.items()}
    totals = dict.fromkeys(FAMILIES, 0.0)
    for entry in ENTRIES:
        totals[entry.drawer.__module__] += entry.weight

    def weight(entry: Entry) -> float:
        family = entry.drawer.__module__
        return entry.weight * (shares[family] + 0.01) / totals[family]

    return list(map(weight, ENTRIES))


def _fill(d: Draw, wanted: int) -> None:
    weights, draft = _weights(d.rng), d.draft
    gradient_share, interruptions = d.pick(0, 0.08, 0.2), d.pick(0, 0.05, 0.3)
    for _ in range(_MOST_ATTEMPTS):
        count = sum(bool(statement.op) for statement in draft.statements)
        if count >= wanted:
            return
        with contextlib.suppress(UnsuitableError):
            if d.chance(gradient_share * (4 if count >= wanted - 2 else 1)):
                gradients(d, *_loss_of(d, differentiable(d)))
            else:
                (entry,) = d.rng.choices(ENTRIES, weights)
                draft.add(entry.name, entry.drawer(d, entry.name))
            if d.chance(interruptions):
                _interrupt(d)


def _loss_of(d: Draw, candidates: Sequence[Value]) -> tuple[Value, list[Value]]:
    """A value that some of the candidates lead to, under random weights, and those candidates."""
    names = {value.name for value in candidates}
    live = d.draft.live.values()
    result = d.known([x for x in live if x.is_float and x.is_smooth and x.ancestors & names])
    targets = [value for value in candidates if value.name in result.ancestors]
    return weighted_sum(d, result), d.rng.sample(targets, d.between(1, min(len(targets), 4)))


def weighted_sum(d: Draw, x: Value) -> Value:
    return d.derived("jt.sum", f"({x} * {d.new(x.shape, x.dtype, -1, 1)}).sum()")


def differentiable(d: Draw) -> list[Value]:
    return [x for x in d.draft.live.values() if x.is_float and x.is_smooth and not x.is_aliased]


def gradients(d: Draw, loss: Value, targets: list[Value]) -> list[Value]:
    ours = f"jt.grad({loss}, {targets if len(targets) > 1 else targets[0]})"
    dtypes = [target.dtype for target in targets]
    return d.draft.add(
        "jt.grad", Call(ours, f"ref.gradients({loss}, {targets})", "results", dtypes=dtypes)
    )


def _optimizer_step(d: Draw) -> None:
    state = [x for x in differentiable(d) if x.is_state and x.dtype in WIDE_FLOAT]
    loss, parameters = _loss_of(d, state)
    name, settings = d.pick(*_OPTIMIZERS)
    module, max_norm = "ref" if name == "Adan" else "jt.optim", d.pick(None, None, 0.5)
    make = f"lambda parameters: {module}.{name}(parameters, {settings})"
    clipped = f"optimizer.backward({loss}); optimizer.clip_grad_norm({max_norm}); optimizer.step()"
    call = Call(
        clipped if max_norm else f"optimizer.step({loss})",
        f"ref.stepped(memory, {make}, {loss}, {parameters}, {max_norm})",
        "results",
        changes=parameters,
        setup=f"optimizer = jt.optim.{name}({parameters}, {settings})",
        dtypes=[parameter.dtype for parameter in parameters],
    )
    d.draft.add(f"optim.{name}", call)


def _interrupt(d: Draw) -> None:
    """Something that changes what is stored and when, but no value."""
    draft = d.draft
    x = d.pick(*draft.live.values())
    action = d.pick("del", "del", "sync", "check", "stop_fuse", "sync_all", "data")
    if action == "del":
        d.need(x.is_read and not x.is_state)
        draft.act(f"del {x}")
        del draft.live[x.name]
    elif action in ("sync", "stop_fuse"):
        draft.act(f"{x}.{action}()")
    elif not d.style.is_jitted:
        line = {"check": f"check({x})", "sync_all": "jt.sync_all()", "data": f"{x}.data"}[action]
        draft.act(line, "check" if action == "check" else "action")


def outputs(d: Draw, share: float) -> tuple[str, ...]:
    """What nothing reads, and that share of the rest. The others are free to be fused away."""
    computed = {name for each in d.draft.statements if each.op for name in each.defines}
    values = [x for x in d.draft.live.values() if x.name in computed]
    # A later round may change state, also under another name.
    values = [x for x in values if not (x.is_state or (x.is_aliased and len(d.draft.sizes) > 1))]
    return tuple(x.name for x in values if not x.is_read or d.chance(share))
