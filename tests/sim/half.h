#pragma once

#include <bit>
#include <cstdint>

namespace sim {

// Both leave out what is too small or large for a normal half.
inline float FromHalf(uint64_t bits) {
  const auto rest = static_cast<uint32_t>(bits & 0x7FFF);
  return std::bit_cast<float>(static_cast<uint32_t>(bits & 0x8000) << 16 |
                              (rest == 0 ? 0 : (rest + (112 << 10)) << 13));
}

inline uint16_t ToHalf(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits >> 16 & 0x8000) |
                               (value == 0 ? 0 : ((bits & 0x7FFFFFFF) >> 13) - (112 << 10)));
}

}  // namespace sim
