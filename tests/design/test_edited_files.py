"""A design's inputs and files, as users' editors leave them."""

import json

import pytest

import gradchain
from gradchain.hwgen.render import Templates


def test_a_template_saved_on_windows_gives_the_same_code(tmp_path):
    (tmp_path / "relu.cpp.j2").write_text("int a;\nint b;\n", "utf-8-sig", newline="\r\n")
    assert Templates(tmp_path).render("kernels/relu.cpp.j2") == "int a;\nint b;\n"


def test_an_edited_manifest_is_kept_even_if_its_seal_was_taken_out(tmp_path):
    gradchain.generate("tiny", out=tmp_path)
    path = tmp_path / "manifest.json"
    edited = json.loads(path.read_text()) | {"lag": 1}
    del edited["seal"]
    path.write_text(json.dumps(edited))
    with pytest.raises(gradchain.InputError, match=r"manifest\.json has been edited"):
        gradchain.generate("tiny", out=tmp_path)
    assert json.loads(path.read_text()) == edited
