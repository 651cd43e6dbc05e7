"""The user's own templates."""

import pytest
from rtl.designs import one_board

from gradchain import InputError

EXTENDS = '{% extends "gradchain/kernels/relu.cpp.j2" %}\n'


def generate(tmp_path, files, **options):
    for name, text in files.items():
        (tmp_path / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "mine" / name).write_text(text, "latin-1")
    return one_board(tmp_path / "design", templates=tmp_path / "mine", **options)


@pytest.mark.parametrize("name", ["relu.cpp.j2", "kernels/relu.cpp.j2"])
def test_a_template_replaces_its_namesake_for_one_design(tmp_path, name):
    mine = generate(tmp_path, {name: EXTENDS + "{% block about %}Mine.{% endblock %}", ".hidden": ""})
    plain = one_board(tmp_path / "plain").manifest.files
    changed = [file for file, hashed in mine.manifest.files.items() if hashed != plain[file]]
    assert changed == ["board0/02_relu/relu_forward_0.cpp"]
    assert "// Mine.\n" in (mine.path / changed[0]).read_text()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "mine is not a folder"),
        ({".hidden": ""}, "mine holds no template"),
        ({"relu.cpp": ""}, r"relu\.cpp matches no template .* nearest is kernels/relu\.cpp\.j2"),
        ({"rtl/stream_fifo.sv": ""}, "matches no template that can be replaced"),
        ({"relu.cpp.j2": "", "kernels/relu.cpp.j2": ""}, "replace the same template"),
        ({"relu.cpp.j2": "\xff"}, "must be UTF-8"),
        ({"relu.cpp.j2": "\n\n{% if %}"}, r"mine/relu\.cpp\.j2:3: Expected an expression"),
        ({"relu.cpp.j2": "\n{{ 1 // 0 }}"}, r"mine/relu\.cpp\.j2:2: .*by zero"),
        ({"relu.cpp.j2": '\n{% include "no.j2" %}'}, r"mine/relu\.cpp\.j2:2: there is no template no\.j2"),
        (
            {"relu.cpp.j2": EXTENDS + "{% block step %}\n{{ lanes }}{% endblock %}"},
            r"mine/relu\.cpp\.j2:3: 'lanes' is undefined",
        ),
    ],
)
def test_a_bad_folder_is_refused_and_nothing_is_written(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        generate(tmp_path, files)
    assert not (tmp_path / "design").exists()


def test_a_kernel_that_cannot_be_lowered_is_named_by_its_path_in_the_design(tmp_path):
    files = {"relu.cpp.j2": EXTENDS + "{% block state %}while (1) {}{% endblock %}"}
    with pytest.raises(
        InputError, match=r"^board0/02_relu/relu_forward_0\.cpp:\d+: `while` is not supported"
    ):
        generate(tmp_path, files, target="verilog")
    assert not (tmp_path / "design").exists()
