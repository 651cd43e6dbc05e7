// Shows the OpenCL driver a Verilated chain as one board, whose every run is one clock cycle.
#include <backend.h>

#include <algorithm>
#include <iterator>
#include <list>

#include "Vchain.h"
#include "dram.h"
#include "wire.h"

// HOST_PORTS, STREAM_COUNT, the DRAM's figures, host_pins(), wire_pins() and dram_pins()
#include "chain_ports.h"

namespace gradchain {
namespace {

thread_local Session *next_session;

// Made before the model, whose registers and RAM it fills with random bits.
struct RandomContext : VerilatedContext {
  explicit RandomContext(uint64_t seed) {
    threads(1);
    randReset(2);
    randSeed(1 + seed);  // 0 would ask for a new seed each time
  }
};

class Model {
 public:
  explicit Model(Session &session)
      : session_(session), context_(session.seed), chain_(&context_), host_(host_pins(chain_)) {
    chain_.rst = 1;
    for (size_t p = 0; p < host_.size(); p++) (HOST_PORTS[p].is_input ? host_[p].valid : host_[p].ready) = 0;
    for (const auto &[source, sink] : wire_pins(chain_)) {
      source.ready = sink.valid = 0;
      wires_.emplace_back(source, sink, session.wires[wires_.size()], session.seed << 32 | wires_.size());
    }
    for (const DramPins &pins : dram_pins(chain_))
      drams_.emplace_back(pins, DRAM_LATENCY, session.seed << 32 | drams_.size());
    set_clock(0);
    set_clock(1);
    chain_.rst = 0;
  }

  gradchain_status step() {
    const uint64_t cycle = session_.cycle;
    for (size_t p = 0; p < host_.size(); p++) {
      if (!HOST_PORTS[p].is_input) {
        host_[p].ready = waiting_[p].empty();
      } else if ((host_[p].valid = !waiting_[p].empty())) {
        memcpy(host_[p].data, waiting_[p].data(), host_[p].bytes);
      }
    }
    for (Wire &wire : wires_) wire.drive(cycle);
    for (double &bytes : dram_allowance_) bytes = std::min(bytes, 0.0) + DRAM_BYTES_PER_CYCLE;
    // Whoever is served goes to the back of the queue for its board's bandwidth.
    std::list<Dram> served;
    for (auto next = drams_.begin(); next != drams_.end();) {
      const auto dram = next++;
      if (dram->step(cycle, dram_allowance_[dram->board()])) served.splice(served.end(), drams_, dram);
    }
    drams_.splice(drams_.end(), served);
    set_clock(0);

    for (size_t p = 0; p < host_.size(); p++)
      if (host_[p].moves()) waiting_[p] = HOST_PORTS[p].is_input ? Beat() : host_[p].get();
    for (Wire &wire : wires_) wire.sample(cycle);
    for (size_t s = 0; s < STREAM_COUNT; s++)
      if (bit(&chain_.moving, s)) session_.streams[s].last_moved = last_moved_ = cycle;
    set_clock(1);

    session_.cycle++;
    if (cycle - last_heard_ > session_.timeout_cycles) return GRADCHAIN_FAILED;
    return cycle - last_moved_ > session_.quiet_cycles ? GRADCHAIN_QUIET : GRADCHAIN_BUSY;
  }

  size_t move(uint32_t port, uint8_t *data) {
    Beat &beat = waiting_[port];
    if (beat.empty() != bool(HOST_PORTS[port].is_input)) return 0;
    if (beat.empty()) {
      beat.assign(data, data + host_[port].bytes);
    } else {
      memcpy(data, beat.data(), beat.size());
      beat.clear();
    }
    if (!HOST_PORTS_ARE_STATUS[port]) last_heard_ = session_.cycle;
    return 1;
  }

  // Python knows how the streams are joined, so it finds the words.
  const char *stop(const char *verdict) {
    for (size_t s = 0; s < STREAM_COUNT; s++) {
      session_.streams[s].holding = bit(&chain_.holding, s);
      session_.streams[s].full = bit(&chain_.full, s);
    }
    return verdict;
  }

 private:
  static bool bit(const void *signal, size_t index) { return ((const uint8_t *)signal)[index / 8] >> index % 8 & 1; }

  void set_clock(bool level) {
    chain_.clk = level;
    chain_.eval();
  }

  Session &session_;
  RandomContext context_;
  Vchain chain_;
  std::vector<Pins> host_;
  Beat waiting_[std::size(HOST_PORTS)];  // between each of those ports and the driver
  std::vector<Wire> wires_;
  std::list<Dram> drams_;
  double dram_allowance_[BOARD_COUNT] = {};  // bytes
  uint64_t last_moved_ = 0, last_heard_ = 0;
};

const char *const BOARD_NAMES[] = {"chain"};

const gradchain_backend_t BACKEND = {
    1,
    BOARD_NAMES,
    std::size(HOST_PORTS),
    HOST_PORTS,
    0,
    []() -> void * { return new Model(*next_session); },
    [](void *model) { delete (Model *)model; },
    [](void *model, uint32_t) { return ((Model *)model)->step(); },
    [](void *model, uint32_t port, void *data, size_t beats) {
      return beats ? ((Model *)model)->move(port, (uint8_t *)data) : 0;
    },
    [](void *model, uint32_t) { return ((Model *)model)->stop("time-out"); },
    [](void *model) { return ((Model *)model)->stop("deadlock"); },
    true,
};

}  // namespace
}  // namespace gradchain

const gradchain_backend_t *gradchain_backend() { return &gradchain::BACKEND; }

// The next model that this thread opens uses this session.
extern "C" __attribute__((visibility("default"))) void gradchain_prepare(gradchain::Session *session) {
  gradchain::next_session = session;
}
