// What the CUDA device decides and prepares without a GPU.
#include <numeric>

#include "device/cuda/fragments.h"
#include "device/cuda/routing.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/device/cuda/on_gpu.h"

namespace quantd::cuda {
namespace {

TEST(Claim, DeclinesWithTheReason) {
  const auto refusal = [](const test::OpCall& call) {
    return Claim(test::PlanOf(call).launch).ToString();
  };
  EXPECT_EQ(refusal({"dtype_cast", {{"x", {{DType::kFloat16, {kGiB, 8}}}}}, {{"dtype", "int8"}}}),
            "OK");
  EXPECT_THAT(refusal({"dtype_cast", {{"x", {{DType::kInt16, {4}}}}}, {{"dtype", "int8"}}}),
              testing::ContainsRegex("^UNIMPLEMENTED.*not from int16"));
  EXPECT_THAT(refusal({"dynamic_quant", {{"x", {{DType::kFloat16, {1, kGiB}}}}}}),
              testing::ContainsRegex("^UNIMPLEMENTED.*at most 512"));
  const auto product = [](int64_t columns) {
    return test::OpCall{
        "quant_matmul",
        {{"x1", {{DType::kInt8, {1, 1 << 15}}}}, {"x2", {{DType::kInt8, {1 << 15, columns}}}}}};
  };
  EXPECT_EQ(refusal(product(1 << 15)), "OK");
  EXPECT_THAT(refusal(product((1 << 15) + 1)),
              testing::ContainsRegex("^UNIMPLEMENTED.*at most 1073741824"));
}

FlatQuant Flat(int64_t rows, int64_t columns) {
  FlatQuant flat = {.x = DType::kFloat16, .rows = rows, .columns = columns};
  flat.left.resize(rows * rows);
  flat.right.resize(columns * columns);
  std::iota(flat.left.begin(), flat.left.end(), 1);
  std::iota(flat.right.begin(), flat.right.end(), 1);
  return flat;
}

TEST(FlatTiling, FusesTheSizesOfCommonModels) {
  EXPECT_EQ(FusedTiling(Flat(64, 64)), (FlatTiling{4, 2}));
  EXPECT_EQ(FusedTiling(Flat(64, 128)), (FlatTiling{4, 4}));
  EXPECT_EQ(FusedTiling(Flat(86, 128)), (FlatTiling{6, 4}));
  EXPECT_EQ(FusedTiling(Flat(112, 128)), (FlatTiling{7, 4}));
  EXPECT_EQ(FusedTiling(Flat(200, 128)), std::nullopt);
  EXPECT_EQ(FusedTiling(Flat(64, 62)), std::nullopt);
}

TEST(FlatTiling, PadsTheRowsOfInt4Alone) {
  FlatQuant flat = Flat(64, 80);
  EXPECT_EQ(FusedTiling(flat), (FlatTiling{4, 4}));
  EXPECT_EQ(FusedTiling(Flat(32, 32)), (FlatTiling{4, 2}));
  EXPECT_EQ(FusedTiling(Flat(32, 24)), std::nullopt);
  flat.y = DType::kFloat4E2M1;
  EXPECT_EQ(FusedTiling(flat), std::nullopt);
}

// Reads a packed operand as the instruction does.
float ElementOf(const std::vector<Fragment>& packed, int steps, int row, int column) {
  const int tile = column / kStep * steps + row / kStep;
  const uint32_t word =
      packed.at(tile * 32 + row % 8 * 4 + column % 8 / 2).words[row % 16 / 8 + column % 16 / 8 * 2];
  return scalar::Decode(Float16{}, word >> (column % 2 * 16) & 0xFFFF);
}

TEST(Fragments, HoldTheMatricesPaddedWithZeros) {
  const FlatQuant flat = Flat(19, 38);
  const FlatTiling tiling = TilingOf(flat);
  const std::vector<Fragment> left = PackLeft(flat, tiling);
  const std::vector<Fragment> right = PackRight(flat, tiling);
  for (int i = 0; i < 32; ++i) {
    for (int j = 0; j < 32; ++j) {
      ASSERT_EQ(ElementOf(left, 2, i, j), i < 19 && j < 19 ? flat.left[i * 19 + j] : 0);
    }
  }
  // Lane l of a quad must end up with columns 8l to 8l + 7 of each strip.
  for (int column = 0; column < 64; ++column) {
    const int position = column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
    for (int depth = 0; depth < 64; ++depth) {
      ASSERT_EQ(ElementOf(right, 4, position, depth),
                depth < 38 && column < 38 ? flat.right[depth * 38 + column] : 0);
    }
  }
}

}  // namespace
}  // namespace quantd::cuda
