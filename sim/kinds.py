"""The kinds of kernel that the simulations treat apart from the rest, by their templates."""

from gradchain.hwgen.manifest import Kernel

FORK = "kernels/fork"
DISPATCH, COLLECT = "kernels/dispatch", "kernels/collect"
QUEUE = "stores/queue"
MEMORIES = ("stores/mover", "stores/ram")


def is_link(kernel: Kernel) -> bool:
    return kernel.template.startswith("link/")
