"""Compiles and links files into the cache, on every core."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from gradchain.hwgen.support.progress import CountProgress, no_progress
from gradchain.sim.build_cache import BuildCache
from gradchain.sim.compiler import Compiler
from gradchain.sim.cores import usable_cores


@dataclass(frozen=True)
class Product:
    name: str  # in the cache
    subject: str  # what an error calls it
    arguments: tuple[str, ...]  # for the compiler, without the output's


def make_products(
    stages: Sequence[Sequence[Product]],
    compiler: Compiler,
    cache: BuildCache,
    folder: Path,
    progress: CountProgress | None = None,
) -> None:
    """Compile in `folder`, a stage at a time on every core, and add each product to the cache."""
    done, total = 0, sum(map(len, stages))
    progress = progress or no_progress
    progress(done, total)

    def make(product: Product) -> None:
        compiler.run([*product.arguments, "-o", product.name], folder, product.subject)
        cache.add(folder / product.name)

    pool = ThreadPoolExecutor(usable_cores())
    try:
        for stage in stages:
            for job in as_completed([pool.submit(make, product) for product in stage]):
                job.result()
                done += 1
                progress(done, total)
    finally:
        pool.shutdown(cancel_futures=True)
