"""Says what the user should know about a data set that is taken all the same."""

from collections.abc import Iterator, Sequence

from gradchain.host.data.split import Split
from gradchain.host.data.survey import Survey

_FAR_FROM_ONE = 32
_ADVICE = "If training goes badly, add --standardise."


def on_class_names(names: Sequence[str]) -> Iterator[str]:
    if len({name.strip().casefold() for name in names}) < len(names):
        yield "Some class names differ only in case or spaces. Each is a class of its own."


def on_size(peak: float) -> Iterator[str]:
    """Remarks on the size of inputs that are not normalised."""
    if peak and not 1 / _FAR_FROM_ONE < peak < _FAR_FROM_ONE:
        yield f"The inputs reach {peak:.4g} and are used as given. {_ADVICE}"


def on_repeating(split: Split, found: Survey) -> Iterator[str]:
    if not found.digests:
        yield (
            f"{split.name} gives other samples each time, even with the same seed. "
            "The run can be resumed, but its bits cannot be repeated."
        )
