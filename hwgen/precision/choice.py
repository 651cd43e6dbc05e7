"""Chooses the precision: int8 where it is known to be safe, and otherwise int16."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

from numpy.typing import ArrayLike

from gradchain.hwgen.graph import Network
from gradchain.hwgen.numbers import Precision
from gradchain.hwgen.precision.pretrained import looks_trained
from gradchain.hwgen.support.errors import InputError

PrecisionOption = Literal["auto", Precision]


class PrecisionChoice(NamedTuple):
    precision: Precision
    reason: str  # It follows "because".
    automatic: bool = False


def choose_precision(
    option: PrecisionOption, network: Network, weights: Mapping[str, ArrayLike] | None = None
) -> PrecisionChoice:
    """`weights` are those that the model came with."""
    if option not in get_args(PrecisionOption):
        raise InputError(f"The precision is {option!r}. Choose auto, int8 or int16.")
    risk = None if option == "int16" else _risk_of_int8(network, weights)
    if option != "auto":
        return PrecisionChoice(option, f"it was asked for, although {risk}" if risk else "it was asked for")
    if risk:
        return PrecisionChoice("int16", risk, automatic=True)
    return PrecisionChoice(
        "int8", "an image classifier that trains from scratch adapts to it", automatic=True
    )


def _risk_of_int8(network: Network, weights: Mapping[str, ArrayLike] | None) -> str | None:
    # A forward-only network with no weights will serve runs, so it needs the precision that they get.
    if network.forward_only and weights is not None:
        return "the model's weights are used as they are, and int8 can change its answers"
    if risk := network.criterion.traits.int8_risk:
        return risk
    if min(network.input_shape[1:]) == 1:
        return "the inputs are not images, and int8 can round their small values to nothing"
    if looks_trained(network, weights):
        return "the weights are trained already, and int8 can change what they compute"
    if not network.forward_only and len(network.trained) < len(network.parameters):
        return "some weights are frozen, and cannot adapt to int8's rounding"
    return None
