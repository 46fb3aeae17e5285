// The solver on a GPU, against the CPU.
#include "runtime/self_test/calibration.h"

#include <cmath>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "device/cpu/cpu_device.h"
#include "device/cuda/libraries.h"
#include "gtest/gtest.h"
#include "runtime/self_test/quant_matmul.h"
#include "runtime/self_test/run_launch.h"
#include "runtime/self_test/self_test.h"
#include "tests/conformance/compare.h"
#include "tests/conformance/inputs.h"
#include "tests/device/cuda/on_gpu.h"
#include "tests/support/status_matchers.h"

namespace quantd::test {
namespace {

using enum DType;

// Between them they take every way to choose a scale.
std::vector<Attributes> Formats() {
  using Int = int64_t;
  return {{{"dtype", "int4"}, {"scale_dtype", "bfloat16"}, {"negative_scales", true}},
          {{"dtype", "int4"}, {"col_block_size", Int{32}}, {"zero_points", true}},
          {{"dtype", "int4"}, {"col_block_size", Int{200}}, {"zero_points", true}},
          {{"dtype", "int8"}, {"scale_dtype", "float16"}, {"candidates", Int{130}}},
          {{"dtype", "int8"}, {"row_block_size", Int{3}}, {"candidates", Int{70}}},
          {{"dtype", "float8_e4m3fn"}, {"row_block_size", Int{11}}, {"col_block_size", Int{200}}},
          {{"dtype", "float8_e5m2"}, {"col_block_size", Int{7}}, {"candidates", Int{1}}},
          {{"dtype", "hifloat8"}, {"col_block_size", Int{64}}},
          {{"dtype", "float4_e1m2"}, {"scale_dtype", "float8_e8m0"}},
          {{"dtype", "float4_e2m1"},
           {"scale_dtype", "float8_e4m3fn"},
           {"col_block_size", Int{16}},
           {"global_scale", 100.0}}};
}

class Calibration : public testing::Test {
 protected:
  void SetUp() override {
    if (const absl::Status found = cuda::FindLapack().status(); !found.ok())
      GTEST_SKIP() << found.message();
  }

  void ExpectTheCpusBytes(const OpCall& call) {
    const absl::StatusOr<Tensors> got = RunOp(*gpu_, call);
    ASSERT_TRUE(IsOk(got)) << Describe(call);
    EXPECT_TRUE(IsOk(MatchBytes(call, RunOp(*cpu_, call).value(), *got)));
  }

  Draw draw_{16};
  const std::unique_ptr<Device> cpu_ = MakeCpuDevice(1);
  // The larger inputs pass through the staging memory in several rounds.
  const std::unique_ptr<Device> gpu_ = OpenFirstGpu({.lanes = 1, .part_bytes = 3000}).value();
};

TEST_F(Calibration, PassesTheSelfTestThatAdmitsIt) {
  const Findings findings = LibrarySelfTest(*gpu_).value();
  std::set<std::string> products;
  for (const Computation& sample : QuantMatmulSamples(1)) products.insert(sample.kind());
  EXPECT_EQ(findings.size(), 10 + products.size());
  for (const auto& [kind, finding] : findings) EXPECT_TRUE(IsOk(finding.verdict)) << kind;
}

TEST_F(Calibration, ExactSumsHaveTheCpusBytes) {
  for (const DType dtype : {kFloat32, kFloat16, kBFloat16}) {
    for (const Shape& shape : {Shape{33, 70}, {1, 5}, {5, 1}, {0, 3}}) {
      const Tensor x = draw_.Multiples({dtype, shape}, 9);
      ExpectTheCpusBytes({"gram", {{"x", x}}});
      for (const int64_t rows : {1, 24}) {
        ExpectTheCpusBytes({"cross",
                            {{"x", x},
                             {"wanted", draw_.Multiples({dtype, {shape[0], rows}}, 9)},
                             {"total", draw_.Multiples({kFloat32, {rows, shape[1]}}, 9)}}});
      }
    }
  }
}

// No library has a say in these.
TEST_F(Calibration, WithoutStatisticsItHasTheCpusBytes) {
  for (const Attributes& format : Formats()) {
    const DType x = draw_.OneOf({kFloat32, kFloat16, kBFloat16});
    ExpectTheCpusBytes({"calibrated_quant", {{"x", draw_.Normal({x, {13, 200}})}}, format});
  }
}

TEST_F(Calibration, WithStatisticsItHasTheCpusLossAndRepeatsItself) {
  uint32_t seed = 0;
  for (const Attributes& format : Formats()) {
    const auto zeros = [](int64_t rows, int64_t columns) {
      return Tensor{{kFloat32, {rows, columns}}};
    };
    OpCall call = {"calibrated_quant", {{"x", zeros(30, 200)}, {"gram", zeros(200, 200)}}, format};
    if (++seed % 2 == 0) call.inputs["output_gram"] = zeros(30, 12);
    if (seed % 3 == 0) call.inputs["cross"] = zeros(30, 200);
    if (seed % 3 == 1) call.inputs["input_cross"] = zeros(200, 200);
    SCOPED_TRACE(seed);
    const Launch launch = PlanOf(call).launch;
    const std::vector<Buffer> inputs = CalibrationInputs(*cpu_, launch, seed);
    const std::vector<Buffer> outputs = RunLaunch(*gpu_, launch, inputs).value();
    EXPECT_TRUE(IsOk(JudgeCalibration(*cpu_, launch, inputs, outputs).verdict));
    const std::vector<Buffer> again = RunLaunch(*gpu_, launch, inputs).value();
    for (size_t i = 0; i < outputs.size(); ++i) EXPECT_TRUE(outputs[i].Share() == again[i].Share());
  }
}

// No damping helps the first, and the second overflows on the way. Both leave nothing to feed back.
TEST_F(Calibration, AGramMatrixWithoutAFactorHasAResult) {
  for (const float apart : {1e9F, 3e38F}) {
    ExpectTheCpusBytes({"calibrated_quant",
                        {{"x", draw_.Normal({kFloat32, {5, 4}})},
                         {"gram", Repeat({kFloat32, {4, 4}}, {0.5F, apart, apart, apart, apart})}},
                        {{"dtype", "int4"}}});
  }
}

TEST_F(Calibration, ANaNIsRefusedAndIsNoFault) {
  const Tensor x = draw_.Normal({kFloat16, {4, 16}});
  const OpCall spoiled = {"calibrated_quant",
                          {{"x", x}, {"gram", Repeat({kFloat32, {16, 16}}, {1, 2, NAN})}}};
  EXPECT_TRUE(Fails(RunOp(*gpu_, spoiled), absl::StatusCode::kInvalidArgument, "gram has a NaN"));
  ExpectTheCpusBytes({"calibrated_quant", {{"x", x}}});
}

}  // namespace
}  // namespace quantd::test
