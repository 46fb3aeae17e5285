// The CPU's products and solver, at sizes that they cut into several tiles for their threads.

#include "device/cpu/cpu_device.h"
#include "gtest/gtest.h"
#include "tests/conformance/calibration_cases.h"
#include "tests/conformance/compare.h"
#include "tests/support/status_matchers.h"

namespace quantd::test {
namespace {

using enum DType;
using reference::Matrix;

Tensors ExpectSameBytesOnAnyThreads(const OpCall& call) {
  Tensors want = RunOp(*MakeCpuDevice(1), call).value();
  for (const int threads : {2, 7})
    EXPECT_TRUE(IsOk(MatchBytes(call, want, RunOp(*MakeCpuDevice(threads), call).value())));
  return want;
}

TEST(CpuCalibration, WideProductsAreExactForSmallIntegersOnAnyThreads) {
  Draw draw(70);
  for (const DType dtype : kFloatInputs) {
    const Tensor x = draw.Multiples({dtype, {6, 1600}}, 9);
    const Tensor wanted = draw.Multiples({dtype, {6, 200}}, 9);
    const Tensors cross = ExpectSameBytesOnAnyThreads({"cross", {{"x", x}, {"wanted", wanted}}});
    EXPECT_TRUE(Matrix(cross.at("y")).values == Cross(Matrix(x), Matrix(wanted)).values);
    const Tensors gram = ExpectSameBytesOnAnyThreads({"gram", {{"x", x}}});
    EXPECT_TRUE(Matrix(gram.at("y")).values == Cross(Matrix(x), Matrix(x)).values);
    ExpectSameBytesOnAnyThreads({"gram", {{"x", draw.Normal({dtype, {700, 400}})}}});
  }
}

TEST(CpuCalibration, ALargerLayerKeepsUpWithGptqOnAnyThreads) {
  Draw draw(71);
  const Matrix weights(draw.Normal({kBFloat16, {210, 456}}));
  const Matrix x = Activations(draw, 1000, weights.columns);
  const Matrix gram = Cross(x, x);
  const Matrix gradients = Activations(draw, 100, 30);
  const Tensor squares = Resize(Cross(gradients, gradients).As(kFloat32), {weights.rows, 30});
  for (const Attributes& format : {WeightFormats()[2], WeightFormats()[7]}) {
    const OpCall call =
        With(Calibrating(weights.As(kBFloat16), format),
             {{"gram", gram.As(kFloat32)}, {"cross", (weights * gram).As(kFloat32)}});
    EXPECT_LT(Loss(Decoded(call, ExpectSameBytesOnAnyThreads(call)) - weights, gram),
              1.1 * Loss(ByGptq(call) - weights, gram));
    ExpectSameBytesOnAnyThreads(With(call, {{"output_gram", squares}}));
  }
}

TEST(CpuMatmul, FloatSumsAreTheSameOnAnyThreads) {
  Draw draw(72);
  for (const int64_t rows : {3, 20, 40}) {
    for (const bool transposed : {false, true}) {
      const Tensors inputs = {{"x1", draw.Normal({kFloat8E4M3, {rows, 1120}})},
                              {"x2", draw.Normal({kFloat8E5M2, {1120, 1120}})}};
      ExpectSameBytesOnAnyThreads({"quant_matmul", inputs, {{"transpose_x2", transposed}}});
    }
  }
}

}  // namespace
}  // namespace quantd::test
