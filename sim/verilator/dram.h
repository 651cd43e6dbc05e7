// One mover's DRAM, behind an AXI4 port. Like a real one, it keeps no order between reads and writes:
// a write lands when it is answered, and a read takes each word as it returns it.
#pragma once
#include "wire.h"

namespace gradchain {

struct AddressPins {
  uint64_t &address;
  uint8_t &length, &valid, &ready;
};

struct DramPins {
  size_t board, bytes;
  uint64_t &base;
  AddressPins write_address, read_address;
  Pins write_data, read_data;
  uint8_t &read_last, &read_response, &write_answered, &answer_taken, &write_response;
};

class Dram {
 public:
  Dram(const DramPins &pins, uint64_t latency, uint64_t seed)
      : pins_(pins), latency_(latency), word_(pins.read_data.bytes), memory_(pins.bytes) {
    std::mt19937_64 random(seed);
    for (uint8_t &byte : memory_) byte = random();
    pins_.base = random() >> 24 << 12;
    pins_.write_address.ready = pins_.read_address.ready = 1;
    pins_.write_data.ready = pins_.read_data.valid = pins_.write_answered = 0;
  }

  size_t board() const { return pins_.board; }

  // Before the clock's edge, when the mover's outputs have settled. Says whether it spent any allowance.
  bool step(uint64_t cycle, double &allowance) {
    const double before = allowance;
    if (pins_.read_address.valid) reading_.push_back(burst(pins_.read_address, cycle));
    if (pins_.write_address.valid) filling_.push_back(burst(pins_.write_address, cycle));
    give_word(cycle, allowance);
    take_word(cycle, allowance);
    answer_write(cycle);
    return allowance != before;
  }

 private:
  static constexpr uint8_t OKAY = 0, DECERR = 3;
  static constexpr uint64_t PAGE = 4096;

  struct Burst {
    uint64_t offset, bytes, due;
    uint8_t response;
    Beat data;
  };

  Burst burst(const AddressPins &pins, uint64_t cycle) const {
    const uint64_t offset = pins.address - pins_.base, bytes = (pins.length + 1) * word_;
    const bool inside = offset < memory_.size() && bytes <= memory_.size() - offset;
    return {offset, bytes, cycle + latency_, inside && pins.address % PAGE + bytes <= PAGE ? OKAY : DECERR, {}};
  }

  void give_word(uint64_t cycle, double &allowance) {
    if (!offering_ && !reading_.empty() && reading_.front().due <= cycle && allowance > 0) {
      Burst &read = reading_.front();
      if (read.response == OKAY) memcpy(pins_.read_data.data, &memory_[read.offset], word_);
      read.offset += word_, read.bytes -= word_, allowance -= word_;
      pins_.read_response = read.response;
      if ((pins_.read_last = read.bytes == 0)) reading_.pop_front();
      offering_ = true;
    }
    pins_.read_data.valid = offering_;
    if (pins_.read_data.moves()) offering_ = false;
  }

  void take_word(uint64_t cycle, double &allowance) {
    pins_.write_data.ready = !filling_.empty() && allowance > 0;
    if (!pins_.write_data.moves()) return;
    Burst &write = filling_.front();
    const Beat word = pins_.write_data.get();
    write.data.insert(write.data.end(), word.begin(), word.end());
    allowance -= word_;
    if (write.data.size() < write.bytes) return;
    write.due = cycle + latency_;
    landing_.push_back(std::move(write));
    filling_.pop_front();
  }

  void answer_write(uint64_t cycle) {
    if (!(pins_.write_answered = !landing_.empty() && landing_.front().due <= cycle)) return;
    const Burst &write = landing_.front();
    if ((pins_.write_response = write.response) == OKAY) memcpy(&memory_[write.offset], write.data.data(), write.bytes);
    if (pins_.answer_taken) landing_.pop_front();
  }

  DramPins pins_;
  const uint64_t latency_, word_;
  std::vector<uint8_t> memory_;
  std::deque<Burst> reading_, filling_, landing_;
  bool offering_ = false;
};

}  // namespace gradchain
