// This is what the runtime knows of a design. design.cpp.j2 fills it in from the manifest.
#pragma once
#include <backend.h>
#include <runtime.h>

namespace gradchain {

struct KernelFile {
  const char *kernel, *file;
};

struct Design {
  bool exact;
  uint32_t board_count;
  const char *const *board_names;
  uint32_t port_count;
  const gradchain_port *ports;
  const KernelFile *kernel_files;  // Exact mode's messages name these. A null ends the list.
  void (*start_board)(uint32_t board, Fifo *const *all_ports);
};

extern const Design DESIGN;

}  // namespace gradchain
