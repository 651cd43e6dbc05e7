// Takes one step of a kernel's control, and notes every state from which it would have gone the same way.
#pragma once
#include <optional>

#include "segment.h"

// This mirrors program.py.
enum class Op { CONSTANT, STATE, WRAP, SHIFT, NOT, ADD, SUBTRACT, MULTIPLY, AND, OR, XOR, LESS, EQUAL, SELECT,
                LOOKUP, GATE, BOTH, EITHER };

struct Node {
  Op op;
  Integers operands;  // They are other nodes, and then the operation's own numbers.
};

struct Program {
  std::vector<Node> nodes;
  Integers start, next;  // Each state variable has a first value, and a node for its next.
  Integers columns;      // These nodes' values are totalled. The first are the activities.
  int activities;
};

class Control {
 public:
  explicit Control(const Program &program) : program(program), values(program.nodes.size()) {}

  // Takes a step of the first activity that can move. `held` comes last.
  std::optional<Segment> step(const Integers &from, int held) {
    state = &from;
    segment = Segment{std::vector<Effect>(from.size()), {}, 1, {}, 1};
    for (int turn = 1; turn <= program.activities; turn++) {
      activity = (held + turn) % program.activities;
      attempt++;
      if (!exactly(program.columns[activity])) continue;
      for (int64_t column : program.columns) segment.counts.push_back(exactly(column));
      for (size_t v = 0; v < from.size(); v++) {
        Value next = value(program.next[v]);
        if (next.slope != 1) next = pinned(next);
        segment.effects[v].base = next.base;
        segment.effects[v].offset = next.now - (next.base == NONE ? 0 : from[next.base]);
      }
      return segment;
    }
    return std::nullopt;
  }

 private:
  // A value would grow by `slope` if the state variable `base` were one more.
  struct Value {
    int64_t now = 0;
    int base = NONE;
    int64_t slope = 1;
  };
  struct Known {
    int64_t attempt = 0;
    Value value;
  };

  const Program &program;
  std::vector<Known> values;
  const Integers *state = nullptr;
  Segment segment;
  int activity = 0;
  int64_t attempt = 0;

  void require(const Value &a, int64_t least, int64_t most) {
    if (a.base == NONE) return;
    Effect &effect = segment.effects[a.base];
    if (least > -UNBOUNDED) effect.least = std::max(effect.least, (*state)[a.base] - (a.now - least) / a.slope);
    if (most < UNBOUNDED) effect.most = std::min(effect.most, (*state)[a.base] + (most - a.now) / a.slope);
  }

  Value pinned(const Value &a) {
    require(a, a.now, a.now);
    return {a.now};
  }

  int64_t exactly(int64_t node) { return pinned(value(node)).now; }

  // Nodes are evaluated lazily, so that what decides nothing restricts nothing.
  Value value(int64_t node) {
    if (values[node].attempt != attempt) values[node] = {attempt, compute(program.nodes[node])};
    return values[node].value;
  }

  Value sum(Value a, Value b, int sign) {
    if (a.base == NONE && sign > 0) std::swap(a, b);
    if (a.base != NONE && a.base == b.base && a.slope + sign * b.slope > 0) a.slope += sign * b.slope;
    else pinned(b);
    a.now += sign * b.now;
    return a;
  }

  Value compare(Op op, Value a, Value b) {
    bool result = op == Op::LESS ? a.now < b.now : a.now == b.now;
    bool turned = a.base == NONE;
    if (turned) std::swap(a, b);
    pinned(b);
    if (op == Op::EQUAL && result) {
      pinned(a);
    } else {
      int64_t highest_below = b.now - (op == Op::EQUAL || !turned);
      if (a.now <= highest_below) require(a, -UNBOUNDED, highest_below);
      else require(a, highest_below + 1 + (op == Op::EQUAL), UNBOUNDED);
    }
    return {result};
  }

  // After the index come (first index, entry) for each run of equal entries.
  Value look_up(const Integers &operands) {
    Value index = value(operands[0]);
    size_t run = 1;
    while (run + 2 < operands.size() && operands[run + 2] <= index.now) run += 2;
    require(index, run == 1 ? -UNBOUNDED : operands[run],
            run + 2 < operands.size() ? operands[run + 2] - 1 : UNBOUNDED);
    return {operands[run + 1]};
  }

  Value compute(const Node &node) {
    const Integers &of = node.operands;
    switch (node.op) {
      case Op::CONSTANT: return {of[0]};
      case Op::STATE: return {(*state)[of[0]], int(of[0])};
      case Op::GATE: return {of[0] == activity};
      case Op::WRAP: {
        Value a = value(of[0]);
        if (a.now < of[1] || a.now > of[2]) return {of[1] + ((pinned(a).now - of[1]) & (of[2] - of[1]))};
        require(a, of[1], of[2]);
        return a;
      }
      case Op::SHIFT: {
        if (of[1] < 0) return {exactly(of[0]) >> -of[1]};
        Value a = value(of[0]);
        return {a.now * (int64_t(1) << of[1]), a.base, a.slope << of[1]};
      }
      case Op::NOT: return {!exactly(of[0])};
      case Op::BOTH: return exactly(of[0]) ? value(of[1]) : Value{0};
      case Op::EITHER: return exactly(of[0]) ? Value{1} : value(of[1]);
      case Op::ADD: return sum(value(of[0]), value(of[1]), 1);
      case Op::SUBTRACT: return sum(value(of[0]), value(of[1]), -1);
      case Op::MULTIPLY: return {exactly(of[0]) * exactly(of[1])};
      case Op::AND: return {exactly(of[0]) & exactly(of[1])};
      case Op::OR: return {exactly(of[0]) | exactly(of[1])};
      case Op::XOR: return {exactly(of[0]) ^ exactly(of[1])};
      case Op::LESS:
      case Op::EQUAL: return compare(node.op, value(of[0]), value(of[1]));
      case Op::SELECT: return value(of[exactly(of[0]) ? 1 : 2]);
      case Op::LOOKUP: break;
    }
    return look_up(of);
  }
};
