"""Seeded random graphs over every registered layer, with nested branches and odd and degenerate shapes."""

from contextlib import suppress
from dataclasses import replace
from random import Random

from networks import Generator

from gradchain.hwgen.graph import LAYERS, SAMPLE, Conv, Dense, Flatten, Network, Shape
from gradchain.hwgen.graph.network import output_shape
from gradchain.hwgen.graph.registry import import_plugins
from gradchain.hwgen.support.errors import InputError

import_plugins()  # A user's layers are drawn too.

_TRIES = 100  # A layer that does not fit its place is drawn again this often.


def random_graph(rng: Generator, steps: int = 4) -> Network:
    return _drawn(rng, lambda drawing: drawing.network(steps))


def graph_around(rng: Generator, kind) -> Network:
    """Puts one layer of that type between two that learn, so that errors pass through it."""
    return _drawn(rng, lambda drawing: drawing.around(kind))


def graph_of_every_kind(rng: Generator) -> Network:
    return _drawn(rng, _Drawing.every_kind)


def _drawn(rng, make):
    random = Random(int(rng.integers(2**63)))
    for _ in range(_TRIES):
        with suppress(InputError):  # Nothing learns, or no layer of a type fits its place.
            return make(_Drawing(random))
    raise AssertionError("No graph could be drawn.")


class _Drawing:
    def __init__(self, rng):
        self.rng, self.layers = rng, []
        self.shapes = {SAMPLE: Shape(rng.randint(1, 4), rng.randint(1, 8), rng.randint(1, 8))}
        self.flat = {SAMPLE: False}
        self.joins = [kind for kind in LAYERS.all() if kind.joins]
        self.singles = [kind for kind in LAYERS.all() if not (kind.joins or kind.implicit or kind.flattens)]

    def network(self, steps):
        rng = self.rng
        last = self.chain(SAMPLE, rng.randint(1, steps), depth=2, same_size=False)
        last = self.add(Flatten(""), last)
        if rng.random() < 0.3:
            last = self.draw(Dense, last)
            last = self.draw(rng.choice([kind for kind in self.singles if not kind.slides]), last)
        self.add(replace(Dense.random(rng, self.shapes[last]), channels=rng.randint(2, 5)), last)
        return Network("random", self.shapes[SAMPLE], tuple(self.layers))

    def around(self, kind):
        first = Conv("", self.rng.randint(2, 5), 3, padding=1)
        inputs = [self.add(first, SAMPLE) for _ in range(1 + kind.joins)]
        if kind.flattens:
            inputs = [self.add(Flatten(""), *inputs)]
        self.add(Dense("", 3), self.add(Flatten(""), self.draw(kind, *inputs)))
        return Network("around", self.shapes[SAMPLE], tuple(self.layers))

    def every_kind(self):
        last = self.add(Conv("", 3, 3, padding=1), SAMPLE)
        for kind in self.rng.sample(self.singles, len(self.singles)):
            last = self.draw(kind, last)
        for kind in self.joins:
            last = self.draw(kind, last, self.add(Conv("", self.shapes[last].channels, 1), last))
        self.add(Dense("", 3), self.add(Flatten(""), last))
        return Network("every_kind", self.shapes[SAMPLE], tuple(self.layers))

    def shape(self, layer, inputs):
        shapes = [self.shapes[name] for name in inputs]
        layer.check_inputs(shapes, [self.flat[name] for name in inputs])
        return output_shape(layer, shapes)

    def add(self, layer, *inputs):
        name = f"{layer.kind}{len(self.layers)}"
        self.shapes[name], self.flat[name] = self.shape(layer, inputs), layer.flattens or self.flat[inputs[0]]
        self.layers.append(replace(layer, name=name, inputs=inputs))
        return name

    def draw(self, kind, *inputs, same_size=False):
        given = self.shapes[inputs[0]]
        for _ in range(_TRIES):
            with suppress(InputError):
                layer = kind.random(self.rng, given)
                if not same_size or self.shape(layer, inputs)[1:] == given[1:]:
                    return self.add(layer, *inputs)
        raise InputError

    def chain(self, last, count, depth, same_size):
        # Errors come back only as far as the first layer that learns, so those come up more often.
        weights = [1 + 3 * kind.weighted + kind.normalises for kind in self.singles]
        for _ in range(count):
            if self.rng.random() < 0.25 and depth:
                last = self.branches(last, depth - 1)
            else:
                last = self.draw(self.rng.choices(self.singles, weights)[0], last, same_size=same_size)
        return last

    def branches(self, start, depth):
        rng, join = self.rng, self.rng.choice(self.joins)
        count = rng.randint(2, 3) + 2 * (rng.random() < 0.1)
        ends = [self.chain(start, rng.randint(0, 2), depth, same_size=True) for _ in range(count)]
        with suppress(InputError):
            return self.draw(join, *ends)
        wanted = self.shapes[ends[0]]
        alike = (e if self.shapes[e] == wanted else self.add(Conv("", wanted.channels, 1), e) for e in ends)
        return self.draw(join, *alike)
