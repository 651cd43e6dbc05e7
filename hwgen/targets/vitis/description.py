"""Describes what the host must know about a board's project, beyond the manifest."""

from pathlib import Path
from typing import Final, Literal

from pydantic import ValidationError

from gradchain.hwgen.manifest import Record
from gradchain.hwgen.support.errors import InputError

FILE_NAME = "project.json"
QSFP: Final = {"previous": 0, "next": 1}  # Each of a card's ports faces one neighbour.


class Project(Record):
    format: Literal[1] = 1
    platform: str | None  # It is None for Vivado IP.
    product: str  # `make hw` leaves this file in the board's folder.
    dram_bytes: dict[str, int]  # The host hands this many to each named kernel.


def read_project(folder: Path) -> Project:
    try:
        return Project.model_validate_json((folder / FILE_NAME).read_bytes())
    except (OSError, ValidationError):
        raise InputError(f"{folder / FILE_NAME} is missing or damaged. Generate the design again.") from None
