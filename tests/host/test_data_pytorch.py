"""PyTorch's Datasets and DataLoaders."""

import itertools
import random

import numpy as np
import pytest
import torch
from data_checks import load, taking, whole
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, SubsetRandomSampler, TensorDataset

from gradchain.host.data import survey
from gradchain.host.run import Run
from gradchain.host.saving.folder import RunFolder
from gradchain.host.training.loop import Settings, train
from gradchain.hwgen.support.errors import InputError
from gradchain.sim.reference import ReferenceDevice

NETWORK = taking(1, 2, 2)
IMAGES = torch.randn(22, 1, 2, 2, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(22) % 3
PLAIN = TensorDataset(IMAGES, LABELS)


class Noisy(Dataset):
    """Augments from all three global generators."""

    def __len__(self):
        return len(LABELS)

    def __getitem__(self, index):
        return IMAGES[index] + (torch.rand(1) + np.random.rand() + random.random()) / 9, int(LABELS[index])


class Stream(IterableDataset):
    def __init__(self, endless=False):
        self.endless = endless

    def __iter__(self):
        indices = itertools.cycle(range(22)) if self.endless else range(22)
        return (Noisy()[index] for index in indices)


class Unseeded(Noisy):
    def __getitem__(self, index):
        return IMAGES[index] + np.random.default_rng().random() / 9, LABELS[index]


def run(data, out=None, resume=False, progress=None, **settings):
    folder = out and RunFolder(out, resume=resume)
    device = ReferenceDevice(NETWORK, "int8")
    return train(device, NETWORK, "int8", data, Settings(batch_size=4, **settings), progress, folder=folder)


def test_a_dataset_gives_the_bits_of_its_arrays():
    expected = run((IMAGES, LABELS, IMAGES, LABELS), epochs=2)
    pairs = list(zip(IMAGES.numpy(), LABELS.tolist(), strict=True))
    mappings = [{"pixel_values": image, "label": np.eye(3)[label]} for image, label in pairs]
    for source in (PLAIN, pairs, mappings):
        found = run((source, DataLoader(PLAIN, batch_size=7)), epochs=2)
        np.testing.assert_equal(found.weights(), expected.weights())
        assert found.epochs == expected.epochs


def test_a_loader_keeps_its_sampler_and_order_and_all_of_it_is_trained_on():
    chosen = load(DataLoader(PLAIN, batch_size=3, sampler=SubsetRandomSampler([0, 3, 6, 9])), NETWORK)
    assert (chosen.count, chosen.first(9).labels.tolist()) == (4, [0] * 4)
    data = load(DataLoader(PLAIN, batch_size=5, drop_last=True), NETWORK)
    np.testing.assert_array_equal(data.first(99).images[..., 0], IMAGES[:20, 0])
    trained = run(data)
    assert (trained.images, trained.test_accuracy) == (20, None)


@pytest.mark.parametrize(
    "make",
    [
        Noisy,
        Stream,
        lambda: Stream(endless=True),
        lambda: DataLoader(Noisy(), batch_size=5, shuffle=True),
        lambda: DataLoader(Noisy(), batch_size=5, shuffle=True, generator=torch.Generator()),
        lambda: DataLoader(Stream(), batch_size=3),
        pytest.param(lambda: DataLoader(Noisy(), 5, shuffle=True, num_workers=1), marks=pytest.mark.slow),
    ],
)
def test_each_kind_repeats_and_resumes_in_the_middle_of_an_epoch(make, tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "MOST_SAMPLES", 30)
    unbroken = run(make(), steps=15, progress=lambda _: (random.random(), np.random.rand(), torch.rand(1)))
    run(make(), tmp_path, steps=8)
    resumed = run(make(), tmp_path, resume=True, steps=15)
    np.testing.assert_equal(resumed.weights(), unbroken.weights())
    assert resumed.epochs == unbroken.epochs


def test_epochs_and_seeds_differ_and_the_programs_own_draws_are_left_alone():
    def states():
        return random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()

    before = states()
    for source in (Noisy(), Stream(), DataLoader(PLAIN, shuffle=True)):
        data = load(source, NETWORK, shuffle=False)
        drawn = {next(data.batches(8, *key)).images.tobytes() for key in ((0, 0), (0, 1), (1, 0), (0, 0))}
        assert len(drawn) == 3
    np.testing.assert_equal(states(), before)


def test_data_that_cannot_repeat_says_so_and_still_resumes(tmp_path, caplog):
    run(Unseeded(), tmp_path, steps=3)
    assert "its bits cannot be repeated" in caplog.text
    assert run(Unseeded(), tmp_path, resume=True, steps=5).images == 20


def test_a_changed_dataset_is_refused(tmp_path):
    run(PLAIN, tmp_path)
    changed = IMAGES.clone()
    changed[17, 0, 1, 1] += 1
    with pytest.raises(InputError, match="the training images differ"):
        run(TensorDataset(changed, LABELS), tmp_path, resume=True)


def test_a_failure_of_the_data_loses_no_step(tmp_path):
    class Failing(Noisy):
        broken = False

        def __getitem__(self, index):
            if self.broken:
                raise OSError("the share is gone")
            return super().__getitem__(index)

    source = Failing()
    with pytest.raises(OSError, match="the share is gone"):
        run(source, tmp_path, progress=lambda at: setattr(source, "broken", at.step >= 8), epochs=2)
    assert Run.load(tmp_path).steps == 10
    resumed = run(Noisy(), tmp_path, resume=True)
    np.testing.assert_equal(resumed.weights(), run(Noisy(), epochs=2).weights())


def test_pictures_and_class_names():
    pictures = [(Image.new("RGB", (5 + shade, 9), (shade,) * 3), name) for shade, name in enumerate("bab")]
    data = load(pictures, NETWORK)
    found = whole(data)[0]
    assert (data.class_names, found.labels.tolist()) == (("a", "b"), [1, 0, 1])
    assert (found.images[:, 0, 0, 0].tolist(), data.normalisation.mean) == ([0, 1, 2], 1)
    named = TensorDataset(IMAGES, LABELS)
    named.classes = ["z", "y", "x"]
    assert run(DataLoader(named, batch_size=4)).summary()["class_names"] == ("z", "y", "x")
    fewer = TensorDataset(IMAGES, LABELS % 2)
    fewer.classes = ["z", "x"]
    assert whole(load((named, fewer), NETWORK))[1].labels.tolist() == (LABELS % 2 * 2).tolist()
    fewer.classes = ["z", "w"]
    with pytest.raises(InputError, match="has the class 'w', which is not among"):
        load((named, fewer), NETWORK)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (iter(PLAIN), "only once"),
        (TensorDataset(IMAGES), r"data\[\d+\] is not an image with a label"),
        (TensorDataset(IMAGES[:0], LABELS[:0]), "is empty"),
        (TensorDataset(IMAGES, LABELS + (torch.arange(22) == 5)), r"The label of data\[5\] is 3"),
        (TensorDataset(IMAGES / (torch.arange(22) != 7).view(-1, 1, 1, 1), LABELS), r"data\[7\] holds NaN"),
        (DataLoader(TensorDataset(IMAGES[..., :1], LABELS)), r"item 0 of data has shape \(1, 2, 1\)"),
    ],
)
def test_refusals(source, message):
    with pytest.raises(InputError, match=message):
        load(source, NETWORK)


def test_cosine_needs_the_length_of_an_endless_stream(monkeypatch):
    monkeypatch.setattr(survey, "MOST_SAMPLES", 30)
    with pytest.raises(InputError, match="Give the number of steps"):
        run(Stream(endless=True), schedule="cosine")
