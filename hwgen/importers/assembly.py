"""Makes a network of the steps that a model's output depends on, or says all that is wrong with them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count

import numpy as np

from gradchain.hwgen.graph import SAMPLE, Layer, Network
from gradchain.hwgen.graph.loss import LOSSES
from gradchain.hwgen.graph.task import Task
from gradchain.hwgen.importers.model import Imported, StateLayout
from gradchain.hwgen.importers.values import Step, Value, Weight, shown
from gradchain.hwgen.layers.flatten import Flatten
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.wording import layer_title

# Where, and what is wrong there with its remedy.
Problem = tuple[str, str]
_NO_KINDS: Mapping[str, str] = {}


def assemble(
    name: str,
    sample: Value,
    output: Value,
    task: Task,
    problems: Sequence[Problem] = (),
    kinds: Mapping[str, str] = _NO_KINDS,
) -> Imported:
    """`kinds` says, by name, what the model calls each kind of layer."""
    steps = _live(output.step)
    found = [*problems, *((step.name, step.problem) for step in steps if step.problem), *_shared(steps)]
    if any(output.padding) or (not found and output.shape[:1] != (output.held.size,)):
        found.append(("its output", f"it is {shown(output.shape)}. End with one value for each class."))
    loss = LOSSES.kinds.get(task.loss)  # The network refuses an unknown one.
    if output.softmax and loss and not loss(output.held.size).traits.takes_softmax:
        found.append(
            (output.softmax, f"the loss {task.loss} takes the outputs as they are. Remove the softmax.")
        )
    refuse(name, found, kinds)
    steps = [step for step in steps if step.layer]
    names = layer_names(output.step)
    network = Network(name, sample.held, _layers(steps, names), *task)
    weights = {f"{names[step]}.{part}": weight for step in steps for part, weight in step.weights.items()}
    refuse(name, _unfit(network, weights))
    return Imported(
        network,
        {key: weight.values.astype(np.float32, copy=False) for key, weight in weights.items()},
        StateLayout({key: weight.keys for key, weight in weights.items() if weight.keys not in ((), (key,))}),
    )


def refuse(name: str, problems: Iterable[Problem], kinds: Mapping[str, str] = _NO_KINDS) -> None:
    if lines := _grouped(problems, kinds):
        raise InputError("\n  ".join([f"{name} cannot be imported:", *lines]))


def _grouped(remarks: Iterable[Problem], kinds: Mapping[str, str]) -> list[str]:
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for place, text in remarks:
        places[text][layer_title(place, kinds.get(place, "Layer"))] = None
    return [f"{', '.join(names)}: {text}" for text, names in places.items()]


def _live(last: Step) -> list[Step]:
    """Returns it and the steps that it depends on, in the order in which they were made."""
    found, waiting = {last}, [last]
    while waiting:
        new = set(waiting.pop().sources) - found
        found |= new
        waiting += new
    return sorted(found, key=lambda step: step.order)


def _shared(steps: list[Step]) -> Iterable[Problem]:
    seen: set[str] = set()
    for step in steps:
        keys = [weight.keys[0] for weight in step.weights.values() if weight.keys]
        if again := [key for key in keys if key in seen]:
            yield (
                step.name,
                f"it uses {again[0]} a second time. Give each use a layer and weights of its own.",
            )
        seen.update(keys)


def _unfit(network: Network, weights: dict[str, Weight]) -> Iterable[Problem]:
    for name, shape in (network.parameters | network.buffers).items():
        values = weights[name].values
        if values.shape != shape:
            sizes = f"it is {shown(values.shape)}, but its layer needs {shown(shape)}"
            yield name, f"{sizes}. Check the input shape."
        elif not np.isfinite([values.min(), values.max()]).all():
            yield name, "it holds NaN or infinity. Start from finite weights."
        elif name.endswith(".running_var") and values.min() < 0:
            yield name, "it holds a negative variance. Start from real statistics."


def layer_names(last: Step) -> dict[Step, str]:
    """Layers with weights choose first, because their names are the weights' keys."""
    names: dict[Step, str] = {}
    taken: set[str] = set()
    for step in sorted(_live(last), key=lambda step: not step.weights):
        if step.layer:
            names[step] = _claim(step.name, taken)
    return names


def _claim(wanted: str, taken: set[str]) -> str:
    name = next(name for name in chain([wanted], (f"{wanted}_{n}" for n in count(1))) if name not in taken)
    taken.add(name)
    return name


def _layers(steps: list[Step], names: dict[Step, str]) -> tuple[Layer, ...]:
    layers: list[Layer] = []
    taken, flat = set(names.values()), set[str]()

    def append(layer: Layer, name: str, inputs: tuple[str, ...]) -> None:
        follows = inputs == (layers[-1].name if layers else SAMPLE,)
        layers.append(replace(layer, name=name, inputs=() if follows else inputs))
        if layer.flattens or inputs[0] in flat:
            flat.add(name)

    for step in steps:
        assert step.layer
        inputs = tuple(names.get(source, SAMPLE) for source in step.sources)
        if step.layer.flattens and inputs[0] not in flat:
            append(Flatten(""), _claim("flatten", taken), inputs)
            inputs = (layers[-1].name,)
        append(step.layer, names[step], inputs)
    return tuple(layers)
