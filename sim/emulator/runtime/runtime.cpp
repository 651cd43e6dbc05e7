// This backend runs a design's C++. It serves the kernels on one side, and the driver on the other.
#include <design.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <algorithm>

#include "board.h"
#include "deadlock.h"

namespace gradchain {
namespace {

// Fast mode's FIFOs are deep enough for long turns, and small enough that a board's stay in cache.
constexpr uint64_t FAST_FIFO_BYTES = 8192, FAST_FIFO_BEATS = 256;
constexpr uint32_t FAST_WIRE_BEATS = 1024;
constexpr size_t SPARE_BYTES = 64;  // They follow each allocation, for the loads of vectors.h.

// A board may move to another thread between turns, so nothing reads this again after it has suspended.
thread_local Board *current = nullptr;
char failure_at_load[512];  // A constant at file scope may fail before any kernel runs.

// Outside a kernel, a failure returns null. So FIFOs cannot use `allocate`, which promises not to.
void *zeroed(size_t bytes) {
  void *memory = calloc(1, bytes + SPARE_BYTES);
  if (!memory) fail("no memory for %zu bytes", bytes);
  current->memory.emplace_back(memory, free);
  return memory;
}

void enter_kernel() {
  Kernel *kernel = current->running;
  Board *board = current;
  kernel->caller(kernel->body, kernel->ports.data());
  board->suspend(Kernel::ENDED);
}

// A kernel's code may serve under several names, so bundles.py puts this in place of its file.
constexpr char OWN_FILE = '\001';

std::string with_own_file(std::string text, const char *kernel) {
  const KernelFile *entry = DESIGN.kernel_files;
  while (entry->kernel && strcmp(entry->kernel, kernel)) entry++;
  return text[0] == OWN_FILE ? text.replace(0, 1, entry->kernel ? entry->file : kernel) : text;
}

struct Model {
  std::vector<Board> boards{DESIGN.board_count};
  std::vector<Fifo *> ports;
  std::string deadlock;
};

Model &as_model(void *model) { return *static_cast<Model *>(model); }

Board &board_of_port(void *model, uint32_t port) { return as_model(model).boards[DESIGN.ports[port].board]; }

void *open_model() {
  Model *model = new Model;
  for (uint32_t p = 0; p < DESIGN.port_count; p++) {
    const gradchain_port &port = DESIGN.ports[p];
    current = &model->boards[port.board];
    model->ports.push_back(make_fifo(port.name, port.beat_bytes, port.depth));
  }
  for (uint32_t b = 0; b < DESIGN.board_count; b++) {
    current = &model->boards[b];
    if (*failure_at_load) current->failure = failure_at_load;
    DESIGN.start_board(b, model->ports.data());
  }
  current = nullptr;
  return model;
}

void close_model(void *model) { delete &as_model(model); }

gradchain_status run_board(void *model, uint32_t board) {
  current = &as_model(model).boards[board];
  return current->run(enter_kernel);
}

size_t move_beats(void *model, uint32_t port, void *data, size_t beats) {
  Fifo &fifo = *as_model(model).ports[port];
  if (!fifo.slots) return 0;  // there was no memory, and the board will say so
  const bool is_input = DESIGN.ports[port].is_input;
  const uint64_t held = fifo.written - fifo.read, available = is_input ? fifo.depth - held : held;
  if (beats > available) beats = available;
  uint64_t &position = is_input ? fifo.written : fifo.read;
  char *outside = static_cast<char *>(data);
  for (size_t left = beats; left;) {
    const size_t slot = position & fifo.mask, before_wrap = fifo.mask + 1 - slot;
    const size_t run = std::min(left, before_wrap);
    char *inside = fifo.slots + slot * fifo.beat_bytes;
    memcpy(is_input ? inside : outside, is_input ? outside : inside, run * fifo.beat_bytes);
    outside += run * fifo.beat_bytes;
    position += run;
    left -= run;
  }
  board_of_port(model, port).stir_if_moved(fifo);
  return beats;
}

void pass_time(void *model, uint32_t port, uint32_t steps) {
  Board &board = board_of_port(model, port);
  for (size_t number : static_cast<Channel *>(as_model(model).ports[port])->kernels) {
    Kernel &kernel = *board.kernels[number];
    kernel.idle_steps = steps;
    if (kernel.state == Kernel::IDLE) kernel.state = Kernel::READY;
    board.stirred[number] = true;
  }
}

uint64_t board_work(void *model, uint32_t board) { return as_model(model).boards[board].work; }

const char *board_failure(void *model, uint32_t board) {
  return as_model(model).boards[board].failure.c_str();
}

const char *model_deadlock(void *opaque) {
  Model &model = as_model(opaque);
  return (model.deadlock = describe_deadlock(model.boards, model.ports)).c_str();
}

}  // namespace

Fifo *make_fifo(const char *name, size_t beat_bytes, uint64_t depth) {
  if (!DESIGN.exact) depth = std::max<uint64_t>({depth, FAST_FIFO_BEATS, FAST_FIFO_BYTES / beat_bytes});
  uint64_t slots = 1;
  while (slots < depth) slots *= 2;
  char *memory = static_cast<char *>(zeroed(slots * beat_bytes));
  current->fifos.emplace_back(new Channel{{0, 0, DESIGN.exact ? depth : slots, slots - 1, memory, beat_bytes, name}});
  return current->fifos.back().get();
}

void start_kernel(const char *name, bool is_link, Caller caller, void (*body)(), Fifo *const *ports, size_t port_count) {
  Kernel &kernel = *current->kernels.emplace_back(new Kernel);
  kernel.name = name;
  kernel.is_link = is_link;
  kernel.body = body;
  kernel.caller = caller;
  kernel.ports.assign(ports, ports + port_count);
  current->connect(kernel);
  if (!kernel.fiber.has_stack()) fail("no memory for the stack of %s", name);
}

void *allocate(size_t bytes) { return zeroed(bytes); }

void await_beat(Fifo *fifo) { current->suspend(Kernel::READING, fifo); }

void await_room(Fifo *fifo) { current->suspend(Kernel::WRITING, fifo); }

void await_movement() {
  Board &board = *current;
  if (board.running->idle_steps) {
    board.running->idle_steps--;
    return;
  }
  board.running->traffic_seen = board.running->traffic();
  board.running->turns_without_traffic = 0;
  board.suspend(Kernel::IDLE);
}

void end_turn() {
  Board &board = *current;
  Kernel &kernel = *board.running;
  const uint64_t traffic = kernel.traffic();
  kernel.turns_without_traffic = traffic == kernel.traffic_seen ? kernel.turns_without_traffic + 1 : 0;
  kernel.traffic_seen = traffic;
  board.suspend(kernel.turns_without_traffic < SPIN_STEPS / STEPS_PER_TURN ? Kernel::READY : Kernel::SPINNING);
}

uint32_t &step_count() { return current->running->steps; }

uint64_t seed_for(const char *ram_name) {
  uint64_t hash = 0xcbf29ce484222325;  // The hash is FNV-1a.
  for (const char *text : {current->running->name, ram_name})
    for (; *text; text++) hash = (hash ^ *text) * 0x100000001b3;
  return hash | 1;
}

void fail(const char *format, ...) {
  char text[sizeof failure_at_load];
  va_list values;
  va_start(values, format);
  vsnprintf(text, sizeof text, format, values);
  va_end(values);
  Board *board = current;
  if (!board) {
    strcpy(failure_at_load, text);
  } else if (!board->running) {
    board->failure = text;
  } else {
    board->failure.append(board->running->name).append(": ").append(with_own_file(text, board->running->name));
    board->suspend(Kernel::ENDED);
  }
}

}  // namespace gradchain

const gradchain_backend_t *gradchain_backend() {
  using namespace gradchain;
  static const gradchain_backend_t backend = {
      DESIGN.board_count, DESIGN.board_names, DESIGN.port_count, DESIGN.ports, DESIGN.exact ? 1 : FAST_WIRE_BEATS,
      open_model,         close_model,        run_board,         move_beats,   board_failure,
      model_deadlock,     /*keeps_time=*/0,   pass_time,         board_work};
  return &backend;
}
