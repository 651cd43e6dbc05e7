"""Finds the kernels that differ only in name and comments, and lowers each such group once."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gradchain.hwgen.design.checksums import digest
from gradchain.hwgen.frontend.parser import preprocessed
from gradchain.hwgen.lower import Module, lower
from gradchain.hwgen.manifest import Kernel, Manifest
from gradchain.hwgen.rtl.mover import mover_module
from gradchain.hwgen.support.errors import InputError

INCLUDE_FOLDER = "include"


@dataclass(frozen=True)
class DistinctKernel:
    """These kernels share one module, which is named after the first of them."""

    design: Path
    manifest: Manifest
    key: str  # It hashes the code with its includes, but without the name and the comments.
    instances: tuple[Kernel, ...]  # They are in the manifest's order.

    @property
    def name(self) -> str:
        return self.instances[0].name

    @property
    def source(self) -> Path:
        return self.design / self.instances[0].file

    @cached_property
    def module(self) -> Module:
        """Returns the module, which is lowered on first use."""
        if self.instances[0].dram:
            return mover_module(self.source, self.instances[0], self.manifest)
        module = lower(self.source, [self.design / INCLUDE_FOLDER])
        if module.name != self.name:
            raise InputError(f"{self.source} defines {module.name}. Name its kernel {self.name} again.")
        return module


def distinct_kernels(design: Path, manifest: Manifest) -> tuple[DistinctKernel, ...]:
    """Groups the kernels by their sources as they are on disk, so an edited one stands alone."""
    groups: dict[str, list[Kernel]] = defaultdict(list)
    for kernel in manifest.kernels:
        code = preprocessed(design / kernel.file, [design / INCLUDE_FOLDER])
        nameless = re.sub(rf"\bvoid {re.escape(kernel.name)} ?\(", "void (", code)
        groups[digest(nameless)].append(kernel)
    return tuple(DistinctKernel(design, manifest, key, tuple(kernels)) for key, kernels in groups.items())
