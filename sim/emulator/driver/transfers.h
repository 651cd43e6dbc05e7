// These entry points move data, by queues, buffers, mover kernels and events.
#pragma once
#include "platform.h"

namespace gradchain {

constexpr char MOVER_PREFIX[] = "move_";

inline Queue *create_queue(Context *context, Device *device, uint64_t properties, Status *status) {
  if (!holds(context, device)) return refuse(status, INVALID_DEVICE);
  if (properties) return refuse(status, INVALID_QUEUE_PROPERTIES);  // Queues run in order, unprofiled.
  Queue *queue = new Queue(context);
  queue->device = device;
  queue->jobs = context->chain.add_queue(device->board);
  return accept(status, queue);
}

inline Status get_queue_info(Queue *queue, Query query, size_t capacity, void *value, size_t *size) {
  const Answer answer{capacity, value, size};
  switch (query) {
    case QUEUE_CONTEXT: return answer.scalar(queue->context);
    case QUEUE_DEVICE: return answer.scalar(queue->device);
    default: return INVALID_VALUE;
  }
}

inline Buffer *create_buffer(Context *context, uint64_t flags, size_t size, void *contents, Status *status) {
  if (size == 0) return refuse(status, INVALID_BUFFER_SIZE);
  if (flags & MEM_USE_HOST_PTR) return refuse(status, INVALID_VALUE);
  char *bytes = new (std::nothrow) char[size];
  if (!bytes) return refuse(status, OUT_OF_HOST_MEMORY);
  if (flags & MEM_COPY_HOST_PTR) memcpy(bytes, contents, size);
  Buffer *buffer = new Buffer(context);
  buffer->bytes.reset(bytes);
  buffer->size = size;
  return accept(status, buffer);
}

inline Status get_mem_info(Buffer *buffer, Query query, size_t capacity, void *value, size_t *size) {
  const Answer answer{capacity, value, size};
  switch (query) {
    case MEM_TYPE: return answer.scalar(MEM_OBJECT_BUFFER);
    case MEM_SIZE: return answer.scalar(buffer->size);
    default: return INVALID_VALUE;
  }
}

inline Mover *create_kernel(Program *program, const char *name, Status *status) {
  for (const Port &port : program->device->platform->host_ports) {
    if (port.board != program->device->board || MOVER_PREFIX + port.name != name) continue;
    Mover *mover = new Mover(program->context);
    mover->port = &port;
    return accept(status, mover);
  }
  return refuse(status, INVALID_KERNEL_NAME);
}

inline Status set_kernel_arg(Mover *mover, uint32_t index, size_t size, const void *value) {
  if (index > 1) return INVALID_ARG_INDEX;
  if (!value || size != (index == 0 ? sizeof(Buffer *) : sizeof(uint32_t))) return INVALID_ARG_SIZE;
  if (index == 0) {
    const Buffer *buffer = *static_cast<Buffer *const *>(value);
    mover->bytes = buffer ? buffer->bytes : nullptr;
    mover->size = buffer ? buffer->size : 0;
  } else {
    mover->beats = *static_cast<const uint32_t *>(value);
  }
  return SUCCESS;
}

inline Status get_kernel_info(Mover *mover, Query query, size_t capacity, void *value, size_t *size) {
  const Answer answer{capacity, value, size};
  switch (query) {
    case KERNEL_FUNCTION_NAME: return answer.text(MOVER_PREFIX + mover->port->name);
    case KERNEL_NUM_ARGS: return answer.scalar(uint32_t{2});
    case KERNEL_CONTEXT: return answer.scalar(mover->context);
    default: return INVALID_VALUE;
  }
}

inline Status wait_for_events(uint32_t count, Event *const *events) {
  for (uint32_t e = 0; e < count; e++)
    if (events[e]->context->chain.wait(*events[e]->outcome) != Outcome::DONE) return OUT_OF_RESOURCES;
  return SUCCESS;
}

inline Status get_event_info(Event *event, Query query, size_t capacity, void *value, size_t *size) {
  if (query != EVENT_EXECUTION_STATUS) return INVALID_VALUE;
  const Outcome outcome = event->context->chain.poll(*event->outcome);
  const int32_t state = outcome == Outcome::PENDING ? EVENT_SUBMITTED
                        : outcome == Outcome::DONE  ? EVENT_COMPLETE
                                                    : OUT_OF_RESOURCES;
  return Answer{capacity, value, size}.scalar(state);
}

inline Status flush(Queue *) { return SUCCESS; }  // jobs start as they are enqueued

inline Status finish(Queue *queue) {
  const std::shared_ptr<Outcome> last = queue->last;
  queue->context->chain.wait(*last);
  return *queue->context->chain.failure() ? OUT_OF_RESOURCES : SUCCESS;
}

// Order comes from the queues alone: a list of events to wait for is refused.
inline Status enqueue(Queue *queue, Job job, bool blocking, uint32_t awaited_count, Event **event) {
  if (awaited_count) return INVALID_OPERATION;
  queue->last.reset(new Outcome{Outcome::PENDING});
  job.outcome = queue->last;
  queue->context->chain.submit(queue->device->board, *queue->jobs, std::move(job));
  if (Status status = blocking ? finish(queue) : SUCCESS) return status;
  if (event) {
    *event = new Event(queue->context);
    (*event)->outcome = queue->last;
  }
  return SUCCESS;
}

template <bool TO_HOST>
Status enqueue_copy(Queue *queue, Buffer *buffer, uint32_t blocking, size_t offset, size_t size, char *host,
                    uint32_t awaited_count, Event *const *, Event **event) {
  if (!host || offset > buffer->size || size > buffer->size - offset) return INVALID_VALUE;
  char *device = buffer->bytes.get() + offset;
  const Job job{nullptr, buffer->bytes, TO_HOST ? host : device, TO_HOST ? device : host, size, 0};
  return enqueue(queue, job, blocking, awaited_count, event);
}

inline Status enqueue_mover(Queue *queue, Mover *mover, uint32_t, const size_t *, const size_t *, const size_t *,
                            uint32_t awaited_count, Event *const *, Event **event) {
  if (mover->context != queue->context || mover->port->board != queue->device->board)
    return INVALID_PROGRAM_EXECUTABLE;
  if (!mover->bytes || mover->beats < 0 || size_t(mover->beats) * mover->port->beat_bytes > mover->size)
    return INVALID_KERNEL_ARGS;
  const Job job{nullptr, mover->bytes, mover->bytes.get(), nullptr, size_t(mover->beats), mover->port->index};
  return enqueue(queue, job, false, awaited_count, event);
}

}  // namespace gradchain
