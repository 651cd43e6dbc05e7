// These objects stand behind OpenCL's handles. A platform is one built design, and a context one run of it.
#pragma once
#include <atomic>

#include "chain.h"
#include "opencl.h"

namespace gradchain {

void *const *dispatch_table();

// The loader expects the table's address at the start of every object, so none may have virtual functions.
struct Object {
  void *const *dispatch = dispatch_table();
  std::atomic<uint32_t> references{1};
};

template <class T>
Status retain(T *object) {
  object->references++;
  return SUCCESS;
}

template <class T>
Status release(T *object) {
  if (--object->references == 0) delete object;
  return SUCCESS;
}

struct Platform;

struct Device : Object {
  Platform *platform;
  uint32_t board;
  std::string name;
};

struct Port {
  std::string name;
  uint32_t index, board, beat_bytes;
};

struct Platform : Object {
  std::string library;
  uint32_t threads;
  std::deque<Device> devices;
  std::vector<Port> host_ports;
};

struct Context : Object {
  Context(std::unique_ptr<Library> library, uint32_t threads) : chain(std::move(library), threads) {}
  Chain chain;
  std::vector<Device *> devices;
};

// Such an object keeps its context alive.
struct Member : Object {
  explicit Member(Context *context) : context(context) { retain(context); }
  ~Member() { release(context); }
  Context *const context;
};

struct Queue : Member {
  using Member::Member;
  Device *device;
  Jobs *jobs;
  std::shared_ptr<Outcome> last{new Outcome{Outcome::DONE}};
};

struct Buffer : Member {
  using Member::Member;
  std::shared_ptr<char[]> bytes;
  size_t size;
};

struct Program : Member {
  using Member::Member;
  Device *device;
};

// This is the kernel `move_<port>(buffer, beats)`.
struct Mover : Member {
  using Member::Member;
  const Port *port;
  std::shared_ptr<char[]> bytes;
  size_t size = 0;
  int64_t beats = -1;  // It is negative until it is set.
};

struct Event : Member {
  using Member::Member;
  std::shared_ptr<Outcome> outcome;
};

}  // namespace gradchain
