"""What each kernel costs. DSPs and RAM follow from its sizes; LUTs are fitted to Yosys."""

from collections.abc import Iterable
from dataclasses import replace

from gradchain.hwgen.numbers import EXP_BITS
from gradchain.hwgen.plan.cost.links import link_rams
from gradchain.hwgen.plan.cost.logic import kind_of, logic_luts
from gradchain.hwgen.plan.cost.memory import fifo, ram, ultra_ram
from gradchain.hwgen.plan.cost.rams import declared_rams
from gradchain.hwgen.plan.netlist import Kernel, Resources, Stream
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.sizes import LUT_RAM_WORDS, ceil_div

UPDATE_DSPS = 6  # for each lane
_LONG_FACTOR = 25  # bits; the lowering splits a wider one between two DSPs
# A mover with its port of the vendor's interconnect, and what each bit of its word adds. Both are assumed.
_MOVER_LUTS, _MOVER_BIT_LUTS = 1200, 2
_MORE_STAGES = 18  # before a moments kernel's notes


def kernel_cost(request: Request, kernel: Kernel) -> Resources:
    """With the FIFOs of its outputs."""
    if kernel.dram:
        luts = _MOVER_LUTS + _MOVER_BIT_LUTS * kernel.inputs["written"].bits
    else:
        luts = logic_luts(kernel, request)
    return storage_cost(kernel) + Resources(dsp=_dsps(request, kernel), lut=luts)


def _dsps(request: Request, kernel: Kernel) -> int:
    sizes = kernel.sizes
    match kind_of(kernel):
        case "convolve" if sizes["depthwise"]:  # two strips share a DSP, where others' channels do
            return int(sizes["tile"].m * ceil_div(sizes["tile"].n, request.products_per_dsp))
        case "gradient" if sizes["depthwise"]:  # no two products share a factor
            return int(sizes["tile"].dsps(1))
        case "convolve" | "convolve_blocks" | "gradient" | "gradient_passes":
            return int(sizes["tile"].dsps(request.products_per_dsp))
        case "affine":
            gains = ("sums" in kernel.outputs) * (1 + ("slopes" in sizes["terms"]))
            wide = bool(sizes["affine"].gain > _LONG_FACTOR)
            return kernel.inputs["pixels"].lanes * (gains * (1 + wide) + ("totals" in kernel.outputs))
        case "moments" | "drift":
            return int(bool(sizes["registers"]))
        case "response":
            each = 6 + (request.bits > 8) if "errors" in kernel.inputs else 2
            return kernel.inputs["pixels"].lanes * each
        case "update":
            return UPDATE_DSPS * kernel.outputs["bank"].lanes
        case "loss":  # one scales the gap, and the rest divide by the total
            excess_bits = EXP_BITS + int(sizes["classes"]).bit_length() + 1
            return 2 + (excess_bits > _LONG_FACTOR)
        case "squared_error":
            return 1
        case "avg_pool" if sizes["varies"]:  # a constant share takes only shifts and adds
            return kernel.inputs["pixels"].lanes
    return 0


def storage_cost(kernel: Kernel) -> Resources:
    """Its RAMs, and the FIFOs of its outputs."""
    rams = (
        (ultra_ram if name in kernel.ultra else ram)(*size) for name, size in declared_rams(kernel).items()
    )
    return Resources.total([link_rams(kernel), *rams, *map(fifo, _as_stored(kernel))])


def _as_stored(kernel: Kernel) -> Iterable[Stream]:
    """Its outputs. A FIFO also holds what is in the pipeline, and a moments kernel has a long one."""
    notes = kernel.outputs.get("notes")
    if not notes or notes.depth <= LUT_RAM_WORDS:
        return kernel.outputs.values()
    return {**kernel.outputs, "notes": replace(notes, depth=notes.depth + _MORE_STAGES)}.values()


def dram_bytes(request: Request, kernel: Kernel) -> float:
    """That it moves for each batch."""
    if not kernel.dram:
        return 0
    word = kernel.inputs["written"]
    words: int = kernel.sizes["moved"]
    return words * word.bits / 8 * (1 if word.carries.per_batch else request.batch_size)
