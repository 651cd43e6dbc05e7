"""A run that diverged is never used as if it were good."""

import signal
from dataclasses import replace

import pytest

import gradchain
from gradchain.host.saving import CHECKPOINT_FILE
from gradchain.host.saving.stopping import Stopped

EPOCH = 45  # steps


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    return gradchain.generate("tiny", boards=1, max_dsp=64, out=tmp_path_factory.mktemp("design"))


@pytest.fixture
def train(design, tmp_path):
    def train(wild_from, rate=1e5, **options):
        options |= {"schedule": lambda step: rate if step >= wild_from else 1, "resume": True}
        return gradchain.train(design, data="digits", device="reference", out=tmp_path / "run", **options)

    return train


def stop_at(step):
    return lambda at: at.step == step and signal.raise_signal(signal.SIGTERM)


def assert_refused(folder, message="diverged by step"):
    run = gradchain.Run.load(folder)
    for use in (
        run.weights,
        run.state_dict,
        lambda: run.save(folder.parent / "copy"),
        lambda: gradchain.predict(folder, "digits", device="reference"),
        lambda: gradchain.predict(folder, "digits", device="reference", calibration="digits"),
        lambda: gradchain.generate(folder, out=folder.parent / "forward"),
    ):
        with pytest.raises(gradchain.InputError, match=message):
            use()
    assert list(folder.parent.iterdir()) == [folder]


def test_a_sound_checkpoint_does_not_hide_a_later_divergence(train, tmp_path):
    with pytest.raises(gradchain.RunError, match="diverged") as failure:
        train(EPOCH + 10, epochs=3)
    run = gradchain.Run.load(tmp_path / "run")
    assert run.steps == EPOCH and str(run.diverged) in str(failure.value)
    assert_refused(run.folder)
    assert str(run.diverged) in gradchain.report(run.folder).read_text()
    assert gradchain.compare(run.folder, data="digits").tensors

    with pytest.raises(Stopped):
        train(EPOCH + 10, progress=stop_at(EPOCH + 1))
    assert gradchain.Run.load(run.folder).diverged == run.diverged
    with pytest.raises(gradchain.RunError, match=str(run.diverged)):
        train(EPOCH + 10)
    with pytest.raises(Stopped):
        train(10**6, progress=stop_at(run.diverged.step + 1))
    assert gradchain.Run.load(run.folder).diverged is None


def test_it_is_sound_if_it_is_made_to_finish_before_it_breaks(train, tmp_path):
    with pytest.raises(gradchain.RunError):
        train(EPOCH + 10, epochs=3)
    accuracy = train(EPOCH + 10, epochs=1).test_accuracy
    (tmp_path / "run/run.json").unlink()
    assert accuracy > 0.5 and gradchain.Run.load(tmp_path / "run").weights()


def test_a_finished_run_keeps_its_results_when_a_longer_one_diverges(train, tmp_path):
    first = train(10**6, steps=10)
    weights = (first.folder / "weights.safetensors").read_bytes()
    with pytest.raises(gradchain.RunError, match=r"weights\.safetensors .* is sound"):
        train(15, steps=99)
    assert gradchain.Run.load(first.folder).summary() == first.summary()
    assert gradchain.Run.load(first.folder).weights()
    with pytest.raises(gradchain.RunError):
        train(EPOCH + 1, steps=99)
    assert_refused(first.folder, r"weights\.safetensors .* is sound")
    assert (first.folder / "weights.safetensors").read_bytes() == weights


def test_a_checkpoint_with_no_mark_is_judged_by_its_losses(train, tmp_path):
    """As one of format 1 is, or one of a run that was killed."""
    with pytest.raises(gradchain.RunError):
        train(30, rate=1000, epochs=3, checkpoint_minutes=0)
    last = gradchain.Run.load(tmp_path / "run").checkpoint
    unmarked = replace(last, record=replace(last.record, diverged=None))
    (tmp_path / "run" / CHECKPOINT_FILE).write_bytes(unmarked.to_bytes())
    assert_refused(tmp_path / "run")
