// The OpenCL driver needs a model of a chain, as a shared library that exports `gradchain_backend`.
//
// The driver owns the threads, the wires and the host's transfers. It calls `run` and `move` for one board
// from one thread at a time, though not always from the same one.
#pragma once
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { GRADCHAIN_HOST = -1 };

typedef struct {
  const char *name;
  uint32_t board;
  uint32_t beat_bytes;
  uint64_t depth;
  int32_t is_input;  // It is an input of the board.
  int32_t peer;      // It is the port at the wire's other end, or GRADCHAIN_HOST.
} gradchain_port;

typedef enum {
  GRADCHAIN_QUIET,  // nothing can happen until a port moves
  GRADCHAIN_BUSY,
  GRADCHAIN_FAILED,
} gradchain_status;

typedef struct {
  uint32_t board_count;
  const char *const *board_names;
  uint32_t port_count;
  const gradchain_port *ports;
  uint32_t wire_beats;  // A wire holds this many.

  void *(*open)(void);
  void (*close)(void *model);
  // Runs a board for a short, bounded time.
  gradchain_status (*run)(void *model, uint32_t board);
  // Moves at most `beats` into an input or out of an output, and returns how many moved.
  size_t (*move)(void *model, uint32_t port, void *data, size_t beats);
  // Says why `run` failed on this board.
  const char *(*failure)(void *model, uint32_t board);
  // Says which streams are stuck, once every board is quiet.
  const char *(*deadlock)(void *model);

  // A model that counts cycles runs only while the host waits, so that the host's speed cannot show.
  int32_t keeps_time;

  // These serve a model whose links may leave the process. The first lets the kernel that writes to a port take
  // so many steps although it is idle. The second counts the turns of a board's kernels, without the links' own.
  void (*pass_time)(void *model, uint32_t port, uint32_t steps);
  uint64_t (*work)(void *model, uint32_t board);
} gradchain_backend_t;

__attribute__((visibility("default"))) const gradchain_backend_t *gradchain_backend(void);

#ifdef __cplusplus
}
#endif
