"""Says what the simulated cables do to the words that they carry."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gradchain.hwgen.support.errors import InputError

Probability = Annotated[float, Field(ge=0, le=1)]
Cycles = Annotated[int, Field(ge=0, lt=1 << 62)]


class Wires(BaseModel):
    """The same settings always give the same run, cycle for cycle. Faults strike whole frames."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    latency: Annotated[int, Field(ge=1, le=1 << 16)] | None = None  # cycles; as planned by default
    gbps: Annotated[float, Field(gt=0)] | None = None  # each way; a word in every cycle by default
    loss: Probability = 0
    damage: Probability = 0  # one bit is flipped
    duplication: Probability = 0
    cut_at: Cycles | None = None  # the cycle at which an outage starts
    cut_for: Cycles | None = None  # for ever by default
    cut_wire: str | None = None  # every wire by default
    patience: Annotated[int, Field(ge=1, le=0xFFFF)] = 32  # time-outs in a row that make a link dead
    seed: Annotated[int, Field(ge=0, lt=(1 << 31) - 1)] = 0  # also of the registers and RAM at power-up

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            first = error.errors()[0]
            if first["type"] == "extra_forbidden":
                problem = f"there is no such setting. Choose from: {', '.join(Wires.model_fields)}"
            else:
                problem = first["msg"].lower()
            raise InputError(
                f"The wires cannot have {first['loc'][0]}={first['input']}: {problem}."
            ) from None
        if self.cut_at is None and (self.cut_for is not None or self.cut_wire is not None):
            raise InputError("The wires' outage has no start. Give cut_at, in cycles.")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads the command line's form: `loss=0.01,damage=0.01`."""
        pairs = [item.strip().split("=") for item in text.split(",")]
        if any(len(pair) != 2 for pair in pairs) or len(dict(pairs)) != len(pairs):
            raise InputError(f"Cannot read {text!r}. Name each setting once, as in loss=0.01,damage=0.01.")
        return cls(**dict(pairs))
