#include "device/cpu/slab_policy.h"

#include "gtest/gtest.h"

namespace quantd::cpu {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kSlabUnits = kMiB / (2 * kSpanElements);

Launch CastOf(int64_t slabs) {
  return MakeLaunch(Convert{DType::kBFloat16, DType::kInt8, slabs * kSlabUnits * kSpanElements});
}

Slab InOnePiece() { return {.num_units = kSlabUnits, .inputs = {Buffer::Allocate(kMiB).Share()}}; }

Slab OffASocket() {
  absl::Cord pieces = Buffer::Allocate(kMiB / 2).Share();
  pieces.Append(Buffer::Allocate(kMiB / 2).Share());
  return {.num_units = kSlabUnits, .inputs = {pieces}};
}

TEST(SlabPolicy, TheCallerComputesOnlyWhatThreadsWouldNotSpeedUp) {
  EXPECT_TRUE(SlabPolicy(CastOf(1), 8).RunsInline(InOnePiece()));
  EXPECT_TRUE(SlabPolicy(CastOf(64), 8).RunsInline(OffASocket()));
  EXPECT_FALSE(SlabPolicy(CastOf(64), 8).RunsInline(InOnePiece()));

  const Launch products = MakeLaunch(FlatQuant{.tokens = 128, .rows = 64, .columns = 64});
  EXPECT_FALSE(SlabPolicy(products, 8).RunsInline({.num_units = 128}));
  EXPECT_TRUE(SlabPolicy(products, 8).RunsInline({.num_units = 1}));
}

TEST(SlabPolicy, ALaunchThatTurnsOutSlowGoesToTheThreads) {
  SlabPolicy policy(CastOf(64), 8);
  policy.NoteInlineTime(50us);
  EXPECT_TRUE(policy.RunsInline(OffASocket()));
  policy.NoteInlineTime(10ms);
  EXPECT_FALSE(policy.RunsInline(OffASocket()));
}

TEST(SlabPolicy, AWindowOfSlabsHasAPartForEveryThread) {
  const Launch launch = MakeLaunch(FlatQuant{.tokens = 65536, .rows = 64, .columns = 64});
  for (const int threads : {2, 32, 128}) {
    const int64_t part_bytes = SlabPolicy(launch, threads).PartBytes({.num_units = 128});
    EXPECT_GE(8 * CeilDiv(128, launch.partition.UnitsWithin(part_bytes)), threads);
  }
}

TEST(SlabPolicy, OnlyLargeOutputsThatAreReadLateBypassTheCache) {
  EXPECT_TRUE(SlabPolicy(CastOf(64), 8).BypassesCache({.read_late = true}));
  EXPECT_FALSE(SlabPolicy(CastOf(64), 8).BypassesCache({.read_late = false}));
  EXPECT_FALSE(SlabPolicy(CastOf(4), 8).BypassesCache({.read_late = true}));
}

}  // namespace
}  // namespace quantd::cpu
