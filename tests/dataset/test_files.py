import functools
import gzip
import hashlib
import http.server
import pickle
import shutil
import threading

import numpy as np
import pytest
from PIL import Image

from jtvm import dataset as D
from jtvm import transform
from jtvm.errors import DataError
from tests.scripts.idx_files import NAMES, write_data_set


@pytest.fixture
def served(tmp_path):
    (folder := tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.parametrize("kind", [D.MNIST, D.FashionMNIST])
def test_a_download_is_checked_and_whole(kind, served, tmp_path, monkeypatch):
    folder, url = served
    images, labels, *_ = write_data_set(folder, [name + ".gz" for name in NAMES], gzip.compress)
    monkeypatch.setattr(kind, "url", url)
    with pytest.raises(DataError, match="checksum"):
        kind(tmp_path / "data")
    assert not list((tmp_path / "data").iterdir())
    sums = {path.name: hashlib.md5(path.read_bytes()).hexdigest() for path in folder.iterdir()}
    monkeypatch.setattr(kind, "checksums", sums)
    for change in (None, transform.ToTensor()):
        x, y = next(iter(kind(tmp_path / "data", transform=change)))
        np.testing.assert_allclose(x.numpy(), images[:16, None].repeat(3, 1) / 255, rtol=1e-6)
        assert (y.tolist(), y.dtype) == (labels[:16].tolist(), "int32")
    with pytest.raises(DataError, match="download=True"):
        kind(tmp_path / "data", train=False, download=False)


def test_emnist_comes_upright_from_its_archive(tmp_path):
    (folder := tmp_path / "source" / "gzip").mkdir(parents=True)
    names = [f"emnist-digits-{name.replace('t10k', 'test')}.gz" for name in NAMES]
    *_, images, _ = write_data_set(folder, names, gzip.compress)
    shutil.make_archive(tmp_path / "emnist", "zip", folder.parent)
    image, _ = D.EMNIST(tmp_path, "digits", train=False, download=False)[2]
    np.testing.assert_allclose(image[0], images[2].T / 255, rtol=1e-6)


@pytest.mark.parametrize("kind", [D.CIFAR10, D.CIFAR100])
def test_cifar_takes_only_data_from_its_pickles(kind, tmp_path):
    (folder := tmp_path / "source" / kind.base_folder).mkdir(parents=True)
    rows = np.random.default_rng(0).integers(256, size=(2, 3072), dtype="uint8")
    stored = {"data": rows, "labels": [1, 0], "label_names": ["a", "b"]}
    stored |= {f"fine_{key}": value for key, value in stored.items()}
    for name in ("test", "meta", "test_batch", "batches.meta"):
        (folder / name).write_bytes(pickle.dumps(stored, 2))
    archive = kind.url.rpartition("/")[2].removesuffix(".tar.gz")
    shutil.make_archive(tmp_path / archive, "gztar", folder.parent)
    data = kind(tmp_path, train=False, transform=np.array, download=False)
    assert (len(data), data.classes, data[0][1]) == (2, ["a", "b"], 1)
    np.testing.assert_array_equal(data[1][0][..., 2].ravel(), rows[1, 2048:])
    for names, content, cause in [
        (("test", "test_batch"), print, "more than plain data"),
        (("test", "test_batch"), stored | {"labels": [1, 2], "fine_labels": [0, None]}, "0 to 1"),
        (("meta", "batches.meta"), dict.fromkeys(stored, 3), "classes' names"),
    ]:
        for name in names:
            (tmp_path / kind.base_folder / name).write_bytes(pickle.dumps(content))
        with pytest.raises(DataError, match=cause):
            kind(tmp_path, train=False, download=False)


def save(path, mode, color):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, (3, 2), color).save(path)


def test_stray_files_are_skipped_and_corrupt_ones_named(tmp_path):
    save(tmp_path / "cat" / "deep" / "1.PNG", "L", 7)
    save(tmp_path / "dog" / "1.png", "I;16", 9 * 256)
    save(tmp_path / ".checkpoints" / "1.png", "L", 0)
    for name in ("notes.txt", "._1.png", "cut.jpg"):
        (tmp_path / "dog" / name).write_text("no image")
    with pytest.raises(DataError, match=r"cut\.jpg: cannot read"):
        list(D.ImageFolder(tmp_path))
    with pytest.warns(UserWarning, match=r"cut\.jpg"):
        ((images, labels),) = D.dataset.ImageFolder(tmp_path, skip_corrupt=True)
    assert (images.numpy()[:, 0, 0].tolist(), labels.tolist()) == ([[7] * 3, [9] * 3], [0, 1])


@pytest.mark.parametrize(("mode", "value"), [("F", 0.5), ("I", 30_000), ("I", -1)])
def test_wide_pixels_are_refused_unless_they_are_bytes(tmp_path, mode, value):
    save(tmp_path / "cat" / "1.tif", mode, 200)
    ((images, _),) = D.ImageFolder(tmp_path)
    assert np.unique(images.numpy()).tolist() == [200]
    save(tmp_path / "cat" / "1.tif", mode, value)
    with pytest.raises(DataError, match=rf"1\.tif.*pixels, from {value}"):
        list(D.ImageFolder(tmp_path))


def test_voc(tmp_path):
    save(tmp_path / "JPEGImages" / "a.jpg", "RGB", 0)
    save(tmp_path / "SegmentationClass" / "a.png", "L", 5)
    (folder := tmp_path / "ImageSets" / "Segmentation").mkdir(parents=True)
    (folder / "train.txt").write_bytes(b"\xef\xbb\xbfa \r\n\r\n")
    ((images, labels),) = D.VOC(tmp_path)
    assert (images.shape, np.unique(labels.numpy()).tolist()) == ([1, 3, 513, 513], [5])
    (folder / "train.txt").write_text("")
    with pytest.raises(DataError, match="lists no image"):
        D.VOC(tmp_path)
