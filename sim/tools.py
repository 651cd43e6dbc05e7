"""Finds Verilator and Yosys, and installs them from conda-forge when the machine has no suitable ones."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path

from packaging.version import Version

from gradchain.hwgen.support.claim import claim
from gradchain.hwgen.support.errors import RunError
from gradchain.sim.cache import cache_folder
from gradchain.sim.inventory import is_intact, take_inventory

_RECEIPT = "installed"
_MOST_CHARACTERS = 4000  # of a tool's own words, in an error


@dataclass(frozen=True)
class Requirement:
    name: str
    version_flag: str
    oldest: str
    fetched: str  # the release that gradchain is tested with


VERILATOR = Requirement("verilator", "--version", oldest="5.036", fetched="5.052")  # cocotb 2 needs 5.036
YOSYS = Requirement("yosys", "-V", oldest="0.69", fetched="0.69")  # others map DSP blocks differently


@dataclass(frozen=True)
class Tool:
    path: Path
    version: str

    @property
    def environment(self) -> dict[str, str]:
        return _environment_for(self.path)

    def attempt(self, folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.path, *arguments], cwd=folder, env=self.environment, capture_output=True, errors="replace"
        )

    def run(self, folder: Path, *arguments: str) -> str:
        """Returns its standard output."""
        done = self.attempt(folder, *arguments)
        if done.returncode:
            raise RunError(f"{self.path.name} failed on the design:\n{done.stderr[:_MOST_CHARACTERS]}")
        return done.stdout


def find_tool(requirement: Requirement) -> Tool | None:
    """Returns a suitable one on PATH, or else one fetched earlier. It installs nothing."""
    for folder in _folders(requirement):
        if path := shutil.which(requirement.name, path=folder):
            version = _version(Path(path), requirement.version_flag)
            if version and Version(version) >= Version(requirement.oldest):
                return Tool(Path(path).absolute(), version)
    return None


def _folders(requirement: Requirement) -> Iterator[str]:
    yield from os.get_exec_path()
    if _is_installed(prefix := _prefix(requirement)):
        yield str(prefix / "bin")


def ensure_tool(requirement: Requirement) -> Tool:
    """Returns a suitable one, fetched into the cache first if need be."""
    if tool := find_tool(requirement):
        return tool
    prefix = _prefix(requirement)
    try:
        with claim(prefix.parent, "fetch", wait=True):
            if tool := find_tool(requirement):  # another process fetched it meanwhile
                return tool
            shutil.rmtree(prefix, ignore_errors=True)
            _install(requirement, prefix)
            take_inventory(prefix)
            (prefix / _RECEIPT).write_bytes(bytes(prefix))
    except OSError as error:
        raise RunError(
            f"Cannot write to {prefix.parent} ({error}). Set GRADCHAIN_CACHE to another folder."
        ) from None
    if tool := find_tool(requirement):
        return tool
    raise RunError(f"The {requirement.name} in {prefix} does not run on this machine. {_remedy(requirement)}")


def _install(requirement: Requirement, prefix: Path) -> None:
    try:
        import rattler
    except ImportError:
        raise RunError(
            f"There is no suitable {requirement.name}. Install gradchain[verify], which fetches it. "
            f"{_remedy(requirement)}"
        ) from None
    # No download is used twice: installed files are links to these, so damage to one is damage to both.
    downloads = prefix.parent / "downloads"
    shutil.rmtree(downloads, ignore_errors=True)

    async def fetch() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [f"{requirement.name}={requirement.fetched}"],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)

    print(
        f"Fetching {requirement.name} {requirement.fetched} from conda-forge into {prefix}", file=sys.stderr
    )
    try:
        with ThreadPool(1) as pool:  # a notebook's own thread already runs an event loop
            pool.apply(asyncio.run, [fetch()])
    except Exception as error:  # rattler's errors have no base class of their own
        raise RunError(
            f"Cannot fetch {requirement.name} from conda-forge: {str(error).strip()}. {_remedy(requirement)}"
        ) from error
    finally:
        shutil.rmtree(downloads, ignore_errors=True)


def _remedy(requirement: Requirement) -> str:
    return f"A {requirement.name} of version {requirement.oldest} or later on PATH would be used instead."


def _prefix(requirement: Requirement) -> Path:
    return cache_folder() / "tools" / f"{requirement.name}-{requirement.fetched}"


def _is_installed(prefix: Path) -> bool:
    """The receipt is written last and names the folder, since conda's packages have their path built in."""
    receipt = prefix / _RECEIPT
    return receipt.is_file() and receipt.read_bytes() == bytes(prefix) and is_intact(prefix)


def _environment_for(program: Path) -> dict[str, str]:
    """conda-forge's Verilator calls the compiler, make and perl that lie beside it."""
    return {**os.environ, "PATH": os.pathsep.join([str(program.parent), *os.get_exec_path()])}


def _version(path: Path, flag: str) -> str | None:
    try:
        reply = subprocess.run(
            [path, flag],
            env=_environment_for(path),
            capture_output=True,
            errors="replace",
            timeout=60,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.search(r"\d+\.\d+", reply.stdout)
    return found[0] if found else None
