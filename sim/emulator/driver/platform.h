// These entry points find a chain and open it, by platforms, devices, contexts and programs.
#pragma once
#include "objects.h"

namespace gradchain {

constexpr char VERSION[] = "OpenCL 1.0 gradchain";

// OpenCL never releases a platform, so each design keeps one small record for the life of the process.
inline Platform *platform_for(const std::string &path, uint32_t threads, std::string &error) {
  static std::mutex mutex;
  static auto &platforms = *new std::deque<Platform>;
  std::lock_guard<std::mutex> lock(mutex);
  for (Platform &known : platforms)
    if (known.library == path && known.threads == threads) return &known;

  const Library library(path);
  error = library.error;
  if (!library.backend) return nullptr;
  Platform &platform = platforms.emplace_back();
  platform.library = path;
  platform.threads = threads;
  for (uint32_t b = 0; b < library.backend->board_count; b++) {
    Device &device = platform.devices.emplace_back();
    device.platform = &platform;
    device.board = b;
    device.name = library.backend->board_names[b];
  }
  for (uint32_t p = 0; p < library.backend->port_count; p++) {
    const gradchain_port &port = library.backend->ports[p];
    if (port.peer == GRADCHAIN_HOST) platform.host_ports.push_back({port.name, p, port.board, port.beat_bytes});
  }
  return &platform;
}

inline Status get_platform_info(Platform *, Query query, size_t capacity, void *value, size_t *size) {
  const Answer answer{capacity, value, size};
  switch (query) {
    case PLATFORM_PROFILE: return answer.text("EMBEDDED_PROFILE");
    case PLATFORM_VERSION: return answer.text(VERSION);
    case PLATFORM_NAME: return answer.text("gradchain emulator");
    case PLATFORM_VENDOR:
    case PLATFORM_ICD_SUFFIX: return answer.text("gradchain");
    case PLATFORM_EXTENSIONS: return answer.text("cl_khr_icd");
    default: return INVALID_VALUE;
  }
}

inline Status get_device_ids(Platform *platform, uint64_t type, uint32_t capacity, Device **devices,
                             uint32_t *count) {
  const bool wanted = type & (DEVICE_TYPE_DEFAULT | DEVICE_TYPE_ACCELERATOR);
  const uint32_t found = wanted ? platform->devices.size() : 0;
  for (uint32_t d = 0; devices && d < found && d < capacity; d++) devices[d] = &platform->devices[d];
  if (count) *count = found;
  return found ? SUCCESS : DEVICE_NOT_FOUND;
}

inline Status get_device_info(Device *device, Query query, size_t capacity, void *value, size_t *size) {
  const Answer answer{capacity, value, size};
  switch (query) {
    case DEVICE_TYPE: return answer.scalar(DEVICE_TYPE_ACCELERATOR);
    case DEVICE_NAME: return answer.text(device->name);
    case DEVICE_VENDOR: return answer.text("gradchain");
    case DRIVER_VERSION: return answer.text("1.0");
    case DEVICE_VERSION: return answer.text(VERSION);
    case DEVICE_EXTENSIONS: return answer.text("");
    case DEVICE_PLATFORM: return answer.scalar(device->platform);
    default: return INVALID_VALUE;
  }
}

// Starts every board of the chain, whichever of them the context names.
inline Context *create_context(const intptr_t *, uint32_t count, Device *const *devices, void *, void *,
                               Status *status) {
  if (count == 0) return refuse(status, INVALID_VALUE);
  const Platform *platform = devices[0]->platform;
  for (uint32_t d = 0; d < count; d++)
    if (devices[d]->dispatch != dispatch_table() || devices[d]->platform != platform)
      return refuse(status, INVALID_DEVICE);
  auto library = std::make_unique<Library>(platform->library);
  if (!library->backend) return refuse(status, DEVICE_NOT_AVAILABLE);
  Context *context = new Context(std::move(library), platform->threads);
  context->devices.assign(devices, devices + count);
  return accept(status, context);
}

inline Status get_context_info(Context *context, Query query, size_t capacity, void *value, size_t *size) {
  if (query != CONTEXT_DEVICES) return INVALID_VALUE;
  return Answer{capacity, value, size}.bytes(context->devices.data(), context->devices.size() * sizeof(Device *));
}

inline bool holds(const Context *context, const Device *device) {
  for (const Device *held : context->devices)
    if (held == device) return true;
  return false;
}

inline Program *create_program_with_source(Context *, uint32_t, const char **, const size_t *, Status *status) {
  return refuse(status, COMPILER_NOT_AVAILABLE);
}

// Where a card takes its bitstream, an emulated board takes its own name.
inline Program *create_program_with_binary(Context *context, uint32_t count, Device *const *devices,
                                           const size_t *lengths, const char *const *binaries,
                                           Status *binary_status, Status *status) {
  if (count != 1 || !holds(context, devices[0])) return refuse(status, INVALID_DEVICE);
  const bool matches = std::string(binaries[0], lengths[0]) == devices[0]->name;
  if (binary_status) *binary_status = matches ? SUCCESS : INVALID_BINARY;
  if (!matches) return refuse(status, INVALID_BINARY);
  Program *program = new Program(context);
  program->device = devices[0];
  return accept(status, program);
}

inline Status build_program(Program *, uint32_t, Device *const *, const char *, void (*notify)(Program *, void *),
                            void *) {
  return notify ? INVALID_OPERATION : SUCCESS;
}

inline Status get_program_info(Program *program, Query query, size_t capacity, void *value, size_t *size) {
  const Answer answer{capacity, value, size};
  switch (query) {
    case PROGRAM_CONTEXT: return answer.scalar(program->context);
    case PROGRAM_DEVICES: return answer.scalar(program->device);
    default: return INVALID_VALUE;
  }
}

inline Status get_program_build_info(Program *, Device *, Query query, size_t capacity, void *value, size_t *size) {
  return query == PROGRAM_BUILD_LOG ? Answer{capacity, value, size}.text("") : INVALID_VALUE;
}

}  // namespace gradchain
