// Shapes that reach each branch of the tuned kernels, against the CPU. Each runs both as one slab
// in tight allocations, for compute-sanitizer, and through the device in slabs that start anywhere.
#include <memory>
#include <vector>

#include "device/cpu/cpu_device.h"
#include "gtest/gtest.h"
#include "tests/conformance/cases.h"
#include "tests/conformance/compare.h"
#include "tests/device/cuda/on_gpu.h"

namespace quantd::test {
namespace {

using enum DType;

class Tuned : public testing::Test {
 protected:
  Tensors ExpectBytesOfTheCpu(const OpCall& call) {
    const Tensors want = RunOp(*cpu_, call).value();
    const OnGpu whole(call);
    whole.Enqueue();
    EXPECT_EQ(MatchBytes(call, want, whole.Download()), absl::OkStatus());
    const Cutting cutting = {.slab_bytes = 1 + call.inputs.at("x").spec.num_bytes() / 7};
    EXPECT_EQ(MatchBytes(call, want, RunOp(*gpu_, call, cutting).value()), absl::OkStatus());
    return want;
  }

  // Normal values, with a stretch of zeros and one of any bits at all.
  Tensor Input(const Shape& shape) {
    const DType dtype = draw_.OneOf(kFloatInputs);
    const int64_t count = NumElements(shape);
    Tensor x = draw_.Normal({dtype, {count - count / 8 - 40}});
    x.bytes.Append(draw_.Bits({dtype, {40}}).bytes);
    x.bytes.Append(std::string(BytesOf(dtype, count / 8), 0));
    return {{dtype, shape}, x.bytes};
  }

  void ExpectRoundTripOfTheCpu(const OpCall& call, Attributes layout) {
    const Tensors quantized = ExpectBytesOfTheCpu(call);
    layout["dtype"] = NameOf(draw_.OneOf(kFloatInputs));
    const auto& scales =
        quantized.contains("scale") ? quantized.at("scale") : call.inputs.at("scales");
    OpCall back = {"dequantize", {{"x", quantized.at("y")}, {"scales", scales}}, layout};
    if (scales.spec.dtype != kFloat8E8M0 && draw_.Flip()) {
      back.inputs["zero_points"] =
          draw_.Multiples({draw_.OneOf({kInt8, kFloat16}), scales.spec.shape}, 5);
    }
    ExpectBytesOfTheCpu(back);
  }

  void ExpectRowsOfTheCpu(int64_t rows, int64_t columns) {
    for (const DType y : kDynamicOutputs) {
      if (columns % InfoOf(y).packing != 0) continue;
      OpCall call = {"dynamic_quant",
                     {{"x", Input({rows, columns})}},
                     {{"dtype", NameOf(y)}, {"scale_dtype", NameOf(draw_.OneOf(kFloatInputs))}}};
      if (draw_.Flip()) call.inputs["smooth_scales"] = draw_.Scales({kFloat32, {columns}});
      ExpectRoundTripOfTheCpu(call, {});
    }
  }

  Draw draw_{7};
  const std::unique_ptr<Device> cpu_ = MakeCpuDevice();
  const std::unique_ptr<Device> gpu_ = OpenFirstGpu().value();
};

TEST_F(Tuned, ScalesAlongEachAxis) {
  const Shape shapes[] = {{3, 67, 4096}, {5, 1031, 8}, {9, 131, 200}, {2, 3, 28672},
                          {72, 5, 1},    {33, 7, 86},  {11, 13, 4097}};
  for (const Shape& shape : shapes) {
    for (const int64_t axis : {0, 1, 2}) {
      for (const DType y : kQuantizeOutputs) {
        if (shape.back() % InfoOf(y).packing != 0) continue;
        const TensorSpec each = {kFloat32, {shape[axis]}};
        OpCall call = {
            "quantize",
            {{"x", Input(shape)}, {"scales", draw_.Scales(each)}},
            {{"dtype", NameOf(y)}, {"axis", axis - 3}, {"div_mode", y == kInt32 || draw_.Flip()}}};
        if (draw_.Flip()) call.inputs["zero_points"] = draw_.Multiples(each, 9, 0.5F);
        ExpectRoundTripOfTheCpu(call, {{"axis", axis}});
      }
    }
  }
}

TEST_F(Tuned, Nz) {
  const Shape logical = {3, 80, 320};
  for (const int64_t axis : {0, 1, 2}) {
    ExpectBytesOfTheCpu({"quantize",
                         {{"x", Input({3, 320 / 16, 80 / 16, 16, 16})},
                          {"scales", draw_.Scales({kFloat32, {logical[axis]}})}},
                         {{"dtype", "int4"}, {"axis", axis - 3}, {"format", "nz"}}});
  }
}

TEST_F(Tuned, Casts) {
  for (const DTypeInfo& y : kDTypes) {
    if (y.dtype == kFloat8E8M0) continue;
    ExpectBytesOfTheCpu({"dtype_cast",
                         {{"x", Input({100003 * y.packing})}},
                         {{"dtype", y.name}, {"saturate", draw_.Flip()}}});
  }
}

TEST_F(Tuned, RowsForEachSizeOfTeam) {
  for (const int64_t columns : {8, 16, 24, 72, 136, 512, 1024, 1032, 4096, 5120, 32768}) {
    ExpectRowsOfTheCpu(2 + 300000 / columns, columns);
  }
}

// Up to eight rows share a chunk, and nine rows start at each place in one.
TEST_F(Tuned, RowsThatAreRagged) {
  for (const int64_t columns : {1, 2, 3, 7, 9, 12, 30, 127, 1002, 1023, 4097, 32761, 32767}) {
    ExpectRowsOfTheCpu(9 + 2000 / columns, columns);
  }
}

TEST_F(Tuned, RowsThatAreLong) {
  for (const int64_t columns : {32776, 50257, 65536, 98306, 262144, 262146, 600000}) {
    ExpectRowsOfTheCpu(2 + 300000 / columns, columns);
  }
}

TEST_F(Tuned, RaggedBlocks) {
  constexpr int64_t kBlocks[][2] = {{1, 32},    {1, 128}, {128, 128}, {3, 24}, {64, 8},
                                    {200, 256}, {5, 7},   {2, 100},   {4, 325}};
  for (const auto& [rows, columns] : kBlocks) {
    const Attributes layout = {{"row_block_size", rows}, {"col_block_size", columns}};
    for (const DType y : kDynamicOutputs) {
      ExpectRoundTripOfTheCpu(With({"dynamic_block_quant", {{"x", Input({3, 301, 328})}}, layout},
                                   {}, {{"dtype", NameOf(y)}}),
                              layout);
    }
  }
}

TEST_F(Tuned, MxRows) {
  for (const int64_t columns : {32, 96, 104, 4096, 4128, 1002}) {
    for (const DType y : kMxOutputs) {
      ExpectRoundTripOfTheCpu({"dynamic_mx_quant",
                               {{"x", Input({1 + 200000 / columns, columns})}},
                               {{"dtype", NameOf(y)}}},
                              {});
    }
  }
}

TEST_F(Tuned, MxModes) {
  const Attributes modes[] = {{{"round_mode", "round"}},
                              {{"round_mode", "floor"}},
                              {{"round_mode", "floor"}, {"axis", int64_t{1}}},
                              {{"block_size", int64_t{64}}},
                              {{"row_block_size", int64_t{32}}}};
  for (const Attributes& mode : modes) {
    for (const int64_t columns : {96, 106})
      ExpectBytesOfTheCpu({"dynamic_mx_quant", {{"x", Input({3, 161, columns})}}, mode});
  }
}

TEST_F(Tuned, FlatQuantStopsAtAnInactiveTokenWithinAChunk) {
  const Tensors inputs = {{"x", draw_.Multiples({kFloat16, {6, 11, 6}}, 3)},
                          {"kronecker_p1", draw_.Permutation(kFloat16, 11)},
                          {"kronecker_p2", draw_.Permutation(kFloat16, 6)},
                          {"group_list", RepeatCodes({kInt64, {1}}, {3})}};
  for (const char* y : {"int4", "float4_e2m1"})
    ExpectBytesOfTheCpu({"flat_quant", inputs, {{"dtype", y}}});
}

// Small integers sum exactly in any order. There are enough tokens for a thread block to take
// several, and their period is prime, so that a token in the wrong place shows.
TEST_F(Tuned, FlatQuantOverManyTokens) {
  constexpr int64_t kSizes[][2] = {{64, 64}, {64, 128}, {86, 128}, {112, 128}, {3, 64},  {108, 128},
                                   {64, 80}, {33, 32},  {70, 72},  {97, 120},  {40, 70}, {19, 150}};
  int processors = 0;
  Require(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0));
  for (const auto& [m, n] : kSizes) {
    for (const DType from : kHalves) {
      const int64_t tokens = (n <= 64 ? 19 : 8) * processors + 1;
      const Tensor some = draw_.Multiples({from, {13, m, n}}, 3);
      Tensor x = {{from, {tokens, m, n}}};
      for (int64_t token = 0; token < tokens; token += 13) x.bytes.Append(some.bytes);
      x.bytes = x.bytes.Subcord(0, x.spec.num_bytes());
      const Tensors inputs = {{"x", x},
                              {"kronecker_p1", draw_.Multiples({from, {m, m}}, 1)},
                              {"kronecker_p2", draw_.Multiples({from, {n, n}}, 1)}};
      for (const char* y : {"int4", "float4_e2m1"})
        ExpectBytesOfTheCpu({"flat_quant", inputs, {{"dtype", y}}});
    }
  }
}

}  // namespace
}  // namespace quantd::test
