"""Convolution, pooling and resampling."""

import math

from scripts.fuzz.catalog.entries import draws, exact, short
from scripts.fuzz.drafting import Call
from scripts.fuzz.drawing import FLOAT, Draw
from scripts.fuzz.values import Size, Value, most_elements


def _sides(name: str) -> int:
    return int(name[-2]) if name[-2].isdigit() else 2


def _image(d: Draw, sides: int = 2, wild: bool = False) -> Value:
    """One that the program has, or a new one with the channels and sides of a network's."""
    if d.chance(0.6):
        x = d.var(ranks=[sides + 2], wild=wild)
        if not isinstance(x.shape[1], Size):
            return x
    changing = [size for size in d.shape(1) if isinstance(size, Size)]
    room = d.draft.most_elements // 2 // most_elements(changing)
    batch = d.pick(1, 2, 3)
    channels = d.size(min(70, room // batch // 4**sides))
    side = int((room / batch / channels) ** (1 / sides))
    shape = [batch, channels, *(d.between(min(side, 3), min(side, 40)) for _ in range(sides))]
    if changing:
        shape[d.pick(0, 0, 2)] = changing[0]
    return d.shaped(shape, FLOAT)


def _each(d: Draw, sides: int, *options: int) -> list[int]:
    return [d.pick(*options)] * sides if d.chance(0.7) else [d.pick(*options) for _ in range(sides)]


@draws("nn", "conv2d", 10)
@draws("nn", "conv1d conv3d conv_transpose2d", 1.5)
@draws("nn", "conv_transpose1d conv_transpose3d", 0.5)
def _convolution(d: Draw, name: str) -> Call:
    sides = _sides(name)
    x = _image(d, sides)
    channels = x.shape[1]
    groups = d.pick(1, 1, 1, channels, *(n for n in (2, 3, 4) if channels % n == 0))
    room = d.draft.most_elements * channels // most_elements(x.shape) // groups
    filters = d.pick(1, 1, 2) if groups == channels > 1 else d.size(min(room, 70))
    window = _each(d, sides, 1, 2, 3, 3, 3, 5 if sides < 3 else 2)
    stride, dilation = _each(d, sides, 1, 1, 1, 2, 3), _each(d, sides, 1, 1, 1, 1, 2)
    settings = f"stride={stride}, padding={_each(d, sides, 0, 1, 1, 2)}, dilation={dilation}"
    shape = [filters * groups, channels // groups, *window]
    if "transpose" in name:
        shape = [channels, filters, *window]
        settings += f", output_padding={[d.between(0, step - 1) for step in stride]}"
    weight = d.weight(x, shape, channels // groups * math.prod(window))
    bias = d.like(x, filters * groups) if d.chance() else None
    return Call(f"{name}({x}, {weight}, {bias}, {settings}, groups={groups})")


def _windows(d: Draw, sides: int) -> str:
    window = _each(d, sides, 2, 2, 3, 3, 1, 4)
    padding = [d.pick(0, size // 2) for size in window]
    return f"{window}, {d.pick(window, _each(d, sides, 1, 2, 2, 3))}, {padding}"


@draws("nn", "max_pool2d", 3)
@draws("nn", "max_pool1d max_pool3d", 0.6)
def _max_pool(d: Draw, name: str) -> Call:
    x = _image(d, _sides(name), wild=True)
    options = f"ceil_mode={d.chance(0.3)}, return_indices={x.is_finite and d.chance(0.2)}"
    return exact(f"{name}({x}, {_windows(d, _sides(name))}, {options})")


@draws("nn", "avg_pool2d", 2)
@draws("nn", "avg_pool1d avg_pool3d", 0.6)
def _average_pool(d: Draw, name: str) -> Call:
    x = _image(d, _sides(name))
    return Call(f"{name}({x}, {_windows(d, _sides(name))}, {d.chance(0.3)}, {d.chance()})")


@draws("nn", "pool2d pool3d", 0.3)
def _pool_by_name(d: Draw, name: str) -> Call:
    x, size = _image(d, _sides(name)), d.pick(2, 3)
    return exact(f"{name}({x}, {size}, 'minimum')", f"-nn.max_{short(name)}(-{x}, {size})")


@draws("nn", " ".join(f"adaptive_{op}_pool{n}d" for op in ("avg", "max") for n in (1, 2, 3)), 0.4)
def _adaptive_pool(d: Draw, name: str) -> Call:
    x = _image(d, _sides(name))
    ours = f"{name}({x}, {_each(d, _sides(name), 1, 1, 2, 3, 5)})"
    return Call(ours) if "avg" in name else exact(ours)


@draws("nn", "max_unpool1d max_unpool2d max_unpool3d", 0.2)
def _unpool(d: Draw, name: str) -> Call:
    x = _image(d, _sides(name))
    pooled = f"{name.replace('un', '')}({x}, 2, return_indices=True)"
    return exact(f"{name}(*{pooled}, 2, output_size={x.shape[2:]})")


@draws("nn", "interpolate", 2)
@draws("nn", "resize", 0.3)
def _resize(d: Draw, name: str) -> Call:
    x = _image(d)
    mode = d.pick("nearest", "bilinear", "bilinear", "bicubic", "area")
    # PyTorch finds the nearest pixel in floats, which is exact for these sizes.
    scaled = [d.pick(1, 2, 4) * size for size in x.shape[2:]]
    d.need(mode != "nearest" or not any(isinstance(size, Size) for size in x.shape[2:]))
    size = scaled if mode == "nearest" else [d.size(20), d.size(20)]
    corners = f", align_corners={d.chance()}" * mode.startswith("bi")
    arguments = f"{x}, {size}, mode={mode!r}{corners}"
    return Call(f"{name}({arguments})", f"nn.interpolate({arguments})")


@draws("nn", "grid_sample grid_sampler", 0.4)
def _sample(d: Draw, name: str) -> Call:
    x = _image(d)
    grid = d.new([x.shape[0], d.size(9), d.size(9), 2], x.dtype, -1.25, 1.25)
    modes = d.pick("bilinear", "nearest", "bicubic"), d.pick("zeros", "border", "reflection")
    options = f"{modes[0]!r}, {modes[1]!r}, {d.chance()}"
    # A place is measured from the edge, so one near the centre is less exact than its own digits.
    theirs = f"nn.grid_sample({x}, shaken({grid} + 1) - 1, {options})"
    return Call(f"{name}({x}, {grid}, {options})", theirs)


@draws("nn", "affine_grid", 0.2)
def _affine_grid(d: Draw, name: str) -> Call:
    theta = d.shaped([d.size(5), 2, 3], FLOAT)
    size = [theta.shape[0], 1, d.between(2, 9), d.between(2, 9)]
    return Call(f"{name}({theta}, {size}, {d.chance()})")


@draws("nn", "unfold fold", 0.6)
def _patches(d: Draw, name: str) -> Call:
    x = _image(d)
    window = ", ".join(str(_each(d, 2, *sizes)) for sizes in ((1, 2, 3), (1, 1, 2), (0, 1), (1, 2)))
    unfolded = f"nn.unfold({x}, {window})"
    if name == "nn.unfold":
        return exact(unfolded)
    return Call(f"{name}({d.derived('nn.unfold', unfolded)}, {x.shape[2:]}, {window})")


@draws("nn", "pixel_shuffle pixel_unshuffle", 0.5)
def _shuffle(d: Draw, name: str) -> Call:
    return exact(f"{name}({_image(d, wild=True)}, 2)")


@draws("jt", "make_grid", 0.2)
def _picture(d: Draw, name: str) -> Call:
    x = d.shaped([d.between(2, 7), 3, d.size(9), d.size(9)], FLOAT)
    arguments = f"{x}, {d.between(1, 4)}, {d.between(0, 2)}"
    return exact(f"{name}({arguments})", f"ref.grid_of({arguments})")
