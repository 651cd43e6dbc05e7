"""The RAMs that each kernel declares, by their names in its template."""

from types import SimpleNamespace
from typing import NamedTuple

from gradchain.hwgen.numbers import BIAS_BITS, MASTER_BITS
from gradchain.hwgen.plan.cost.logic import kind_of
from gradchain.hwgen.plan.cost.memory import SUM_DISTANCE
from gradchain.hwgen.plan.netlist import Kernel, Stream, length
from gradchain.hwgen.plan.sweep import Sweep


class Ram(NamedTuple):
    depth: int
    bits: int  # of one bank
    banks: int = 1


def _line(sweep: Sweep, source: Stream) -> Ram:
    return Ram(sweep.ring * sweep.span * source.words // sweep.fold, source.bits, sweep.strips)


def _sums(words: int, bits: int, name: str = "batch_sums") -> dict[str, Ram]:
    """Too few words stay in registers: see `accumulators` in templates/memory.j2."""
    return {name: Ram(words, bits)} if words >= SUM_DISTANCE else {}


def declared_rams(kernel: Kernel) -> dict[str, Ram]:
    s, ports = SimpleNamespace(**kernel.sizes), {**kernel.inputs, **kernel.outputs}
    match kind := kind_of(kernel):
        case "convolve" | "convolve_blocks":
            group_words = s.sweep.kernel[0] * s.sweep.kernel[1] * (1 if s.depthwise else s.words)
            depth = 2 * group_words * (s.groups if kind == "convolve" else 1)  # two banks, or two blocks
            banks = s.tile.m * s.tile.k // ports["weights"].lanes
            return {
                "weight_banks": Ram(depth, ports["weights"].bits, banks),
                "input_line": _line(s.sweep, ports["pixels"]),
            }
        case "gradient" | "gradient_passes":
            lines = {
                "input_line": _line(s.sweep, ports["pixels"]),
                "error_line": _line(s.error_sweep, ports["errors"]),
            }
            return lines | (
                _sums(s.sum_words, s.tile.m * s.tile.n * s.sum_bits) if kind == "gradient" else {}
            )
        case "bias_gradient":
            return _sums(s.words, ports["errors"].lanes * s.sum_bits)
        case "round":
            rows = Ram(2 * s.pass_rows * s.shape.width * s.words, ports["results"].bits)
            biases = {"bias_banks": Ram(2 * s.words, ports["biases"].bits)} if "biases" in ports else {}
            return biases | ({} if s.in_order else {"row_buffers": rows})
        case "update" if "fetched" not in ports:
            wide, narrow = Ram(s.words, ports["bank"].lanes * MASTER_BITS), Ram(s.words, ports["bank"].bits)
            return {"masters": wide, "velocities": wide, "olders": narrow, "newers": narrow}
        case "affine":
            lanes = ports["pixels"].lanes
            rams = {
                name: Ram(s.words, s.affine.offset if name == "offsets" else s.affine.gain, lanes)
                for name in s.terms
            }
            if "totals" in ports:
                for name, bits in zip(("firsts", "seconds"), s.total_bits, strict=True):
                    rams |= _sums(s.words, lanes * bits, name)
            return rams
        case "moments" | "drift":
            channels = length(s.channels)
            rams = {f"for_{operand}": Ram(len(s.registers) * channels, 32) for operand in s.copies}
            if "gammas" in ports:
                rams["scales"] = Ram(channels, 2 * BIAS_BITS)
            if "gamma_sums" in ports:
                rams["gradients"] = Ram(2 * channels, max(s.sum_bits))
            return rams
        case "loss":
            return {"stored": Ram(s.classes, ports["logits"].bits)}
        case "max_pool" | "avg_pool":
            return {"input_line": _line(s.sweep, ports["pixels"])}
        case "max_pool_backward":
            return {
                "input_line": _line(s.sweep, ports["pixels"]),
                "winner_line": _line(s.sweep, ports["winners"]),
            }
        case "untile":
            return {"halves": Ram(2 * s.tile.n * s.groups * s.tile.m // ports["in"].lanes, ports["in"].bits)}
        case "transpose":
            source = ports["in"]
            return {"halves": Ram(2 * s.tile.k // source.lanes * source.words, source.bits, source.lanes)}
        case "ram":
            return {"memory": Ram(s.words, ports["written"].bits)}
    return {}
