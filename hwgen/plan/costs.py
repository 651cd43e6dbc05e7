"""What each kernel costs. DSPs and RAM follow from its sizes; LUTs are an estimate."""

from collections.abc import Callable
from types import SimpleNamespace

from gradchain.hwgen.plan.link_cost import link_cost
from gradchain.hwgen.plan.memory import fifo, ram, ultra_ram
from gradchain.hwgen.plan.netlist import Kernel, Resources, Stream, ceil_div, lane_bits
from gradchain.hwgen.plan.rams import declared_rams
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.plan.stages import UPDATE_DSPS
from gradchain.hwgen.plan.sweep import Sweep
from gradchain.hwgen.plan.tiles import Tile

Sizes = SimpleNamespace


def _line_buffer(sweep: Sweep, source: Stream) -> Resources:
    return Resources(lut=150 + sweep.strips * (20 + source.bits // 2))


def _tile(request: Request, tile: Tile) -> Resources:
    cascades = ceil_div(tile.k, request.board.packing.terms) if request.precision == "int8" else 1
    skew = request.bits * tile.k * (tile.m + tile.n)
    return Resources(
        dsp=tile.dsps(request.products_per_dsp), lut=18 * tile.m * tile.n * (cascades - 1) + skew
    )


def _convolve(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    totals = Resources(lut=250 + s.tile.m * s.tile.n * s.sum_bits * 4 // 3)
    return _tile(request, s.tile) + _line_buffer(s.sweep, kernel.inputs["pixels"]) + totals


def _gradient(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    per_sum = s.sum_bits * 4 // 3
    if kernel.template == "kernels/gradient":
        per_sum = 2 * s.sum_bits + s.row_bits * (len(s.sweep.columns) > 1)
    return (
        _tile(request, s.tile)
        + _line_buffer(s.sweep, kernel.inputs["pixels"])
        + _line_buffer(s.error_sweep, kernel.inputs["errors"])
        + Resources(lut=150 + s.tile.m * s.tile.n * per_sum)
    )


def _adders(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    lanes = kernel.inputs.get("errors", kernel.outputs["sums"]).lanes
    return Resources(lut=100 + 2 * lanes * s.sum_bits)


def _round(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    per_lane = 10 * s.sum_bits + 350 * s.stochastic + 250 * ("biases" in kernel.inputs)
    return Resources(lut=200 + kernel.outputs["results"].lanes * per_lane)


def _update(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    lanes = kernel.outputs["bank"].lanes
    return Resources(dsp=UPDATE_DSPS * lanes, lut=400 + 2600 * lanes)


def _loss(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    return Resources(dsp=3, lut=1600)


def _pool(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    cost = Resources(lut=kernel.outputs["results"].bits * 2)
    for source in kernel.inputs.values():
        cost += _line_buffer(s.sweep, source)
    return cost + Resources(dsp=kernel.inputs["pixels"].lanes * getattr(s, "varies", False))


def _dropout(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    return Resources(lut=150 + 380 * kernel.inputs["pixels"].lanes)


def _regroup(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    source, result = kernel.inputs["in"], kernel.outputs["out"]
    shifter = (
        min(source.lanes, result.lanes) * lane_bits(source.type) * (source.lanes // s.grain).bit_length()
    )
    return Resources(lut=40 + source.bits + result.bits + shifter // 2)


def _controller(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    return Resources(lut=250)


def _mover(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    """With its port of the vendor's interconnect, which is assumed."""
    word = kernel.inputs["written"].bits
    return Resources(lut=1200 + 2 * word)


def _plumbing(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    return Resources(lut=20 + sum(stream.bits for stream in kernel.inputs.values()) // 2)


_LOGIC: dict[str, Callable[[Request, Kernel, Sizes], Resources]] = {
    "round": _round,
    "update": _update,
    "loss": _loss,
    "dropout": _dropout,
    "regroup": _regroup,
    "mover": _mover,
    **dict.fromkeys(("convolve", "convolve_blocks"), _convolve),
    **dict.fromkeys(("gradient", "gradient_passes"), _gradient),
    **dict.fromkeys(("bias_gradient", "accumulate"), _adders),
    **dict.fromkeys(("max_pool", "max_pool_backward", "avg_pool"), _pool),
    **dict.fromkeys(("queue", "banks", "ram", "untile", "transpose"), _controller),
    **dict.fromkeys(("relu", "relu_backward", "stash", "merge", "fork", "dispatch", "collect"), _plumbing),
}


def kernel_cost(request: Request, kernel: Kernel) -> Resources:
    """With the FIFOs of its outputs."""
    family, _, kind = kernel.template.partition("/")
    parts = [link_cost(kernel) if family == "link" else _LOGIC[kind](request, kernel, Sizes(**kernel.sizes))]
    parts += map(fifo, kernel.outputs.values())
    parts += (
        (ultra_ram if name in kernel.ultra else ram)(*size) for name, size in declared_rams(kernel).items()
    )
    return Resources.total(parts)


def dram_bytes(request: Request, kernel: Kernel) -> float:
    """That it moves for each batch."""
    if not kernel.dram:
        return 0
    word = kernel.inputs["written"]
    words: int = kernel.sizes["moved"]
    return words * word.bits / 8 * (1 if word.carries.per_batch else request.batch_size)
