"""Linear algebra, on well-conditioned matrices, and complex numbers."""

from scripts.fuzz.catalog.entries import draws, short
from scripts.fuzz.drafting import Call
from scripts.fuzz.drawing import WIDE_FLOAT, Draw
from scripts.fuzz.inputs import Kind
from scripts.fuzz.values import Value

# Factors are free in their signs, so each is checked through what does not depend on those.
_INVARIANTS = {
    "qr": "lambda q, r: [q.abs(), r.abs()]",
    "svd": "lambda u, s, v: [u.abs(), s, v.abs()]",
    "eigh": "lambda w, v: [w, v.abs()]",
}


def _matrix(d: Draw, kind: Kind = "matrix") -> Value:
    side = d.between(1, 6)
    return d.new([*[d.size(5)] * d.chance(), side, side], d.dtype(WIDE_FLOAT), kind=kind)


@draws("linalg", "inv pinv det slogdet svdvals")
def _function(d: Draw, name: str) -> Call:
    return Call(f"{name}({_matrix(d)})")


@draws("linalg", "cholesky eigvalsh")
def _of_symmetric(d: Draw, name: str) -> Call:
    x = _matrix(d, "symmetric")
    return Call(f"{name}(({x} + {x}.transpose(-1, -2)) / 2)")


@draws("linalg", "qr svd eigh")
def _factors(d: Draw, name: str) -> Call:
    x = _matrix(d, "symmetric")
    return Call(f"({_INVARIANTS[short(name)]})(*{name}(({x} + {x}.transpose(-1, -2)) / 2))")


@draws("linalg", "solve lstsq solve_triangular")
def _system(d: Draw, name: str) -> Call:
    a = _matrix(d)
    b = d.like(a, *a.shape[:-1], d.between(7, 9))
    if name == "linalg.lstsq":
        return Call(f"{name}({a}, {b})[0]")
    return Call(f"{name}({a}, {b}{f', upper={d.chance()}' * ('triangular' in name)})")


@draws("linalg", "matrix_power")
def _power(d: Draw, name: str) -> Call:
    return Call(f"{name}({_matrix(d)}, {d.pick(-2, 1, 2, 3)})")


@draws("nn", "polar")
def _polar(d: Draw, name: str) -> Call:
    x = d.var(WIDE_FLOAT)
    arguments = f"{d.positive(x)}, {d.like(x)}"
    return Call(f"nn.view_as_real({name}({arguments}))", f"jt.view_as_real(jt.polar({arguments}))")


@draws("nn", "view_as_complex view_as_real", 0.5)
def _complex(d: Draw, name: str) -> Call:
    x = d.shaped([*d.shape(2), 2], WIDE_FLOAT)
    product = f"nn.view_as_real(nn.view_as_complex({x}.contiguous()).conj().exp())"
    return Call(product, product.replace("nn.", "jt."))


@draws("linalg", "eig complex_eig complex_inv complex_qr complex_svd", 0.4)
def _complex_form(d: Draw, name: str) -> Call:
    x = _matrix(d)
    ours = f"{name}({x if name == 'linalg.eig' else f'nn.ComplexNumber({x}, {x} / 2)'})"
    matrix = f"{x}" if name == "linalg.eig" else f"jt.complex({x}, {x} / 2)"
    theirs = f"{name.replace('complex_', '')}({matrix})"
    if name.endswith("eig"):
        ours, theirs = f"{ours}[0].norm().sort()[0]", f"{theirs}[0].abs().sort()[0]"
    else:
        part = "" if name.endswith("inv") else "[0]"
        ours, theirs = f"{ours}{part}.norm()", f"{theirs}{part}.abs()"
    return Call(ours, theirs, is_smooth=False)
