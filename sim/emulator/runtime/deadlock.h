// Describes a deadlock by its stuck streams, with the likeliest cause first.
#pragma once
#include <design.h>

#include "board.h"

namespace gradchain {

enum Clue {
  BACKED_UP,  // It is full, and no other full stream explains that.
  FULL,
  UNFED,    // a kernel needs more from the host
  MISSING,  // a kernel needs it, while beats wait in the kernel's other streams
  STARVED,
  UNANSWERED,  // the host may be waiting for it
  NO_CLUE,
};

inline Clue clue_from(const Fifo &fifo, const Board &board, const gradchain_port *host_port) {
  bool used = false, awaited = false, others_hold_beats = false, behind_another = false;
  for (const auto &kernel : board.kernels) {
    bool uses = false, holds = false, blocked = false;
    for (const Fifo *port : kernel->ports) {
      uses |= port == &fifo;
      holds |= port != &fifo && !port->empty();
      blocked |= port != &fifo && port == kernel->awaited && kernel->state == Kernel::WRITING;
    }
    if (!uses) continue;
    const bool polls = kernel->state == Kernel::IDLE || kernel->state == Kernel::SPINNING;
    const bool awaits = kernel->awaited == &fifo || (polls && holds);
    used = true;
    awaited |= awaits || (polls && host_port);
    others_hold_beats |= awaits && holds;
    behind_another |= blocked;
  }
  if (fifo.full()) return behind_another || (host_port && host_port->is_input) ? FULL : BACKED_UP;
  if (!fifo.empty() || !used) return NO_CLUE;
  if (host_port && !host_port->is_input) return UNANSWERED;
  if (!awaited) return NO_CLUE;
  return host_port ? UNFED : others_hold_beats ? MISSING : STARVED;
}

inline std::string describe_deadlock(const std::vector<Board> &boards, const std::vector<Fifo *> &ports) {
  constexpr size_t MOST_NAMED = 16;
  std::vector<const Fifo *> by_clue[NO_CLUE + 1];
  std::string spinners;
  for (const Board &board : boards) {
    for (const auto &fifo : board.fifos) {
      const gradchain_port *host_port = nullptr;
      for (size_t p = 0; p < ports.size(); p++)
        if (ports[p] == fifo.get() && DESIGN.ports[p].peer == GRADCHAIN_HOST) host_port = &DESIGN.ports[p];
      by_clue[clue_from(*fifo, board, host_port)].push_back(fifo.get());
    }
    for (const auto &kernel : board.kernels)
      if (kernel->state == Kernel::SPINNING)
        spinners += "; " + std::string(kernel->name) + " took " + std::to_string(SPIN_STEPS) +
                    " steps without moving a beat or calling IDLE";
  }

  std::string text = "deadlock:";
  size_t count = 0;
  for (int clue = 0; clue < NO_CLUE; clue++) {
    for (const Fifo *fifo : by_clue[clue]) {
      if (++count > MOST_NAMED) continue;
      const std::string depth = std::to_string(fifo->depth);
      text += (count == 1 ? " " : ", ") + std::string(fifo->name);
      text += fifo->full() ? " full (" + depth + "/" + depth + ")" : " empty";
    }
  }
  if (count > MOST_NAMED) text += " and " + std::to_string(count - MOST_NAMED) + " more";
  return text + spinners;
}

}  // namespace gradchain
