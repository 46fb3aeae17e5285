// The tiled kernels' shortcuts against the general kernels, which are the shared codec itself, on
// every float32. The conformance suite already covers every 16-bit input and every code to decode.
#include <bit>
#include <cstdint>

#include "gtest/gtest.h"
#include "tests/conformance/cases.h"
#include "tests/conformance/compare.h"
#include "tests/device/cuda/on_gpu.h"
#include "tests/device/cuda/probes.h"

namespace quantd::test {
namespace {

using enum DType;

constexpr int64_t kBatch = int64_t{1} << 28;
const Tensor kX = {{kFloat32, {kBatch}}};

uint64_t DifferentWords(const OpCall& tiled_call, const OpCall& general_call) {
  const OnGpu tiled(tiled_call);
  const OnGpu general(general_call, cuda::Kernels::kGeneral);
  return Counted<uint64_t>([&](uint64_t* different) {
    for (int64_t first = 0; first < int64_t{1} << 32; first += kBatch) {
      for (const OnGpu* run : {&tiled, &general}) {
        Require(FillCounting(run->slab().inputs[0], first, kBatch));
        run->Enqueue();
      }
      for (size_t i = 0; i < tiled.outputs().size(); ++i) {
        Require(CountDifferences(tiled.slab().outputs[i], general.slab().outputs[i],
                                 tiled.outputs()[i].num_bytes() / 4, different));
      }
    }
  });
}

void ExpectSameOnEveryInput(const OpCall& call) {
  EXPECT_EQ(DifferentWords(call, call), 0) << Describe(call);
}

OpCall Quantize(DType y, float scale) {
  return {"quantize",
          {{"x", kX}, {"scales", Repeat({kFloat32, {1}}, {scale})}},
          {{"dtype", NameOf(y)}}};
}

TEST(Exhaustive, NoticesAScaleThatIsOffByOneBit) {
  EXPECT_GT(DifferentWords(Quantize(kInt8, 1), Quantize(kInt8, 0x1.000002p0F)), 0);
}

TEST(Exhaustive, EncodingAndRounding) {
  for (const DType y : kQuantizeOutputs) ExpectSameOnEveryInput(Quantize(y, 1));
  for (const char* mode : {"floor", "ceil", "trunc"}) {
    ExpectSameOnEveryInput(With(Quantize(kInt32, 3), {}, {{"round_mode", mode}}));
  }
}

TEST(Exhaustive, Casting) {
  for (const DTypeInfo& y : kDTypes) {
    if (y.dtype == kFloat8E8M0 || y.dtype == kFloat32) continue;
    for (const bool saturate : {false, true}) {
      ExpectSameOnEveryInput(
          {"dtype_cast", {{"x", kX}}, {{"dtype", y.name}, {"saturate", saturate}}});
    }
  }
}

TEST(Exhaustive, MxScales) {
  for (const DType y : kMxOutputs) {
    ExpectSameOnEveryInput({"dynamic_mx_quant", {{"x", kX}}, {{"dtype", NameOf(y)}}});
  }
}

// The significands are the next test's part. This one is about overflow, underflow and signs.
TEST(Exhaustive, DivisionAtTheEndsOfItsRange) {
  for (const float scale :
       {0x1p-40F, 0x1.7p-40F, 0x1.FFFFFEp-41F, 0x1.FFFFFEp39F, 0x1p40F, -3.0F}) {
    ExpectSameOnEveryInput(Quantize(kFloat8E5M2, scale));
    ExpectSameOnEveryInput(
        With(Quantize(kHiFloat8, scale), {{"zero_points", Repeat({kFloat32, {1}}, {0x1p-23F})}}));
  }
  ExpectSameOnEveryInput({"dynamic_block_quant",
                          {{"x", {{kFloat32, {kBatch / 1024, 1024}}}}},
                          {{"dtype", "float8_e4m3fn"}}});
}

// A check on the argument in division_test.cc. 47 divides 2^23 - 1, so this takes in the hardest
// scale, whose bits are all ones.
TEST(Exhaustive, DivisionOfEverySignificandBySome) {
  constexpr uint32_t kStep = 47;
  constexpr uint32_t kCount = ((1U << 23) - 1) / kStep + 1;
  EXPECT_EQ(Counted<uint64_t>([&](uint64_t* wrong) {
              Require(CountWrongQuotients(std::bit_cast<uint32_t>(1.0F), kStep, kCount, wrong));
            }),
            0);
}

}  // namespace
}  // namespace quantd::test
