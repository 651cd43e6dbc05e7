"""Builds the driver, and a design's library, from whatever the cache lacks."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from gradchain.hwgen.manifest import Manifest
from gradchain.sim.emulator.compiler import Compiler, find_compiler
from gradchain.sim.emulator.sources import HERE, INCLUDE_FOLDER, PORT_TABLE, Sources
from gradchain.sim.emulator.store import Store, content_key

Progress = Callable[[int, int], None]  # files built, and files to build

COMMON_FLAGS = ("-std=c++17", "-fPIC", "-fvisibility=hidden", "-pipe", "-w")
# Kernels are C, where braces may narrow, and hardware, where sums wrap.
_KERNEL = ("-DGRADCHAIN_EMULATOR", f"-I{INCLUDE_FOLDER}", "-Wno-narrowing", "-fwrapv", "-fno-exceptions")
# The runtime jumps between stacks, and macOS offers ucontext only on request.
_RUNTIME = ("-O2", "-U_FORTIFY_SOURCE", "-D_XOPEN_SOURCE=700", "-D_DEFAULT_SOURCE", "-D_DARWIN_C_SOURCE")


@dataclass(frozen=True)
class Built:
    driver: Path  # the OpenCL driver, which every design shares
    library: Path  # the design's backend


@dataclass(frozen=True)
class Product:
    name: str  # in the store
    subject: str
    arguments: tuple[str, ...]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def build(
    design: Path, manifest: Manifest, *, exact: bool = False, progress: Progress | None = None
) -> Built:
    compiler, store = find_compiler(), Store()
    sources = Sources(design, manifest, exact=exact)
    tools, driver = _tools_key(compiler), driver_product(compiler)
    objects = [
        *_runtime_objects(compiler, tools),
        *_design_objects(compiler, tools, sources, manifest, exact),
    ]
    paths = [str(store.folder / item.name) for item in objects]
    library = Product(content_key(*(item.name for item in objects)) + ".so", str(design), ("-shared", *paths))

    stages = [[driver]] if store.has(library.name) else [[driver, *objects], [library]]
    missing = [[product for product in stage if not store.has(product.name)] for stage in stages]
    if any(missing):
        with store.workspace() as folder:
            sources.write(folder)
            make_products(missing, compiler, store, folder, progress or (lambda done, total: None))
    return Built(store.folder / driver.name, store.folder / library.name)


def driver_product(compiler: Compiler) -> Product:
    flags = ("-O1", "-shared", "-pthread", "-ldl")
    return _own_product(_tools_key(compiler), "driver/driver.cpp", ".so", flags)


def _tools_key(compiler: Compiler) -> str:
    return content_key(*compiler.command, compiler.macros, _own_texts("include"))


def _own_texts(folder: str) -> str:
    files = sorted(path for path in (HERE / folder).iterdir() if path.suffix in (".h", ".cpp"))
    return content_key(*(path.read_text("utf-8") for path in files))


def _own_product(tools: str, file: str, suffix: str, flags: Sequence[str]) -> Product:
    key = content_key(tools, file, _own_texts(os.path.dirname(file)), *COMMON_FLAGS, *flags)
    return Product(key + suffix, file, (*COMMON_FLAGS, f"-I{HERE / 'include'}", str(HERE / file), *flags))


def _runtime_objects(compiler: Compiler, tools: str) -> list[Product]:
    # One "unique" symbol from the standard library would keep a design loaded for ever.
    flags = ("-c", *_RUNTIME, *(() if compiler.is_clang else ("-fno-gnu-unique",)))
    return [_own_product(tools, f"runtime/{name}.cpp", ".o", flags) for name in ("runtime", "sanitizer")]


def _design_objects(
    compiler: Compiler, tools: str, sources: Sources, manifest: Manifest, exact: bool
) -> list[Product]:
    if exact:
        bounds = "array-bounds" if compiler.is_clang else "bounds"
        wiring_flags = ["-DGRADCHAIN_EXACT"]
        kernel_flags = [*wiring_flags, "-Og", f"-fsanitize={bounds},shift-exponent"]
    else:
        wiring_flags = []
        kernel_flags = ["-DGRADCHAIN_VECTOR_TILE", "-O3", *compiler.native_flags]
    flags_by_file = dict.fromkeys((PORT_TABLE, *(board.file for board in manifest.boards)), wiring_flags)
    flags_by_file |= dict.fromkeys((kernel.file for kernel in manifest.kernels), kernel_flags)

    objects = []
    for file, flags in flags_by_file.items():
        arguments = ("-c", *COMMON_FLAGS, *_KERNEL, *flags, file)
        key = content_key(tools, *arguments, *sources.closure(file).values())
        objects.append(Product(f"{key}.o", file, (f"-I{HERE / 'include'}", *arguments)))
    return objects


def make_products(
    stages: Sequence[Sequence[Product]],
    compiler: Compiler,
    store: Store,
    folder: Path,
    progress: Progress,
) -> None:
    """Compile in `folder`, a stage at a time on every core, and add each product to the store."""
    done, total = 0, sum(map(len, stages))
    progress(done, total)

    def make(product: Product) -> None:
        compiler.run([*product.arguments, "-o", product.name], folder, product.subject)
        store.add(folder / product.name)

    pool = ThreadPoolExecutor(usable_cores())
    try:
        for stage in stages:
            for job in as_completed([pool.submit(make, product) for product in stage]):
                job.result()
                done += 1
                progress(done, total)
    finally:
        pool.shutdown(cancel_futures=True)
