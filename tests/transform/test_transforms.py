import numpy as np
import pytest
from PIL import Image

from jtvm import transform as T

X = np.random.default_rng(0).integers(256, size=(6, 6, 3), dtype="uint8")
IMAGE, GREY = Image.fromarray(X), X @ [0.299, 0.587, 0.114]
CHW, GREY3 = X.transpose(2, 0, 1) / 255, np.dstack([GREY] * 3)
TOPS = [(0, 0), (0, 4), (4, 0), (4, 4), (2, 2)]
CROPS = np.array([x[i : i + 2, j : j + 2] for x in (X, X[:, ::-1]) for i, j in TOPS])
CASES = [
    (T.Compose([T.hflip, T.Lambda(T.vflip)]), X[::-1, ::-1]),
    (T.RandomOrder([T.RandomHorizontalFlip(1), T.RandomVerticalFlip(1)]), X[::-1, ::-1]),
    (T.RandomChoice([T.RandomApply([T.hflip], 1), T.hflip]), X[:, ::-1]),
    (lambda x: T.Gray()(T.Gray()(x)) * 255, GREY[None]),
    (T.RandomAffine(0, (0, 0), (1e-3, 1e-3), fill="white"), np.full_like(X, 255)),
    (T.Crop(1, 2, 3, 4), X[1:4, 2:]),
    (T.CenterCrop((2, 4)), X[2:4, 1:5]),
    (T.RandomCrop((6, 8), padding=(1, 0)), np.pad(X, [(0, 0), (1, 1), (0, 0)])),
    (T.Resize((6, 12), "nearest"), X.repeat(2, 1)),
    (lambda x: T.crop_and_resize(x, 0, 0, 2, 3, 4, 0), X[:2, :3].repeat(2, 0).repeat(2, 1)),
    (T.RandomSizedCrop((2, 6), (1, 1), (3, 3)), X[2:4]),
    (T.RandomCropAndResize(6, (1, 1), (1, 1)), X),
    (T.FiveCrop(2), CROPS[:5]),
    (T.TenCrop(2), CROPS),
    (T.RandomRotation((90, 90)), np.rot90(X)),
    (T.RandomAffine((90, 90)), np.rot90(X, -1)),
    (T.RandomAffine(0, scale=(3, 3)), X[2:4, 2:4].repeat(3, 0).repeat(3, 1)),
    (T.RandomPerspective(0, 1, "nearest"), X),
    (T.RandomGray(1), GREY3),
    (lambda x: T.Gray()(x) * 255, GREY[None]),
    (T.ColorJitter(brightness=(0.5, 0.5)), X / 2),
    (lambda x: T.adjust_contrast(x, 0), np.full(X.shape, GREY.mean())),
    (lambda x: T.adjust_gamma(x, 2), X / 255 * X),
    (lambda x: T.pil_to_tensor(x) * 255, CHW * 255),
    (lambda x: T.image_normalize(x, [0, 1, 2], [0.01]), (CHW - [[[0]], [[1]], [[2]]]) * 100),
    (T.Compose([T.ToTensor(), T.ToPILImage()]), X),
]


@pytest.mark.parametrize(("transform", "expected"), CASES)
def test_matches_numpy(transform, expected):
    result = np.array(transform(IMAGE))
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, atol=1)


def test_a_third_of_a_turn_makes_red_green():
    assert T.adjust_hue(Image.new("RGB", (1, 1), "red"), 1 / 3).getpixel((0, 0)) == (0, 255, 0)


@pytest.mark.parametrize(
    "transform", [T.RandomCrop(7), T.ImageNormalize([0, 0], 1), lambda x: T.resize(x, 0)]
)
def test_what_does_not_fit_is_refused(transform):
    with pytest.raises(ValueError, match=r"fit|positive"):
        transform(IMAGE)


def test_a_transform_after_normalising_warns_that_it_clips():
    with pytest.warns(UserWarning, match="before ToTensor and ImageNormalize"):
        T.hflip(T.image_normalize(IMAGE, 0.5, 0.5))


@pytest.mark.filterwarnings("error")
def test_floats_from_0_to_1_are_converted_without_loss_or_warning():
    np.testing.assert_array_equal(T.hflip(T.to_tensor(IMAGE)), X[:, ::-1])


def test_a_class_for_a_transform_and_a_misfit_fill_are_named():
    with pytest.raises(TypeError, match=r"write ToTensor\(...\)"):
        T.Compose([T.ToTensor])
    with pytest.raises(ValueError, match=r"\(1, 2\) does not fit an image of mode RGB"):
        T.RandomRotation(10, fill=(1, 2))(IMAGE)
