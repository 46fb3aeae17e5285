#include "tests/device/ascend/fixture.h"

#include <cstdlib>
#include <utility>

#include "base/status_macros.h"
#include "device/ascend/ascend_device.h"
#include "tests/conformance/compare.h"

namespace quantd::test {

void ConfigureStandIn(const std::string& chip, int devices) {
  setenv("CANN_STAND_IN_CHIP", chip.c_str(), 1);
  setenv("CANN_STAND_IN_DEVICES", std::to_string(devices).c_str(), 1);
  setenv("QUANTD_ASCEND_TIMEOUT_MS", "100", 1);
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

}  // namespace quantd::test
