"""The accelerator, from the choice of device to the reference."""

from types import SimpleNamespace

import pytest
import torch

from gradchain.devices import DeviceChoice
from gradchain.hwgen.graph.builtin import builtin
from gradchain.hwgen.support.errors import InputError
from gradchain.sim import reference


def test_only_the_reference_takes_an_accelerator():
    with pytest.raises(
        InputError, match="Only the reference runs on an accelerator, and the device is emulator"
    ):
        DeviceChoice("emulator", accelerator="cuda")


def test_the_reference_is_given_the_accelerator_if_it_is_there(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="finds no GPU"):
        DeviceChoice("reference", accelerator="cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    given = []
    monkeypatch.setattr(reference, "Reference", lambda *arguments: given.append(arguments[-1]))
    design = SimpleNamespace(
        manifest=SimpleNamespace(network=builtin("tiny"), precision="int8", replication=None)
    )
    DeviceChoice("reference", accelerator="cuda:1").open(design, None).load({})
    assert given == ["cuda:1"]
