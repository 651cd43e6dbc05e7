"""The manual's commands run as printed, and its links lead somewhere."""

import json
import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import typer

import gradchain
from gradchain.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def follow(page, folder):
    """Returns how many programs it ran. A block of Python that starts with its file's name is saved."""
    programs = []
    for language, text in BLOCK.findall(page.read_text()):
        if language == "console":
            lines = [shlex.split(line, comments=True) for line in text.splitlines()]
            assert all(words[:2] == ["$", "gradchain"] for words in lines)
            programs += [["-m", *words[1:]] for words in lines]
        elif named := re.match(r"# (\w+\.py)\n", text):
            (folder / named[1]).write_text(text)
        elif language == "python":
            programs.append(["-c", text])
    for arguments in programs:
        done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, (arguments, done.stderr)
    return len(programs)


@pytest.mark.slow
def test_the_readmes_commands(tmp_path):
    assert follow(ROOT / "README.md", tmp_path) == 7
    assert json.loads((tmp_path / "run/run.json").read_text())["test_accuracy"] > 0.95


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    assert follow(ROOT / "docs/tutorial.md", tmp_path) == 9
    assert (tmp_path / "run/report.html").exists()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_every_page_command_and_function_is_listed():
    readme, listed = (ROOT / "README.md").read_text(), (ROOT / "docs/commands.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
    names = {*typer.main.get_command(app).commands, *gradchain.__all__}
    assert [name for name in names if not re.search(rf"`{name}\b", listed)] == []


def test_the_drawing_is_true_of_its_plan(tmp_path):
    drawing = dict(BLOCK.findall((ROOT / "docs/architecture.md").read_text()))["mermaid"]
    boxes = dict(re.findall(r"(\w+)\[(\w+)\]", drawing))
    drawn = [tuple(map(boxes.get, ends)) for ends in re.findall(r"(\w+) -[-.]+>\|\w+\| (\w+)", drawing)]

    kernels = gradchain.generate("tiny", max_dsp=64, out=tmp_path).manifest.kernels
    writers = {stream: kernel for kernel in kernels for stream in kernel.outputs.values()}
    kinds = {kernel.name: Path(kernel.template).name for kernel in kernels}
    moving, control = {"regroup", "merge", "fork"}, {"dispatch", "collect"}
    shown = {kernel.name: kinds[kernel.name] for kernel in kernels if kernel.layer in ("conv2", "relu2")}

    def sources(kernel):
        for writer in filter(None, map(writers.get, kernel.inputs.values())):
            yield from sources(writer) if kinds[writer.name] in moving else [writer.name]

    # Each neighbouring layer is one box, however many of its kernels read a stream.
    streams = {
        (source, kernel.name if kernel.name in shown else kernel.layer)
        for kernel in kernels
        if kinds[kernel.name] not in moving | control
        for source in sources(kernel)
        if kinds[source] not in control and shown.keys() & {source, kernel.name}
    }
    assert Counter(drawn) == Counter(tuple(map(shown.get, ends)) for ends in streams)


def test_the_tables_of_the_code_name_every_package():
    page = (ROOT / "docs/architecture.md").read_text()
    for top in ("hwgen", "host"):
        table = page.partition(f"| In `{top}/` |")[2].partition("\n\n")[0]
        named = {name for row in table.splitlines()[2:] for name in re.findall("`(.*?)`", row.split("|")[1])}
        packages = {f"{path.parent.name}/" for path in (ROOT / top).glob("*/__init__.py")}
        assert named == packages | {path.name for path in (ROOT / top).glob("[a-z]*.py")}
