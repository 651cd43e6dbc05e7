// Runs the links of a whole chain under Verilator, between counted sources, checking sinks and faulty wires.
// Takes name=value settings, and prints what happened as JSON.
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "Vchain.h"

using Bytes = std::vector<uint8_t>;

static std::map<std::string, double> settings;
static std::mt19937_64 random_bits;
static long cycle;

static bool happens(double probability) { return random_bits() % 1000000 < probability * 1000000; }

struct Port {
  std::string name;
  int bits;
  void *data;
  uint8_t &valid, &ready;

  bool moves() const { return valid && ready; }
  Bytes get() const { return Bytes((uint8_t *)data, (uint8_t *)data + (bits + 7) / 8); }
  void put(const Bytes &beat) { memcpy(data, beat.data(), beat.size()); }
};

// A source or a sink. Its beats depend on the run, so a word of an old run shows as wrong.
struct End {
  Port port;
  std::string route;
  long count = 0, wrong = 0, first_cycle = 0, last_cycle = 0;

  Bytes beat(int run) const {
    Bytes bytes((port.bits + 7) / 8);
    std::minstd_rand values(std::hash<std::string>()(route + ":" + std::to_string(run << 24 | count)));
    for (uint8_t &byte : bytes) byte = values() >> 8;
    bytes.back() &= 0xFF >> (-port.bits & 7);
    return bytes;
  }
};

struct Wire {
  std::string name;
  Port tx, rx;
  Wire *plug;  // the wire whose receiver gets its words
  std::deque<std::pair<long, Bytes>> under_way;
  std::vector<Bytes> frame, overtaken;
  Bytes first_word;
  long words = 0, refused = 0, last_cycle = 0;
  bool lost = false, damaged = false, late = false;  // the open frame's fate

  void drive() {
    if (cycle > 0 && cycle == settings[name + ".repeats_first_word_at"]) carry(first_word, false);
    tx.ready = !happens(settings["wire_stalls"]);
    rx.valid = !under_way.empty() && under_way.front().first <= cycle;
    if (rx.valid) rx.put(under_way.front().second);
  }

  // The far end cannot make the wire wait: a word that it refuses is counted and gone.
  void sample(bool in_reset) {
    if (rx.valid && !in_reset) {
      refused += !rx.ready;
      under_way.pop_front();
    }
    if (!tx.moves()) return;
    const Bytes word = tx.get();
    const bool trailer = word[0] & 1;
    if (words == 0) first_word = word;
    words++, last_cycle = cycle;
    if (frame.empty()) decide_fate();
    frame.push_back(word);
    if (!lost && !late) carry(word, damaged && (trailer || happens(0.1)));
    if (!trailer) return;
    if (happens(settings["duplication"])) carry_all(frame);
    if (late || happens(0.3)) carry_all(overtaken), overtaken.clear();
    if (late) overtaken = frame;
    frame.clear();
  }

  void decide_fate() {
    lost = happens(settings["loss"]);
    damaged = happens(settings["damage"]);
    late = happens(settings["reordering"]);
  }

  void carry_all(const std::vector<Bytes> &words) {
    for (const Bytes &word : words) carry(word, false);
  }

  void carry(Bytes word, bool flip) {
    const bool down = settings[name + ".down"] <= cycle && cycle < settings[name + ".up"];
    if (down || happens(settings["word_loss"])) return;
    // Bit 0 tells trailers from payload, so it gets more than its share.
    const int bit = happens(0.2) ? 0 : random_bits() % (8 * word.size());
    if (flip) word[bit / 8] ^= 1 << bit % 8, damaged = false;
    plug->under_way.emplace_back(cycle + settings["latency"], word);
  }
};

int main(int argc, char **argv) {
  for (int i = 1; i < argc; i++) {
    const char *value = strchr(argv[i], '=');
    settings[std::string(argv[i], value - argv[i])] = atof(value + 1);
  }
  random_bits.seed(settings["seed"]);
  Verilated::randReset(2);
  Verilated::randSeed(1 + settings["seed"]);
  Vchain chain;
#define PORT(name, bits) Port{#name, bits, &chain.name##_tdata, chain.name##_tvalid, chain.name##_tready}
#include "ports.h"  // sources, sinks, wires, commands and reports

  for (Wire &wire : wires) {
    const auto plug = settings.find(wire.name + ".plugged_as");
    wire.plug = plug == settings.end() ? &wire : &wires.at(plug->second);
  }

  const long RESET_CYCLES = 4;
  std::string reported;
  int run = 1;
  long started = 0, commands_sent = 0;
  for (cycle = 0; cycle < settings["cycles"]; cycle++) {
    if (cycle > 0 && cycle == settings["reset_at"]) {
      run++, started = cycle, commands_sent = 0, reported.clear();
      for (End &source : sources) source.count = 0;
      for (End &sink : sinks) sink.count = 0;
      for (Wire &wire : wires) wire.frame.clear();
    }
    chain.rst = cycle < started + RESET_CYCLES;
    const bool asks_again = settings["ask_at"] > 0 && cycle >= settings["ask_at"];
    commands.valid = !chain.rst && commands_sent < 1 + asks_again;
    commands.put({uint8_t(run), 0, uint8_t(settings["patience"]), 0, uint8_t(settings["page"]), 0});
    reports.ready = !chain.rst;
    for (End &source : sources) {
      source.port.valid = !chain.rst && cycle >= settings[source.route + ".from"] &&
                          source.count < settings[source.route + ".beats"] &&
                          !happens(settings[source.route + ".gaps"]);
      if (source.port.valid) source.port.put(source.beat(run));
    }
    for (End &sink : sinks) {
      sink.port.ready = !chain.rst && cycle >= settings[sink.port.name + ".blocked_until"] &&
                        !happens(settings["sink_stalls"]);
    }
    for (Wire &wire : wires) {
      wire.drive();
      if (chain.rst) wire.tx.ready = false;
    }
    chain.clk = 0;
    chain.eval();

    commands_sent += commands.moves();
    if (reports.moves()) {
      reported += reported.empty() ? "[" : ", [";
      for (int lane = 0; lane < reports.bits / 32; lane++) {
        reported += (lane ? ", " : "") + std::to_string(((uint32_t *)reports.data)[lane]);
      }
      reported += "]";
    }
    for (End &source : sources) source.count += source.port.moves();
    for (End &sink : sinks) {
      if (!sink.port.moves()) continue;
      sink.wrong += sink.port.get() != sink.beat(run);
      if (sink.count == 0) sink.first_cycle = cycle;
      sink.count++, sink.last_cycle = cycle;
    }
    for (Wire &wire : wires) wire.sample(chain.rst);
    chain.clk = 1;
    chain.eval();
  }

  printf("{\"reports\": [%s]", reported.c_str());
  for (const End &sink : sinks) {
    printf(", \"%s\": {\"beats\": %ld, \"wrong\": %ld, \"first_cycle\": %ld, \"last_cycle\": %ld}",
           sink.port.name.c_str(), sink.count, sink.wrong, sink.first_cycle, sink.last_cycle);
  }
  for (const Wire &wire : wires) {
    printf(", \"%s\": {\"words\": %ld, \"refused\": %ld, \"last_cycle\": %ld}", wire.name.c_str(),
           wire.words, wire.refused, wire.last_cycle);
  }
  printf("}\n");
}
