// These are OpenCL 1.0's numbers for what this driver implements, and its way of answering a query.
#pragma once
#include <stdint.h>
#include <string.h>

#include <string>

namespace gradchain {

enum Status : int32_t {
  SUCCESS = 0,
  DEVICE_NOT_FOUND = -1,
  DEVICE_NOT_AVAILABLE = -2,
  COMPILER_NOT_AVAILABLE = -3,
  OUT_OF_RESOURCES = -5,
  OUT_OF_HOST_MEMORY = -6,
  INVALID_VALUE = -30,
  INVALID_DEVICE = -33,
  INVALID_QUEUE_PROPERTIES = -35,
  INVALID_BINARY = -42,
  INVALID_PROGRAM_EXECUTABLE = -45,
  INVALID_KERNEL_NAME = -46,
  INVALID_ARG_INDEX = -49,
  INVALID_ARG_SIZE = -51,
  INVALID_KERNEL_ARGS = -52,
  INVALID_OPERATION = -59,
  INVALID_BUFFER_SIZE = -61,
  PLATFORM_NOT_FOUND = -1001,
};

enum Query : uint32_t {
  PLATFORM_PROFILE = 0x900,
  PLATFORM_VERSION = 0x901,
  PLATFORM_NAME = 0x902,
  PLATFORM_VENDOR = 0x903,
  PLATFORM_EXTENSIONS = 0x904,
  PLATFORM_ICD_SUFFIX = 0x920,
  DEVICE_TYPE = 0x1000,
  DEVICE_NAME = 0x102b,
  DEVICE_VENDOR = 0x102c,
  DRIVER_VERSION = 0x102d,
  DEVICE_VERSION = 0x102f,
  DEVICE_EXTENSIONS = 0x1030,
  DEVICE_PLATFORM = 0x1031,
  CONTEXT_DEVICES = 0x1081,
  QUEUE_CONTEXT = 0x1090,
  QUEUE_DEVICE = 0x1091,
  MEM_TYPE = 0x1100,
  MEM_SIZE = 0x1102,
  PROGRAM_CONTEXT = 0x1161,
  PROGRAM_DEVICES = 0x1163,
  PROGRAM_BUILD_LOG = 0x1183,
  KERNEL_FUNCTION_NAME = 0x1190,
  KERNEL_NUM_ARGS = 0x1191,
  KERNEL_CONTEXT = 0x1193,
  EVENT_EXECUTION_STATUS = 0x11d3,
};

constexpr uint64_t DEVICE_TYPE_DEFAULT = 1, DEVICE_TYPE_ACCELERATOR = 8;
constexpr uint32_t MEM_OBJECT_BUFFER = 0x10f0;
constexpr uint64_t MEM_USE_HOST_PTR = 8, MEM_COPY_HOST_PTR = 32;
constexpr int32_t EVENT_COMPLETE = 0, EVENT_SUBMITTED = 2;

// The loader finds each entry point at these places in a dispatch table.
enum Slot {
  GET_PLATFORM_INFO = 1, GET_DEVICE_IDS = 2, GET_DEVICE_INFO = 3,
  CREATE_CONTEXT = 4, RETAIN_CONTEXT = 6, RELEASE_CONTEXT = 7, GET_CONTEXT_INFO = 8,
  CREATE_QUEUE = 9, RETAIN_QUEUE = 10, RELEASE_QUEUE = 11, GET_QUEUE_INFO = 12,
  CREATE_BUFFER = 14, RETAIN_MEM = 17, RELEASE_MEM = 18, GET_MEM_INFO = 20,
  CREATE_PROGRAM_WITH_SOURCE = 26, CREATE_PROGRAM_WITH_BINARY = 27, RETAIN_PROGRAM = 28, RELEASE_PROGRAM = 29,
  BUILD_PROGRAM = 30, GET_PROGRAM_INFO = 32, GET_PROGRAM_BUILD_INFO = 33,
  CREATE_KERNEL = 34, RETAIN_KERNEL = 36, RELEASE_KERNEL = 37, SET_KERNEL_ARG = 38, GET_KERNEL_INFO = 39,
  WAIT_FOR_EVENTS = 41, GET_EVENT_INFO = 42, RETAIN_EVENT = 43, RELEASE_EVENT = 44, FLUSH = 46, FINISH = 47,
  ENQUEUE_READ_BUFFER = 48, ENQUEUE_WRITE_BUFFER = 49, ENQUEUE_ND_RANGE_KERNEL = 59,
  SLOT_COUNT = 160,  // This leaves room for those of later versions.
};

// These are the last three arguments of every query.
struct Answer {
  size_t capacity;
  void *value;
  size_t *size;

  Status bytes(const void *data, size_t count) const {
    if (value && capacity < count) return INVALID_VALUE;
    if (value && count) memcpy(value, data, count);
    if (size) *size = count;
    return SUCCESS;
  }
  Status text(const std::string &words) const { return bytes(words.c_str(), words.size() + 1); }
  template <class T>
  Status scalar(T number) const {
    return bytes(&number, sizeof number);
  }
};

// This serves the entry points that return a handle, and give their status through a pointer.
inline std::nullptr_t refuse(Status *status, Status reason) {
  if (status) *status = reason;
  return nullptr;
}
template <class T>
T *accept(Status *status, T *object) {
  if (status) *status = SUCCESS;
  return object;
}

}  // namespace gradchain
