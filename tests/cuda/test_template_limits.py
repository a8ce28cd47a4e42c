"""Scatters, transposes and contractions keep to a GPU's limits, at sizes too large to run."""

import pytest

from jtvm.backends.cuda import codegen, nvrtc
from jtvm.backends.cuda.libraries import MissingError
from jtvm.ir import expr
from jtvm.ir.kernel import ASSIGN, Apply, Contraction, Fold, Kernel, Load, Operand, Store
from jtvm.schedules.cuda.contraction_template import CONTRACTIONS
from jtvm.schedules.cuda.product import Product
from jtvm.schedules.cuda.scatter_template import SORTED
from jtvm.schedules.cuda.target import MOST_BLOCKS, SHARED_BYTES, WARP, CudaTarget
from jtvm.schedules.cuda.templates import generating
from tests.ordering import configs_of

H100 = CudaTarget("H100", 90, 132)
HUGE = 2**31 + 8


def product(rows, depth, columns, dtype="float32"):
    i, k, j = expr.axes_of(extents := (rows, depth, columns))
    factors = Load(dtype, 0, i * depth + k), Load(dtype, 1, k * columns + j)
    values = (*factors, Apply(dtype, "multiply", (0, 1)), Fold(dtype, "add", 2))
    loops, stores = tuple(map(expr.const, extents)), (Store(2, 3, i * columns + j),)
    return Kernel(loops, (1,), (Operand(dtype),) * 3, values, stores, 0, Contraction(3, 0, 1, 2))


def transposed_sum(rows, columns, count, dtype):
    """Of `count` operands in either order."""
    i, j = expr.axes_of((rows, columns))
    offsets = [i * columns + j, j * rows + i] * count
    values = [Load(dtype, n, offset) for n, offset in enumerate(offsets)]
    for n in range(len(offsets) - 1):
        values.append(Apply(dtype, "add", (n, len(values) - 1)))
    loops, operands = (expr.const(rows), expr.const(columns)), (Operand(dtype),) * (2 * count + 1)
    return Kernel(
        loops, (), operands, tuple(values), (Store(2 * count, len(values) - 1, offsets[0]),)
    )


def scatter(combine, dtype, count, rows):
    (i, j), row = expr.axes_of((count, 3)), expr.value_of(0)
    operands = Operand("int64"), Operand(dtype), Operand(dtype, rows * 3)
    values = Load("int64", 0, i), Load(dtype, 1, i * 3 + j)
    store = Store(2, 1, row * 3 + j, expr.inside([row], [rows]), combine)
    return Kernel((expr.const(count), expr.const(3)), (0,), operands, values, (store,))


@pytest.fixture
def source_of():
    try:
        nvrtc.version()
    except MissingError as error:
        pytest.skip(str(error))

    def source(template, kernel, knobs, arch):
        assert generating(kernel).name == template
        program = generating(kernel).schedule(kernel, H100, knobs)[0].emit(H100)
        assert all(0 < phase.blocks.const <= MOST_BLOCKS for phase in program.phases)
        return codegen.source_of(program, arch)

    return source


@pytest.mark.parametrize(
    ("template", "kernel", "knobs", "arch"),
    [
        ("cuda_contraction", product(HUGE, 9, 12), {}, 75),
        ("cuda_contraction", product(5, 4 * HUGE, 12, "int64"), {}, 80),
        ("cuda_transpose", transposed_sum(HUGE, 3, 1, "float16"), {}, 90),
        ("cuda_transpose", transposed_sum(2**17, 2**17, 8, "float64"), {"tile": 64}, 75),
        ("cuda_scatter", scatter("add", "float64", HUGE, HUGE), {}, 75),
        ("cuda_scatter", scatter("maximum", "int8", HUGE, 7), {}, 80),
        ("cuda_scatter", scatter(ASSIGN, "float32", HUGE, 16 * HUGE), {}, 80),
        ("cuda_scatter", scatter("multiply", "float32", 99, HUGE), {"collisions": SORTED}, 90),
    ],
)
def test_more_than_two_billion_elements_compile(source_of, template, kernel, knobs, arch):
    assert nvrtc.compiled(source_of(template, kernel, knobs, arch), arch).startswith(b"\x7fELF")


def test_a_small_assignment_to_a_huge_tensor_has_a_small_table():
    kernel = scatter(ASSIGN, "float32", 1000, HUGE)
    program = generating(kernel).schedule(kernel, H100, {})[0].emit(H100)
    assert 0 < program.workspace_bytes < 32 * 1000


@pytest.mark.parametrize("dtype", ["int8", "float64"])
def test_every_config_of_a_contraction_can_be_launched(dtype):
    kernel = CONTRACTIONS.shaped(product(1000, 999, 300, dtype))
    matrices = Product(kernel)
    for config in configs_of(CONTRACTIONS.space(kernel, H100) | {"parts": (1, 1024)}):
        tiles = matrices.tiles(config)
        assert tiles.shared_bytes < SHARED_BYTES
        assert tiles.threads % WARP == 0 < tiles.threads <= 256
        terms = matrices.steps(tiles) * tiles.depth
        assert (tiles.parts - 1) * terms < 999 <= tiles.parts * terms


def test_a_large_product_stays_in_registers_and_moves_in_vectors(source_of):
    source = source_of("cuda_contraction", product(2000, 1000, 3000), {}, 90)
    instructions = nvrtc.compiled(source, 90, "PTX").decode()
    for wanted in ("fma.rn.f32", "ld.global.v4.f32", "ld.shared.v4.f32", "st.shared.v4.f32"):
        assert wanted in instructions
    for unwanted in (".local", "ld.shared.f32", "ld.global.f32", "div.", "mul.hi.u64"):
        assert unwanted not in instructions
