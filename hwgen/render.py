"""Fills the templates."""

import re
import textwrap
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import jinja2

from gradchain import templates
from gradchain.hwgen import numbers
from gradchain.hwgen.plan import memory
from gradchain.hwgen.plan.netlist import Kernel, Stream

TEMPLATES = Path(templates.__file__).parent


def _declaration(name: str, ports: Iterable[tuple[str, Stream]]) -> str:
    arguments = ",\n".join(f"    Stream<{stream.type}, {stream.lanes}> &{port}" for port, stream in ports)
    return f"void {name}(\n{arguments})"


def _signature(kernel: Kernel) -> str:
    return _declaration(kernel.name, [*kernel.inputs.items(), *kernel.outputs.items()])


def _table(values: Iterable[int]) -> str:
    line = ", ".join(str(int(value)) for value in values)
    if len(line) <= 60:
        return f"{{{line}}}"
    return "{\n" + textwrap.fill(line, 100, initial_indent="    ", subsequent_indent="    ") + "}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(signature=_signature, declaration=_declaration, table=_table)
    environment.globals.update(numbers=numbers, memory=memory)
    return environment


def _tidy(text: str) -> str:
    """Drop the blank lines that empty blocks leave behind."""
    return re.sub(r"(?<=\{)\n\n+|\n\n+(?= *\})", "\n", re.sub(r"\n{3,}", "\n\n", text))


def render(template: str, **values: object) -> str:
    return _tidy(_environment().get_template(template).render(values))


def render_kernel(kernel: Kernel) -> str:
    return render(f"{kernel.template}.cpp.j2", kernel=kernel, **kernel.sizes)
