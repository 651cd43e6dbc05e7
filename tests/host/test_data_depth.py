"""Images of 12 and 16 bits."""

from dataclasses import replace
from struct import pack
from zlib import crc32

import imagecodecs
import numpy as np
import pytest
import torch
from data_checks import load, taking, whole
from PIL import Image
from regression.regressors import fit
from torch.utils.data import TensorDataset

import gradchain
from gradchain.host.data import DataOptions, load_data
from gradchain.hwgen.support.errors import InputError

GREY, COLOUR = taking(1, 4, 6), taking(3, 4, 6)
RGB = np.random.default_rng(0).integers(2**16, size=(4, 6, 3), dtype=np.uint16)
ONE = RGB[..., :1]


def folder_of(root, *contents, suffix="png"):
    """Class folders, which take the files in turn."""
    for number, content in enumerate(contents):
        (root / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        encoded = content if isinstance(content, bytes) else imagecodecs.png_encode(content.copy())
        (root / "ab"[number % 2] / f"{number:03}.{suffix}").write_bytes(encoded)
    return root


def files():
    png, tiff, twelve = imagecodecs.png_encode, imagecodecs.tiff_encode, RGB >> 4
    widened = np.round(twelve * (65535 / 4095))
    yield "png", png(ONE.copy()), ONE
    yield "png", png(twelve[..., 0].copy()), ONE >> 4
    yield "png", png(RGB), RGB
    opaque = np.arange(24).reshape(4, 6, 1) != 5
    for colours in (ONE, RGB):
        yield "png", png(np.dstack([colours, opaque * np.uint16(65535)])), np.where(opaque, colours, 65535)
    yield "tif", tiff(ONE[..., 0].copy()), ONE
    yield "tif", tiff(~ONE[..., 0], photometric="miniswhite"), ONE
    yield "tif", tiff(RGB, photometric="rgb", compression="lzw"), RGB
    yield "tif", tiff(RGB.transpose(2, 0, 1).copy(), photometric="rgb", planarconfig="separate"), RGB
    yield "tif", tiff(twelve[..., 0].copy(), bitspersample=12), widened[..., :1]
    turned, exif = png(np.rot90(RGB).copy()), b"eXIfMM\0*\0\0\0\x08" + pack(">HHHIHHI", 1, 274, 3, 1, 6, 0, 0)
    yield "png", turned[:33] + pack(">I", len(exif) - 4) + exif + pack(">I", crc32(exif)) + turned[33:], RGB
    yield "pgm", b"P5 6 4 65535\n" + ONE.astype(">u2").tobytes(), ONE
    yield "pgm", b"P5 6 4 4095\n" + twelve[..., 0].astype(">u2").tobytes(), widened[..., :1]
    yield "ppm", b"P6 6 4 4095\n" + twelve.astype(">u2").tobytes(), widened
    yield "ppm", b"P3 6 4 65535\n" + " ".join(map(str, RGB.ravel())).encode(), RGB


@pytest.mark.parametrize(("suffix", "content", "expected"), list(files()), ids=lambda x: str(x)[:3])
def test_every_bit_of_a_file_is_kept(tmp_path, suffix, content, expected):
    folder, expected = (
        folder_of(tmp_path, content, content, suffix=suffix),
        np.broadcast_to(expected, RGB.shape),
    )
    np.testing.assert_array_equal(whole(load(folder, COLOUR))[0].images[0], expected)
    grey = whole(load(folder, GREY))[0].images[0, ..., 0]
    np.testing.assert_allclose(grey, expected @ [0.299, 0.587, 0.114], atol=0.51)


def test_resizing_and_both_normalisations_agree_with_pytorch(tmp_path):
    wide = np.random.default_rng(0).integers(4096, size=(2, 8, 20), dtype=np.uint16)
    scaled = torch.nn.functional.interpolate(
        torch.tensor(wide[:, None] * 1.0), (4, 6), mode="bilinear", antialias=True
    )[:, 0].numpy()
    for source in (
        folder_of(tmp_path, *wide),
        (wide, [0, 1]),
        (wide.astype(">u2"), [0, 1]),
        TensorDataset(torch.tensor(wide), torch.arange(2)),
        [(Image.fromarray(image), 0) for image in wide],
    ):
        measured = whole(load(source, GREY, resize="stretch"))[0].real()[..., 0]
        np.testing.assert_allclose(measured, (scaled - scaled.mean()) / scaled.std(), atol=0.005)
        given = whole(load(source, GREY, resize="stretch", mean=0.03, std=0.01))[0].real()[..., 0]
        np.testing.assert_allclose(given, (scaled / 65535 - 0.03) / 0.01, atol=0.001)


def test_mixed_depths_are_read_as_a_viewer_shows_them_or_refused(tmp_path):
    top, faint = (RGB >> 8).astype(np.uint8), RGB >> 4
    for name, pair in (("deep first", (RGB, top)), ("deep last", (top, RGB))):
        assert (whole(load(folder_of(tmp_path / name, *pair), COLOUR))[0].images == top).all()
    with pytest.raises(InputError, match=r"000.png \(it has 16 bits but only spans"):
        load(folder_of(tmp_path / "faint", faint, top), COLOUR)
    with pytest.raises(InputError, match=r"000.png has 8 bits, but the training images have 16"):
        load(folder_of(tmp_path / "16", faint, faint), COLOUR, folder_of(tmp_path / "8", top, top))
    for train, test, message in ((RGB, top, "has 8 bits"), (top, RGB, "not bytes"), (RGB, RGB / 9, "floats")):
        with pytest.raises(InputError, match=message):
            load((train[None], [0], test[None], [0]), COLOUR)
    assert whole(load((top[None].astype(np.uint16), [0]), COLOUR))[0].images.dtype == np.uint8


def test_classes_that_differ_only_in_the_low_byte_are_learnt_and_predicted(tmp_path):
    labels = np.arange(80) % 2
    noise = np.random.default_rng(0).integers(40, size=(80, 4, 6))
    images = (1030 + noise + 100 * labels[:, None, None]).astype(np.uint16)
    run = fit(folder := folder_of(tmp_path / "set", *images), GREY, "int8", epochs=5, batch_size=8, lr=0.02)

    def predicted(inputs, **options):
        return gradchain.predict(run, inputs, device="reference", **options)

    expected = predicted(images)
    assert run.test_accuracy == 1 and expected.classes.tolist() == labels.tolist()
    in_order = sorted(folder.glob("*/*"), key=lambda path: path.name)
    for same in (in_order, list(map(Image.fromarray, images)), images.tolist(), images * 1.0):
        assert np.array_equal(predicted(same).values, expected.values)
    scale = {"mean": images.mean() / 65535, "std": images.std() / 65535}
    assert predicted(in_order, **scale).classes.tolist() == labels.tolist()
    for bad, message in (
        ((images >> 8).astype(np.uint8), "has 8 bits"),
        (images / 65535, "on 16-bit pixels"),
    ):
        with pytest.raises(InputError, match=message):
            predicted(bad)


def test_a_run_that_records_no_depth_goes_on_with_the_top_byte(tmp_path):
    faint = np.stack([ONE >> 4, ONE >> 5])
    recipe = fit(((faint >> 8).astype(np.uint8), ["a", "b"]), GREY, steps=1).checkpoint.record.recipe
    folder = folder_of(tmp_path, *faint)
    assert load_data(folder, GREY, like=replace(recipe, pixel_bits=None)).fingerprint == recipe.fingerprint
    with pytest.raises(InputError, match="only spans"):
        load_data(folder, GREY, DataOptions(), like=recipe)
