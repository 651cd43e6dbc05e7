// What the link kernels agree on: flits, credits, frames and status.
#pragma once

// Flits. A flit is some 32-bit lanes of packed beats and one more lane, its tag. The tag holds the number of
// beats and, between a mux and its demux, the channel above it.
const int COUNT_BITS = 7;
const int COUNTS = 1 << COUNT_BITS;
const int CREDIT_CHANNEL = 127;  // marks a flit of grants
const int TAGS = (CREDIT_CHANNEL + 1) * COUNTS;

// Values of `bits` bits lie side by side in a flit. These give value `index` its place within its lane, and
// take it from there.
static inline uint32_t placed(uint32_t value, int index, int bits) {
  return (value & (0xFFFFFFFFu >> (32 - bits))) << (index * bits % 32);
}

static inline uint32_t taken(uint32_t lane, int index, int bits) {
  return (lane >> (index * bits % 32)) & (0xFFFFFFFFu >> (32 - bits));
}

// Credits. A channel's region of the demux's buffer is granted back a quarter at a time, as a running count
// of the quarters that have been emptied. The count wraps after two whole regions.
const int GRANT_BITS = 4;
const int GRANT_LAP = 8;

static inline int quarters(int flits, int region) { return flits / (region / 4) % GRANT_LAP; }

// The mux stops when it is four quarters ahead, so sent - emptied <= region always holds.
static inline bool has_credit(int sent, int granted, int region) {
  return quarters(sent, region) != (granted ^ 4);
}

// Frames. A frame is up to FRAME payload words and then a trailer. Bit 0 of every word says which of the two
// it is, so frames need no side signal. A payload word's own bit 0 travels in the trailer, above its tag.
const int WORD = 16;  // lanes
const int FRAME = 24;
const int DATAGRAM = 23;  // words, the trailer among them, that fit in an Ethernet packet of 1,500 bytes

enum {
  TRAILER_RUN,    // 1, calling << 1, the wire's number / 256 << 2, the last NAK obeyed << 8, run << 16
  TRAILER_SPAN,   // the sequence number of the first word, and that after the last word << 16
  TRAILER_ACK,    // for the other direction: the next sequence number wanted, NAKs so far << 16;
                  // then the wire's number % 256 << 24
  TRAILER_TAGS,   // 16 bits for each payload word
  TRAILER_CRC = TRAILER_TAGS + FRAME / 2
};

static inline uint32_t parity(uint32_t bits) {
  for (int fold = 0; fold < 5; fold++) bits ^= bits >> (16 >> fold);
  return bits & 1;
}

// Sequence numbers count payload words, and wrap.
static inline bool is_after(uint16_t a, uint16_t b) { return (int16_t)(a - b) > 0; }

// What `receive` tells `send` at the same end of a link.
enum {
  NEWS_WIRE,       // the number of the wire that this end sends on
  NEWS_RUN,
  NEWS_CALLING,    // this end must repeat its call until the peer answers
  NEWS_OPEN,       // both ends are in the same run, so payload may move
  NEWS_REPLY,      // the peer is owed a trailer
  NEWS_EXPECTED,   // the acknowledgement for the peer
  NEWS_NAKS,
  NEWS_ACKED,      // the peer's acknowledgement
  NEWS_PEER_NAKS,
  NEWS_LANES
};

// Status, between the monitors and the host.
enum { COMMAND_RUN, COMMAND_PATIENCE, COMMAND_PAGE, COMMAND_LANES };
enum { FAULT_DAMAGED, FAULT_DISCARDED, FAULT_ALARM, FAULT_LANES };
enum {
  REPORT_WIRE, REPORT_ALARM, REPORT_DAMAGED, REPORT_DISCARDED, REPORT_NAKS, REPORT_TIMEOUTS,
  REPORT_RUN,      // the first since the reset
  REPORT_BLOCKED,  // a bit for each of the 32 channels in the page that the command named
  REPORT_LANES
};
enum { ALARM_NONE, ALARM_DEAD, ALARM_STRANGER };  // to the last, add the number of the wire that was heard
