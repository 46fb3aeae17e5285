// Takes the place of the kernels' inline assembly. Like sm_80, it has no FP8 instructions.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#include "device/cuda/element.cuh"
#include "device/cuda/fragments.h"
#include "tests/device/cuda/stand_in/block.h"

namespace quantd::cuda {

inline float MaxOrNaN(float a, float b) {
  if (std::isnan(a) || std::isnan(b)) return scalar::AsFloats(0x7FFFFFFF);
  return a > b || (a == b && std::signbit(b)) ? a : b;
}

inline float HalfToFloat(uint16_t code) { return scalar::Decode(Float16{}, code); }

template <class Format>
uint32_t RoundPair(float low, float high) {
  const auto round = [](float x) {
    return std::isnan(x) ? 0x7FFF : scalar::Cast<false>(Format{}, x);
  };
  return round(high) << 16 | round(low);
}

template <class Format>
uint32_t PushIntegers(uint32_t word, int32_t high, int32_t low) {
  const auto byte = [](int32_t x) -> uint8_t {
    return Format::kSigned ? std::clamp(x, -128, 127) : std::clamp(x, 0, 255);
  };
  return word << 16 | byte(high) << 8 | byte(low);
}

inline uint4* SharedMemory() { return static_cast<uint4*>(cuda_stand_in::SharedMemory()); }

inline void StartCopy(uint4* to_shared, const uint4* from) {
  cuda_stand_in::StartCopy(to_shared, from, sizeof(uint4));
}

inline void StartCopy(uint32_t* to_shared, const uint32_t* from, bool inside) {
  cuda_stand_in::StartCopy(to_shared, inside ? from : nullptr, sizeof(uint32_t));
}

using cuda_stand_in::AwaitCopies;

inline Fragment LoadFragment(const uint4* row) {
  const auto rows = FromEachLane("ldmatrix", std::bit_cast<std::array<uint32_t, 4>>(__ldg(row)));
  const uint32_t lane = threadIdx.x % kWarpThreads;
  Fragment x = {};
  for (int quarter = 0; quarter < 4; ++quarter) {
    x.words[quarter] = rows[8 * quarter + lane / 4][lane % 4];
  }
  return x;
}

template <class Format>
void MultiplyAdd(const Fragment& a, const Operand& b, Sums& sums) {
  // A lane has four of the sixteen terms of two rows of a, and of one column of b.
  using Terms = std::array<float, 4>;
  struct Share {
    std::array<Terms, 2> rows;
    Terms column;
  };
  const auto terms = [](uint32_t first, uint32_t second) {
    const auto value = [](uint16_t code) { return scalar::Decode(Format{}, code); };
    return Terms{value(first), value(first >> 16), value(second), value(second >> 16)};
  };
  const auto shares = FromEachLane(
      "mma",
      Share{{terms(a.words[0], a.words[2]), terms(a.words[1], a.words[3])}, terms(b[0], b[1])});
  const uint32_t lane = threadIdx.x % kWarpThreads;
  const Share* rows = &shares[lane / 4 * 4];
  for (int i = 0; i < 4; ++i) {
    const Share* column = &shares[(lane % 4 * 2 + i % 2) * 4];
    double sum = sums[i];  // Hardware rounds otherwise, which exact sums cannot show.
    for (int holder = 0; holder < 4; ++holder) {
      for (int term = 0; term < 4; ++term) {
        sum += double{rows[holder].rows[i / 2][term]} * column[holder].column[term];
      }
    }
    sums[i] = static_cast<float>(sum);
  }
}

}  // namespace quantd::cuda
