import gzip

import numpy as np
import pytest

from jtvm.dataset.idx import IdxError, read_array, read_folder
from tests.scripts.idx_files import NAMES, encode, write_data_set

TRAIN_IMAGES, TRAIN_LABELS, TEST_IMAGES, TEST_LABELS = NAMES


def test_reads_the_format_byte_by_byte(tmp_path):
    path = tmp_path / "images"
    path.write_bytes(bytes.fromhex("00000803 00000001 00000002 00000003 000102 fdfeff"))
    assert read_array(path, rank=3).tolist() == [[[0, 1, 2], [253, 254, 255]]]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "spell",
    [
        str,
        lambda name: name + ".gz",
        lambda name: name.replace("-idx", ".idx"),
        lambda name: name.replace("-", "_"),
        lambda name: name.replace("t10k", "test"),
        lambda name: name.upper() + ".GZ",
    ],
)
def test_reads_any_spelling_packed_or_not(tmp_path, spell, pack):
    written = write_data_set(tmp_path, [spell(name) for name in NAMES], pack)
    train, test = read_folder(tmp_path)
    read = [train.images, train.labels, test.images, test.labels]
    for actual, expected in zip(read, written, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_passes_over_a_folder_that_is_named_like_a_file(tmp_path):
    write_data_set(tmp_path, [name.replace("-idx", ".idx") for name in NAMES])
    (tmp_path / TRAIN_IMAGES).mkdir()
    train, _ = read_folder(tmp_path)
    assert train.images.shape == (300, 9, 7)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        (TRAIN_IMAGES, lambda content: b"", "truncated.*0 bytes"),
        (TRAIN_IMAGES, lambda content: content[:10], "truncated.*header"),
        (TRAIN_IMAGES, lambda content: content[:-1], "truncated.*300x9x7.*18899 follow"),
        (TRAIN_IMAGES, lambda content: content[:4] + b"\xff" * 12, "truncated"),
        (TRAIN_LABELS, lambda content: content + b"\0", "too long"),
        (TRAIN_LABELS, lambda content: b"<html>\n404", "not an IDX file"),
        (TRAIN_LABELS, lambda content: b"\0\0\x0d" + content[3:], "type code is 0x0d"),
        (TRAIN_LABELS, lambda content: encode(np.zeros((300, 9, 7))), "rank 3, but rank 1"),
        (TEST_IMAGES, lambda content: gzip.compress(content)[:-20], "truncated.*gzip"),
        (TEST_IMAGES, lambda content: gzip.compress(content)[:10] + b"\xff" * 99, "damaged gzip"),
        (TEST_IMAGES, lambda content: gzip.compress(content)[:-8] + bytes(8), "damaged gzip"),
        (TEST_IMAGES, lambda content: encode(np.zeros((0, 9, 7))), "empty"),
        (TEST_IMAGES, lambda content: encode(np.zeros((21, 7, 9))), "are 7x9, but .* are 9x7"),
        (TEST_LABELS, lambda content: encode(np.zeros(20)), "20 labels, but .* 21 images"),
    ],
)
def test_a_bad_file_is_named_with_its_cause_in_one_line(tmp_path, name, damage, cause):
    write_data_set(tmp_path)
    path = tmp_path / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(IdxError, match=f"{name}: .*{cause}") as raised:
        read_folder(tmp_path)
    assert "\n" not in str(raised.value)


def test_a_missing_file_is_named(tmp_path):
    write_data_set(tmp_path)
    (tmp_path / TEST_LABELS).unlink()
    with pytest.raises(IdxError, match=f"has no {TEST_LABELS}"):
        read_folder(tmp_path)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(IdxError, match="absent: No such file"):
        read_folder(tmp_path / "absent")
