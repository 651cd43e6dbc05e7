// This file has the installable client driver's dispatch table and its exports.
#include <stdio.h>
#include <stdlib.h>

#include "transfers.h"

namespace gradchain {
namespace {

Status unsupported() { return INVALID_OPERATION; }

struct DispatchTable {
  void *slots[SLOT_COUNT];

  template <class Function>
  void put(int slot, Function *function) {
    slots[slot] = reinterpret_cast<void *>(function);
  }
  template <class T>
  void put_counted(Slot retain_slot, Slot release_slot) {
    put(retain_slot, retain<T>);
    put(release_slot, release<T>);
  }

  DispatchTable() {
    for (int slot = 0; slot < SLOT_COUNT; slot++) put(slot, unsupported);
    put_counted<Context>(RETAIN_CONTEXT, RELEASE_CONTEXT);
    put_counted<Queue>(RETAIN_QUEUE, RELEASE_QUEUE);
    put_counted<Buffer>(RETAIN_MEM, RELEASE_MEM);
    put_counted<Program>(RETAIN_PROGRAM, RELEASE_PROGRAM);
    put_counted<Mover>(RETAIN_KERNEL, RELEASE_KERNEL);
    put_counted<Event>(RETAIN_EVENT, RELEASE_EVENT);
    put(GET_PLATFORM_INFO, get_platform_info);
    put(GET_DEVICE_IDS, get_device_ids);
    put(GET_DEVICE_INFO, get_device_info);
    put(CREATE_CONTEXT, create_context);
    put(GET_CONTEXT_INFO, get_context_info);
    put(CREATE_QUEUE, create_queue);
    put(GET_QUEUE_INFO, get_queue_info);
    put(CREATE_BUFFER, create_buffer);
    put(GET_MEM_INFO, get_mem_info);
    put(CREATE_PROGRAM_WITH_SOURCE, create_program_with_source);
    put(CREATE_PROGRAM_WITH_BINARY, create_program_with_binary);
    put(BUILD_PROGRAM, build_program);
    put(GET_PROGRAM_INFO, get_program_info);
    put(GET_PROGRAM_BUILD_INFO, get_program_build_info);
    put(CREATE_KERNEL, create_kernel);
    put(SET_KERNEL_ARG, set_kernel_arg);
    put(GET_KERNEL_INFO, get_kernel_info);
    put(WAIT_FOR_EVENTS, wait_for_events);
    put(GET_EVENT_INFO, get_event_info);
    put(FLUSH, flush);
    put(FINISH, finish);
    put(ENQUEUE_READ_BUFFER, enqueue_copy<true>);
    put(ENQUEUE_WRITE_BUFFER, enqueue_copy<false>);
    put(ENQUEUE_ND_RANGE_KERNEL, enqueue_mover);
  }
};

// A loader that finds this driver by itself is shown the design that GRADCHAIN_EMULATOR_LIBRARY names.
Status get_platform_ids(uint32_t capacity, Platform **platforms, uint32_t *count) {
  const char *library = getenv("GRADCHAIN_EMULATOR_LIBRARY");
  std::string error;
  Platform *platform = library ? platform_for(library, 1, error) : nullptr;
  if (count) *count = platform != nullptr;
  if (platform && platforms && capacity) *platforms = platform;
  return platform ? SUCCESS : PLATFORM_NOT_FOUND;
}

}  // namespace

void *const *dispatch_table() {
  static const DispatchTable table;
  return table.slots;
}

}  // namespace gradchain

#define EXPORTED extern "C" __attribute__((visibility("default")))

EXPORTED void *clGetExtensionFunctionAddress(const char *name) {
  if (!strcmp(name, "clIcdGetPlatformIDsKHR")) return reinterpret_cast<void *>(gradchain::get_platform_ids);
  if (!strcmp(name, "clGetPlatformInfo")) return reinterpret_cast<void *>(gradchain::get_platform_info);
  return nullptr;
}

// A loader lists its platforms once in a process, so designs built later are asked for by name.
EXPORTED void *gradchain_platform(const char *library, uint32_t threads, char *error, size_t capacity) {
  std::string reason;
  void *platform = gradchain::platform_for(library, threads, reason);
  snprintf(error, capacity, "%s", reason.c_str());
  return platform;
}

// OpenCL has no call for any of these.
EXPORTED void gradchain_halt(gradchain::Context *context) { context->chain.halt(); }
EXPORTED const char *gradchain_failure(gradchain::Context *context) { return context->chain.failure(); }
EXPORTED void gradchain_count(gradchain::Context *context, uint64_t *counts) { context->chain.count(counts); }
EXPORTED bool gradchain_plug(gradchain::Context *context, const gradchain::CableSettings *cables, size_t count,
                             uint32_t tick_ms) {
  return context->chain.plug(cables, count, tick_ms);
}
