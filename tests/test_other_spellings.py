"""Jittor's names that other tests reach only under another name, or through another function."""

import operator

import numpy as np
import pytest
import torch
from PIL import Image

import jtvm as jt
from jtvm import dataset, linalg, models, nn, transform, weightnorm
from jtvm.dataset.utils import collate_batch
from tests.kernels import whole_numbers

INTEGERS = np.array([[7, 5, 13], [6, 3, 1]], "int32")
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), "uint8")


def close(ours, theirs):
    np.testing.assert_allclose(np.asarray(ours), theirs, rtol=1e-5, atol=1e-5)


def test_the_other_names_of_one_thing():
    for name in ("arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctanh"):
        assert getattr(jt, name) is getattr(jt.Var, name) is getattr(jt, "a" + name[3:])
    for name in [f"Resnet{depth}" for depth in (18, 26, 34, 38, 50, 101, 152)]:
        assert getattr(models, name) is getattr(models, name.lower())
    for name in ("Resnext50_32x4d", "Resnext101_32x8d", "Wide_resnet50_2", "Wide_resnet101_2"):
        assert getattr(models, name) is getattr(models, name.lower())
    assert (nn.Relu, nn.pool2d) == (nn.ReLU, nn.pool)
    assert transform.RandomResizedCrop is transform.RandomCropAndResize
    assert dataset.VarDataset is dataset.TensorDataset
    assert dataset.cifar.CIFAR10 is dataset.CIFAR10
    assert (dataset.voc.VOC, dataset.sampler.Sampler) == (dataset.VOC, dataset.Sampler)
    assert dataset.dataset_root.startswith(jt.flags.cache_path)


def test_the_named_reductions():
    ufuncs = {"all_": np.logical_and, "any_": np.logical_or}
    for name in (
        *("reduce_add", "reduce_multiply", "reduce_maximum", "reduce_minimum"),
        *("reduce_logical_and", "reduce_logical_or", "reduce_bitwise_and", "reduce_bitwise_xor"),
    ):
        ufuncs[name] = getattr(np, name.removeprefix("reduce_"))
    data = INTEGERS - 1
    for name, ufunc in ufuncs.items():
        assert getattr(jt, name)(jt.array(data), 1).tolist() == ufunc.reduce(data, 1).tolist()
        assert getattr(jt.array(data), name)(1).tolist() == ufunc.reduce(data, 1).tolist()


def test_the_reflected_and_augmented_operators():
    names = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow"
    results = []
    for name in (*names, "and", "or", "xor", "lshift", "rshift"):
        plain, augmented = (getattr(operator, f"__{i}{name}__") for i in ("", "i"))
        results.append((plain(3, jt.array(INTEGERS)), plain(3, INTEGERS)))
        results.append((augmented(jt.array(INTEGERS), 3), plain(INTEGERS, 3)))
    jt.sync([ours for ours, _ in results])
    for ours, theirs in results:
        close(ours, theirs)
    data = whole_numbers(33, 20), whole_numbers(20, 17)
    close(operator.imatmul(*map(jt.array, data)), np.matmul(*data))


def test_small_functions_of_vars():
    x = jt.array(INTEGERS)
    assert x.bitwise_not().tolist() == (~INTEGERS).tolist()
    rounded = jt.ceil_int(jt.array([-1.5, 0.25, 2.0]))
    assert (rounded.tolist(), rounded.dtype) == ([-1, 1, 2], "int32")
    assert jt.index_var(x, 1).tolist() == np.indices(x.shape)[1].tolist()
    source = jt.array([1.0, 2.0])
    square = source * source
    assert square.detach_inplace() is square
    assert jt.grad(square * source, source).tolist() == [1, 4]


def test_normal_draws():
    jt.set_seed(0)
    drawn = jt.zeros(100, 50).normal_(3, 2).numpy()
    assert (drawn.mean(), drawn.std()) == pytest.approx((3, 2), abs=0.1)
    assert jt.init.relu_invariant_gauss((100, 50)).numpy().std() == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize(
    "name", ["AdaptiveAvgPool3d", "AdaptiveMaxPool3d", "AvgPool3d", "BatchNorm3d", "Pool3d"]
)
def test_a_layer_over_volumes_equals_its_torch_twin(name):
    data = whole_numbers(1, 2, 4, 4, 4)
    theirs = getattr(torch.nn, "MaxPool3d" if name == "Pool3d" else name)(2)
    close(getattr(nn, name)(2)(jt.array(data)), theirs(torch.tensor(data)).detach().numpy())


def test_max_unpool_3d():
    data = torch.tensor(whole_numbers(1, 2, 4, 4, 4))
    pooled = torch.nn.MaxPool3d(2, return_indices=True)(data)
    ours = nn.MaxUnpool3d(2)(*(jt.array(each.numpy()) for each in pooled))
    close(ours, torch.nn.MaxUnpool3d(2)(*pooled).numpy())


def test_the_parts_of_modules_and_optimizers():
    model = nn.Module()
    model.first, model.rest = nn.Linear(2, 3), nn.Sequential(nn.Relu())
    assert model.named_children() == [("first", model.first), ("rest", model.rest)]
    assert model.first.extra_repr().startswith("2, 3")
    weight = model.first.weight.numpy()
    hook = weightnorm.WeightNorm.apply(model.first, "weight", 1)
    close(model.first.weight_g, np.linalg.norm(weight, axis=1, keepdims=True))
    close(hook.compute_weight(model.first), weight)
    w = jt.array([1.0, 2.0])
    optimizer = jt.optim.SGD([w], 0.5)
    optimizer.backward((w * w).sum())
    assert optimizer.find_grad(w).tolist() == [2, 4]


def test_the_complex_decompositions():
    pairs = np.random.default_rng(0).standard_normal((2, 3, 3)).astype("float32")
    z, matrix = nn.ComplexNumber(*map(jt.array, pairs)), pairs[0] + 1j * pairs[1]

    def parts(decompose):
        return [part.value.numpy() @ [1, 1j] for part in decompose(z)]

    close(np.matmul(*parts(linalg.complex_qr)), matrix)
    u, s, v = parts(linalg.complex_svd)
    close(u * s @ v, matrix)
    values, vectors = parts(linalg.complex_eig)
    close(matrix @ vectors, vectors * values)


def test_the_functions_of_images():
    image = transform.to_pil_image(PIXELS)
    assert isinstance(image, Image.Image)
    close(transform.to_tensor(image), PIXELS.transpose(2, 0, 1) / 255)
    close(transform.center_crop(image, 2), PIXELS[1:3, 2:4])
    luma = PIXELS @ [0.299, 0.587, 0.114]
    for ours, theirs in (
        (transform.gray(image), luma),
        (transform.adjust_brightness(image, 0.5), PIXELS / 2),
        (transform.adjust_saturation(image, 0.5), (PIXELS + luma[..., None]) / 2),
    ):
        np.testing.assert_allclose(np.asarray(ours), theirs, atol=1.5)


def test_a_dataset_with_a_sampler_of_its_own():
    class Backwards(dataset.Sampler):
        def __iter__(self):
            return iter([1, 0])

        def __len__(self):
            return 2

    rows = dataset.VarDataset(INTEGERS).set_attrs(batch_size=2)
    Backwards(rows)
    ((batch,),) = rows
    assert batch.tolist() == INTEGERS[::-1].tolist()
    assert collate_batch(list(INTEGERS)).tolist() == INTEGERS.tolist()
    converted = rows.to_jittor({"rows": rows.collate_batch(list(INTEGERS))})["rows"]
    assert (type(converted), converted.tolist()) == (jt.Var, INTEGERS.tolist())
