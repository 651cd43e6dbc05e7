"""Says how long logic takes, in tenths of a nanosecond on an ECP5 of speed grade 8, routing included."""

from gradchain.hwgen.lower.node import WIRING, Node, Op

TICKS_PER_NS = 10
# This much fits between two registers at 120 MHz, less their own delays and a margin for long wires.
STAGE = 55
GATE = 5  # a LUT takes in about two levels of these
MULTIPLEXER = 10
# A signal takes this long to reach the many registers or RAM cells that it enables or addresses.
FANOUT = 20
# What decides whether a stream moves takes this long to reach, through `fire`, all that it enables.
HANDSHAKE = 2 * GATE + FANOUT
_BLOCK_TABLE_BITS = 2048


def delay(node: Node) -> int:
    """Returns the time from a node's last operand to its result."""
    op = node.op
    if op in WIRING or op in (Op.CONSTANT, Op.STATE):
        return 0
    if op in (Op.AND, Op.OR, Op.XOR):
        return GATE
    if op in (Op.SELECT, Op.UPDATE):
        return MULTIPLEXER
    if op is Op.MULTIPLY:
        return STAGE  # a DSP block is fast only with registers on both sides
    if op is Op.PORT:
        return MULTIPLEXER if node.is_bit else FANOUT  # a beat comes straight out of LUT RAM
    if op in (Op.LANE, Op.READ, Op.WRITE, Op.PUSH):
        return FANOUT
    width = min(64, max(operand.width for operand in node.operands))
    if op is Op.LOOKUP:
        return min(STAGE, MULTIPLEXER + 8 * max(0, width - 4))  # one LUT takes four bits of the index
    if op in (Op.ADD, Op.SUBTRACT):
        width = max(1, width - _low_zeros(node.operands[1]))
    if op is Op.EQUAL or width <= 2:
        return GATE * (1 + (width - 1).bit_length())  # It is a tree.
    if op is Op.LESS and node.operands[1].is_constant and node.operands[1].lo == 0:
        return GATE  # It is the sign bit.
    return 16 + width * 2 // 5  # The signal enters a carry chain, runs along it and leaves.


def _low_zeros(node: Node) -> int:
    """Returns the places that need no carry when this node is added."""
    if node.is_constant:
        return max(0, (node.lo & -node.lo).bit_length() - 1)
    return max(0, node.number) if node.op is Op.SHIFT else 0


def is_large_table(node: Node) -> bool:
    """Says whether synthesis may put the node in block RAM."""
    return node.table is not None and len(node.table.entries) * node.width >= _BLOCK_TABLE_BITS


def adds_product(node: Node) -> bool:
    """Says whether the node can be the adder inside a DSP block, which needs a stage to itself."""
    return node.op is Op.ADD and any(operand.is_product for operand in node.operands)
