"""Cuts out of a kernel's syntax what cannot decide when its streams move. That is most of a large one."""

from collections.abc import Iterator

from pycparser import c_ast  # type: ignore[import-untyped]

from gradchain.hwgen.frontend.parser import walk

_MOVES = ("READ", "POLL", "WRITE")
_PRIMITIVES = (*_MOVES, "ROOM", "NEXT", "IDLE")
_STEERED_PORT = "requests"  # what is written there decides what a memory does


def drop_data(step: c_ast.Compound) -> None:
    """Prunes a step by names alone, so it may keep too much. Variables that only held data start as zeros."""
    actions = list(_actions(step, set()))
    needed: set[str] = set()
    kept: set[int] = set()
    while fresh := [
        (statement, reads)
        for statement, writes, reads in actions
        if id(statement) not in kept and (writes is None or writes & needed)
    ]:
        for statement, reads in fresh:
            kept.add(id(statement))
            needed |= reads
    _prune(step, kept)


def steers(activity: str, between: list[c_ast.Node], decision: c_ast.Node) -> bool:
    """Says whether an activity assigns, in the statements between, to something that a decision reads.

    That is how a tile's shadow may refill in the cycle that it empties.
    """
    return any(
        isinstance(statement, c_ast.Assignment) and activity in reads and (writes or set()) & _reads(decision)
        for statement, writes, reads in _actions(c_ast.Compound(between), set())
    )


def _actions(
    statement: c_ast.Node | None, guards: set[str]
) -> Iterator[tuple[c_ast.Node, set[str] | None, set[str]]]:
    """Yields each simple statement or condition, what it writes (None if it must stay) and what it reads."""
    if isinstance(statement, c_ast.Compound):
        for item in statement.block_items or ():
            yield from _actions(item, guards)
    elif isinstance(statement, c_ast.If):
        yield from _actions(statement.cond, guards)
        for branch in (statement.iftrue, statement.iffalse):
            yield from _actions(branch, guards | _reads(statement.cond))
    elif isinstance(statement, c_ast.For):
        yield from _actions(statement.stmt, guards)
    elif statement is not None:
        yield statement, _writes(statement), guards | _reads(statement)


def _reads(syntax: c_ast.Node) -> set[str]:
    if isinstance(syntax, c_ast.ID):
        return {syntax.name}
    if isinstance(syntax, c_ast.FuncCall) and syntax.name.name in _MOVES:
        port, array = syntax.args.exprs
        return _reads(array) if port.name == _STEERED_PORT else set()
    return set().union(*(_reads(child) for _, child in syntax.children()))


def _writes(statement: c_ast.Node) -> set[str] | None:
    written = set()
    for part in walk(statement):
        if isinstance(part, c_ast.FuncCall) and part.name.name in _PRIMITIVES:
            return None
        if isinstance(part, c_ast.Decl):
            written.add(part.name)
        elif isinstance(part, c_ast.Assignment):
            written.add(_variable(part.lvalue))
        elif isinstance(part, c_ast.UnaryOp) and part.op.endswith(("++", "--")):
            written.add(_variable(part.expr))
        elif isinstance(part, c_ast.FuncCall) and part is statement:  # it may fill any array that it is given
            written |= _reads(part)
    return written


def _variable(place: c_ast.Node) -> str:
    return str(place.name) if isinstance(place, c_ast.ID) else _variable(place.name)


def _prune(statement: c_ast.Node | None, kept: set[int]) -> c_ast.Node | None:
    if statement is None or id(statement) in kept:
        return statement
    if isinstance(statement, c_ast.Decl):
        if "const" not in statement.quals:
            zero = c_ast.Constant("int", "0", statement.coord)
            is_array = isinstance(statement.type, c_ast.ArrayDecl)
            statement.init = c_ast.InitList([zero], statement.coord) if is_array else zero
        return statement
    if not any(id(part) in kept for part in walk(statement)):
        return None
    if isinstance(statement, c_ast.Compound):
        statement.block_items = [rest for item in statement.block_items if (rest := _prune(item, kept))]
    elif isinstance(statement, c_ast.If):
        statement.iftrue = _prune(statement.iftrue, kept) or c_ast.Compound([], statement.coord)
        statement.iffalse = _prune(statement.iffalse, kept)
    else:
        statement.stmt = _prune(statement.stmt, kept)
    return statement
