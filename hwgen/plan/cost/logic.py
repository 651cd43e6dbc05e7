"""The LUTs of a kernel's logic: a weighted sum of terms that follow from its sizes.

bench/fit_costs.py fits the weights, in lut_weights.toml, to Yosys. RAMs and FIFOs are priced in memory.py.
"""

import math
import tomllib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import SimpleNamespace as Sizes

from gradchain.hwgen.plan.netlist import Kernel, lane_bits
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.sizes import ceil_div

Terms = dict[str, float]
WEIGHTS_FILE = Path(__file__).with_name("lut_weights.toml")


def _tile(kernel: Kernel, s: Sizes) -> Terms:
    m, n, k = s.tile
    bits = lane_bits(kernel.inputs["pixels"].type)
    packing = s.request.board.packing
    cascades = ceil_div(k, packing.terms) if packing and bits == 8 else 1
    gradient = "errors" in kernel.inputs
    return {
        "joined_cascades": m * n * (cascades - 1),
        "a_bits": k * m * bits,
        "b_bits": k * n * bits,
        "shadowed_sum_bits": m * n * s.sum_bits * (kernel.template != "kernels/gradient"),
        "stored_sum_bits": m * n * s.sum_bits * (kernel.template == "kernels/gradient"),
        "strips": s.sweep.strips * (1 + gradient),
        "gradient": gradient,
    }


def _depthwise(kernel: Kernel, s: Sizes) -> Terms:
    products, gradient = math.prod(s.tile), "errors" in kernel.inputs
    return {
        "operand_bits": products * lane_bits(kernel.inputs["pixels"].type) * (1 + gradient),
        "sum_bits": s.tile.m * s.tile.n * s.sum_bits * (not gradient),
    }


def _adders(kernel: Kernel, s: Sizes) -> Terms:
    return {"sum_bits": kernel.inputs.get("errors", kernel.outputs["sums"]).lanes * s.sum_bits}


def _round(kernel: Kernel, s: Sizes) -> Terms:
    lanes = kernel.outputs["results"].lanes
    return {
        "sum_bits": lanes * s.sum_bits,
        "hashes": lanes * s.stochastic,
        "biases": lanes * ("biases" in kernel.inputs),
    }


def _update(kernel: Kernel, s: Sizes) -> Terms:
    lanes = kernel.outputs["bank"].lanes
    return {"lanes": lanes, "streamed_lanes": lanes * ("fetched" in kernel.inputs)}


def _affine(kernel: Kernel, s: Sizes) -> Terms:
    lanes = kernel.inputs["pixels"].lanes
    return {
        "sum_bits": lanes * s.affine.sums * ("sums" in kernel.outputs),
        "total_bits": lanes * sum(s.total_bits) * ("totals" in kernel.outputs),
    }


def _moments(kernel: Kernel, s: Sizes) -> Terms:
    return {"tracks": s.tracks, "scaled": "gammas" in kernel.inputs}


def _drift(kernel: Kernel, s: Sizes) -> Terms:
    return {"tracks": s.tracks, "learns": "gamma_sums" in kernel.outputs}


def _response(kernel: Kernel, s: Sizes) -> Terms:
    lanes = kernel.inputs["pixels"].lanes
    return {"lanes": lanes, "backward_lanes": lanes * ("errors" in kernel.inputs)}


def _preload(kernel: Kernel, s: Sizes) -> Terms:
    return {"lanes": kernel.outputs["bank"].lanes}


def _dropout(kernel: Kernel, s: Sizes) -> Terms:
    return {"hashes": kernel.inputs["pixels"].lanes}


def _pool(kernel: Kernel, s: Sizes) -> Terms:
    return {"result_bits": kernel.outputs["results"].bits}


@cache
def _shifter_lanes(source: int, result: int, grain: int) -> int:
    """Each level of a logarithmic shifter holds the lanes that the later, shorter moves may still need."""
    shortest = grain & -grain
    levels = range(shortest.bit_length() - 1, (source - 1).bit_length())
    return sum(min(source, result + (1 << level) - shortest) for level in levels)


def _regroup(kernel: Kernel, s: Sizes) -> Terms:
    source, result = kernel.inputs["in"], kernel.outputs["out"]
    return {
        "shifter_bits": _shifter_lanes(source.lanes, result.lanes, s.grain) * lane_bits(source.type),
        "held_bits": source.bits * (source.lanes > s.grain),
        "built_bits": result.bits * (result.lanes > s.grain),
    }


def _transpose(kernel: Kernel, s: Sizes) -> Terms:
    return {"square_bits": kernel.inputs["in"].bits * kernel.inputs["in"].lanes}


def _inputs(kernel: Kernel, s: Sizes) -> Terms:
    return {"input_bits": sum(stream.bits for stream in kernel.inputs.values())}


def _outputs(kernel: Kernel, s: Sizes) -> Terms:
    return {"outputs": len(kernel.outputs)}


def _channels(kernel: Kernel, s: Sizes) -> Terms:
    merged = kernel.inputs.get("merged") or kernel.outputs["merged"]
    return {"channels": len(s.regions), "channel_bits": len(s.regions) * merged.bits}


def _packing(kernel: Kernel, s: Sizes) -> Terms:
    beats = kernel.inputs.get("beats") or kernel.outputs["beats"]
    return {"beats": s.beats_per_flit, "later_bits": (s.beats_per_flit - 1) * beats.bits}


def _fixed(kernel: Kernel, s: Sizes) -> Terms:
    return {}


# The kernels in a row share their weights, which go by the first one's name.
_MODELS: dict[str, Callable[[Kernel, Sizes], Terms]] = {
    "convolve convolve_blocks gradient gradient_passes": _tile,
    "depthwise": _depthwise,
    "bias_gradient": _adders,
    "accumulate": _adders,
    "round": _round,
    "fixed_shift": _round,
    "update": _update,
    "loss": _fixed,
    "squared_error": _fixed,
    "max_pool avg_pool": _pool,
    "max_pool_backward": _pool,
    "dropout": _dropout,
    "regroup": _regroup,
    "transpose": _transpose,
    "untile ram": _fixed,
    "queue": _fixed,
    "banks": _fixed,
    "stash": _fixed,
    "preload": _preload,
    "relu relu_backward": _inputs,
    "capped_relu": _inputs,
    "leaky_relu": _inputs,
    "branches": _inputs,
    "affine": _affine,
    "moments": _moments,
    "drift": _drift,
    "response": _response,
    "merge export_sums": _inputs,
    "collect turns import_sums": _inputs,
    "dispatch fork": _outputs,
    "send": _fixed,
    "receive": _fixed,
    "monitor": _fixed,
    "mux": _channels,
    "demux": _channels,
    "pack": _packing,
    "unpack": _packing,
    "split": _fixed,
    "join": _fixed,
}
_VARIANTS = ("depthwise", "fixed_shift")  # a kernel that has one of these sizes goes by it
_BY_KIND = {kind: (row.split()[0], terms) for row, terms in _MODELS.items() for kind in row.split()}


def kind_of(kernel: Kernel) -> str:
    """Its template, without the folder."""
    return kernel.template.rpartition("/")[2]


def logic_terms(kernel: Kernel, request: Request | None = None) -> tuple[str, Terms]:
    """The name of the kernel's weights, and the terms that they weigh. Only a tile needs the request."""
    variant = next(filter(kernel.sizes.get, _VARIANTS), None)
    model, terms = _BY_KIND[variant or kind_of(kernel)]
    return model, {"fixed": 1, **terms(kernel, Sizes(**kernel.sizes, request=request))}


def logic_luts(kernel: Kernel, request: Request | None = None) -> int:
    model, terms = logic_terms(kernel, request)
    weights = _weights()[model]
    return round(sum(weights[name] * amount for name, amount in terms.items()))


@cache
def _weights() -> dict[str, Terms]:
    return tomllib.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))
