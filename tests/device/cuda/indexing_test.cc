// The 32-bit index arithmetic of the kernels, against the definitions in 64 bits.
#include "device/cuda/indexing.h"

#include <random>
#include <vector>

#include "device/launch.h"
#include "gtest/gtest.h"

namespace quantd::cuda {
namespace {

constexpr int64_t kHuge = int64_t{1} << 40;

TEST(Divisor, DividesAtEveryBoundary) {
  auto any = [random = std::mt19937(1)]() mutable -> uint32_t { return random(); };
  constexpr uint32_t kLargest = (1U << 31) - 1;
  for (int bits = 0; bits <= 30; ++bits) {
    const uint32_t power = 1U << bits;
    for (const uint32_t d : {power, power / 2 + 1, power - power / 3, 1 + any() % power}) {
      const uint32_t last = kLargest / d * d;
      for (const uint32_t n : {0U, d - 1, d, last - 1, last, kLargest, any() >> 1}) {
        ASSERT_EQ(n / Divisor(d), n / d) << n << " / " << d;
        ASSERT_EQ(n % Divisor(d), n % d) << n << " % " << d;
      }
    }
  }
}

TEST(ChannelMap, FollowsASlabAnywhereInItsTensor) {
  for (const int64_t inner : {int64_t{1}, int64_t{7}, int64_t{4096}, kHuge + 3}) {
    for (const int64_t channels : {1, 5, 1000}) {
      for (const int64_t first : {int64_t{0}, int64_t{64}, kHuge - 64, 7 * kHuge}) {
        const ChannelMap map(inner, channels, first);
        for (const uint32_t i : {0, 1, 20, 21, 66, 67, 5000, (1 << 30) - 1}) {
          ASSERT_EQ(map.ChannelOf(i), (first + i) / inner % channels) << inner << " " << first;
        }
      }
    }
  }
}

TEST(NzMap, FindsEachElementAndItsChannel) {
  constexpr NzShape kShape = {.experts = 3, .rows = 32, .columns = 192};
  const auto stored = [&](int64_t e, int64_t k, int64_t n, int64_t width) {
    return ((e * (kShape.columns / width) + n / width) * kShape.rows + k) * width + n % width;
  };
  constexpr int64_t kFirstStrip = 2;
  constexpr int64_t kFirst = kFirstStrip * kShape.rows * 64;
  const auto map = [&](NzAxis axis) { return NzMap(kShape, axis, kFirstStrip); };
  for (int64_t i = 0; i < kShape.experts * kShape.rows * kShape.columns; ++i) {
    const int64_t e = i / kShape.columns / kShape.rows;
    const int64_t k = i / kShape.columns % kShape.rows;
    const int64_t n = i % kShape.columns;
    const int64_t element = stored(e, k, n, 64) - kFirst;
    if (element < 0) continue;
    ASSERT_EQ(map(NzAxis::kNone).SourceOf(element), stored(e, k, n, 16) - kFirst);
    ASSERT_EQ(map(NzAxis::kNone).ChannelOf(element), 0);
    ASSERT_EQ(map(NzAxis::kExperts).ChannelOf(element), e);
    ASSERT_EQ(map(NzAxis::kRows).ChannelOf(element), k);
    ASSERT_EQ(map(NzAxis::kColumns).ChannelOf(element), n);
  }
}

TEST(ScaleMap, NumbersMxBlocksWithTheirSpareCodes) {
  for (const int64_t columns : {int64_t{2}, int64_t{32}, int64_t{96}, int64_t{130}, kHuge + 8}) {
    const BlockGrid grid = BlockGrid::Mx(1000, columns);
    const Slicing bytes =
        PartitionOf(BlockDequantize{.x = DType::kFloat8E4M3, .scales = {grid}}).inputs[0];
    for (const int64_t first : {int64_t{0}, int64_t{1}, 3 * grid.units_per_band() - 1}) {
      const ScaleMap map = ScaleMap::ForBlocks(grid, first);
      for (uint32_t i = 0; i < 500; ++i) {
        const int64_t element = bytes.OffsetOf(first) + i;
        ASSERT_EQ(map.ScaleOf(i), element / columns * 2 * grid.units_per_band() +
                                      element % columns / 32 - 2 * first);
      }
    }
  }
}

BlockGrid Grid(int64_t rows, int64_t columns, int64_t block_rows, int64_t block_columns) {
  return {9, rows, columns, block_rows, block_columns, CeilDiv(columns, block_columns)};
}

TEST(ScaleMap, FindsEverySeam) {
  std::vector maps = {ScaleMap::ForChannels(33, 2, 64),
                      ScaleMap::ForBlocks(BlockGrid::Mx(9, 34), 1)};
  for (int64_t columns = 33; columns < 80; ++columns) {
    maps.push_back(ScaleMap::ForBlocks(Grid(5, columns, 3, 33), 1));
  }
  int seamed = 0;
  for (const ScaleMap& map : maps) {
    if (map.grain != ScaleMap::Grain::kSeamed) continue;
    ++seamed;
    constexpr uint32_t kElements = 803;
    for (uint32_t i = 0; i < kElements; ++i) {
      const uint32_t chunk = i / kChunkElements;
      ASSERT_TRUE(map.IsSeam(chunk, kElements) ||
                  map.ScaleOf(i) == map.ScaleOf(chunk * kChunkElements));
    }
    EXPECT_FALSE(map.IsSeam(1, kElements));
    EXPECT_TRUE(map.IsSeam(kElements / kChunkElements, kElements));
  }
  EXPECT_EQ(seamed, 42);
}

TEST(Teams, HoldEachChunkOfTheirBlockOnce) {
  for (const BlockGrid& grid :
       {Grid(5, 8, 1, 8), Grid(7, 40, 3, 24), Grid(2, 5120, 1, 5120), Grid(130, 136, 128, 128),
        Grid(1, 32768, 1, 32768), Grid(kHuge + 1, 264, 2, 128)}) {
    ASSERT_TRUE(Teams::CanHold(grid));
    const Teams teams(grid);
    const uint32_t size = teams.size().value();
    ASSERT_TRUE(size <= Teams::kMaxSize && (std::has_single_bit(size) || size % kWarpThreads == 0));
    const Slicing bytes = PartitionOf(BlockQuantize{.scales = {grid}}).outputs[0];
    constexpr int64_t kBands = 4;
    for (const int64_t first : {int64_t{0}, 2 * grid.bands_per_batch() - 1}) {
      const BlockMap map(grid, first);
      std::vector<int> holders(bytes.SizeOf(first, kBands) / kChunkElements);
      for (uint32_t thread = 0; thread < kBands * grid.blocks_per_band * size; ++thread) {
        for (const uint32_t place : teams.PlacesOf(map, thread / size, thread % size)) {
          if (place == kNowhere) continue;
          ++holders.at(place);
          const int64_t element = bytes.OffsetOf(first) + place * kChunkElements;
          const int64_t row = element / grid.columns;
          const int64_t band =
              row / grid.rows * grid.bands_per_batch() + row % grid.rows / grid.block_rows;
          const int64_t block =
              (band - first) * grid.blocks_per_band + element % grid.columns / grid.block_columns;
          ASSERT_EQ(block, thread / size);
          ASSERT_EQ(block, map.BlockOf(place * kChunkElements));
        }
      }
      EXPECT_EQ(holders, std::vector(holders.size(), 1));
    }
  }
}

TEST(Teams, LeaveOtherBlocksToOtherKernels) {
  EXPECT_FALSE(Teams::CanHold(Grid(1, 32776, 1, 32776)));
  EXPECT_FALSE(Teams::CanHold(Grid(4, 100, 1, 8)));
  EXPECT_FALSE(Teams::CanHold(Grid(4, 96, 1, 12)));
}

TEST(RowTeams, HoldEachChunkThatTheirRowTouchesOnce) {
  for (const uint32_t columns : {1, 2, 7, 9, 12, 255, 4097, 32761, 32762, 32776, 262137, 262144}) {
    ASSERT_TRUE(RowTeams::CanHold(Grid(9, columns, 1, columns))) << columns;
    const RowTeams teams(columns);
    const uint32_t size = teams.size().value();
    ASSERT_TRUE(size <= Teams::kMaxSize && (std::has_single_bit(size) || size % kWarpThreads == 0));
    for (const uint32_t row : {0U, 1U, 2U, 3U, 4U, 5U, 6U, 7U, (1U << 30) / columns - 1}) {
      const uint32_t first = row * columns / kChunkElements;
      std::vector<int> holders(CeilDiv((row + 1) * columns, kChunkElements) - first);
      for (uint32_t turn = 0; turn < teams.rounds() * size; ++turn) {
        for (const uint32_t place :
             teams.PlacesOf({row * columns, columns}, turn % size, turn / size)) {
          if (place != kNowhere) ++holders.at(place - first);
        }
      }
      EXPECT_EQ(holders, std::vector(holders.size(), 1)) << "row " << row << " of " << columns;
    }
  }
  EXPECT_FALSE(RowTeams::CanHold(Grid(1, 262143, 1, 262143)));
  EXPECT_FALSE(RowTeams::CanHold(Grid(4, 100, 2, 100)));
  EXPECT_FALSE(RowTeams::CanHold(Grid(4, 100, 1, 50)));
}

TEST(Spread, DealsEachChunkOnceAndKeepsATileInOneColumn) {
  for (const uint32_t elements : {1, 8, 1025, 4096, 100003}) {
    for (const uint32_t period : {1, 8, 25, 512, 1000000}) {
      const Spread spread(elements, period);
      std::vector<int> holders(CeilDiv(elements, kChunkElements));
      // Threads come in whole blocks, and the spare ones must take nothing.
      for (uint32_t thread = 0; thread < spread.threads() + 200; ++thread) {
        const Places places = spread.PlacesOf(thread);
        for (const uint32_t place : places) {
          if (place == kNowhere) continue;
          ASSERT_LT(thread, spread.threads());
          ASSERT_EQ(place % period, places[0] % period);
          ++holders.at(place);
        }
      }
      EXPECT_EQ(holders, std::vector(holders.size(), 1)) << elements << " by " << period;
    }
  }
}

}  // namespace
}  // namespace quantd::cuda
