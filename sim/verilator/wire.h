// One direction of a cable, between two ports of the model.
#pragma once
#include <string.h>

#include <deque>
#include <random>
#include <vector>

#include "session.h"

namespace gradchain {

using Beat = std::vector<uint8_t>;

// An AXI4-Stream port. Verilator keeps a signal's low bits first, as the host does its lanes.
struct Pins {
  void *data;
  size_t bytes;
  uint8_t &valid, &ready;

  bool moves() const { return valid && ready; }
  Beat get() const { return Beat((uint8_t *)data, (uint8_t *)data + bytes); }
};

class Wire {
 public:
  Wire(Pins source, Pins sink, const WireSettings &settings, uint64_t seed)
      : source_(source), sink_(sink), settings_(settings), random_(seed) {}

  // Before the clock's edge.
  void drive(uint64_t cycle) {
    if (allowance_ < 1) allowance_ += settings_.words_per_cycle;
    source_.ready = allowance_ >= 1;
    sink_.valid = !under_way_.empty() && under_way_.front().due <= cycle;
    if (sink_.valid) memcpy(sink_.data, under_way_.front().word.data(), sink_.bytes);
  }

  // At the edge. The far end cannot make a wire wait: a word that it refuses is gone.
  void sample(uint64_t cycle) {
    if (sink_.valid) under_way_.pop_front();
    if (!source_.moves()) return;
    allowance_ -= 1;
    if (frame_.empty()) lost_ = happens(settings_.loss), to_damage_ = happens(settings_.damage);
    frame_.push_back(source_.get());
    Beat word = frame_.back();
    const bool is_trailer = word[0] & 1;
    if (to_damage_ && (is_trailer || happens(DAMAGE_PER_WORD))) {
      const size_t bit = random_() % (8 * word.size());
      word[bit / 8] ^= 1 << bit % 8;
      to_damage_ = false;
    }
    if (!lost_) carry(word, cycle);
    if (!is_trailer) return;
    if (happens(settings_.duplication))
      for (const Beat &again : frame_) carry(again, cycle);
    frame_.clear();
  }

 private:
  // A frame's length is not known until it ends, so its trailer takes the damage if no word has.
  static constexpr double DAMAGE_PER_WORD = 0.2;

  struct Travelling {
    uint64_t due;
    Beat word;
  };

  // The standard's distributions differ between libraries, but its engines do not.
  bool happens(double probability) { return (random_() >> 11) * 0x1p-53 < probability; }

  void carry(const Beat &word, uint64_t cycle) {
    if (cycle < settings_.cut_from || cycle >= settings_.cut_until)
      under_way_.push_back({cycle + settings_.latency, word});
  }

  Pins source_, sink_;
  const WireSettings settings_;
  std::mt19937_64 random_;
  double allowance_ = 0;  // words
  std::deque<Travelling> under_way_;
  std::vector<Beat> frame_;  // so far
  bool lost_ = false, to_damage_ = false;
};

}  // namespace gradchain
