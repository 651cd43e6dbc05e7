"""Reads the FPGA boards, each of which a TOML file describes."""

from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from gradchain.hwgen.manifest import DspType, Link, Record, Target
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.files import read_toml
from gradchain.hwgen.support.paths import user_path

MAX_CLOCK_MHZ = 10_000  # more than any FPGA's, and less than a clock given in kHz or Hz
_FOLDER = Path(__file__).parent


class Packing(NamedTuple):
    """Two int8 products share a DSP, `shift` bits apart, for at most `terms` terms of a sum."""

    shift: int
    terms: int


class Board(Record, allow_inf_nan=False):
    """Counts are what the vendor's shell leaves free."""

    name: str
    part: str
    dsp_type: DspType
    dsp: PositiveInt
    bram: PositiveInt  # 36 Kb blocks
    uram: NonNegativeInt = 0
    lut: PositiveInt
    clock_mhz: float = Field(gt=0, le=MAX_CLOCK_MHZ)
    link_gbps: PositiveFloat  # to each neighbour, each way
    host_gbps: PositiveFloat
    dies: PositiveInt = 1  # taken to be alike
    dram_gbps: NonNegativeFloat = 0  # at its peak
    dram_gib: NonNegativeFloat = 0
    watts: PositiveFloat
    target: Target = "vitis"
    link: Link = "serial"
    platform: str | None = None  # the vendor's shell or board package
    network_die: NonNegativeInt = 0  # the SLR that has the network ports
    memory: Literal["DDR", "HBM"] = "DDR"
    banks: PositiveInt = 1  # as the platform counts them

    @property
    def packing(self) -> Packing | None:
        """This is None for Intel's DSP block, whose two multipliers each take a product of their own."""
        if self.dsp_type == "Intel18x19":
            return None
        return Packing(17, 4) if self.dsp_type == "DSP48E1" else Packing(19, 16)


def board_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def load_board(name: str | Path) -> Board:
    path = _FOLDER / f"{str(name).lower()}.toml" if str(name).lower() in board_names() else user_path(name)
    if path.suffix.lower() != ".toml":
        raise InputError(
            f"There is no board named {str(name)!r}. Choose one of {', '.join(board_names())}, "
            "or give the path of a .toml file."
        )
    try:
        board = Board.model_validate(read_toml(path, "board"))
    except ValidationError as error:
        problems = "; ".join(f"{problem['loc'][0]}: {problem['msg']}" for problem in error.errors())
        raise InputError(
            f"{path} does not describe a board ({problems}). Its keys are: {', '.join(Board.model_fields)}."
        ) from None
    if board.dram_gbps and not board.dram_gib:
        raise InputError(f"{path} gives its DRAM a rate but no size. Add dram_gib, or leave out dram_gbps.")
    if board.network_die >= board.dies:
        raise InputError(f"{path} has no die {board.network_die}. Count network_die from 0, or raise dies.")
    return board
