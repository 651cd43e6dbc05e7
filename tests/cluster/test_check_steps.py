"""`--check-steps`."""

from dataclasses import replace

import pytest

import gradchain
from gradchain.host.chain.device import ChainDevice
from gradchain.hwgen.support.errors import InputError, RunError


@pytest.mark.parametrize("steps", [1, 5, 99])
def test_checking_changes_no_bit(design, data, weights, tmp_path, steps):
    gradchain.train(design, data=data, check_steps=steps, out=tmp_path / "run")
    assert (tmp_path / "run/weights.safetensors").read_bytes() == weights


def test_a_wrong_answer_is_found_up_to_the_last_checked_step(design, data, monkeypatch):
    result, answers = ChainDevice.result, []

    def fourth_is_wrong(device):
        answers.append(result(device))
        return replace(answers[-1], loss=answers[-1].loss + (len(answers) == 4))

    monkeypatch.setattr(ChainDevice, "result", fourth_is_wrong)
    gradchain.train(design, data=data, check_steps=3)
    answers.clear()
    with pytest.raises(RunError, match=r"^Update 4 differs from the reference: the loss is \d+, not \d+\."):
        gradchain.train(design, data=data, check_steps=4)


@pytest.mark.parametrize(("steps", "last"), [(2, 2), (99, 12)])
def test_one_wrong_bit_of_a_parameter_is_found(design, data, monkeypatch, steps, last):
    export = ChainDevice.export

    def flipped(device):
        state = export(device)
        state["fc.weight"].velocity[3, 5] ^= 1
        return state

    monkeypatch.setattr(ChainDevice, "export", flipped)
    with pytest.raises(RunError, match=rf"^After update {last}, fc.weight .* 1 of .* velocity .* \[3, 5\]"):
        gradchain.train(design, data=data, check_steps=steps)


def test_a_negative_count_is_refused(design, data):
    with pytest.raises(InputError, match="Cannot check -1 steps"):
        gradchain.train(design, data=data, check_steps=-1)
