#include "tests/device/ascend/fixture.h"

#include <cstdlib>
#include <utility>

#include "base/status_macros.h"
#include "device/ascend/ascend_device.h"
#include "tests/conformance/compare.h"
#include "tests/reference/operators.h"

namespace quantd::test {
namespace {

bool IsTransposed(const OpCall& matmul) {
  return std::get<bool>(matmul.attributes.at("transpose_x2"));
}

int64_t ColumnsOf(const OpCall& matmul) {
  return matmul.inputs.at("x2").spec.shape[IsTransposed(matmul) ? 0 : 1];
}

}  // namespace

void ConfigureStandIn(const std::string& chip, int devices) {
  setenv("CANN_STAND_IN_CHIP", chip.c_str(), 1);
  setenv("CANN_STAND_IN_DEVICES", std::to_string(devices).c_str(), 1);
  setenv("QUANTD_ASCEND_TIMEOUT_MS", "100", 1);
  unsetenv("CANN_STAND_IN_VERSION");
  // The stand-in reads nothing there.
  setenv("ASCEND_HOME_PATH", "/", 1);
  setenv("ASCEND_OPP_PATH", "/", 1);
}

Devices OpenStandIn(const std::string& chip, int devices) {
  ConfigureStandIn(chip, devices);
  return OpenAscendDevices().value();
}

std::unique_ptr<Device> OpenOne(const std::string& chip) {
  return std::move(OpenStandIn(chip).front());
}

void ExpectCleanEnd() {
  const stand_in::Ledger ledger = stand_in::ReadLedger();
  EXPECT_FALSE(ledger.initialized);
  EXPECT_EQ(ledger.refusals, std::vector<std::string>());
}

absl::Status Check(Device& device, const OpCall& call, const Cutting& cutting) {
  QUANTD_ASSIGN_OR_RETURN(const Tensors outputs, RunOp(device, call, cutting));
  return MatchReference(call, outputs, /*exact=*/false);
}

OpCall Divide(const TensorSpec& x, DType y, int64_t axis) {
  Draw draw(1);
  return {"quantize",
          {{"x", draw.Normal(x)}, {"scales", draw.Scales({x.dtype, {x.shape.end()[axis]}})}},
          {{"dtype", NameOf(y)}, {"axis", axis}}};
}

OpCall Multiply(const TensorSpec& x, DType y, int64_t axis) {
  return With(Divide(x, y, axis), {{"x", Draw(2).Normal(x, 30)}}, {{"div_mode", false}});
}

OpCall Dequantize(const TensorSpec& x, DType y, int64_t axis) {
  Draw draw(3);
  return {"dequantize",
          {{"x", draw.Bits(x)}, {"scales", draw.Scales({DType::kFloat32, {x.shape.end()[axis]}})}},
          {{"dtype", NameOf(y)}, {"axis", axis}}};
}

OpCall Unary(const std::string& op, const TensorSpec& x, DType y) {
  return {op, {{"x", Draw(4).Normal(x, 10)}}, {{"dtype", NameOf(y)}}};
}

OpCall PackScales(int64_t round_mode) {
  Draw draw(5);
  const TensorSpec spec = {DType::kFloat32, {200}};
  return {"trans_quant_param",
          {{"scale", draw.Scales(spec)}, {"offset", draw.Normal(spec, 100)}},
          {{"round_mode", round_mode}}};
}

OpCall FlatQuant(const TensorSpec& x, DType y) {
  Draw draw(6);
  return With(Unary("flat_quant", x, y), {{"kronecker_p1", draw.Permutation(x.dtype, x.shape[1])},
                                          {"kronecker_p2", draw.Permutation(x.dtype, x.shape[2])}});
}

OpCall Matmul(const TensorSpec& x1, int64_t columns, DType y, bool transposed) {
  Draw draw(9);
  const int64_t depth = x1.shape.back();
  const Shape x2 = transposed ? Shape{columns, depth} : Shape{depth, columns};
  const auto codes = [&](const Shape& shape) {
    return reference::DTypeCast(draw.Multiples({DType::kFloat32, shape}, 3), x1.dtype);
  };
  return {"quant_matmul",
          {{"x1", codes(x1.shape)}, {"x2", codes(x2)}},
          {{"dtype", NameOf(y)}, {"transpose_x2", transposed}}};
}

OpCall ByToken(const OpCall& matmul) {
  Draw draw(10);
  const Shape& x1 = matmul.inputs.at("x1").spec.shape;
  return With(matmul,
              {{"scale", draw.Scales({DType::kFloat32, {ColumnsOf(matmul)}})},
               {"pertoken_scale", draw.Scales({DType::kFloat32, {x1.begin(), x1.end() - 1}})}});
}

OpCall Packed(const OpCall& matmul, float scale, float offset) {
  const TensorSpec spec = {DType::kFloat32, {ColumnsOf(matmul)}};
  return With(
      matmul,
      {{"scale", reference::TransQuantParam(Repeat(spec, {scale}), Repeat(spec, {offset}))}});
}

OpCall InMxBlocks(const OpCall& matmul) {
  const Shape& x1 = matmul.inputs.at("x1").spec.shape;
  const int64_t pairs = CeilDiv(x1[1], 64);
  const int64_t columns = ColumnsOf(matmul);
  const Shape x2 = IsTransposed(matmul) ? Shape{columns, pairs, 2} : Shape{pairs, columns, 2};
  return With(
      matmul,
      {{"pertoken_scale", RepeatCodes({DType::kFloat8E8M0, {x1[0], pairs, 2}}, {126, 128, 127})},
       {"scale", RepeatCodes({DType::kFloat8E8M0, x2}, {125, 127, 126, 128, 129})}});
}

}  // namespace quantd::test
