"""Fills the templates."""

import re
import textwrap
from collections.abc import Iterable
from copy import copy
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from traceback import extract_tb

import jinja2
import jinja2.ext

from gradchain import templates
from gradchain.hwgen import numbers
from gradchain.hwgen.kernels import memory
from gradchain.hwgen.kernels.base import Kernel
from gradchain.hwgen.kernels.stream import Stream, product_type, signed_type
from gradchain.hwgen.manifest import Span
from gradchain.hwgen.protocol.commands import Operation
from gradchain.hwgen.support.errors import InputError

TEMPLATES = Path(templates.__file__).parent


def _declaration(
    name: str, ports: Iterable[tuple[str, Stream]], drams: Iterable[tuple[str, Stream]] = ()
) -> str:
    arguments = ",\n".join(f"    Stream<{stream.type}, {stream.lanes}> &{port}" for port, stream in ports)
    arguments += "".join(f"\n    AND_DRAM({word.type} {port}[][{word.lanes}])" for port, word in drams)
    return f"void {name}(\n{arguments})"


def _signature(kernel: Kernel) -> str:
    drams = [("memory", kernel.outputs["fetched"])] if kernel.dram else []
    return _declaration(kernel.name, [*kernel.inputs.items(), *kernel.outputs.items()], drams)


def _table(values: Iterable[int]) -> str:
    return _braced(", ".join(str(int(value)) for value in values))


@lru_cache(maxsize=1024)
def _braced(line: str) -> str:
    if len(line) <= 60:
        return f"{{{line}}}"
    return "{\n" + textwrap.fill(line, 100, initial_indent="    ", subsequent_indent="    ") + "}"


def _span(channels: Span) -> str:
    first, last = channels[0], channels[1] - 1
    return f"channel {first}" if first == last else f"channels {first} to {last}"


_FILTERS = {
    "signature": _signature,
    "declaration": _declaration,
    "table": _table,
    "span": _span,
    "signed_type": signed_type,
    "product_type": product_type,
    "hex": "{:#x}u".format,
    "float_bits": lambda value: f"{numbers.float_bits(value):#x}u",
}


class _IndentedCalls(jinja2.ext.Extension):
    """In a kernel's template, a macro that is called on a line of its own takes that line's indentation."""

    _CALL = re.compile(r"^( *)\{\{ ([\w.]+\((?:(?!\}\}).)*\)) \}\}$", re.MULTILINE | re.DOTALL)
    _NOT_KERNELS = re.compile(r"(gradchain/)?(intel|report|rtl|top|vitis)/")

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        if self._NOT_KERNELS.match(name or ""):
            return source
        return self._CALL.sub(r'{{ \2 | trim("\\n") | indent("\1", true) }}', source)


def _tidy(text: str) -> str:
    """Drop the blank lines that empty blocks leave behind."""
    return re.sub(r"\n\n(?= *\})", "\n", re.sub(r"\n\n\n+", "\n\n", text).replace("{\n\n", "{\n"))


class Templates:
    """Holds gradchain's templates. Those in the user's folder, if one is given, take their places."""

    def __init__(self, folder: Path | None = None) -> None:
        self._outside: dict[Path, Templates] = {}  # by the folder of a kernel class that is not gradchain's
        self._replacements = _replacements(folder) if folder else {}
        own = jinja2.FileSystemLoader(TEMPLATES)
        self._environment = jinja2.Environment(
            loader=jinja2.ChoiceLoader(
                # The prefix lets a replacement extend the template that it replaces.
                [jinja2.FunctionLoader(self._read_replacement), own, jinja2.PrefixLoader({"gradchain": own})]
            ),
            extensions=[_IndentedCalls],
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            auto_reload=False,
        )
        self._environment.filters.update(_FILTERS)
        self._environment.globals.update(numbers=numbers, memory=memory, Operation=Operation)

    @property
    def replaced(self) -> tuple[str, ...]:
        return tuple(sorted(self._replacements))

    def render(self, template: str, /, **values: object) -> str:
        try:
            return _tidy(self._environment.get_template(template).render(values))
        except Exception as error:  # a template's expressions can raise anything
            if not self._replacements or isinstance(error, InputError):
                raise
            raise self._refusal(template, error) from None

    def render_kernel(self, kernel: Kernel) -> str:
        spec = kernel.spec
        values = {name: getattr(spec, name) for name in dir(spec) if not name.startswith("_")}
        values |= {**spec.sizes(), "kernel": kernel, "rams": {ram.name: ram for ram in spec.rams}}
        templates = self._beside(spec.folder) if spec.folder else self
        return templates.render(f"{spec.template}.cpp.j2", **values)

    def _beside(self, folder: Path) -> "Templates":
        """Returns these templates together with those in a folder."""
        if folder not in self._outside:
            assert self._environment.loader
            loader = jinja2.ChoiceLoader([jinja2.FileSystemLoader(folder), self._environment.loader])
            self._outside[folder] = copy(self)
            self._outside[folder]._environment = self._environment.overlay(loader=loader)
        return self._outside[folder]

    def _read_replacement(self, name: str) -> tuple[str, str, None] | None:
        if not (path := self._replacements.get(name)):
            return None
        try:
            return path.read_text("utf-8-sig"), str(path), None
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"Cannot read {path} ({error}). A template must be UTF-8 text.") from None

    def _refusal(self, template: str, error: Exception) -> InputError:
        # Jinja puts the templates' own lines in the traceback.
        frames = [(Path(frame.filename), frame.lineno) for frame in extract_tb(error.__traceback__)]
        theirs = [(path, line) for path, line in frames if path in self._replacements.values()]
        ours = [(path, line) for path, line in frames if path.is_relative_to(TEMPLATES)]
        where = "{}:{}".format(*(theirs or ours)[-1]) if theirs or ours else template
        reason = f"there is no template {error.name}" if isinstance(error, jinja2.TemplateNotFound) else error
        return InputError(f"{where}: {str(reason).rstrip('.')}. Correct your template, or leave it out.")


def _replacements(folder: Path) -> dict[str, Path]:
    """A file is named by its path among the templates, or by its last part alone."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give --templates a folder of files like {TEMPLATES}'s.")
    # Checks lower the C++ again, without the user's folder, so the Verilog's templates are fixed.
    fixed = ("rtl/", "report/")
    names = [name for name in _files(TEMPLATES) if not name.startswith(fixed) and ".py" not in name]
    known = {name.rpartition("/")[2]: name for name in names} | {name: name for name in names}
    found: dict[str, Path] = {}
    for file in _files(folder):
        if file not in known:
            nearest = known[get_close_matches(file, known, n=1, cutoff=0)[0]]
            raise InputError(
                f"{folder / file} matches no template that can be replaced (the nearest is {nearest}). "
                "Rename it, or move it away."
            )
        if known[file] in found:
            raise InputError(f"{found[known[file]]} and {folder / file} replace the same template. Keep one.")
        found[known[file]] = folder / file
    if not found:
        raise InputError(f"{folder} holds no template. Copy one into it from {TEMPLATES}.")
    return found


def _files(folder: Path) -> list[str]:
    """Hidden files belong to editors and version control."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir())
    return sorted(path.as_posix() for path in paths if not any(part[0] == "." for part in path.parts))


BUILT_IN = Templates()
render, render_kernel = BUILT_IN.render, BUILT_IN.render_kernel
