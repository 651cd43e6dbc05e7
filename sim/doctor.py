"""Lists what this machine has of the things that gradchain uses, and how to get the rest."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement as Package

from gradchain.hwgen.design.checksums import digest
from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.paths import nearest_existing
from gradchain.hwgen.targets.builds import examine_builds
from gradchain.sim.cache import cache_folder
from gradchain.sim.compiler import find_compiler
from gradchain.sim.tools import VERILATOR, YOSYS, Requirement, ensure_tool, find_tool

_TOOLS = {VERILATOR: "verify, train --device verilator", YOSYS: "synth"}
_VENDOR_TOOLS = {
    "v++": ("make hw, for Alveo cards", "Install Vitis, and source its settings64.sh."),
    "vivado": ("make hw, for AMD's boards", "Install Vivado or Vitis, and source its settings64.sh."),
    "aoc": (
        "make hw, for Intel's cards",
        "Install the Intel FPGA SDK for OpenCL, and source init_opencl.sh.",
    ),
}
_EXTRA_USES = {
    "verify": "verify, synth, train --device verilator",
    "torch": "PyTorch models, compare",
    "onnx": "ONNX models",
    "tensorboard": "train --tensorboard",
    "imagecodecs": "colour images of 16 bits",
    "intel": "train --device intel-emulator",
    "mpi": "training under mpiexec",
}


@dataclass(frozen=True)
class Finding:
    name: str
    needed_for: str
    found: bool
    detail: str  # what is there, or else how to get it


def examine(*, fetch: bool) -> Iterator[Finding]:
    yield _compiler()
    for requirement, use in _TOOLS.items():
        yield _tool(requirement, use, fetch)
    for extra in _EXTRA_USES:
        yield examine_extra(extra)
    yield _cache()
    yield from _vendors()


def examine_extra(extra: str) -> Finding:
    found, missing = [], []
    for package in map(Package, requires("gradchain") or ()):
        marker = package.marker
        if marker and marker.evaluate({"extra": extra}) and not marker.evaluate({"extra": ""}):
            installed = _version(package.name)
            if installed and package.specifier.contains(installed, prereleases=True):
                found.append(f"{package.name} {installed}")
            else:
                missing.append(f"{package.name}{package.specifier}")
    remedy = f"It lacks {', '.join(missing)}. Run: pip install 'gradchain[{extra}]'"
    return Finding(f"extra {extra}", _EXTRA_USES[extra], not missing, remedy if missing else ", ".join(found))


def examine_design(design: Path, manifest: Manifest) -> Finding:
    name, use = f"design {design}", "verify, synth, train"
    if lost := [file for file in manifest.files if not (design / file).is_file()]:
        return Finding(name, use, False, f"It lacks {', '.join(lost)}. Generate it again.")
    edited = [
        file for file, hashed in manifest.files.items() if digest((design / file).read_bytes()) != hashed
    ]
    state = f"with edits to {', '.join(edited)}" if edited else "as generated"
    if manifest.target != "verilog":
        built = len(manifest.boards) - len(examine_builds(design, manifest).to_build)
        state += f"; {built} of {len(manifest.boards)} boards built"
    summary = manifest.summary
    return Finding(name, use, True, f"{summary.model} on {len(summary.boards)} x {summary.board}, {state}")


def _vendors() -> Iterator[Finding]:
    # OpenCL takes a while to load.
    from gradchain.host.cards.intel import intel_devices
    from gradchain.host.cards.xrt import xrt_devices

    for name, (use, remedy) in _VENDOR_TOOLS.items():
        path = shutil.which(name)
        yield Finding(name, use, path is not None, path or remedy)
    yield _cards("Alveo cards", "xrt", xrt_devices)
    yield _cards("Intel cards", "intel", intel_devices)


def _cards(name: str, device: str, find: Callable[[], Sequence[Any]]) -> Finding:
    use = f"train --device {device}"
    try:
        cards = [f"{index}: {card.name}" for index, card in enumerate(find())]
    except InputError as error:
        return Finding(name, use, False, str(error))
    return Finding(name, use, bool(cards), "; ".join(cards) or "The runtime is there, and finds no card.")


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def _compiler() -> Finding:
    name, use = "C++ compiler", "demo, simulate, verify, train --device emulator"
    try:
        return Finding(name, use, True, " ".join(find_compiler().command))
    except InputError as error:
        return Finding(name, use, False, str(error))


def _tool(requirement: Requirement, use: str, fetch: bool) -> Finding:
    if tool := ensure_tool(requirement) if fetch else find_tool(requirement):
        return Finding(requirement.name, use, True, f"{tool.version} at {tool.path}")
    remedy = (
        "It is fetched on first use. To fetch it now, run `gradchain doctor --fetch`; "
        f"or put version {requirement.oldest} or later on PATH."
    )
    return Finding(requirement.name, use, False, remedy)


def _cache() -> Finding:
    folder, use = cache_folder(), "fetched tools, built designs"
    nearest = nearest_existing(folder)
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return Finding(
            "cache", use, False, f"Cannot write to {folder}. Set GRADCHAIN_CACHE to another folder."
        )
    return Finding("cache", use, True, f"{folder} (GRADCHAIN_CACHE moves it)")
