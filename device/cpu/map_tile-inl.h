// The loop that reads a tile, applies some arithmetic and writes it.
#if defined(QUANTD_DEVICE_CPU_MAP_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTD_DEVICE_CPU_MAP_TILE_INL_H_
#undef QUANTD_DEVICE_CPU_MAP_TILE_INL_H_
#else
#define QUANTD_DEVICE_CPU_MAP_TILE_INL_H_
#endif

#include <algorithm>

#include "device/cpu/prefetch.h"
#include "device/cpu/steps-inl.h"
#include "device/cpu/tables-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantd::cpu::HWY_NAMESPACE {

// The entries for the step that starts at element `i`.
HWY_INLINE Step OperandsOf(const Tile& tile, const float* entries, size_t i) {
  i += tile.first;
  if (tile.shift == 0) return LoadFloats(entries + i);
  return {Splat(entries[i >> tile.shift]), Splat(entries[(i + kLanes) >> tile.shift]),
          Splat(entries[(i + 2 * kLanes) >> tile.shift]),
          Splat(entries[(i + 3 * kLanes) >> tile.shift])};
}

struct NoArithmetic {
  static HWY_INLINE Step Apply(Step x, const Tile& /*tile*/, size_t /*i*/) { return x; }
};

// A TileFn that writes `Arithmetic::Apply(x's step, tile, the step's first element)`.
template <class In, class Out, Rule kRule, class Arithmetic = NoArithmetic>
void MapTile(const Tile& given) {
  constexpr size_t kStepBytes = OffsetOf<In::kBits>(kStep);
  const Tile tile = given;  // No store to y can then change it.
  const auto count = static_cast<size_t>(tile.count);
  // As aggregates, since GCC compiles an implicit constructor for the baseline instruction set.
  const Reader<In> reader = {};
  const Writer<Out, kRule> writer = {};
  // Each step is computed a turn before it is written. From load to store is otherwise so long a
  // chain that the processor's queues fill with instructions that wait.
  Step next = Arithmetic::Apply(reader.Read(tile.x), tile, 0);
  for (size_t i = 0; i < count; i += kStep) {
    const Step values = next;
    const size_t ahead = std::min(i + kStep, count - kStep);
    const uint8_t* from = tile.x + OffsetOf<In::kBits>(ahead);
    next = Arithmetic::Apply(reader.Read(from), tile, ahead);
    HWY_UNROLL(8)
    for (size_t line = 0; line < kStepBytes; line += 64)
      Prefetch(tile.x + OffsetOf<In::kBits>(i) + line, tile.access.prefetch_bytes);
    writer.Write(values, {tile.y + OffsetOf<Out::kBits>(i), tile.access.bypass_cache});
  }
}

}  // namespace quantd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
