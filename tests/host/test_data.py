import gzip
import struct

import numpy as np
import pytest
from data_checks import load, taking, whole

from gradchain.host.data import DataOptions, load_data
from gradchain.hwgen.graph.builtin import builtin
from gradchain.hwgen.support.errors import InputError

USUAL = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


GREY = taking(1, 4, 5)


def arrays(**changes):
    images = np.random.default_rng(0).integers(256, size=(9, 4, 5), dtype=np.uint8)
    labels = np.arange(9, dtype=np.uint8) % 3
    return {
        "x_train": images[:6],
        "y_train": labels[:6],
        "x_test": images[6:],
        "y_test": labels[6:],
    } | changes


def write_idx(folder, names=USUAL):
    for name, array in zip(names, arrays().values(), strict=True):
        content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
        (folder / name).write_bytes(gzip.compress(content) if name.lower().endswith(".gz") else content)


def assert_is_the_sample_set(data):
    train, test = whole(data)
    found = train.images[..., 0], train.labels, test.images[..., 0], test.labels
    np.testing.assert_equal(found, tuple(arrays().values()))
    assert train.images.dtype == np.uint8


def test_digits():
    train, test = whole(load_data("digits", builtin("tiny")))
    assert (len(train), len(test)) == (1437, 360)
    assert set(test.labels) == set(range(10))


@pytest.mark.parametrize(
    "spell",
    [
        str,
        str.upper,
        lambda name: name + ".gz",
        lambda name: name.replace("-idx", ".idx"),
        lambda name: "emnist-letters-" + name.replace("t10k", "test") + ".gz",
    ],
)
def test_idx_names(tmp_path, spell):
    write_idx(tmp_path, [spell(name) for name in USUAL])
    (tmp_path / f"._{USUAL[0]}").write_text("left by macOS")
    assert_is_the_sample_set(load_data(tmp_path, GREY))


def test_one_set_may_be_there_twice_but_two_may_not(tmp_path):
    write_idx(tmp_path)
    write_idx(tmp_path, [name + ".gz" for name in USUAL])
    assert_is_the_sample_set(load_data(str(tmp_path), GREY))
    write_idx(tmp_path, ["other-" + name for name in USUAL])
    with pytest.raises(InputError, match="more than one data set: other-train-images"):
        load_data(tmp_path, GREY)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-1], "holds 135 bytes, but its header means 136"),
        (lambda content: content + b"\0", "holds 137 bytes"),
        (lambda content: content[:9], "no whole IDX header"),
        (lambda content: b"", "no whole IDX header"),
        (lambda content: gzip.compress(content)[:-12], "damaged or was cut short"),
        (lambda content: b"<html>Not found</html>" * 30, "not an IDX file"),
    ],
)
def test_damaged_idx(tmp_path, damage, message):
    write_idx(tmp_path)
    path = tmp_path / USUAL[0]
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"{USUAL[0]} .*{message}"):
        load_data(tmp_path, GREY)


def test_missing_files(tmp_path):
    with pytest.raises(InputError, match=r"There is no data at .*digit\. Give `digits`"):
        load_data(tmp_path / "digit", GREY)
    write_idx(tmp_path)
    (tmp_path / USUAL[3]).unlink()
    with pytest.raises(InputError, match=f"has no {USUAL[3]}"):
        load_data(tmp_path, GREY)


def test_npz_and_arrays(tmp_path):
    np.savez_compressed(tmp_path / "set.npz", **arrays(), notes=np.array([{}]))
    widened = {name: array.astype(np.int64).tolist() for name, array in arrays().items()}
    np.savez(tmp_path / "plain.npz", **{name.replace("x_", "X_"): a for name, a in arrays().items()})
    np.savez(tmp_path / "columns.npz", **{name: np.asfortranarray(a) for name, a in arrays().items()})
    four = tuple(arrays().values())
    for source in (*tmp_path.iterdir(), arrays(), four, (four[:2], four[2:]), widened):
        assert_is_the_sample_set(load_data(source, GREY))
    with pytest.raises(InputError, match=r"from this ndarray.*x_train, y_train"):
        load_data(np.zeros(3), GREY)


def test_bad_npz(tmp_path):
    path = tmp_path / "set.npz"
    np.savez(path, images=np.zeros(3), y_train=np.zeros(3))
    with pytest.raises(InputError, match="no x_train: it holds images, y_train"):
        load_data(path, GREY)
    np.savez(path, **arrays(y_test=np.array([0, 1, None])))
    with pytest.raises(InputError, match=r"y_test.npy holds pickled objects.*arrays of numbers"):
        load_data(path, GREY)
    np.savez(path, **arrays())
    content = path.read_bytes()
    path.write_bytes(content[:-30])
    with pytest.raises(InputError, match="cut short"):
        load_data(path, GREY)
    path.write_bytes(content[:200] + bytes(20) + content[220:])
    with pytest.raises(InputError, match="is damaged"):
        load_data(path, GREY)


def floats_with(value):
    images = np.zeros((6, 4, 5))
    images[4, 1, 2] = value
    return images


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x_train": np.zeros((6, 5, 4))}, r"x_train\[0\] has shape \(5, 4\), but net takes .* 1x4x5"),
        ({"x_test": np.zeros((0, 4, 5))}, "x_test is empty"),
        ({"x_train": floats_with(np.nan)}, r"x_train\[4\] holds NaN or infinity"),
        ({"x_train": floats_with(-np.inf)}, r"x_train\[4\] holds NaN or infinity"),
        ({"x_train": floats_with(1)}, "holds bytes and the other floats"),
        ({"x_train": floats_with(300).astype(int)}, "integers from 0 to 300, which are not bytes"),
        ({"x_train": floats_with(1).astype(complex)}, "complex128, not real numbers"),
        ({"x_train": [[1], [1, 2]]}, "rectangular"),
        ({"y_train": np.zeros(5)}, r"y_train has shape \(5,\), but there are 6 images"),
        ({"y_test": np.eye(3, 4)}, r"y_test\[0\] is float64 of shape \(4,\).*one-hot row of 3"),
        ({"y_test": [[1, 0, 0], [0.5, 0.5, 0], [0, 0, 1]]}, r"y_test\[1\] is not one-hot"),
        ({"y_train": list("abcdab")}, r"y_train has 4 classes \('a', 'b', 'c', 'd'\), but net has 3"),
        ({"y_test": [0, 3, 1]}, r"y_test\[1\] is 3, but net has 3 classes.*from 0 to 2"),
        ({"y_test": [0, 1, -1]}, r"y_test\[2\] is -1"),
        ({"y_test": [0.5, 1, 1]}, r"y_test\[0\] is 0.5"),
        ({"y_test": [0, np.nan, 1]}, r"y_test\[1\] is nan"),
        ({"y_test": ["a", "b", "c"]}, r"y_test\[0\] has the class 'a', which is not among"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(InputError, match=message):
        load_data(arrays(**changes), GREY)


@pytest.mark.parametrize("channels_last", [False, True])
def test_floats_are_used_as_given_in_either_order(channels_last):
    images = np.arange(48, dtype=np.float16).reshape(2, 2, 4, 3)
    given = images if channels_last else images.transpose(0, 3, 1, 2)
    data = load_data((given, [[0], [1]], given, [0.0, 1.0]), taking(3, 2, 4))
    assert data.normalisation is None
    np.testing.assert_array_equal(whole(data)[0].quantised(-2, 8), np.minimum(4 * images, 127))


@pytest.mark.parametrize(
    ("largest", "shape", "options", "noted"),
    [
        (1680, (1, 1, 2), {}, True),
        (0.002, (1, 1, 2), {}, True),
        (3, (1, 1, 2), {}, False),
        (1680, (2, 1, 1), {}, False),
        (1680, (1, 1, 2), {"standardise": True}, False),
        (1680, (1, 1, 2), {"mean": 800, "std": 500}, False),
    ],
)
def test_a_classifier_is_told_of_unscaled_images(largest, shape, options, noted):
    features = np.linspace(0, largest, 8).reshape(4, 2)
    data = load_data((features, [0, 1, 0, 1]), taking(*shape), DataOptions(holdout=0, **options))
    assert [f"inputs reach {largest} " in note and "--standardise" in note for note in data.notes] == [
        True
    ] * noted


@pytest.mark.parametrize("unit", [1, 0.1])
def test_a_tables_uneven_columns_can_be_standardised(unit, tmp_path):
    values = np.random.default_rng(0).integers([250, 2, 2, 2], size=(40, 4)) * [unit, unit, unit, 1]
    path, network = tmp_path / "people.csv", taking(3, 1, 1)
    np.savetxt(path, values, "%g", ",", header="weight,smokes,runs,label", comments="")
    data = load_data(path, network, DataOptions(holdout=0, standardise=True))
    seen = data.first(40).quantised(-5, 8).reshape(40, 3) / 32
    assert not data.notes
    np.testing.assert_allclose([seen.mean(axis=0), seen.std(axis=0)], [[0] * 3, [1] * 3], atol=0.02)


def test_channels_come_first_where_both_orders_fit():
    images = np.arange(27.0).reshape(1, 3, 3, 3)
    assert load_data((images, [0]), taking(3, 3, 3)).first(1).images[0, 0, 0].tolist() == [0, 9, 18]


def test_bytes_are_normalised_by_the_training_set():
    given, test = arrays(), whole(load_data(arrays(), GREY))[1]
    expected = (given["x_test"] - given["x_train"].mean()) / given["x_train"].std()
    np.testing.assert_array_equal(test.quantised(-10, 16)[..., 0], np.round(expected * 1024))
    assert test.peak() == pytest.approx(np.abs(expected).max())


def test_flat_bytes_beside_scaled_floats_are_refused():
    pixels, labels = np.arange(120, dtype=np.uint8).reshape(6, 20), np.arange(6) % 3
    with pytest.raises(InputError, match="holds bytes and the other floats"):
        load((pixels, labels, pixels / 255, labels), taking(20, 1, 1))
