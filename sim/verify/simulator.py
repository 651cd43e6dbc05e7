"""Builds a harness into a program that runs cocotb, unless the cache holds it.

cocotb's own runner makes every signal public and compiles Verilator's runtime each time, which is far slower.
"""

from collections.abc import Collection, Iterator, Mapping
from importlib.metadata import version
from pathlib import Path

from cocotb_tools import config

from gradchain.hwgen.design.checksums import digest
from gradchain.hwgen.support.sizes import ceil_div
from gradchain.sim.build_cache import BuildCache, content_key
from gradchain.sim.compiler import find_compiler
from gradchain.sim.products import Product, make_products
from gradchain.sim.tools import VERILATOR, ensure_tool

TOP = "gradchain_harness"

_MODEL_FOLDER = "model"
_VERILATE = (
    *("--cc", "--vpi", "--prefix", "Vtop", "--top-module", TOP, "--Mdir", _MODEL_FOLDER),
    *("--x-assign", "unique", "--x-initial", "unique"),
    *("--output-split", "20000", "--output-split-cfuncs", "1000"),  # the compiler is slow on long functions
)
_MOST_BYTES = 8 << 20  # of a file to compile
_COMPILE = ("-c", "-std=c++17", "-pipe", "-w", "-DVM_VPI=1", "-DVL_USER_FATAL")
_FATAL = Path(__file__).with_name("fatal.cpp")
_RUNTIME_FILES = ("verilated.cpp", "verilated_threads.cpp", "verilated_dpi.cpp", "verilated_vpi.cpp")
_MAIN = config.share_dir / "lib" / "verilator" / "verilator.cpp"
_LINK = ("-pthread", f"-Wl,-rpath,{config.libs_dir}", f"-L{config.libs_dir}", "-lcocotbvpi_verilator")


def build_simulator(files: Mapping[str, str], *, optimise: bool, trace: bool) -> Path:
    """`files` holds the SystemVerilog by file name."""
    verilator, compiler, cache = ensure_tool(VERILATOR), find_compiler(), BuildCache("benches")
    tools = content_key(compiler.identity, verilator.version, *_COMPILE, _FATAL.read_text("utf-8"))
    options, level = [*_VERILATE, *["--trace"] * trace], "-Og" if optimise else "-O0"
    key = content_key(tools, version("cocotb"), *options, level, *_LINK, *files.values())
    if cache.has(key):
        return cache.folder / key
    with cache.workspace() as folder:
        for name, text in files.items():
            (folder / name).write_text(text, "utf-8")
        verilator.run(folder, *options, *files)
        runtime = Path(verilator.run(folder, "--getenv", "VERILATOR_ROOT").strip()) / "include"

        def compiled(source: Path, owner: str, *flags: str) -> Product:
            includes = (f"-I{path}" for path in (_MODEL_FOLDER, runtime, runtime / "vltstd"))
            arguments = (*_COMPILE, *flags, *includes, str(source))
            return Product(f"{content_key(owner, source.name, *flags)}.o", source.name, arguments)

        model = set((folder / _MODEL_FOLDER).glob("*.cpp"))
        run_once = {path for path in model if "Slow" in path.name}
        objects = [
            *(compiled(source, key, level) for source in _merged(model - run_once, folder / "fast")),
            *(compiled(source, key, "-O0") for source in _merged(run_once, folder / "slow")),
            *(compiled(runtime / name, tools, level) for name in _RUNTIME_FILES),
            *[compiled(runtime / "verilated_vcd_c.cpp", tools, level)] * trace,
            compiled(_FATAL, tools),
            compiled(_MAIN, key, f"-DVM_TRACE={int(trace)}"),
        ]
        program = Product(key, "the benches", (*(str(cache.folder / it.name) for it in objects), *_LINK))
        stages = [[item for item in objects if not cache.has(item.name)], [program]]
        make_products(stages, compiler, cache, folder)
    return cache.folder / key


def _merged(sources: Collection[Path], stem: Path) -> Iterator[Path]:
    """Makes a few files of about equal size, since each pays seconds for the model's header."""
    texts = sorted((path.read_bytes() for path in sources), key=len, reverse=True)
    parts = [b""] * ceil_div(sum(map(len, texts)), _MOST_BYTES)
    for text in texts:
        parts[parts.index(min(parts, key=len))] += text
    for part in parts:
        # Named by its content, so that no object can stand for another split of the same model.
        path = stem.with_name(f"{stem.name}_{digest(part)}.cpp")
        path.write_bytes(part)
        yield path
