"""Reads what a design of any format was generated from: all that is ever read from an old manifest.

A release that moves one of these fields adds its new place to the field's aliases. The rest of the manifest
may change freely, with a new format number.
"""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasPath, BaseModel, Field, ValidationError
from pydantic_core import to_json

from gradchain.hwgen.boards import Board
from gradchain.hwgen.design.checksums import digest
from gradchain.hwgen.graph import Network
from gradchain.hwgen.manifest import FORMAT, manifest_fields, unreadable
from gradchain.hwgen.numbers import Precision


def _at(*path: str) -> Any:
    return Field(validation_alias=AliasPath(*path))


class _Replication(BaseModel):
    replicas: int
    network_gbps: float


class Origin(BaseModel, frozen=True):
    format: Annotated[int, Field(ge=1, le=FORMAT)]
    network: Network
    precision: Precision
    precision_reason: Annotated[str, _at("summary", "precision_reason")] = "the earlier design had it"
    board: Annotated[Board, _at("request", "board")]
    boards: Annotated[int, _at("request", "boards")]
    max_dsp: Annotated[int, _at("request", "budget", "dsp")]
    board_dsp: Annotated[list[tuple[int, int]], _at("request", "board_dsp")]
    on_chip: Annotated[bool, _at("request", "on_chip")]
    batch_size: int
    lag: int
    dense_lag: int
    replication: _Replication | None
    templates: tuple[str, ...] | None = None  # Format 1 does not say.
    files: dict[str, str]
    edited: bool  # The manifest is not as it was sealed.

    def options(self, changes: dict[str, Any]) -> dict[str, Any]:
        """Returns `generate`'s options. What followed from one that now changes is left to follow again."""
        options = self.replication.model_dump() if self.replication else {}
        options |= {name: getattr(self, name) for name in ("board", "boards", "batch_size", "on_chip")}
        if "board" not in changes:
            options["max_dsp"] = self.max_dsp
        if not changes.keys() & {"board", "boards"}:
            options["board_dsp"] = dict(self.board_dsp)
        if not changes.keys() & {"batch_size", "lag"}:
            options |= {"lag": self.lag, "dense_lag": self.dense_lag}
        return options | changes


def read_origin(design: Path) -> Origin:
    try:
        fields = manifest_fields(design)
        edited = fields.pop("seal", None) != digest(to_json(fields))
        return Origin.model_validate(fields | {"edited": edited})
    except ValidationError as error:
        raise unreadable(design, error) from None
