#include "device/cpu/slab_policy.h"

#include "gtest/gtest.h"

namespace quantd::cpu {
namespace {

using namespace std::chrono_literals;
using enum SlabPolicy::Crew;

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

TEST(SlabPolicy, TheCallerComputesOnlyWhatIsSoonDone) {
  EXPECT_EQ(SlabPolicy(CastOf(1), 8).CrewFor(InOnePiece()), kCaller);
  EXPECT_EQ(SlabPolicy(CastOf(64), 8).CrewFor(OffASocket()), kCaller);
  EXPECT_EQ(SlabPolicy(CastOf(64), 8).CrewFor(InOnePiece()), kWorkers);

  for (const auto& [tokens, crew] : {std::pair(1, kCaller), {64, kBoth}, {1024, kWorkers}}) {
    const Launch launch = MakeLaunch(FlatQuant{.tokens = tokens, .rows = 64, .columns = 64});
    EXPECT_EQ(SlabPolicy(launch, 8).CrewFor({.num_units = tokens}), crew) << tokens;
  }
}

TEST(SlabPolicy, ASlowLaunchGoesToTheWorkersButOneHiccupDoesNot) {
  SlabPolicy policy(CastOf(64), 8);
  for (int slab = 0; slab < 10; ++slab) policy.NoteCallersTime(50us);
  policy.NoteCallersTime(2ms);
  EXPECT_EQ(policy.CrewFor(OffASocket()), kCaller);
  policy.NoteCallersTime(2ms);
  EXPECT_EQ(policy.CrewFor(OffASocket()), kWorkers);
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
