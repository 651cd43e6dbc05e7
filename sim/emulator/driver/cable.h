// A cable is one end of a link that leaves this process: a UDP socket, with a frame in each datagram.
#pragma once
#include <arpa/inet.h>
#include <stdint.h>
#include <sys/socket.h>

#include <algorithm>
#include <vector>

namespace gradchain {

// loading.py mirrors this. The socket stays its owner's.
struct CableSettings {
  const char *out_port, *in_port;
  int32_t socket;
  uint32_t peer_ip, peer_port;
  uint32_t frame_words;     // A frame has at most this many, with the trailer.
  uint32_t steps_per_tick;  // An idle sender takes these, so that it can time out.
};

class Cable {
 public:
  static constexpr size_t WORD_BYTES = 64;

  Cable(const CableSettings &settings, uint32_t out_port, uint32_t in_port)
      : out_port(out_port),
        in_port(in_port),
        socket(settings.socket),
        steps_per_tick(settings.steps_per_tick),
        frame_bytes_(settings.frame_words * WORD_BYTES),
        outgoing_(frame_bytes_ + WORDS_AT_ONCE * WORD_BYTES),
        datagram_(frame_bytes_ + 1) {
    peer_.sin_family = AF_INET;
    peer_.sin_addr.s_addr = htonl(settings.peer_ip);
    peer_.sin_port = htons(settings.peer_port);
  }

  // `take(to, words)` fetches at most so many words from the board. What the network refuses is lost.
  template <class Take>
  bool send(Take take) {
    char *const bytes = outgoing_.data();
    const size_t words = take(bytes + open_bytes_, WORDS_AT_ONCE), end = open_bytes_ + words * WORD_BYTES;
    size_t start = 0;
    for (size_t after = open_bytes_ + WORD_BYTES; after <= end; after += WORD_BYTES) {
      if (!is_trailer(bytes + after - WORD_BYTES) && after - start < frame_bytes_) continue;
      sendto(socket, bytes + start, after - start, MSG_DONTWAIT, reinterpret_cast<sockaddr *>(&peer_), sizeof peer_);
      start = after;
    }
    open_bytes_ = end - start;
    if (start) std::copy(bytes + start, bytes + end, bytes);
    return words;
  }

  // `give(from, words)` offers words to the board.
  template <class Give>
  bool deliver(Give give) {
    if (arrived_.empty()) return false;
    const size_t words = give(arrived_.data() + given_bytes_, (arrived_.size() - given_bytes_) / WORD_BYTES);
    given_bytes_ += words * WORD_BYTES;
    if (given_bytes_ == arrived_.size()) arrived_.clear(), given_bytes_ = 0;
    return words;
  }

  // Takes in some of what the socket holds. Like a UDP core, it drops what the board has no room for.
  void collect() {
    for (size_t count = 0; count < DATAGRAMS_AT_ONCE; count++) {
      sockaddr_in from{};
      socklen_t size = sizeof from;
      const ssize_t bytes =
          recvfrom(socket, datagram_.data(), datagram_.size(), MSG_DONTWAIT, reinterpret_cast<sockaddr *>(&from), &size);
      if (bytes < 0) return;
      if (from.sin_addr.s_addr != peer_.sin_addr.s_addr || from.sin_port != peer_.sin_port)
        foreign++;
      else if (!is_frame(bytes))
        malformed++;
      else if (arrived_.size() < MOST_WORDS_HELD * WORD_BYTES)
        arrived_.insert(arrived_.end(), datagram_.begin(), datagram_.begin() + bytes);
    }
  }

  const uint32_t out_port, in_port;
  const int socket;
  const uint32_t steps_per_tick;
  uint64_t foreign = 0, malformed = 0;
  bool tick_due = false;

 private:
  static constexpr size_t WORDS_AT_ONCE = 256, DATAGRAMS_AT_ONCE = 256, MOST_WORDS_HELD = 1 << 16;

  static bool is_trailer(const char *word) { return word[0] & 1; }

  bool is_frame(size_t bytes) const {
    if (bytes == 0 || bytes % WORD_BYTES) return false;  // the buffer cuts a longer one to an odd size
    for (size_t at = 0; at < bytes; at += WORD_BYTES)
      if (is_trailer(&datagram_[at]) != (at + WORD_BYTES == bytes)) return false;
    return true;
  }

  const size_t frame_bytes_;
  sockaddr_in peer_{};
  std::vector<char> outgoing_, datagram_, arrived_;
  size_t open_bytes_ = 0;   // These bytes of outgoing_ are a frame that still lacks its trailer.
  size_t given_bytes_ = 0;  // The board has taken these bytes of arrived_.
};

}  // namespace gradchain
