// What each chip runs, what it leaves to others, and that the self-test agrees.
#include <cmath>
#include <set>

#include "device/ascend/ascend_device.h"
#include "device/ascend/chip.h"
#include "device/ascend/recipes/rectangles.h"
#include "gmock/gmock.h"
#include "runtime/self_test/self_test.h"
#include "tests/device/ascend/fixture.h"
#include "tests/reference/call.h"
#include "tests/reference/tensors.h"

namespace quantd::test {
namespace {

using enum DType;
using testing::HasSubstr;
using Chips = std::set<std::string>;

using Claims = AscendTest;
using SelfTest = AscendTest;

struct Case {
  const char* why;
  OpCall call;
  Chips chips;  // Those that run it.
};

Tensor Floats(const std::vector<float>& values) {
  return Repeat({kFloat32, {std::ssize(values)}}, values);
}

OpCall Nz(int64_t rows, float scale) {
  const Tensor x = reference::ToNz(Draw(1).Normal({kFloat32, {2, rows, 128}}, 3), 16);
  return {"quantize",
          {{"x", x}, {"scales", Floats({scale})}},
          {{"dtype", "int4x8"}, {"div_mode", false}, {"format", "nz"}}};
}

OpCall Undo(const OpCall& call, DType y, const Attributes& layout = {}) {
  const Tensors outputs = reference::Run(With(call, {}, layout));
  return With({"dequantize", {{"x", outputs.at("y")}, {"scales", outputs.at("scale")}}, layout}, {},
              {{"dtype", NameOf(y)}});
}

std::vector<Case> Cases() {
  const Chips none;
  const Chips only_950 = {k950};
  const Chips a2_a3 = {kA2, kA3};
  const Chips from_a2 = {kA2, kA3, k950};
  const Chips from_310p = {k310P, kA2, kA3, k950};
  const Chips all = {k910, k310P, kA2, kA3, k950};
  const TensorSpec half = {kFloat16, {3, 6, 160}};
  const TensorSpec brain = {kBFloat16, half.shape};
  const TensorSpec single = {kFloat32, half.shape};
  const TensorSpec bytes = {kInt8, half.shape};
  const Tensor whole_numbers = Repeat({kFloat32, {160}}, {-3, 0, 5});
  const Tensor fractions = Repeat({kFloat32, {160}}, {0.25});
  const Tensor tenths = Repeat({kFloat32, {160}}, {0.1});
  const OpCall rows = Unary("dynamic_quant", half, kInt8);
  const OpCall blocks = Unary("dynamic_block_quant", half, kInt8);
  const OpCall mx = Unary("dynamic_mx_quant", brain, kFloat4E2M1);
  const OpCall mx_fp8 = Unary("dynamic_mx_quant", single, kFloat8E4M3);
  const OpCall flat = FlatQuant({kBFloat16, {5, 16, 32}}, kInt4);
  const OpCall flat_mx = With(flat, {}, {{"dtype", "float4_e2m1"}});
  const Tensors no_p2 = {{"kronecker_p2", {{kBFloat16, {0, 0}}}}};
  const auto cast = [&](DType from, DType to) { return Unary("dtype_cast", {from, {1000}}, to); };
  const auto mx_with = [&](const Attributes& attributes) { return With(mx, {}, attributes); };
  const Attributes down = {{"axis", int64_t{-2}}};
  const Attributes by_rows = {{"col_block_size", int64_t{160}}};
  const Attributes by_columns = {{"row_block_size", int64_t{6}}, {"col_block_size", int64_t{1}}};
  const OpCall ranges =
      With(Unary("dynamic_asymmetric_quant", brain, kInt8), {}, {{"zero_point_dtype", "float32"}});
  const OpCall row_ranges = With(ranges, {}, by_rows);
  const OpCall capped = With(blocks, {}, {{"scale_ceiling", 0.19}});
  const OpCall fitted = With(mx_fp8, {}, {{"dst_type_max", 448.0}});
  const Tensor tall = Draw(11).Normal({kBFloat16, {2, 150, 6}});
  const Attributes unchecked = {{"check_finite", false}};
  return {
      {"dividing", Divide(half, kUint8), from_310p},
      {"dividing along any axis", Divide(half, kInt32, -3), from_310p},
      {"dividing bfloat16", Divide(brain, kInt8), from_a2},
      {"dividing to 8-bit floats", Divide(single, kHiFloat8), only_950},
      {"dividing to int4", Divide(half, kInt4), none},
      {"dividing and flooring", With(Divide(half, kInt8), {}, {{"round_mode", "floor"}}), none},
      {"whole zero points", With(Divide(half, kInt8), {{"zero_points", whole_numbers}}), from_310p},
      {"other zero points", With(Divide(half, kInt8), {{"zero_points", fractions}}), only_950},
      {"scales that x's dtype holds", With(Divide(half, kInt8), {{"scales", fractions}}),
       from_310p},
      {"scales that it does not", With(Divide(half, kInt8), {{"scales", tenths}}), none},
      {"an infinite scale", With(Divide(half, kInt8), {{"scales", Floats({INFINITY})}}, unchecked),
       none},

      {"multiplying", With(Multiply(half, kInt8), {{"zero_points", fractions}}), from_310p},
      {"multiplying by squares",
       With(Multiply(single, kInt8), {}, {{"sqrt_mode", true}, {"round_mode", "ceil"}}), from_310p},
      {"multiplying along rows", Multiply(half, kInt8, -2), from_a2},
      {"multiplying to int4", Multiply(brain, kInt4x8, -3), from_a2},
      {"multiplying to 8-bit floats", Multiply(brain, kFloat8E5M2), only_950},
      {"multiplying to uint8", Multiply(half, kUint8), none},
      {"NZ", Nz(256, 1), a2_a3},
      {"NZ with a scale, which the kernel ignores", Nz(256, 2), none},
      {"NZ with few rows", Nz(16, 1), none},

      {"dequantizing", With(Dequantize(bytes, kFloat16), {{"zero_points", tenths}}), from_310p},
      {"dequantizing int4", Dequantize({kInt4, half.shape}, kBFloat16), from_a2},
      {"dequantizing to float32", Dequantize(bytes, kFloat32), none},
      {"dequantizing past float16", With(Dequantize(bytes, kFloat16), {{"scales", Floats({1000})}}),
       from_a2},
      {"dequantizing the rows of a square", Dequantize({kInt8, {40, 40}}, kFloat16, -2), only_950},
      {"dequantizing rows", Undo(rows, kFloat16), only_950},
      {"dequantizing blocks", Undo(blocks, kBFloat16, {{"col_block_size", 32}}), only_950},
      {"dequantizing ragged blocks", Undo(blocks, kBFloat16, {{"col_block_size", 128}}), none},
      {"dequantizing MXFP4", Undo(mx, kFloat16), only_950},
      {"dequantizing MXFP8", Undo(mx_fp8, kFloat32), only_950},
      {"dequantizing MXFP8, which may hold NaN, to 16 bits", Undo(mx_fp8, kBFloat16), none},

      {"widening", cast(kInt8, kFloat16), all},
      {"narrowing a float", cast(kFloat32, kFloat16), from_a2},
      {"casting to 4 bits", cast(kFloat32, kFloat4E2M1), only_950},
      {"wrapping", cast(kFloat32, kInt8), only_950},
      {"wrapping at 64 bits", cast(kFloat32, kUint8), none},
      {"rounding twice", cast(kInt32, kBFloat16), none},
      {"saturating", With(cast(kFloat32, kFloat16), {}, {{"saturate", true}}), none},
      {"casting a gradient",
       {"dtype_cast_backward", {{"grad", tenths}}, {{"dtype", "bfloat16"}}},
       from_a2},
      {"packing scales", PackScales(1), from_310p},
      {"packing a NaN", With(PackScales(0), {{"offset", Floats({NAN})}}, unchecked), none},

      {"rows", rows, all},
      {"rows of any width", Unary("dynamic_quant", {kFloat16, {9, 40}}, kInt8), from_a2},
      {"smoothed rows", With(rows, {{"smooth_scales", whole_numbers}}), from_a2},
      {"rows to int4", Unary("dynamic_quant", brain, kInt4x8), from_a2},
      {"rows to a narrowed hifloat8",
       With(rows, {}, {{"dtype", "hifloat8"}, {"dst_type_max", 15.0}}), only_950},
      {"rows to a narrowed int8", With(rows, {}, {{"dst_type_max", 100.0}}), none},
      {"rows of float32", Unary("dynamic_quant", single, kInt8), none},
      {"a floor below every scale", With(rows, {}, {{"scale_floor", 1e-9}}), all},
      {"a floor that acts", With(rows, {}, {{"scale_floor", 0.5}}), none},
      {"16-bit scales", With(rows, {}, {{"scale_dtype", "bfloat16"}}), none},
      {"rows in groups",
       With(rows, {{"group_index", Repeat({kInt32, {4}}, {0, 5, 5, 18})},
                   {"smooth_scales", Draw(12).Scales({kFloat16, {4, 160}})}}),
       from_a2},
      {"columns", With(blocks, {}, by_columns), only_950},
      {"ranges of rows", row_ranges, from_a2},
      {"ranges of columns", With(With(ranges, {}, by_columns), {}, {{"dtype", "int4"}}), only_950},
      {"ranges of blocks", ranges, none},
      {"ranges in 8-bit floats", With(row_ranges, {}, {{"dtype", "float8_e4m3fn"}}), none},
      {"whole zero points of ranges", With(row_ranges, {}, {{"zero_point_dtype", "int8"}}), none},
      {"a range of zeros", With(row_ranges, {{"x", Repeat(brain, {0})}}), none},
      {"a narrow range far from zero", With(row_ranges, {{"x", Repeat(brain, {100, 101})}}), none},
      {"blocks", blocks, from_a2},
      {"a ceiling that acts", capped, from_a2},
      {"a ceiling over an infinity", With(capped, {{"x", Repeat(half, {1, INFINITY})}}), none},
      {"square blocks",
       With(Unary("dynamic_block_quant", {kFloat32, {3, 130, 136}}, kFloat8E4M3), {},
            {{"row_block_size", 128}}),
       only_950},
      {"blocks taller than the matrix", With(blocks, {}, {{"row_block_size", 100}}), only_950},
      {"odd blocks", With(blocks, {}, {{"col_block_size", 100}}), none},
      {"MX", mx, only_950},
      {"MX with a limit of 7", With(mx, {}, {{"dst_type_max", 7.0}}), only_950},
      {"MX with a limit whose reciprocal rounds", With(mx, {}, {{"dst_type_max", 9.0}}), none},
      {"MX with a short tail", Unary("dynamic_mx_quant", {kFloat32, {9, 72}}, kFloat8E5M2), none},
      {"MX in longer blocks", mx_with({{"block_size", int64_t{96}}}), only_950},
      {"MX of float32 in longer blocks", With(mx_fp8, {}, {{"block_size", int64_t{64}}}), none},
      {"MX down the columns", With(mx, {{"x", tall}}, down), only_950},
      {"MX down short columns of float32", With(mx_fp8, {}, down), none},
      {"MX in tiles", mx_with({{"row_block_size", int64_t{32}}}), none},
      {"MX with ties away from zero", mx_with({{"round_mode", "round"}}), only_950},
      {"MX rounding down", mx_with({{"round_mode", "floor"}}), only_950},
      {"MX rounding down a value that underflows",
       With(mx, {{"x", Repeat(brain, {1000, -0x1p-125F})}}, {{"round_mode", "floor"}}), none},
      {"MXFP8 that fits its range", fitted, only_950},
      {"MXFP8 around the end of its range",
       With(fitted,
            {{"x", Draw(13).RowsAround(
                       Floats({std::nextafter(7.0F, 0.0F), 7, std::nextafter(7.0F, 8.0F)}), 32)}}),
       only_950},
      {"MXFP8 with a least amax", With(fitted, {}, {{"max_low_bound", 30.0}}), only_950},
      {"MXFP4 with a least amax", mx_with({{"max_low_bound", 30.0}}), none},
      {"dequantizing MX down the columns", Undo(mx, kFloat32, down), none},

      {"FlatQuant", With(flat, {}, {{"clip_ratio", 0.75}}), from_a2},
      {"FlatQuant of some tokens", With(flat, {{"group_list", Repeat({kInt64, {1}}, {3})}}),
       from_a2},
      {"FlatQuant to MXFP4", With(flat_mx, {}, {{"dst_type_max", 6.0}}), only_950},
      {"FlatQuant without P2", With(flat_mx, no_p2), only_950},
      {"FlatQuant without P2 or whole tiles",
       With(FlatQuant({kBFloat16, {5, 7, 16}}, kFloat4E2M1), no_p2), none},
  };
}

TEST_F(Claims, EachChipRunsWhatItCanAndDeclinesTheRest) {
  const std::vector<Case> cases = Cases();
  for (const char* chip : {k910, k310P, kA2, kA3, k950}) {
    std::unique_ptr<Device> device = OpenOne(chip);
    for (const auto& [why, call, chips] : cases) {
      // The smaller slabs start and end within rows.
      for (const int64_t slab_bytes : {0, 300, 2000}) {
        const absl::Status status = Check(*device, call, {.slab_bytes = slab_bytes});
        EXPECT_TRUE(chips.contains(chip) ? status.ok() : absl::IsFailedPrecondition(status))
            << why << " on " << chip << ": " << status;
      }
    }
    device.reset();
    ExpectCleanEnd();
  }
}

// Huawei's kernels go wrong at both ends of the range, and only a scale shows it.
TEST_F(Claims, EachMagnitudeIsRightOrDeclined) {
  const TensorSpec x = {kBFloat16, {1, 8, 32}};
  for (const char* chip : {kA2, k950}) {
    const std::unique_ptr<Device> device = OpenOne(chip);
    Calls calls = {FlatQuant(x, kInt4), Unary("dynamic_quant", x, kInt8),
                   Unary("dynamic_block_quant", {kBFloat16, {1, 256}}, kInt8)};
    if (chip == k950) {
      calls.push_back(FlatQuant(x, kFloat4E2M1));
      calls.push_back(Unary("dynamic_mx_quant", x, kFloat8E5M2));
    }
    std::vector<float> peaks = {0, INFINITY, NAN};
    for (int exponent = -133; exponent <= 127; ++exponent)
      peaks.push_back(std::ldexp(1.7F, exponent));
    Draw draw(7);
    for (const float peak : peaks) {
      const Tensor values = draw.RowsAround(Repeat({kBFloat16, {1}}, {peak}), 256);
      const bool ordinary = peak == 0 || (peak > 0.01F && peak < 60000);
      for (const OpCall& call : calls) {
        const absl::Status status =
            Check(*device, With(call, {{"x", Resize(values, call.inputs.at("x").spec.shape)}}));
        EXPECT_TRUE(status.ok() || (!ordinary && absl::IsFailedPrecondition(status)))
            << "around " << peak << " on " << chip << ": " << status;
      }
    }
  }
}

TEST_F(Claims, EachMxScaleIsRightOrDeclined) {
  const std::unique_ptr<Device> device = OpenOne(k950);
  for (reference::Code code = 0; code < 256; ++code) {
    for (const DType y : kFloatInputs) {
      const absl::Status status =
          Check(*device, {"dequantize",
                          {{"x", Resize(EveryCode(kFloat4E2M1), {64})},
                           {"scales", RepeatCodes({kFloat8E8M0, {1, 2}}, {code})}},
                          {{"dtype", NameOf(y)}}});
      const bool ordinary = code > 100 && code < 140;
      EXPECT_TRUE(status.ok() || (!ordinary && absl::IsFailedPrecondition(status))) << status;
    }
  }
}

TEST_F(Claims, FlatQuantSplitsMoreTokensThanTheKernelTakes) {
  const std::unique_ptr<Device> device = OpenOne(kA2);
  const TensorSpec x = {kFloat16, {262144 + 5, 1, 2}};
  const OpCall call = With(FlatQuant({kFloat16, {1, 1, 2}}, kInt4), {{"x", Repeat(x, {1, -3, 5})}});
  EXPECT_EQ(Check(*device, call, {.slab_bytes = 4 * kMiB}), absl::OkStatus());
  EXPECT_EQ(stand_in::ReadLedger().launches.at("aclnnFlatQuantV3"), 2);
}

TEST_F(Claims, NamesGiveTheFamily) {
  const std::pair<const char*, const char*> names[] = {{"Ascend310P1", "310P"},
                                                       {"Ascend910B2C", "A2"},
                                                       {"Ascend910B4-1", "A2"},
                                                       {"Ascend910_9362", "A3"},
                                                       {"Ascend950DT_9581", "950"},
                                                       {"Ascend910_9599", "950"},
                                                       {"Ascend910B", "first-generation 910"},
                                                       {"Ascend910ProB", "first-generation 910"}};
  for (const auto& [name, family] : names) {
    ASSERT_NE(ascend::FindChip(name), nullptr) << name;
    EXPECT_STREQ(ascend::FindChip(name)->family, family) << name;
  }
  ConfigureStandIn("Ascend310B4");
  const absl::Status status = OpenAscendDevices().status();
  EXPECT_TRUE(absl::IsNotFound(status));
  EXPECT_THAT(std::string(status.message()), HasSubstr("Ascend310B4"));
}

TEST(Rectangles, CoverAnyRangeInOrderWithTheRightChannels) {
  Draw draw(8);
  for (int round = 0; round < 3000; ++round) {
    const int64_t channels = draw.Between(1, 5);
    const int64_t inner = draw.Between(1, 5);
    const int64_t first = draw.Between(0, 60);
    const int64_t count = draw.Between(0, 90);
    const auto rectangles = ascend::Rectangles(first, count, channels, inner);
    ASSERT_LE(rectangles.size(), inner == 1 ? 3 : 5);
    int64_t index = first;
    for (const ascend::Rectangle& part : rectangles) {
      for (int64_t i = 0; i < part.size(); ++i, ++index) {
        ASSERT_EQ(part.first_channel + i / part.inner % part.channels, index / inner % channels);
      }
    }
    ASSERT_EQ(index, first + count);
  }
}

// Notes the kind of each launch that a device claims, and runs none.
class ClaimRecorder final : public Device {
 public:
  explicit ClaimRecorder(Device& device) : device_(device) {}

  const DeviceInfo& info() const override { return device_.info(); }
  absl::Status Claim(const Launch& launch) const override {
    if (launch.partition.units > 0 && device_.Claim(launch).ok()) {
      kinds.insert(launch.computation.kind());
    }
    return absl::UnimplementedError("only recording");
  }
  absl::StatusOr<std::unique_ptr<Kernel>> Prepare(std::shared_ptr<const Launch>) override {
    return absl::UnimplementedError("only recording");
  }

  mutable std::set<std::string> kinds;

 private:
  Device& device_;
};

TEST_F(SelfTest, AdmitsAHealthyChipToEveryKindThatItClaims) {
  Calls calls = RandomCalls(/*seed=*/5);
  for (const Case& known : Cases()) calls.push_back(known.call);
  for (const char* chip : {k910, k310P, kA2, k950}) {
    std::unique_ptr<Device> device = OpenOne(chip);
    const absl::StatusOr<Findings> findings = AdmissionSelfTest(*device);
    ASSERT_TRUE(findings.ok()) << findings.status();
    for (const auto& [kind, finding] : *findings) {
      EXPECT_EQ(finding.verdict, absl::OkStatus()) << kind << " on " << chip;
    }
    ClaimRecorder recorder(*device);
    for (const OpCall& call : calls) RunOp(recorder, call).IgnoreError();
    EXPECT_FALSE(recorder.kinds.empty());
    for (const std::string& kind : recorder.kinds) {
      EXPECT_TRUE(findings->contains(kind)) << kind << " on " << chip;
    }
    device.reset();
    ExpectCleanEnd();
  }
}

TEST_F(SelfTest, FindsAMaximumThatLosesNaN) {
  stand_in::SetFault(0, stand_in::Fault::kBlindToNaN);
  const Findings findings = AdmissionSelfTest(*OpenOne(k910)).value();
  EXPECT_THAT(findings.at("quantize rows of float16 to int8, float32 scales").verdict.ToString(),
              HasSubstr("DATA_LOSS"));
}

TEST_F(SelfTest, FindsEveryWrongKernel) {
  stand_in::SetFault(0, stand_in::Fault::kWrong);
  const absl::StatusOr<Findings> findings = AdmissionSelfTest(*OpenOne(k950));
  ASSERT_TRUE(findings.ok()) << findings.status();
  EXPECT_GT(findings->size(), 100);
  for (const auto& [kind, finding] : *findings) {
    EXPECT_TRUE(absl::IsDataLoss(finding.verdict)) << kind << ": " << finding.verdict;
  }
}

}  // namespace
}  // namespace quantd::test
