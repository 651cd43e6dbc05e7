"""Class folders and CSV files, as people have them."""

import gzip
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from data_checks import load, taking, whole
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gradchain.host.data import pictures
from gradchain.host.data.prefetch import prefetched
from gradchain.hwgen.support.errors import InputError

COLOUR = taking(3, 4, 6)
PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)


def put(path, picture=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (picture or Image.fromarray(PIXELS)).save(path, **options)


def only_image(source, network=COLOUR, **options):
    """Of the first class."""
    if isinstance(source, Path):
        put(source / "other/1.png")
    return load(source, network, shuffle=False, **options).first(1).images[0]


@pytest.fixture(params=["decoded once", "decoded each time"])
def either_way(request, monkeypatch):
    if request.param == "decoded each time":
        monkeypatch.setattr(pictures, "_LARGEST_SPOOL", 0)


def test_class_folders_with_strays(tmp_path, either_way):
    for name in (
        "Train/dog/1.PNG",
        "Train/dog/more/2.Bmp",
        "Train/cat/1.tiff",
        "val/dog/1.png",
        "test/9.png",
    ):
        put(tmp_path / name)
    put(tmp_path / "Train/.ipynb_checkpoints/1.png")
    (tmp_path / "Train/empty").mkdir()
    (tmp_path / "Train/dog/again").symlink_to(tmp_path / "Train/dog")
    for name in ("cat/._1.png", "cat/Thumbs.db", "cat/notes.txt", "README.md"):
        (tmp_path / "Train" / name).write_text("stray")
    data = load(tmp_path, COLOUR)
    train, test = whole(data)
    assert (data.class_names, train.labels.tolist(), test.labels.tolist()) == (("cat", "dog"), [0, 1, 1], [1])
    assert (train.images == PIXELS).all()
    assert "['README.md', 'cat/notes.txt', 'empty/']" in data.notes[0]
    put(tmp_path / "val/owl/1.png")
    with pytest.raises(InputError, match=r"owl/1.png has the class 'owl'.*'cat', 'dog'"):
        load(tmp_path, COLOUR)


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        ("training_set/b training_set/a test_set/a", ("a", "b")),
        ("train/train train/bus", ("bus", "train")),
        ("train bus", ("bus", "train")),
        ("train_station/day train_station/night bus", ("bus", "train_station")),
        ("cafe\u0301 bar", ("bar", "caf\xe9")),
        ("pets/train/cat pets/train/dog", None),
        ("train test", None),
        ("images", None),
        ("bullet_train test_tube bus", ("bullet_train", "bus", "test_tube")),
        ("valid invalid", ("invalid", "valid")),
        ("trainers valley", ("trainers", "valley")),
        ("TrainSet/a TrainSet/b TestSet/a more/c", ("a", "b")),
        ("trainval/a trainval/b holdout/a", ("a", "b")),
        ("seg_train/a seg_train/b seg_pred", ("a", "b")),
        ("TRAIN Val", None),
        ("val/a val/b test/a test/b", None),
        ("trainset testset", None),
        ("trainImages devImages", None),
        ("train2017 val2017", None),
        ("train unlabeled", None),
        ("cat dog test", None),
        ("x_train x_test x_val extra more other", None),
    ],
)
def test_parts_of_a_data_set_are_never_taken_for_classes(tmp_path, folders, classes):
    for folder in folders.split():
        put(tmp_path / folder / "1.png")
    if classes:
        assert load(tmp_path, COLOUR).class_names == classes
        return
    with pytest.raises(InputError, match="two or more class folders"):
        load(tmp_path, COLOUR)


def picture_cases():
    grey = PIXELS[..., 0]
    yield Image.fromarray(grey), {}, np.dstack([grey] * 3)
    yield Image.fromarray(grey.astype(np.uint16) * 257), {}, np.dstack([grey] * 3)
    yield Image.fromarray(grey > 127), {}, np.dstack([(grey > 127) * 255] * 3)
    palette = Image.fromarray(np.arange(24, dtype=np.uint8).reshape(4, 6))
    palette.putpalette(PIXELS.tobytes())
    yield palette, {}, PIXELS
    opaque = np.arange(24).reshape(4, 6, 1) != 5
    yield palette, {"transparency": 5}, np.where(opaque, PIXELS, 255)
    yield Image.fromarray(np.dstack([PIXELS, opaque * np.uint8(255)])), {}, np.where(opaque, PIXELS, 255)
    for orientation, stored_as in (
        (3, np.rot90(PIXELS, 2)),
        (6, np.rot90(PIXELS)),
        (8, np.rot90(PIXELS, -1)),
    ):
        exif = Image.Exif()
        exif[0x0112] = orientation
        yield Image.fromarray(stored_as), {"exif": exif}, PIXELS


@pytest.mark.parametrize(("picture", "options", "expected"), list(picture_cases()))
def test_a_picture_is_read_as_a_viewer_shows_it(tmp_path, picture, options, expected):
    put(tmp_path / "a/1.png", picture, **options)
    np.testing.assert_array_equal(only_image(tmp_path), expected)


def test_colour_for_a_grey_network_and_cmyk_jpeg(tmp_path):
    put(tmp_path / "a/1.JPG", Image.new("RGB", (6, 4), (200, 100, 50)).convert("CMYK"), quality=100)
    np.testing.assert_allclose(only_image(tmp_path)[0, 0], (200, 100, 50), atol=2)
    np.testing.assert_allclose(only_image(tmp_path, taking(1, 4, 6)), 124, atol=2)


def test_resizing_agrees_with_pytorch(tmp_path):
    wide = np.random.default_rng(0).integers(256, size=(8, 20, 3), dtype=np.uint8)
    put(tmp_path / "a/1.png", Image.fromarray(wide))

    def scaled(size):
        planes = torch.from_numpy(wide).permute(2, 0, 1)[None].float()
        return torch.nn.functional.interpolate(planes, size, mode="bilinear", antialias=True)[0].permute(
            1, 2, 0
        )

    for resize, expected in (("crop", scaled((4, 10))[:, 2:8]), ("stretch", scaled((4, 6)))):
        for source in (tmp_path, (wide[None], [0]), (wide[None].transpose(0, 3, 1, 2).astype(float), [0])):
            np.testing.assert_allclose(only_image(source, resize=resize), expected, atol=1.01)
    assert only_image((wide[None, ..., 0], [0]), resize="crop").shape == (4, 6, 3)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:70], lambda b: b"<html>404</html>"])
def test_a_corrupt_image_is_named_before_training(tmp_path, damage, either_way):
    for name in ("cat/a.png", "cat/b.png", "dog/c.png"):
        put(tmp_path / name)
    path = tmp_path / "cat/b.png"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"Cannot read the image {path} .*Replace or remove it"):
        load(tmp_path, COLOUR)


FOUR = taking(1, 2, 2)
VALUES = [[0, 10, 20, 255], [0, 11, 21, 31], [0, 12, 22, 32]]


def table(tmp_path, text, name="set.csv", **options):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    data = load(tmp_path / name, FOUR, **options)
    train = whole(data)[0]
    return train.images.reshape(len(train), -1).tolist(), train.labels.tolist(), data.class_names


@pytest.mark.parametrize(
    "text",
    [
        "label,a,b,c,d\n2,0,10,20,255\n0,0,11,21,31\n1,0,12,22,32\n",
        "2,0,10,20,255\n0,0,11,21,31\n1,0,12,22,32",
        "0,10,20,255,2\n0,11,21,31,0\n0,12,22,32,1\n",
        "\ufeffa;b;Class;c;d\r\n0;10;2;20;255\r\n\r\n0;11;0;21;31\r\n;;;;\r\n0;12;1;22;32,0\r\n",
        ",0,1,2,3,target\n0,0,10,20,255,2.0\n1,0,11,21,31,0.0\n2,0,12,22,32,1.0\n",
        "0,1,2,3,4\n2,0,10,20,255\n0,0,11,21,31\n1,0,12,22,32\n",
        'My digits\n\n"y"\t"a"\t"b"\t"c"\t"d"\t\n2\t0\t10\t20\t255\t\n0\t0\t11\t21\t31\t\n1\t0\t12\t22\t32\n',
        "# label, a, b, c, d\n2e0, 0, 1.0e+01, 20, 255\n0, 0, 11, 21, 31\n1, 0, 12, 22, 32\n",
    ],
)
def test_one_table_in_many_spellings(tmp_path, text):
    assert table(tmp_path, text) == table(tmp_path, text, "SET.CSV.gz") == (VALUES, [2, 0, 1], None)


@pytest.mark.parametrize("mark", ".,")
def test_semicolons_take_either_decimal_mark(tmp_path, mark):
    text = f'a;b;c;d;label\n1{mark}125;2;0{mark}5;4;"St. Ives, UK"\n'
    assert table(tmp_path, text) == ([[1.125, 2, 0.5, 4]], [0], ("St. Ives, UK",))


def test_text_labels_floats_and_a_chosen_column(tmp_path):
    found = table(tmp_path, '0.5,1,2,-3,"owl, barn"\n1,2,3,4, cat \n')
    assert found == ([[0.5, 1, 2, -3], [1, 2, 3, 4]], [1, 0], ("cat", "owl, barn"))
    assert table(tmp_path, "1,5,6,7,2\n0,5,6,7,1\n", label_column="last")[1] == [2, 1]
    assert table(tmp_path, "a,kind,b,c,d\n1,2,6,7,0\n", label_column="Kind")[:2] == ([[1, 6, 7, 0]], [2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no samples"),
        ("label,a,b,c,d\n", "has no samples"),
        ("1,5,6,7,2\n0,5,6,7,1\n", "cannot tell which column holds the labels"),
        ("3,5,6,7,0\n1,5,6,7,0\n", "cannot tell which column holds the labels"),
        ("label,a,b,c\n1,2,3,4\n", "has 4 columns of data, but net takes 4 values and a label"),
        ("label,a,Who,b,c,d\n1,2,Ann,3,4,5\n", "has 6 columns .* These hold no numbers: 'who'"),
        ("label;a;b;c;d\n1;2,5;3;4;5\n1;2;1.065;4;5\n", "2 holds '2,5' and line 3, column 3 holds '1.065'"),
        ("label;a;b;c;d\n1;2.5;3;4;1,065\n", "2 holds '2.5' and line 2, column 5 holds '1,065'"),
        ("label,a,b,c,d\n1,2,3,4,5\n1,2,3\n", "line 3 has 3 columns"),
        ("label,a,b,c,d\n1,2,3,4,5\n1,2,,4,5\n", "line 3, column 3 holds ''"),
        ("label,a,b,c,d\n1,2,3,4,inf\n", "line 2, column 5 holds 'inf'"),
        ("label,a,b,c,d\n1,2,3,4,5\nN/A,2,3,4,5\n", "line 3 has no label"),
        ("label,a,b,c,d\n3,2,3,4,5\n", "is 3.*but net has 3 classes"),
    ],
)
def test_bad_tables(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, text)


@pytest.mark.parametrize(("train", "test"), [(200, 300), (300, 200), (0.5, 1)])
def test_one_table_of_measurements_may_happen_to_hold_only_bytes(tmp_path, train, test):
    for name, value in (("train", train), ("test", test)):
        (tmp_path / f"{name}.csv").write_text(f"label,a,b\n0,3,7\n1,{value},9\n")
    trained, tested = (part.quantised(-4, 16)[0] for part in whole(load(tmp_path, taking(2, 1, 1))))
    assert trained.any() and np.array_equal(trained, tested)


def test_tables_of_image_paths_in_a_folder(tmp_path):
    put(tmp_path / "1.png")
    (tmp_path / "pets_train.csv").write_text("id,file,breed\n7,1.png,pug\n8,1.png,collie\n")
    (tmp_path / "pets_test.csv").write_text("1.png,pug\n")
    train, test = whole(load(tmp_path, COLOUR))
    assert (train.labels.tolist(), test.labels.tolist()) == ([1, 0], [1])
    assert (train.images == PIXELS).all()
    (tmp_path / "pets_test.csv").write_text("1.png,pug\n", encoding="utf-16")
    with pytest.raises(InputError, match="not UTF-8"):
        load(tmp_path, COLOUR)


@pytest.mark.parametrize("labels", [np.eye(3)[[2, 0, 1]], ["z", "x", "y"], np.array([b"z", b"x", b"y"])])
def test_one_hot_and_text_labels(labels):
    assert whole(load((np.zeros((3, 2, 2)), labels), FOUR))[0].labels.tolist() == [2, 0, 1]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 2), min_size=1, max_size=90), st.sampled_from([None, 0, 0.25, 0.9]))
def test_a_holdout_takes_its_share_of_each_class_and_shares_no_sample(labels, holdout):
    images = np.arange(len(labels), dtype=float)[:, None, None] * np.ones((2, 2))
    data, share = load((images, labels), FOUR, holdout=holdout), 0.1 if holdout is None else holdout
    train, test = (part.images[:, 0, 0, 0].astype(int).tolist() if part else [] for part in whole(data))
    assert sorted(train + test) == list(range(len(labels)))
    assert len(test) == int(share * len(labels))
    assert bool(test) == bool(data.notes)
    held = np.bincount([labels[index] for index in test], minlength=3)
    assert np.abs(held - np.bincount(labels, minlength=3) * len(test) / len(labels)).max() <= 1


def test_crops_and_flips_are_seeded_cover_every_case_and_spare_the_test_set():
    images = np.repeat(PIXELS[None], 300, axis=0)
    data = load((images, [0] * 300, images, [0] * 300), COLOUR, crop=1, flip=True)
    padded = np.pad(PIXELS, ((1, 1), (1, 1), (0, 0)))
    cases = {
        padded[r : r + 4, c : c + 6][:, ::d].tobytes() for r in range(3) for c in range(3) for d in (1, -1)
    }

    def drawn(seed, epoch, start=0):
        return [image.tobytes() for batch in data.batches(50, seed, epoch, start) for image in batch.images]

    assert set(drawn(0, 0)) == cases
    assert drawn(0, 1)[100:] == drawn(0, 1, start=100)
    assert drawn(0, 0) != drawn(0, 1) != drawn(1, 1)
    assert (whole(data)[1].images == PIXELS).all()


@pytest.mark.parametrize("scale", [1, 255])
def test_a_given_normalisation_means_what_it_does_in_torchvision(scale):
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    images = PIXELS[None] if scale == 1 else PIXELS[None] / scale
    batch = load((images, [0]), COLOUR, mean="0.485,0.456,0.406", std=std).first(1)
    expected = (PIXELS[None] / 255 - mean) / std
    np.testing.assert_array_equal(batch.quantised(-10, 16), np.round(expected * 1024))
    assert batch.peak() == pytest.approx(np.abs(expected).max())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": 0.5}, "Give both"),
        ({"mean": (124, 116, 104), "std": 58}, "Divide it by 255"),
        ({"mean": "0.5,0.5", "std": 1}, "mean has 2 values"),
        ({"mean": 0, "std": 0}, "std is 0"),
        ({"mean": "imagenet", "std": 1}, "mean is 'imagenet'"),
        ({"crop": 4}, "not the size to cut out"),
        ({"crop": True}, "crop is True"),
        ({"resize": "32"}, "crop or stretch"),
        ({"holdout": 1}, "holdout is 1"),
        ({"holdout": 0.5, "test": (PIXELS[None], [0])}, "has a test set already"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        load((PIXELS[None], [0]), COLOUR, **options)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_ten_times_the_samples_are_not_held_in_memory(tmp_path, save):
    peaks = []
    for count in (1000, 10_000):
        save(tmp_path / "set.npz", x_train=np.ones((count, 32, 32), np.uint8), y_train=np.arange(count) % 3)
        tracemalloc.start()
        assert sum(map(len, load(tmp_path / "set.npz", taking(1, 32, 32)).batches(100))) == 0.9 * count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 9000 * 32  # bytes for each sample of 1,024


def test_prefetch_keeps_the_order_reads_only_a_little_ahead_and_leaves_no_thread():
    asked, before = [], threading.active_count()
    results = prefetched(lambda number: asked.append(number) or number, range(10**6))
    assert [next(results) for _ in range(20)] == list(range(20))
    results.close()
    assert len(asked) < 30
    assert threading.active_count() <= before
