"""The Makefiles, with scripts in place of AMD's tools, and the reader of those tools' reports."""

import json
import os

import pytest
from command_line import command
from vitis.projects import make, small_design

import gradchain

# Each notes its call, checks that the files it is given are there, and makes its output.
TOOL = """#!/bin/bash
echo "$(basename "$0") $TOP $*" >> "$CALLS"
while [ $# -gt 0 ]; do
  case $1 in
    --output) shift; echo "$PWD" > "$1" ;;
    --tcl|-source) tclsh "$TCL_COMMANDS" "${@:2}" || exit 1 ;;
    *.xo|*.cpp|*.cfg) test -f "$1" || exit 1 ;;
  esac
  shift
done
"""
TCL_COMMANDS = """
proc unknown {args} {return [lindex $args end]}
proc add_files {args} {if {![file exists [lindex [lsearch -all -inline $args *.cpp] 0]]} {error $args}}
proc archive_project {args} {close [open [lindex $args end] w]}
set script [lindex $argv 0]
set argv [lrange $argv 2 end]
source $script
"""
UPSTREAM = {
    "Makefile": "aurora_%:\n\tmkdir -p $(BUILD_DIR)\n"
    "\tcd $(BUILD_DIR); touch aurora_flow_$*_{0,1}.xo\nSHELL=bash",
    "Ethernet/Makefile": "all:\n\tmkdir _x.$(DEVICE) && touch _x.$(DEVICE)/cmac_{0,1}.xo\nSHELL=bash",
    "NetLayers/Makefile": "all:\n\tmkdir _x.$(DEVICE) && touch _x.$(DEVICE)/networklayer.xo\n",
}


@pytest.fixture
def build(tmp_path):
    """Runs make, and gives the tools' calls."""
    tools, calls = tmp_path / "tools", tmp_path / "calls"
    files = (
        UPSTREAM | dict.fromkeys(("v++", "vitis-run", "vivado", "emconfigutil"), TOOL) | {"tcl": TCL_COMMANDS}
    )
    for name, text in files.items():
        (tools / name).parent.mkdir(exist_ok=True)
        (tools / name).write_text(text)
        (tools / name).chmod(0o755)
    env = os.environ | {
        "PATH": f"{tools}:{os.environ['PATH']}",
        "CALLS": str(calls),
        "TCL_COMMANDS": f"{tools}/tcl",
    }

    def run(folder, *words):
        calls.write_text("")
        done = make(
            folder, "-o", "build/card_setup", f"VNX_DIR={tools}", f"AURORA_FLOW_DIR={tools}", *words, env=env
        )
        assert done.returncode == 0, done.stdout[-3000:]
        return calls.read_text().splitlines()

    return run


@pytest.mark.parametrize(("board", "core"), [("u55c", "cmac_1.xo"), ("u280", "aurora_flow_hw_1.xo")])
def test_only_a_board_whose_sources_changed_is_built_again(board, core, build, tmp_path):
    design = small_design(tmp_path / "design", board)
    assert gradchain.builds(design).to_build == (0, 1)
    links = [call for call in build(design, "-j2", "hw") if "--link" in call]
    assert len(links) == 2 and sum(core in call for call in links) == 1
    assert gradchain.builds(design).to_build == ()

    small_design(design.path, board)
    assert build(design, "hw") == []

    assert "--kernel_frequency 250" in build(design.path / "board1", "hw", "CLOCK_MHZ=250")[-1]
    assert build(design, "hw") == []

    source = design.path / "board1/control/board1_dispatch.cpp"
    source.write_text(source.read_text() + "// edited\n")
    assert [board.bitstream for board in gradchain.builds(design).boards] == ["current", "stale"]
    assert all("/board1/" in call and "/board0/" not in call for call in build(design, "hw"))
    assert gradchain.builds(design).to_build == ()


@pytest.mark.parametrize("name", ["my design", "a;touch${IFS}b"])
def test_a_path_is_never_taken_for_a_command(name, tmp_path):
    small_design(tmp_path / name, "u55c", boards=1)
    before = set(tmp_path.rglob("*"))
    done = make(tmp_path / name, "xo")
    assert done.returncode and "Move the design" in done.stdout
    assert set(tmp_path.rglob("*")) == before


def test_what_was_compiled_while_its_sources_changed_is_not_kept(tmp_path):
    small_design(tmp_path, "u55c", boards=1)
    editor = f"HLS=echo >> {tmp_path}/board0/01_conv/conv_forward_0.cpp"
    done = make(tmp_path / "board0", "csynth-conv_forward_0", editor)
    assert done.returncode and "changed during its build. Run" in done.stdout.splitlines()[-3]
    assert not list(tmp_path.rglob("done"))
    assert "an absolute path" in make(tmp_path, "xo", "VNX_DIR=vnx").stdout


@pytest.mark.slow
def test_the_cheap_steps_and_emulation(build, tmp_path):
    design = small_design(tmp_path / "design", "u280")
    first = design.path / "board0"
    assert len(build(first, "csynth-conv_forward_0", "route", "cosim-conv_forward_0")) == 3
    link = next(call for call in build(first, "hw_emu") if "--link" in call)
    assert "aurora_flow_hw_emu_1.xo" in link and "place.cfg" not in link
    build(design, "selftest")
    assert (first / "board0.hw_emu.xclbin").exists() and (design.path / "selftest/selftest.xclbin").exists()
    small_design(design.path, "u280")  # which would refuse any litter


@pytest.mark.slow
def test_a_board_with_no_platform_becomes_vivado_ip(build, tmp_path):
    design = small_design(tmp_path / "design", "v80")
    assert sum(call.startswith("vivado") for call in build(design, "hw")) == 2
    assert gradchain.builds(design).to_build == ()
    ports = (design.path / "board0/PORTS.md").read_text()
    assert all(f"`{name}`" in ports for name in (*design.manifest.boards[0].ports, "board0_dram0_axi"))


SCHEDULE = """<profile><UserAssignments><TopModelName>conv_forward_0</TopModelName>
<TargetClockPeriod>3.33</TargetClockPeriod></UserAssignments><PerformanceEstimates>
<SummaryOfTimingAnalysis><EstimatedClockPeriod>{path}</EstimatedClockPeriod></SummaryOfTimingAnalysis>
<SummaryOfLoopLatency>
<OUTER><TripCount>4</TripCount><VITIS_LOOP_9_1><PipelineII>{ii}</PipelineII></VITIS_LOOP_9_1></OUTER>
<VITIS_LOOP_20_2><TripCount>inf</TripCount>{endless}</VITIS_LOOP_20_2>
</SummaryOfLoopLatency></PerformanceEstimates></profile>"""
TIMING = """| Design Timing Summary
| ---------------------
---------------------------

    WNS(ns)      TNS(ns)  TNS Failing Endpoints  TNS Total Endpoints      WHS(ns)      THS(ns)
    -------      -------  ---------------------  -------------------      -------      -------
     {wns}        0.000                      0                  723        {whs}        0.000
"""
LINKED = """+----------------+
| Name           | LUT              | REG           | BRAM         | URAM       | DSP           |
| Platform       | 920401 [ 13.83%] |  18 [ 10.67%] | 933 [ 9.90%] | 0 [ 0.00%] | 4 [  0.07%]   |
| board0_die0    |   1000 [  0.10%] |  18 [ 10.67%] |   1 [ 9.90%] | 0 [ 0.00%] | {dsp} [ 1.0%] |
|    board0_die0 |   1000 [  0.10%] |  18 [ 10.67%] |   1 [ 9.90%] | 0 [ 0.00%] | {dsp} [ 1.0%] |
| board0_die2    |   1000 [  0.10%] |  18 [ 10.67%] |   1 [ 9.90%] | 0 [ 0.00%] | 1 [  1.0%]    |
"""
ROUTED = """| Site Type      | Used | Fixed | Prohibited | Available | Util% |
| CLB LUTs*      | 1200 |     0 |          0 |   1303680 |  0.09 |
| Block RAM Tile | {bram} |   0 |          0 |      2016 |  0.02 |
"""


def test_reports_are_held_to_the_plan(tmp_path):
    design = small_design(tmp_path, "u280")
    work = tmp_path / f"board0/build/{gradchain.builds(design).boards[0].identity[:12]}-300mhz"
    reports = {
        "csynth/conv_forward_0/hls/solution/syn/report/conv_forward_0_csynth.xml": SCHEDULE,
        "hw/_x/reports/link/imp/impl_1_hw_bb_locked_timing_summary_routed.rpt": TIMING,
        "hw/_x/reports/link/imp/impl_1_kernel_util_routed.rpt": LINKED,
        "route/board0_die0/hls/solution/impl/verilog/report/board0_die0_utilization_routed.rpt": ROUTED,
    }

    def examined(**figures):
        for name, text in reports.items():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).write_text(text.format(**figures))
        return gradchain.builds(design).boards[0]

    routed = work / "route/board0_die0/hls/solution/impl/verilog"
    for other in ("report/board0_die0_timing_paths", "project.runs/impl_1/bd_0_wrapper_clock_utilization"):
        (routed / other).parent.mkdir(parents=True)
        (routed / f"{other}_routed.rpt").write_text("another kind of table")
    pipelined = "<PipelineII>1</PipelineII>"
    sound = examined(ii=1, endless=pipelined, path=2.43, wns="0.003", whs="0.009", dsp=2, bram=0.5)
    assert (sound.reports, sound.problems) == (4, ())
    expected = ["II of 2", "not pipelined in VITIS_LOOP_20_2", "path of 4.1 ns"]
    expected += ["setup slack is -0.412", "hold slack is -0.010", "5,001 DSPs", "900 BRAMs"]
    problems = examined(ii=2, endless="", path=4.1, wns="-0.412", whs="-0.010", dsp=5000, bram=900).problems
    assert all(part in problem for part, problem in zip(expected, problems, strict=True))

    for name in reports:
        (work / name).write_text("cut short")
    board = json.loads(command("builds", tmp_path, "--json", status=1).stdout)["boards"][0]
    assert ["cannot be read" in problem for problem in board["problems"]] == [True] * 4
