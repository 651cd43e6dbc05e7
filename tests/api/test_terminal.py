"""What someone at an 80-column terminal sees."""

import json
import re
import time
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.testing import CliRunner

import gradchain
from gradchain.cli import app, progress
from gradchain.hwgen.boards import board_names
from gradchain.hwgen.graph.builtin import BUILTINS


def answer(*arguments, **environment):
    done = CliRunner().invoke(app, arguments, env={"COLUMNS": "80", **environment})
    assert done.exit_code == 0, done.output
    return done


@pytest.mark.parametrize("terminal", [False, True])
def test_planning_shows_a_clock_on_a_terminal_only(terminal):
    done = answer("plan", "tiny", "--json", TERM="xterm", FORCE_COLOR="1" if terminal else None)
    assert json.loads(done.stdout)["model"] == "tiny"
    assert ("Planning" in done.stderr and "0:00:0" in done.stderr) if terminal else not done.stderr


def test_a_log_hears_of_long_work_that_has_nothing_to_count(monkeypatch, capsys):
    def next_line():
        for _ in range(3000):
            if text := capsys.readouterr().err:
                return text.splitlines()[-1]
            time.sleep(0.01)

    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0.05)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    with progress.progress_bars("Planning") as bars:
        assert re.fullmatch(r"Planning: \d+ s so far", next_line())
        bars.building(1, 9)
        assert next_line() == next_line() == "Building: 1/9 files"


def test_the_version():
    assert answer("--version").stdout == f"gradchain {version('gradchain')}\n"


def test_help_starts_with_the_first_steps_and_cuts_no_line_short():
    lines = answer("--help").stdout.partition("Commands:\n")[2].splitlines()
    assert [line.split()[0] for line in lines[:4]] == ["demo", "plan", "generate", "train"]
    assert len(lines) == len(app.registered_commands)
    assert [line for line in lines if line.endswith("...")] == []


def test_help_names_every_board_and_built_in_network():
    text = answer("plan", "--help").stdout
    assert [name for name in (*board_names(), *BUILTINS) if name not in text] == []


def test_a_small_networks_plan_fits_the_terminal_and_has_a_rate():
    def lines(colour):
        options = ("--max-dsp", "64", "--clock-mhz", "10")
        return answer("plan", "tiny", *options, FORCE_COLOR=colour, TERM="dumb").stdout.splitlines()

    assert max(map(len, lines("1"))) <= 80 < max(map(len, lines(None)))
    assert float(re.search(r"([\d.]+) GOP/J", " ".join(lines(None)))[1]) > 0


def test_doctor_says_what_each_of_the_users_extras_is_for():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"].keys() - {"all", "bench", "dev"}
    assert set(re.findall(r"extra (\w+), for (?!\1\n)", answer("doctor").stdout)) == extras


def test_a_design_at_pythons_prompt_is_one_line(tmp_path):
    assert repr(gradchain.generate("tiny", max_dsp=64, out=tmp_path)) == f"Design(path={tmp_path!r})"
