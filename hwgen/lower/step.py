"""Turns a kernel's file into the dataflow graph of one step: its streams, state and RAMs."""

from collections import defaultdict
from dataclasses import dataclass, field

from pycparser import c_ast  # type: ignore[import-untyped]

from gradchain.hwgen.frontend.errors import Location, LoweringError, RuleError
from gradchain.hwgen.frontend.parser import location, walk
from gradchain.hwgen.lower import operators
from gradchain.hwgen.lower.integers import INT, IntegerType, limits
from gradchain.hwgen.lower.node import Node, Op
from gradchain.hwgen.lower.operators import Value
from gradchain.hwgen.lower.statements import Executor, parameters, returns_nothing
from gradchain.hwgen.lower.storage import Cell, Place, Ram, Variable

_ARGUMENTS = {"READ": 2, "POLL": 2, "WRITE": 2, "ROOM": 1, "NEXT": 2, "IDLE": 0}
# These are the keywords that someone might give a kernel as its name, and the library's module.
_TAKEN_NAMES = """
    alias assign begin bind bins bit buf byte cell checker config context cover cross design disable dist
    edge end event expect final force fork generate input instance interface join library local logic
    medium module output packed parameter priority program property rand reg release repeat scalared
    sequence small large solve string table task time type unique use wait weak wire stream_fifo
"""


@dataclass(eq=False)
class Stream:
    name: str
    type: IntegerType
    lanes: int
    is_input: bool
    # This is the stream's side of the handshake: an input has a beat, or an output has room.
    can_move: Node = field(init=False)
    data: Node = field(init=False)
    # This is an input's condition for taking a beat, or an output's PUSH. It is None if no step uses it.
    transfer: Node | None = None
    is_polled: bool = False
    # This says when a step must wait for `can_move`, as far as stage 0 can tell. It is None if none does.
    waits: Node | None = None

    def __post_init__(self) -> None:
        self.can_move = Node(Op.PORT, (), 0, 1, name=f"{self.name}_{'tvalid' if self.is_input else 'room'}")
        self.data = Node(Op.PORT, (), *limits(self.lanes * self.type.bits, False), name=f"{self.name}_tdata")


@dataclass(frozen=True)
class Step:
    name: str
    streams: list[Stream]
    rams: list[Ram]
    lines: list[Location]  # They are in the order that they are first run.

    @property
    def decisions(self) -> list[Node]:
        """Returns the nodes that must be known before a step can start."""
        wanted = [stream.transfer for stream in self.streams if stream.is_input]
        return [node for node in (*wanted, *(stream.waits for stream in self.streams)) if node]

    @property
    def roots(self) -> list[Node]:
        return [*self.decisions, *(stream.transfer for stream in self.streams if stream.transfer)]


def build_step(tree: c_ast.FileAST, file: str) -> Step:
    builder = _StepBuilder()
    for item in tree.ext:
        builder.at_line_of(item, builder.define)
    if builder.step is None:
        raise LoweringError(Location(file, 1), "this file has no kernel: a void function that takes streams")
    return builder.step


class _StepBuilder(Executor):
    def __init__(self) -> None:
        super().__init__()
        self.step: Step | None = None
        self.streams: dict[str, Stream] = {}
        self.rams: list[Ram] = []

    def define(self, item: c_ast.Node) -> None:
        """Takes in a declaration or a function at file scope."""
        if not isinstance(item, c_ast.FuncDef):
            if isinstance(item, c_ast.Decl) and item.name and "const" not in item.quals:
                self.declared_type(item.type)
                raise RuleError(f"{item.name} is at file scope, so it must be const")
            self.run(item)
        elif item.decl.name in self.functions or item.decl.name in _ARGUMENTS:
            raise RuleError(f"{item.decl.name} is defined twice")
        elif "static" in item.decl.storage:
            self.functions[item.decl.name] = item
        elif self.step or not returns_nothing(item):
            raise RuleError(f"a file has one kernel, so {item.decl.name} must be `static inline`")
        else:
            self.step = self._kernel(item)

    def _kernel(self, function: c_ast.FuncDef) -> Step:
        items = function.body.block_items or []
        if not items or not isinstance(items[-1], c_ast.While):
            raise RuleError(f"{function.decl.name} must end with EVERY_CYCLE, or be `static inline`")
        if function.decl.name in _TAKEN_NAMES.split():
            raise RuleError(
                f"SystemVerilog cannot have a module called {function.decl.name}; rename the kernel"
            )
        syntax = list(walk(function.body))
        calls = _calls_by_first_argument(syntax)
        for parameter in parameters(function):
            self.at_line_of(parameter, lambda parameter: self._open(parameter, calls[parameter.name]))
        self.scopes.append({})
        for item in items[:-1]:
            self.at_line_of(item, self._declare_state)
        self._name_fields(syntax)
        states = self._make_registers()
        self.run(items[-1].stmt)
        self.scopes.pop()
        self._carry(states)
        for stream in self.streams.values():
            stream.waits = self._waits(stream)
        lines = list(dict.fromkeys(self.locations.values()))
        return Step(function.decl.name, list(self.streams.values()), self.rams, lines)

    def _name_fields(self, syntax: list[c_ast.Node]) -> None:
        """Notes the enumerators that index state, so that `order[COUNT]` is called order_count."""
        for part in syntax:
            match part:
                case c_ast.ArrayRef(name=c_ast.ID(name=array), subscript=c_ast.ID(name=index)):
                    if array in self.scopes[-1] and index in self.enumerators:
                        self.scopes[-1][array].variable.fields.setdefault((self.enumerators[index],), index)

    def _make_registers(self) -> dict[tuple[Variable, Cell], Node]:
        """Turns the state's first values into registers that are reset to them."""
        states = {}
        for variable, _, is_const in self.scopes[-1].values():
            kind = variable.type
            for cell, start in variable.values.items() if not is_const and kind.lo < kind.hi else ():
                state = Node(Op.STATE, (), kind.lo, kind.hi, start.lo, name=variable.label(cell))
                states[variable, cell] = variable.values[cell] = state
        return states

    def _carry(self, states: dict[tuple[Variable, Cell], Node]) -> None:
        """Hands what the step has left in its state and RAMs on to the next step."""
        for (variable, cell), state in states.items():
            state.carried = variable.values[cell]
        for ram in self.rams:
            if ram.values and not ram.writes:
                raise LoweringError(ram.where, f"RAM {ram.name} is read but never written; use a const table")
            for cell, lane in ram.values.items():
                lane.carried = ram.writes.get(cell)

    def _waits(self, stream: Stream) -> Node | None:
        if stream.transfer is None:
            return None
        if stream.is_input:
            return None if stream.is_polled else stream.transfer
        if not stream.is_polled:
            return self.graph.constant(1)  # whether it writes may not be known for many stages
        writes = stream.transfer.operands[0]
        return None if _value_without(writes, stream.can_move, {}) == 0 else writes

    def _open(self, parameter: c_ast.Decl, uses: set[str]) -> None:
        name = parameter.name
        if parameter.quals != ["volatile"]:
            raise RuleError(f"a kernel takes only streams, so {name} must be a `Stream<T, N> &`")
        if name.upper() in map(str.upper, self.streams):
            raise RuleError(f"stream {name} is declared twice, ignoring case")
        is_input, is_output = bool(uses & {"READ", "POLL"}), bool(uses & {"WRITE", "ROOM"})
        if is_input == is_output:
            raise RuleError(f"stream {name} is {'both read and' if is_input else 'neither read nor'} written")
        kind, (lanes,) = self.declared_type(parameter.type)
        self.streams[name] = Stream(name, kind, lanes, is_input)

    def _declare_state(self, item: c_ast.Node) -> None:
        if isinstance(item, c_ast.Pragma):
            ram = self.lookup(item.string.split()[-1]).variable
            if not isinstance(ram, Ram):
                raise RuleError(f"{ram.name} is not a RAM, so it cannot be in UltraRAM")
            ram.is_ultra = True
        elif not isinstance(item, c_ast.Decl | c_ast.StaticAssert):
            raise RuleError("only declarations may come before EVERY_CYCLE")
        elif isinstance(item, c_ast.StaticAssert) or not item.name:  # An enum has no name.
            self.run(item)
        elif "register" in item.storage:
            self._declare_ram(item)
        elif item.init is None:
            raise RuleError(f"the state {item.name} needs an initialiser")
        else:
            self.run(item)
            if not all(value.is_constant for value in self.lookup(item.name).variable.values.values()):
                raise RuleError(f"the initialiser of the state {item.name} must be constant")

    def _declare_ram(self, item: c_ast.Decl) -> None:
        kind, shape = self.declared_type(item.type)
        distance = self.constant(item.init, "a RAM's distance")
        if not shape or 0 in shape or distance < 1:
            raise RuleError(f"RAM {item.name} needs a depth, and a distance of at least 1")
        self.rams.append(Ram(item.name, kind, shape, branch_depth=0, distance=distance, where=location(item)))
        self.bind(item.name, Place(self.rams[-1]))

    def primitive(self, name: str, arguments: list[c_ast.Node]) -> Value | None:
        if name not in _ARGUMENTS:
            raise RuleError(f"{name} is not a `static inline` function, nor a primitive of kernel.h")
        if len(arguments) != _ARGUMENTS[name]:
            raise RuleError(f"{name} takes {_ARGUMENTS[name]} arguments, not {len(arguments)}")
        if name == "IDLE":
            return None
        if name == "NEXT":
            return self._next(*arguments)
        stream = self.streams.get(arguments[0].name) if isinstance(arguments[0], c_ast.ID) else None
        if stream is None or stream.is_input != (name in ("READ", "POLL")):
            raise RuleError(f"the first argument of {name} must be one of the kernel's streams")
        if name != "ROOM":
            self._move(name, stream, self.locate(arguments[1]))
        elif stream.transfer:
            raise RuleError(f"ROOM({stream.name}) comes after the stream's WRITE; move it up")
        if name in ("READ", "WRITE"):
            return None
        stream.is_polled = True
        return Value(stream.can_move, INT)

    def _next(self, counter: c_ast.Node, limit: c_ast.Node) -> Value:
        graph, changes = self.graph, len(self.storage.changed)
        place, bound = self.locate(counter), self.evaluate(limit)
        if len(self.storage.changed) > changes:
            raise RuleError("NEXT is a macro, so its arguments must not change anything")
        following = operators.binary(graph, "+", self.value_at(place), self.number(1))
        ends = operators.binary(graph, ">=", following, bound)
        self.storage.store(place, graph.select(ends.node, graph.constant(0), following.node))
        return ends

    def _move(self, primitive: str, stream: Stream, array: Place) -> None:
        graph, storage, kind = self.graph, self.storage, stream.type
        if stream.transfer:
            raise RuleError(f"stream {stream.name} is used twice in a step")
        if (array.variable.type, array.shape) != (kind, (stream.lanes,)):
            raise RuleError(f"stream {stream.name} needs a whole {kind.name}[{stream.lanes}]")
        places = [array.at(graph.constant(lane)) for lane in range(stream.lanes)]
        if not stream.is_input:
            lanes = map(storage.load, places)
            stream.transfer = Node(Op.PUSH, (storage.path, *lanes), 0, 0, name=stream.name)
            return
        stream.transfer = storage.path

        def receive() -> None:
            for lane, place in enumerate(places):
                storage.store(
                    place, graph.wrap(graph.shift(stream.data, -lane * kind.bits), kind.bits, kind.lo < 0)
                )

        if primitive == "POLL":
            storage.fork(stream.can_move, receive, lambda: None)
        else:
            receive()


def _calls_by_first_argument(syntax: list[c_ast.Node]) -> dict[str, set[str]]:
    """Finds calls by the text, so that a use that the sizes switch off still gives a port its direction."""
    calls = defaultdict(set)
    for part in syntax:
        match part:
            case c_ast.FuncCall(
                name=c_ast.ID(name=function), args=c_ast.ExprList(exprs=[c_ast.ID() as first, *_])
            ):
                calls[first.name].add(function)
    return calls


def _value_without(condition: Node, flag: Node, known: dict[Node, int | None]) -> int | None:
    """Returns the value that a condition must have when a flag is false, if its logic alone decides that."""
    if condition is flag or condition.is_constant:
        return condition.lo
    if condition.op not in (Op.NOT, Op.AND, Op.OR, Op.SELECT) or not all(
        x.is_bit for x in condition.operands
    ):
        return None
    if condition not in known:
        values = [_value_without(operand, flag, known) for operand in condition.operands]
        if condition.op is Op.NOT:
            known[condition] = None if values[0] is None else 1 - values[0]
        elif condition.op is Op.SELECT and values[0] is not None:
            known[condition] = values[2 - values[0]]
        elif condition.op is not Op.SELECT and (decisive := int(condition.op is Op.OR)) in values:
            known[condition] = decisive
        else:
            known[condition] = values[-1] if values[-1] == values[-2] else None
    return known[condition]
