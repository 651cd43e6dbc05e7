"""The kernels' classes, held to their templates and to the lowering."""

import re
from collections import Counter

import pytest
from assorted import EVERY_LAYER

from gradchain.hwgen.graph import Conv, Dense, Flatten, Network
from gradchain.hwgen.kernels.base import KernelSpec, place
from gradchain.hwgen.kernels.command import Command, command_named
from gradchain.hwgen.kernels.memory import Integer, Ram
from gradchain.hwgen.kernels.rounding import RoundOutputCommand
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.lower import library, lower
from gradchain.hwgen.plan.cost.totals import kernel_cost
from gradchain.hwgen.plan.planner import make_plan
from gradchain.hwgen.plan.request import make_request
from gradchain.hwgen.plan.storage import Storage, Store
from gradchain.hwgen.render import TEMPLATES, Templates
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.sizes import LUT_RAM_WORDS
from gradchain.hwgen.targets.sources import design_files

STORED = Network("stored", (3, 6, 6), (Conv("conv", 6, 3), Flatten("flat"), Dense("fc", 4)))
FAR = Store("neighbour")


def built_in(kind=KernelSpec):
    for child in kind.__subclasses__():
        if child.__module__.startswith("gradchain."):
            yield from (child, *built_in(child))


def test_each_template_has_one_class():
    folders = ("kernels", "stores", "link")
    files = [f"{folder}/{path.name}" for folder in folders for path in (TEMPLATES / folder).glob("*.cpp.j2")]
    named = [f"{kind.template}.cpp.j2" for kind in built_in() if "template" in vars(kind)]
    assert sorted(named) == sorted(files)


def test_the_rams_that_are_priced_are_those_that_the_lowering_builds(tmp_path):
    stores = {"conv": Storage(), "fc": Storage(FAR, FAR, FAR)}
    plans = [
        make_plan(make_request(EVERY_LAYER)),
        make_plan(make_request(STORED, boards=2, max_dsp=24), stores),
    ]
    chosen = {}  # the kernel with the most RAMs, of each template and row of LUT weights
    for plan in plans:
        files = design_files(plan)
        for kernel in sorted(plan.netlist.kernels, key=lambda kernel: len(kernel.spec.rams)):
            source = files[kernel.described(plan.request.network).file]
            rams = [ram for ram in kernel.spec.rams if not ram.in_registers]
            assert sorted(re.findall(r" RAM\([^,]+, (\w+),", source)) == sorted(ram.name for ram in rams)
            if rams:
                chosen[kernel.spec.template, kernel.spec.lut_row] = source, rams
    drawn = {template for template, _ in chosen}
    assert {"link/demux", "stores/ram", "kernels/transpose", "kernels/statistics"} <= drawn
    for path, text in files.items():
        if path.startswith("include/"):
            (tmp_path / path.removeprefix("include/")).write_text(text)
    for key, (source, rams) in chosen.items():
        (tmp_path / "kernel.cpp").write_text(source)
        built = Counter((bank.depth, bank.bits) for bank in lower(tmp_path / "kernel.cpp").memories)
        assert built == Counter(ram.size[:2] for ram in rams for _ in range(ram.size[2])), key


def test_the_fifo_keeps_as_many_words_in_luts_as_the_planner_counts():
    assert f"localparam int LUT_RAM_WORDS = {LUT_RAM_WORDS};" in library()["stream_fifo.sv"]


DELAY = """\
{% extends "kernel.cpp.j2" %}
{% from "memory.j2" import ram with context %}
{% block state %}
{{ ram("line", "[beat]") }}
COUNTER({{ beats }}) at = 0;
{% endblock %}
{% block step %}
int8_t value[1];
int8_t old[1];
READ(in, value);
old[0] = line[at];
line[at] = value[0];
WRITE(out, old);
NEXT(at, {{ beats }});
{% endblock %}
"""


def test_a_kernel_can_be_defined_outside_the_package(tmp_path):
    class Unfinished(KernelSpec):
        template, folder = "delay", tmp_path
        endpoint = None
        source: Stream
        result: Stream
        beats: int

        def ports(self):
            return {"in": self.source}, {"out": self.result}

        def cycles(self):
            return self.beats, 0

        @property
        def rams(self):
            return [Ram("line", Integer(8), (self.beats,))]

        def lut_terms(self):
            return {"address_bits": self.beats.bit_length()}

    class Unfitted(Unfinished):
        dsps = 0

    class Delay(Unfitted):
        def lut_weights(self):
            return {"fixed": 100_000, "address_bits": 1000}

    fields = (*(Stream(name, 0, "int8_t", 1, 16) for name in "xy"), 4096)
    with pytest.raises(TypeError, match="dsps"):
        Unfinished(*fields)
    with pytest.raises(InputError, match="Unfitted has no fitted LUT weights"):
        kernel_cost(place("delay", Unfitted(*fields), 0))
    kernel = place("delay", Delay(*fields), 0)
    cost = kernel_cost(kernel)
    assert (cost.bram, cost.lut // 1000) == (1, 113)

    templates = Templates()
    (tmp_path / "delay.cpp.j2").write_text(DELAY)
    (tmp_path / "delay.cpp").write_text(templates.render_kernel(kernel))
    (tmp_path / "arithmetic.h").write_text(templates.render("include/arithmetic.h.j2"))
    (memory,) = lower(tmp_path / "delay.cpp", [TEMPLATES / "include"]).memories
    assert (memory.depth, memory.bits) == (4096, 8)


def test_a_macro_on_a_line_of_its_own_takes_that_lines_indentation(tmp_path):
    macro = "{% macro both(a, b) %}\n{{ a }};\n{{ b }};\n{% endmacro %}\n"
    calls = "  {{ both(1,\n    2) }}\n{{ both(3, 4) | indent(1, true) }}\nend\n"
    (tmp_path / "relu.cpp.j2").write_text(macro + calls)
    assert Templates(tmp_path).render("kernels/relu.cpp.j2") == "  1;\n  2;\n 3;\n 4;\nend\n"


def test_a_misspelt_or_missing_lane_is_an_error():
    with pytest.raises(TypeError, match="bias_shfit"):
        RoundOutputCommand(count=1, report=1, shift=0, swap=0, bias_shfit=0)
    with pytest.raises(TypeError, match="bias_shift"):
        RoundOutputCommand(count=1, report=1, shift=0, swap=0)
    with pytest.raises(TypeError, match="RoundOutputCommand has no lane swop"):
        RoundOutputCommand.endpoint(("swop",))


def test_the_host_finds_a_command_by_its_name():
    with pytest.raises(InputError, match=r"take the command Silent\. Import the module"):
        command_named("Silent")

    class Silent(Command):
        count: int

    assert command_named("Silent") is Silent
    with pytest.raises(TypeError, match="Silent lacks for_batch"):
        Silent.endpoint()
