import gzip
import io
import os
import pickle
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image

from jtvm import dataset as D
from jtvm.dataset.idx import read_array
from jtvm.errors import DataError
from tests.parsers.mutations import damaged_bytes, damaged_pickle, damaged_text, instructions
from tests.scripts.idx_files import encode

PIXELS = np.arange(2 * 4 * 3, dtype="uint8").reshape(2, 4, 3)
ROWS = (np.arange(2 * 3072) % 7).astype("uint8").reshape(2, 3072)
BATCH = pickle.dumps({"data": ROWS, "labels": [1, 0], "label_names": ["a", "b"]}, 3)
CIFAR_FILES = {"test_batch": BATCH, "batches.meta": BATCH}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def image(form, mode="RGB", **options):
    Image.fromarray(PIXELS).convert(mode).save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def tar(files):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"{D.CIFAR10.base_folder}/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def cifar(folder):
    return D.CIFAR10(folder, train=False, download=False)


def packed(content):
    return gzip.compress(content, mtime=0)


@pytest.fixture
def voc(tmp_path):
    put(tmp_path / "JPEGImages" / "a.JPG", image("JPEG"))
    put(tmp_path / "SegmentationClass" / "a.PNG", image("PNG", "P"))

    def with_list(content, name="train.txt"):
        put(tmp_path / "ImageSets" / "Segmentation" / name, content)
        return D.VOC(tmp_path)

    return with_list


def test_damaged_idx_files(fuzz, tmp_path):
    whole = encode(PIXELS)
    fuzz(
        lambda rng: rng.choice([bytes, packed])(
            damaged_bytes(rng, rng.choice([whole, packed(whole)]))
        ),
        lambda content: read_array(put(tmp_path / "images", content), rank=3),
        DataError,
        200,
    )


def test_damaged_cifar_batches(fuzz, tmp_path):
    parts = instructions(BATCH)

    def read(content):
        for name in CIFAR_FILES:
            put(tmp_path / D.CIFAR10.base_folder / name, content)
        data = cifar(tmp_path)
        assert set(data.targets) <= set(range(len(data.classes)))

    fuzz(
        lambda rng: rng.choice([damaged_bytes(rng, BATCH), damaged_pickle(rng, parts)]),
        read,
        DataError,
    )


def test_damaged_cifar_archives(fuzz, tmp_path):
    whole = tar(CIFAR_FILES)

    def damage(rng):
        header = bytearray(damaged_bytes(rng, whole[:512]).ljust(512, b"\0")[:512])
        header[148:156] = b" " * 8
        header[148:155] = b"%06o\0" % sum(header)
        return rng.choice([packed(header + whole[512:]), damaged_bytes(rng, packed(whole))])

    def read(content):
        shutil.rmtree(tmp_path / D.CIFAR10.base_folder, ignore_errors=True)
        cifar(put(tmp_path / "cifar-10-python.tar.gz", content).parent)

    fuzz(damage, read, DataError, 50)


def test_damaged_emnist_archives(fuzz, tmp_path):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for kind, array in ("images-idx3", PIXELS), ("labels-idx1", np.ones(2)):
            member = zipfile.ZipInfo(f"gzip/emnist-digits-test-{kind}-ubyte.gz")
            archive.writestr(member, packed(encode(array)), zipfile.ZIP_DEFLATED)

    def read(content):
        shutil.rmtree(tmp_path / "gzip", ignore_errors=True)
        D.EMNIST(put(tmp_path / "gzip.zip", content).parent, "digits", False, download=False)

    fuzz(lambda rng: damaged_bytes(rng, file.getvalue()), read, DataError, 50)


@pytest.mark.parametrize("form", ["PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM"])
def test_damaged_images(fuzz, tmp_path, monkeypatch, form):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10**5)
    Image.init()
    whole = image(form)

    def read(content):
        put(tmp_path / "cat" / "1.png", content)
        assert D.ImageFolder(tmp_path)[0][0].mode == "RGB"

    fuzz(lambda rng: damaged_bytes(rng, whole), read, DataError, 50)


def test_a_length_in_an_image_takes_no_memory(bounded, tmp_path):
    content = image("PNG")
    start = content.index(b"IDAT") - 4
    put(tmp_path / "cat" / "1.png", content[:start] + b"\x7f" + content[start + 1 :])
    with bounded():
        np.testing.assert_array_equal(D.ImageFolder(tmp_path)[0][0], PIXELS)


def test_damaged_lists_of_images(fuzz, voc):
    fuzz(
        lambda rng: damaged_text(rng, "a\na\n", ["/", ".."]).encode(errors="surrogatepass"),
        voc,
        DataError,
    )


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("TRAIN.TXT", str.encode),
        ("train.txt", lambda text: text.encode("utf-16")),
        ("train.txt", lambda text: text[:2].encode("utf-8-sig") * 2),
        ("train.txt.gz", lambda text: packed(text.replace("\n", "\r\n\r\n").encode())),
    ],
)
def test_a_list_reads_however_it_was_saved(voc, tmp_path, name, save):
    assert voc(save("a\na\n"), name).image_path == [str(tmp_path / "JPEGImages" / "a.JPG")] * 2


@pytest.mark.parametrize(
    "files",
    [
        {"cifar-10-python.tar": tar(CIFAR_FILES)},
        {"CIFAR-10-PYTHON.TAR.GZ": packed(tar(CIFAR_FILES))},
        {f"{D.CIFAR10.base_folder}/{name}.GZ": packed(BATCH) for name in CIFAR_FILES},
    ],
)
def test_cifar_reads_packed_or_not(tmp_path, files):
    for name, content in files.items():
        put(tmp_path / name, content)
    data = cifar(tmp_path)
    assert data.targets == [1, 0]
    np.testing.assert_array_equal(data.data.transpose(0, 3, 1, 2).reshape(2, -1), ROWS)


def test_small_files_cannot_take_much(bounded, tmp_path, voc):
    zeros = packed(bytes(1 << 25))
    endless = packed(encode(PIXELS)[:4] + b"\xff" * 12) + zeros
    circle = tarfile.TarInfo("a")
    circle.size = -512
    with bounded():
        for content, cause in (packed(encode(PIXELS)) + zeros, "too long"), (endless, "far more"):
            with pytest.raises(DataError, match=cause):
                read_array(put(tmp_path / "images", content), rank=3)
        for content, cause in [
            (tar({"a": b""})[:512] + circle.tobuf(tarfile.GNU_FORMAT), "size -512|cannot unpack"),
            (tar({"test_batch": bytes(1 << 23)}), "the size 8388608"),
            (tar({"test_batch": zeros, "batches.meta": zeros}), "grows to over"),
        ]:
            with pytest.raises(DataError, match=cause):
                cifar(put(tmp_path / "cifar-10-python.tar.gz", packed(content)).parent)
        with pytest.raises(DataError, match="grows to over"):
            voc(zeros)
        with pytest.raises(DataError, match="longer than 16 MiB"):
            voc(bytes((1 << 24) + 1))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_bytes(image("EPS")), "can run code"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.symlink_to(path), "symbolic links"),
        (lambda path: path.joinpath(*"a" * 100).mkdir(parents=True), "100 folders deep"),
    ],
)
def test_what_only_has_the_name_of_an_image_is_refused(tmp_path, make, cause):
    (tmp_path / "cat").mkdir()
    make(tmp_path / "cat" / "1.jpg")
    with pytest.raises(DataError, match=cause):
        D.ImageFolder(tmp_path)[0]
