import base64
import io
import json
import shutil
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from report.pages import CONV, DENSE_SHOWN, MODEL, Page

import gradchain
from gradchain.host.report import charts
from gradchain.host.report.history import History, Tensors
from gradchain.hwgen.graph import Conv, Dense, Flatten, Network, ReLU
from gradchain.hwgen.report.charts import layer_map
from gradchain.hwgen.report.labels import shortened, width


def test_names_stay_text_and_nothing_is_fetched(design_page, run_page, design, run):
    pages = [Page.read(design_page), Page.read(run_page)]
    for page in pages:
        assert MODEL in page.texts("title")[0]
        assert any(text.startswith(CONV) for text in page.texts("text"))
        assert any(text.startswith(DENSE_SHOWN) for text in page.texts("title"))
    for page in (*pages, Page(design._repr_html_()), Page(run._repr_html_())):
        assert MODEL in page.texts("h1")[0]
        assert not {"script", "img", "iframe"} & {tag for tag, _ in page.elements}
        for _, attributes in page.elements:
            assert not any(name.startswith(("on", "src")) for name in attributes)
            assert attributes.get("href", "#").startswith(("#", "data:"))


def test_numbered_layers_are_shown_with_their_kind(tmp_path):
    layers = (Conv("0", 2, 3), ReLU("1"), Flatten("2"), Dense("3.1", 10))
    design = gradchain.generate(Network("net", (1, 8, 8), layers), out=tmp_path / "design")
    assert Page(design._repr_html_()).texts("dt") == ["Conv 0", "Dense 3.1"]
    assert Page(design.summary._repr_html_()).texts("dt") == ["Layer 0", "Layer 3.1"]
    assert {"Conv 0", "Dense 3.1"} <= set(Page(layer_map(design.manifest).svg).texts("text"))
    run = gradchain.train(design, data="digits", device="reference", steps=2, out=tmp_path / "run")
    shown = History.of(run.metrics(), run.epochs, run.network).tensors.names
    assert {"input", "Conv 0.output", "Dense 3.1.error", "Dense 3.1.weight.master"} <= set(shown)


def test_a_matplotlibrc_changes_nothing(design):
    usual = layer_map(design.manifest)
    with matplotlib.rc_context({"text.usetex": True, "svg.image_inline": False, "font.size": 30}):
        assert layer_map(design.manifest) == usual
        assert matplotlib.rcParams["font.size"] == 30


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(), min_size=1, max_size=40), st.integers(20, 200))
def test_any_name_fits_its_margin(name, room):
    shown = shortened(name, room)
    assert shown.isprintable()
    assert width(shown) <= room
    head, _, tail = shown.partition("…")
    assert "…" in name or not name.isprintable() or (name.startswith(head) and name.endswith(tail))


def test_a_designs_page_has_every_part_with_its_label(design, design_page):
    page, summary = Page.read(design_page), design.summary
    assert f"Samples/s {summary.images_per_second:,.0f} predicted" in page.text
    assert f"The limit that binds predicted {summary.limit}." in page.text
    for part in (
        "What sets the pace simulated",
        "Where each layer runs predicted",
        "Board by board predicted",
        "DSPs predicted",
        "Traffic on each link predicted simulated",
        "The pipeline over time simulated",
        "GOPS per board predicted",
    ):
        assert part in page.text
    tips = page.texts("title")
    for number, board in enumerate(summary.boards):
        assert f"Board {number}: {board.dsp}, {board.dsp / 24:.0%} of the budget" in tips
    assert str(design.path) not in design_page.read_text(encoding="utf-8")


def test_a_large_design_leaves_out_what_is_slow_and_says_so(design, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("gradchain.reporting.LARGE_DESIGN", 0)
    text = Page.read(gradchain.report(design, out=tmp_path, progress=pytest.fail)).text
    assert "--simulate adds it" in text
    assert "--sweep adds it" in text
    assert "--simulate --sweep" in caplog.text


def test_a_simulation_that_fails_is_shown_and_is_an_error_if_it_was_asked_for(design, tmp_path):
    copy = shutil.copytree(design.path, tmp_path / "copy")
    tile = next(kernel for kernel in design.manifest.kernels if kernel.template == "kernels/convolve")
    (copy / tile.file).unlink()
    with pytest.raises(gradchain.InputError, match=tile.name):
        gradchain.report(copy, simulate=True)
    assert not (copy / "report.html").exists()
    text = Page.read(gradchain.report(copy, sweep=False)).text
    assert "The simulation failed" in text
    assert tile.file in text
    assert str(tmp_path) not in text


def test_a_runs_page_agrees_with_its_files(run, run_page):
    page = Page.read(run_page)
    summary = json.loads((run.folder / "run.json").read_text())
    assert f"Test accuracy {summary['test_accuracy']:.2%} measured" in page.text
    head, *lines = map(json.loads, (run.folder / "metrics.jsonl").read_text().splitlines())
    lines, tips = [line for line in lines if line["kind"] == "tensors"], page.texts("title")
    saturations = 0
    for index, name in enumerate(head["tensors"]):
        shown = name.replace("\x00", "\\x00").replace("\u202e", "\\u202e").removesuffix(".master")
        seen = [line["exponent"][index] for line in lines]
        assert f"{shown}: from {seen[0]} to {seen[-1]}, between {min(seen)} and {max(seen)}" in tips
        if count := sum(line["saturated"][index] for line in lines):
            assert f"{shown}: saturated in {count} batches" in tips
            saturations += count
    assert saturations


def test_one_saturation_in_a_long_run_is_drawn_where_it_happened():
    steps = np.array([1, 2, 10_000, 10_001, 40_000])
    saturated = np.array([[0, 0, 0, 1, 0], [0] * 5])
    tensors = Tensors(["a.output", "b.output"], steps, np.diff(steps, prepend=0), 0 * saturated, saturated)
    image = next(at["href"] for tag, at in Page(charts.saturation(tensors)[1].svg).elements if tag == "image")
    (row,) = np.asarray(Image.open(io.BytesIO(base64.b64decode(image.partition(",")[2]))))
    assert np.flatnonzero((row != row[0]).any(axis=1)).tolist() == [len(row) // 4]


def test_a_run_with_no_folder_needs_out(run, tmp_path):
    unsaved = replace(run, folder=None)
    with pytest.raises(gradchain.InputError, match="Give `out`"):
        gradchain.report(unsaved)
    page = Page.read(gradchain.report(unsaved, out=tmp_path / "new" / "run.html"))
    assert "Test set" in page.texts("text")
    assert "There are no exponents" in page.text
