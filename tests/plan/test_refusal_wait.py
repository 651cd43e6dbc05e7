import pytest

import gradchain
from gradchain.hwgen.plan import refusal


def test_a_long_search_for_the_board_count_is_announced_first(monkeypatch, caplog):
    def interrupted(request, guess):
        raise KeyboardInterrupt

    monkeypatch.setattr(refusal, "_remedy", interrupted)
    with pytest.raises(KeyboardInterrupt):
        gradchain.plan("vgg16", on_chip=True)
    assert "vgg16 does not fit on 1 VC709 with --on-chip. Finding how many" in caplog.text
