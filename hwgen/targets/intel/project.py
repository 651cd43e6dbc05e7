"""Generates a design's OpenCL C, Makefile and cabling. The kernels are derived from the C++ beside them."""

import posixpath
import re
from collections.abc import Mapping

from gradchain.hwgen.design.bitstreams import IDENTITY_CHARACTERS, sources
from gradchain.hwgen.design.checksums import with_files
from gradchain.hwgen.design.sections import sections
from gradchain.hwgen.manifest import FILE_NAME, Kernel, Manifest
from gradchain.hwgen.render import BUILT_IN, Templates
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.targets.intel import layout
from gradchain.hwgen.targets.intel.translate import Source, Translation, hint_definitions, opencl_name

_SETTINGS = "intel/settings.mk"


def with_intel(
    files: Mapping[str, str], platform: str | None, templates: Templates = BUILT_IN
) -> dict[str, str]:
    """Adds a project for aoc to a design's files. `platform` is the board package's name for the board."""
    manifest = Manifest.model_validate_json(files[FILE_NAME])
    if manifest.wires and manifest.link != "serial":
        raise InputError(
            "The target intel joins boards by the 520N's serial channels, and has no Ethernet core. "
            "Use --link serial, or --target verilog with a core of your own."
        )
    if platform is not None and not re.fullmatch(r"\w[\w.-]*", platform):
        raise InputError(f"The platform is {platform!r}. Give a name that `aoc -list-boards` prints.")
    project = _Project(files, manifest, templates)
    for board in layout.board_numbers(manifest):
        project.add_board(board)
    added = project.files | {
        _SETTINGS: templates.render(
            "intel/settings.mk.j2", platform=platform or "", clock=manifest.summary.clock_mhz
        ),
        "CABLING.md": templates.render("intel/cabling.md.j2", wires=layout.wire_ends(manifest)),
    }
    by_board = {
        board.name: sources([*manifest.files, *added], board.name, "intel") for board in manifest.boards
    }
    added["Makefile"] = templates.render("intel/Makefile.j2", sources=by_board, settings=_SETTINGS)
    return with_files(files, added)


class _Project:
    def __init__(self, cpp: Mapping[str, str], manifest: Manifest, templates: Templates) -> None:
        self._cpp, self._manifest, self._templates = cpp, manifest, templates
        self._streams = manifest.streams_by_name()
        self._headers: dict[str, Translation] = {}
        self.files = {"include/kernel.cl": templates.render("intel/kernel.cl.j2", hints=hint_definitions())}

    def add_board(self, board: int) -> None:
        manifest = self._manifest
        kernels = [kernel for kernel in manifest.kernels if kernel.board == board]
        steps = {
            kernel.name: Source(kernel.file, self._cpp[kernel.file]) for kernel in kernels if not kernel.dram
        }
        credited = {
            stream
            for kernel in kernels
            if kernel.name in steps
            for port, stream in kernel.outputs.items()
            if port in steps[kernel.name].asks_room
        }
        for kernel in kernels:
            if kernel.dram:
                ports = {port: self._streams[name] for port, name in kernel.ports.items()}
                text = self._templates.render("intel/mover.cl.j2", kernel=kernel, credited=credited, **ports)
            else:
                text = self._step(kernel, steps[kernel.name], credited)
            self.files[opencl_name(kernel.file)] = text
        streams = [stream for stream in manifest.streams if stream.board == board]
        self.files[layout.source_file(board)] = self._templates.render(
            "intel/board.cl.j2",
            board=board,
            streams=self._streams,
            credited=credited,
            sections=sections(manifest.network, kernels),
            from_host=[stream for stream in streams if stream.name in manifest.from_host],
            to_host=[stream for stream in streams if stream.name in manifest.to_host],
            ends=layout.ends_on(manifest, board),
            identify=layout.IDENTIFY,
            halt=layout.HALT,
            characters=IDENTITY_CHARACTERS,
        )

    def _step(self, kernel: Kernel, source: Source, credited: set[str]) -> str:
        own = source.as_kernel(kernel.name, kernel.ports, credited, set(kernel.outputs))
        parts, waiting = {kernel.file: own}, [kernel.file]
        while waiting:
            parent = waiting.pop()
            for name in parts[parent].includes:
                if (path := posixpath.join("include", name)) not in parts:
                    parts[path] = self._header(path, parent)
                    waiting.append(path)
        return self._templates.render(
            "intel/scope.cl.j2",
            kernel=kernel,
            code=own.text,
            names=sorted({name for part in parts.values() for name in part.names}),
            guards=sorted({guard for part in parts.values() for guard in part.guards}),
        )

    def _header(self, path: str, parent: str) -> Translation:
        if path not in self._cpp:
            raise InputError(f"{parent} includes {path}, which the design lacks. Correct its template.")
        if path not in self._headers:
            self._headers[path] = Source(path, self._cpp[path]).as_header()
            self.files[opencl_name(path)] = self._headers[path].text
        return self._headers[path]
