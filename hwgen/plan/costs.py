"""What each kernel costs. DSPs and RAM follow from its sizes; LUTs are an estimate."""

from collections.abc import Callable
from types import SimpleNamespace

from gradchain.hwgen.numbers import MASTER_BITS
from gradchain.hwgen.plan.memory import SUM_DISTANCE, fifo, ram
from gradchain.hwgen.plan.netlist import Kernel, Resources, Stream, ceil_div, lane_bits
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.plan.stages import UPDATE_DSPS
from gradchain.hwgen.plan.sweep import Sweep
from gradchain.hwgen.plan.tiles import Tile

Sizes = SimpleNamespace


def _line_buffer(sweep: Sweep, source: Stream) -> Resources:
    control = Resources(lut=150 + sweep.strips * (20 + source.bits // 2))
    return ram(sweep.ring * sweep.span * source.words, source.bits, sweep.strips) + control


def _tile(request: Request, tile: Tile) -> Resources:
    cascades = ceil_div(tile.k, request.board.packing.terms) if request.precision == "int8" else 1
    skew = request.bits * tile.k * (tile.m + tile.n)
    return Resources(
        dsp=tile.dsps(request.products_per_dsp), lut=18 * tile.m * tile.n * (cascades - 1) + skew
    )


def _sums(words: int, bits: int) -> Resources:
    return Resources(lut=2 * bits) + (ram(words, bits) if words >= SUM_DISTANCE else Resources(lut=bits))


def _convolve(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    banks, lanes = (s.tile.m, s.tile.k) if s.backward else (s.tile.k, s.tile.m)
    depth = 2 * s.groups * s.sweep.kernel[0] * s.sweep.kernel[1] * s.words
    return (
        _tile(request, s.tile)
        + _line_buffer(s.sweep, kernel.inputs["pixels"])
        + ram(depth, lanes * request.bits, banks)
        + Resources(lut=250 + s.tile.m * s.tile.n * s.sum_bits * 4 // 3)
    )


def _gradient(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    return (
        _tile(request, s.tile)
        + _line_buffer(s.sweep, kernel.inputs["pixels"])
        + _line_buffer(s.error_sweep, kernel.inputs["errors"])
        + _sums(s.sum_words, s.tile.m * s.tile.n * s.sum_bits)
        + Resources(lut=150 + s.tile.m * s.tile.n * s.row_bits * (len(s.sweep.columns) > 1))
    )


def _bias_gradient(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    return _sums(s.words, kernel.inputs["errors"].lanes * s.sum_bits) + Resources(lut=100)


def _round(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    values, biases = kernel.outputs["results"], kernel.inputs.get("biases")
    cost = Resources(lut=200 + values.lanes * (10 * s.sum_bits + 350 * s.stochastic + 250 * bool(biases)))
    if biases:
        cost += ram(2 * s.words, biases.bits)
    return cost if s.in_order else cost + ram(2 * s.shape.width * s.words, values.bits)


def _update(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    lanes = kernel.outputs["bank"].lanes
    stores = ram(s.words, lanes * MASTER_BITS, 2) + ram(s.words, lanes * s.bits, 2)
    return stores + Resources(dsp=UPDATE_DSPS * lanes, lut=400 + 2600 * lanes)


def _loss(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    return ram(s.classes, kernel.inputs["logits"].bits) + Resources(dsp=3, lut=1600)


def _pool(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    cost = Resources(lut=kernel.outputs["results"].bits * 2)
    for source in kernel.inputs.values():
        cost += _line_buffer(s.sweep, source)
    return cost + Resources(dsp=kernel.inputs["pixels"].lanes * getattr(s, "varies", False))


def _regroup(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    source, result = kernel.inputs["in"], kernel.outputs["out"]
    shifter = (
        min(source.lanes, result.lanes) * lane_bits(source.type) * (source.lanes // s.grain).bit_length()
    )
    return Resources(lut=40 + source.bits + result.bits + shifter // 2)


def _plumbing(request: Request, kernel: Kernel, s: Sizes) -> Resources:
    return Resources(lut=20 + sum(stream.bits for stream in kernel.inputs.values()) // 2)


_MODELS: dict[str, Callable[[Request, Kernel, Sizes], Resources]] = {
    "convolve": _convolve,
    "gradient": _gradient,
    "bias_gradient": _bias_gradient,
    "round": _round,
    "update": _update,
    "loss": _loss,
    "regroup": _regroup,
    **dict.fromkeys(("max_pool", "max_pool_backward", "avg_pool"), _pool),
    **dict.fromkeys(("relu", "relu_backward", "stash", "merge", "fork", "dispatch", "collect"), _plumbing),
}


def output_fifos(kernel: Kernel) -> Resources:
    return sum(map(fifo, kernel.outputs.values()), Resources())


def kernel_cost(request: Request, kernel: Kernel) -> Resources:
    """With the FIFOs of its outputs."""
    model = _MODELS[kernel.template.removeprefix("kernels/")]
    return model(request, kernel, Sizes(**kernel.sizes)) + output_fifos(kernel)
