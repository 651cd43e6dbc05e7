"""Builds a design's RTL into a backend for the OpenCL driver, unless the cache holds it."""

from pathlib import Path

from gradchain import hwgen
from gradchain.hwgen.protocol.links import COMMAND_PORT, REPORT_PORT
from gradchain.hwgen.render import TEMPLATES, render
from gradchain.hwgen.rtl import CHAIN, DesignRtl
from gradchain.hwgen.support.progress import CountProgress, no_progress
from gradchain.sim.build_cache import BuildCache, content_key
from gradchain.sim.compiler import find_compiler
from gradchain.sim.emulator.build import COMMON_FLAGS, Built, driver_product
from gradchain.sim.emulator.sources import HERE as EMULATOR
from gradchain.sim.products import Product, make_products
from gradchain.sim.tools import VERILATOR, Tool, ensure_tool

_HERE = Path(__file__).parent
_MODEL_FOLDER = "model"
_VERILATE = (
    *("--cc", "--prefix", "Vchain", "--top-module", f"probed_{CHAIN}", "--Mdir", _MODEL_FOLDER),
    *("--x-assign", "unique", "--x-initial", "unique"),
    # Every file pays for the model's header, and the compiler is slow on long functions.
    *("--output-split", "60000", "--output-split-cfuncs", "1000"),
)
_RUNTIME_FILES = ("verilated.cpp", "verilated_threads.cpp")


def build(rtl: DesignRtl, progress: CountProgress | None = None) -> Built:
    """Uses the emulator's compiler, since the library must share Python's C++ runtime."""
    progress = progress or no_progress
    verilator, compiler, cache = ensure_tool(VERILATOR), find_compiler(), BuildCache()
    tools = content_key(compiler.identity, verilator.version, _recipe())
    key = content_key(tools, rtl.manifest.model_dump_json(), *(kernel.key for kernel in rtl.distinct))
    driver, library = driver_product(compiler), f"{key}.so"
    if not (cache.has(driver.name) and cache.has(library)):
        with cache.workspace() as folder:
            progress(0, 1)
            objects = _objects(rtl, verilator, folder, tools, key)
            paths = (str(cache.folder / item.name) for item in objects)
            linked = Product(library, str(rtl.design), ("-shared", "-pthread", *paths))
            stages = [[item for item in (*objects, driver) if not cache.has(item.name)], [linked]]
            make_products(stages, compiler, cache, folder, progress)
    return Built(cache.folder / driver.name, cache.folder / library)


def _recipe() -> str:
    """Hashes all of gradchain that shapes the library, so that a build is found without lowering anything."""
    generator = Path(hwgen.__file__).parent
    passes = (generator / name for name in ("frontend", "lower", "rtl"))
    folders = (*passes, TEMPLATES / "rtl", TEMPLATES / "include", EMULATOR / "include", _HERE)
    files = (path for folder in folders for path in sorted(folder.glob("[!.]*")) if path.is_file())
    return content_key(*(path.read_text("utf-8") for path in files))


def _objects(rtl: DesignRtl, verilator: Tool, folder: Path, tools: str, key: str) -> list[Product]:
    """Verilates the chain in the folder, and lists what is then to be compiled."""
    verilog = rtl.chain_files() | {"probed.sv": _probed_chain(rtl)}
    for name, text in (verilog | {"chain_ports.h": _port_table(rtl)}).items():
        (folder / name).write_text(text, "utf-8")
    (folder / "files.f").write_text(render("rtl/files.f.j2", files=verilog), "utf-8")
    verilator.run(folder, *_VERILATE, "-f", "files.f")
    runtime = Path(verilator.run(folder, "--getenv", "VERILATOR_ROOT").strip()) / "include"
    includes = (".", _MODEL_FOLDER, runtime, runtime / "vltstd", EMULATOR / "include")

    def compiled(source: Path, owner: str, level: str) -> Product:
        arguments = ("-c", *COMMON_FLAGS, level, *(f"-I{path}" for path in includes), str(source))
        return Product(f"{content_key(owner, source.name)}.o", source.name, arguments)

    # -Og halves -O0's code for a third more time. Files called Slow run once.
    model = sorted((folder / _MODEL_FOLDER).glob("*.cpp"), key=lambda path: -path.stat().st_size)
    return [
        *(compiled(source, key, "-O0" if "Slow" in source.name else "-Og") for source in model),
        *(compiled(runtime / name, tools, "-O0") for name in _RUNTIME_FILES),
        compiled(_HERE / "backend.cpp", key, "-O1"),
    ]


def _probed_chain(rtl: DesignRtl) -> str:
    manifest = rtl.manifest
    rooms = {
        stream: f"{kernel.name}.{port}_room"
        for kernel in manifest.kernels
        for port, stream in kernel.outputs.items()
    }
    probes = []
    for bus in rtl.buses.values():
        board = manifest.boards[bus.stream.board].name
        probes.append((f"{board}.{bus.inside}", f"{board}.{rooms.get(bus.name, f'{bus.name}_room')}"))
    ports = [rtl.buses[name] for board in manifest.boards for name in board.ports]
    return render("rtl/probed_chain.sv.j2", chain=CHAIN, ports=ports, drams=rtl.drams.values(), probes=probes)


def _port_table(rtl: DesignRtl) -> str:
    manifest, summary = rtl.manifest, rtl.manifest.summary
    return render(
        "rtl/chain_ports.h.j2",
        buses=rtl.buses,
        host=[rtl.buses[name] for name in (*manifest.from_host, *manifest.to_host)],
        status_ports=(COMMAND_PORT, REPORT_PORT),
        wires=manifest.wires,
        drams=rtl.drams.values(),
        board_count=len(manifest.boards),
        dram_latency=manifest.surroundings.read_cycles,
        dram_bytes_per_cycle=summary.budget.dram_gbps * 1e3 / 8 / summary.clock_mhz,
    )
