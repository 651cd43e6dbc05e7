"""Builds the driver, and a design's library, from whatever the cache lacks."""

import posixpath
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.support.errors import RunError
from gradchain.hwgen.support.progress import CountProgress
from gradchain.sim.build_cache import BuildCache, content_key
from gradchain.sim.compiler import Compiler, find_compiler
from gradchain.sim.cores import usable_cores
from gradchain.sim.emulator.bundles import Bundle, SharedKernel, bundled, calling, shared_kernel, signature
from gradchain.sim.emulator.sources import HERE, INCLUDE_FOLDER, PORT_TABLE, Sources, write_texts
from gradchain.sim.products import Product, make_products

HEADERS = HERE / "include"
COMMON_FLAGS = ("-std=c++17", "-fPIC", "-fvisibility=hidden", "-pipe", "-w")
# Kernels are C, where braces may narrow, and hardware, where sums wrap.
_DESIGN_FLAGS = (
    "-DGRADCHAIN_EMULATOR",
    f"-I{INCLUDE_FOLDER}",
    "-Wno-narrowing",
    "-fwrapv",
    "-fno-exceptions",
)
# The runtime jumps between stacks, and macOS offers ucontext only on request.
_RUNTIME_FLAGS = (
    "-O2",
    "-U_FORTIFY_SOURCE",
    "-D_XOPEN_SOURCE=700",
    "-D_DEFAULT_SOURCE",
    "-D_DARWIN_C_SOURCE",
)
# A bundle from the cache also holds other designs' kernels.
_DROP_UNUSED = "-Wl,-dead_strip" if sys.platform == "darwin" else "-Wl,--gc-sections"


@dataclass(frozen=True)
class Built:
    driver: Path  # Every design shares this OpenCL driver.
    library: Path  # This is the design's backend.


def build(
    design: Path, manifest: Manifest, *, exact: bool = False, progress: CountProgress | None = None
) -> Built:
    compiler, cache = find_compiler(), BuildCache()
    sources = Sources(design, manifest, exact=exact)
    try:
        return _DesignBuild(compiler, cache, sources, manifest, bundling=True).finish(progress)
    except RunError:
        # Compiled alone and under its own name, the kernel at fault gets the compiler's plain words.
        return _DesignBuild(compiler, cache, sources, manifest, bundling=False).finish(progress)


class _DesignBuild:
    """Without `bundling`, a kernel is shared only if the cache holds it already."""

    def __init__(
        self, compiler: Compiler, cache: BuildCache, sources: Sources, manifest: Manifest, *, bundling: bool
    ) -> None:
        self._compiler, self._cache, self._sources = compiler, cache, sources
        self._tools = _tools_key(compiler)
        wiring_flags, self._kernel_flags = _flags(compiler, sources)
        self._shared = {
            name: kernel
            for name, kernel in self._shared_kernels(manifest).items()
            if bundling or cache.follow(kernel.symbol)
        }
        self._texts: dict[str, str] = {}  # These files are not the design's own.
        alone = dict.fromkeys(kernel.file for kernel in manifest.kernels if kernel.name not in self._shared)
        self._objects = [
            *(self._object(file, self._kernel_flags) for file in alone),
            *_runtime_objects(compiler, self._tools),
            *(self._top_level(board.file, wiring_flags) for board in manifest.boards),
            self._object(PORT_TABLE, wiring_flags),
        ]

    def finish(self, progress: CountProgress | None) -> Built:
        cache, driver = self._cache, driver_product(self._compiler)
        # The top levels' names cover the shared kernels.
        library = content_key(*(item.name for item in self._objects)) + ".so"
        if cache.has(library):
            self._make([[driver]], [], progress)
        else:
            homes = {kernel: cache.follow(kernel.symbol) for kernel in self._shared.values()}
            bundles = list(bundled((kernel for kernel, home in homes.items() if not home), usable_cores()))
            objects = [*map(self._bundle, bundles), *self._objects]
            names = dict.fromkeys([*(item.name for item in objects), *filter(None, homes.values())])
            arguments = ("-shared", _DROP_UNUSED, *(str(cache.folder / name) for name in names))
            linked = Product(library, str(self._sources.design), arguments)
            self._make([[driver, *objects], [linked]], bundles, progress)
        return Built(cache.folder / driver.name, cache.folder / library)

    def _make(
        self, stages: list[list[Product]], bundles: list[Bundle], progress: CountProgress | None
    ) -> None:
        cache = self._cache
        missing = [[product for product in stage if not cache.has(product.name)] for stage in stages]
        if not any(missing):
            return
        with cache.workspace() as folder:
            write_texts(self._sources.texts | self._texts, folder)
            try:
                make_products(missing, self._compiler, cache, folder, progress)
            finally:  # the bundles that did compile serve the next attempt
                for bundle in bundles:
                    for symbol in bundle.symbols:
                        cache.point(symbol, f"{bundle.name}.o", folder)

    def _shared_kernels(self, manifest: Manifest) -> dict[str, SharedKernel]:
        settings, shared = content_key(self._tools, *_DESIGN_FLAGS, *self._kernel_flags), {}
        # A board's prototypes are in its top level, or in a header that it includes.
        declared = ["\n".join(self._sources.closure(board.file).values()) for board in manifest.boards]
        for kernel in manifest.kernels:
            headers = self._sources.closure(kernel.file)
            text = headers.pop(kernel.file)
            # The linker cannot compare a shared kernel's streams with those that its board declares.
            spelt = signature(kernel.name, text)
            if spelt and f"\n{spelt};" in declared[kernel.board]:
                by_name = {file.removeprefix(f"{INCLUDE_FOLDER}/"): part for file, part in headers.items()}
                if found := shared_kernel(kernel.name, spelt, text, by_name, settings):
                    shared[kernel.name] = found
        return shared

    def _top_level(self, file: str, flags: Sequence[str]) -> Product:
        text = self._sources.read(file)
        called = {name: self._shared[name] for name in re.findall(r"\w+", text) if name in self._shared}
        self._texts[file] = calling(file, text, called)
        return self._object(file, flags, self._texts[file])

    def _object(self, file: str, flags: Sequence[str], *other_inputs: str) -> Product:
        key = content_key(
            self._tools, *_DESIGN_FLAGS, *flags, file, *self._sources.closure(file).values(), *other_inputs
        )
        return _compiled(key, file, flags)

    def _bundle(self, bundle: Bundle) -> Product:
        self._texts[file := f"{bundle.name}.cpp"] = bundle.text
        return _compiled(bundle.name, file, (*self._kernel_flags, "-ffunction-sections", "-fdata-sections"))


def _compiled(key: str, file: str, flags: Sequence[str]) -> Product:
    return Product(f"{key}.o", file, (f"-I{HEADERS}", "-c", *COMMON_FLAGS, *_DESIGN_FLAGS, *flags, file))


def _flags(compiler: Compiler, sources: Sources) -> tuple[list[str], list[str]]:
    """Returns the compiler's flags for the wiring, and those for the kernels."""
    if sources.exact:
        bounds = "array-bounds" if compiler.is_clang else "bounds"
        return ["-DGRADCHAIN_EXACT"], ["-DGRADCHAIN_EXACT", "-Og", f"-fsanitize={bounds},shift-exponent"]
    # Vectors stand in for what the headers say, and so would hide an edit.
    vectors = ["-DGRADCHAIN_VECTORS"] if sources.has_built_in_headers else []
    return [], [*vectors, "-O3", *compiler.native_flags]


def driver_product(compiler: Compiler) -> Product:
    flags = ("-O1", "-shared", "-pthread", "-ldl")
    return _own_product(_tools_key(compiler), "driver/driver.cpp", ".so", flags)


def _tools_key(compiler: Compiler) -> str:
    """Returns a hash of what every product depends on."""
    return content_key(compiler.identity, *COMMON_FLAGS, _own_texts("include"))


def _own_texts(folder: str) -> str:
    files = sorted(path for path in (HERE / folder).iterdir() if path.suffix in (".h", ".cpp"))
    return content_key(*(path.read_text("utf-8") for path in files))


def _own_product(tools: str, file: str, suffix: str, flags: Sequence[str]) -> Product:
    key = content_key(tools, file, _own_texts(posixpath.dirname(file)), *flags)
    return Product(key + suffix, file, (*COMMON_FLAGS, f"-I{HEADERS}", str(HERE / file), *flags))


def _runtime_objects(compiler: Compiler, tools: str) -> list[Product]:
    # One "unique" symbol from the standard library would keep a design loaded for ever.
    flags = ("-c", *_RUNTIME_FLAGS, *(() if compiler.is_clang else ("-fno-gnu-unique",)))
    return [_own_product(tools, f"runtime/{name}.cpp", ".o", flags) for name in ("runtime", "sanitizer")]
