#include "tests/bench/move_bytes.h"

#include <algorithm>
#include <cstdint>
#include <latch>

#include "base/math.h"
#include "hwy/cache_control.h"

namespace quantd::bench {
namespace {

using Line = uint64_t __attribute__((vector_size(64)));
constexpr int64_t kLine = sizeof(Line);
constexpr int64_t kPrefetchLines = 64;
constexpr int64_t kLinesPerStep = 8;

[[gnu::always_inline]] inline void Store(const Line& line, Line* to,
                                         [[maybe_unused]] bool bypass_cache) {
#ifdef __x86_64__
  if (bypass_cache) {
    const __m128i quarter = _mm_set_epi64x(line[1], line[0]);
    HWY_UNROLL(4)
    for (int i = 0; i < 4; ++i) _mm_stream_si128(reinterpret_cast<__m128i*>(to) + i, quarter);
    return;
  }
#endif
  *to = line;
}

#ifdef __x86_64__
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
void MoveLines(const Line* from, int64_t reads, Line* to, int64_t writes, bool bypass_cache) {
  // A few lines of each in turn, in the ratio of the two sizes.
  const int64_t steps = CeilDiv(std::max(reads, writes) + 1, kLinesPerStep);
  const int64_t reads_per_step = reads / steps;
  const int64_t writes_per_step = writes / steps;
  Line line = {};
  for (int64_t step = 0, reads_owed = 0, writes_owed = 0; step < steps; ++step) {
    reads_owed += reads % steps;
    writes_owed += writes % steps;
    const int64_t extra_read = reads_owed >= steps ? 1 : 0;
    const int64_t extra_write = writes_owed >= steps ? 1 : 0;
    reads_owed -= extra_read * steps;
    writes_owed -= extra_write * steps;
    for (int64_t i = 0; i < reads_per_step + extra_read; ++i) {
      __builtin_prefetch(from + kPrefetchLines);
      line ^= *from++;
    }
    for (int64_t i = 0; i < writes_per_step + extra_write; ++i) Store(line, to++, bypass_cache);
  }
  hwy::FlushStream();
}

}  // namespace

void MoveBytes(const Buffer& from, const Buffer& to, bool bypass_cache, WorkerPool& workers) {
  const int64_t parts = from.size() + to.size() < 256 * kKiB ? 1 : workers.size();
  const auto move_part = [&](int64_t part) {
    const int64_t reads = from.size() / kLine / parts;
    const int64_t writes = to.size() / kLine / parts;
    MoveLines(reinterpret_cast<const Line*>(from.data()) + part * reads, reads,
              reinterpret_cast<Line*>(to.data()) + part * writes, writes, bypass_cache);
  };
  std::latch finished(parts - 1);
  for (int64_t part = 1; part < parts; ++part) {
    workers.Schedule([&, part](int /*worker*/) {
      move_part(part);
      finished.count_down();
    });
  }
  move_part(0);
  finished.wait();
}

}  // namespace quantd::bench
