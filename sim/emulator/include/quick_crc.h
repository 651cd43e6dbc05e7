// Computes the links' CRC-32, by the processor's carry-less multiply where it has one.
#pragma once
#include <vectors.h>

namespace gradchain {

constexpr uint32_t times_x(uint32_t remainder) { return remainder >> 1 ^ (remainder & 1) * 0xEDB88320u; }

#ifdef __PCLMUL__
// Returns x^power modulo the polynomial, with its bits reversed as the data's are.
constexpr long long power_of_x(int power) {
  uint32_t remainder = 0x80000000u;
  while (power--) remainder = times_x(remainder);
  return (long long)remainder << 1;
}

template <int LANES, int... BLOCK>
GRADCHAIN_INLINE uint32_t folded(uint32_t crc, const uint32_t *word, Indices<BLOCK...>) {
  using Block = Vector<long long, 2>;
  // Each half of each 16 bytes is multiplied by the power that takes it to the word's end.
  constexpr Block POWERS[] = {{power_of_x(32 * LANES - 128 * BLOCK - 32), power_of_x(32 * LANES - 128 * BLOCK - 96)}...};
  Block sum = {};
  for (int b = 0; b < LANES / 4; b++) {
    Block block;
    __builtin_memcpy(&block, word + 4 * b, sizeof block);
    if (b == 0) block ^= Block{crc};
    sum ^= __builtin_ia32_pclmulqdq128(block, POWERS[b], 0x00) ^ __builtin_ia32_pclmulqdq128(block, POWERS[b], 0x11);
  }
  // That leaves 96 bits. Fold them to 64, and divide by Barrett's method.
  const auto low_times = [](Block block, long long factor) {
    return __builtin_ia32_pclmulqdq128(block & Block{0xFFFFFFFF}, Block{factor}, 0x00);
  };
  constexpr long long BY_64 = power_of_x(64), QUOTIENT = 0x1F7011641, POLYNOMIAL = 0x1DB710641;
  const Vector<uint32_t, 4> parts = (Vector<uint32_t, 4>)sum;
  sum = low_times(sum, BY_64) ^ (Block)shuffled<1, 2, 3, 4>(parts, Vector<uint32_t, 4>{});
  return ((Vector<uint32_t, 4>)(sum ^ low_times(low_times(sum, QUOTIENT), POLYNOMIAL)))[1];
}

template <int LANES>
GRADCHAIN_INLINE uint32_t crc32(uint32_t crc, const uint32_t *word) {
  static_assert(LANES % 4 == 0);
  return folded<LANES>(crc, word, UP_TO<LANES / 4>);
}
#else
struct CrcTable {
  uint32_t of[4][256];  // Each entry is for a byte, followed by 0 to 3 zero bytes.

  constexpr CrcTable() : of() {
    for (uint32_t byte = 0; byte < 256; byte++) {
      uint32_t remainder = byte;
      for (int bit = 0; bit < 32; bit++) of[bit / 8][byte] = remainder = times_x(remainder);
    }
  }
};

template <int LANES>
GRADCHAIN_INLINE uint32_t crc32(uint32_t crc, const uint32_t *word) {
  static constexpr CrcTable TABLE;
  for (int l = 0; l < LANES; l++) {
    crc ^= word[l];
    crc = TABLE.of[3][crc & 255] ^ TABLE.of[2][crc >> 8 & 255] ^ TABLE.of[1][crc >> 16 & 255] ^ TABLE.of[0][crc >> 24];
  }
  return crc;
}
#endif

}  // namespace gradchain
