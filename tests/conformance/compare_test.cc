// The suite is only as good as its judge, so this hands the judge wrong results.
#include "tests/conformance/compare.h"

#include <cmath>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "tests/conformance/inputs.h"
#include "tests/reference/call.h"
#include "tests/reference/tensors.h"

namespace quantd::test {
namespace {

using enum DType;
using reference::Code;
using testing::HasSubstr;

Tensor Floats(const std::vector<float>& values) {
  return Repeat({kFloat32, {std::ssize(values)}}, values);
}

// The reference's outputs, with `change` added to the first `count` codes of one of them.
Tensors Spoiled(const OpCall& call, const char* name, int change, int count = 1) {
  Tensors outputs = reference::Run(call);
  std::vector<Code> codes = reference::CodesOf(outputs.at(name));
  for (int i = 0; i < count; ++i) codes[i] += change;
  outputs[name] = reference::FromCodes(outputs[name].spec, codes);
  return outputs;
}

OpCall Quantize(float x) {
  return {"quantize", {{"x", Floats({x})}, {"scales", Floats({7})}}, {{"dtype", "int8"}}};
}

OpCall Cast(float x, const char* dtype) {
  return {"dtype_cast", {{"x", Floats({x, 0})}}, {{"dtype", dtype}}};
}

TEST(Compare, NamesTheCallTheIndexTheInputAndBothCodes) {
  const OpCall call = Quantize(45.5);
  EXPECT_EQ(MatchReference(call, Spoiled(call, "y", 1), /*exact=*/true).message(),
            "quantize scales=float32[1]{7} x=float32[1]{45.5} --dtype int8\n"
            "  y differs in 1 of 1 elements\n"
            "  [0] is 0x07 (7), but should be 0x06 (6); the input is 0x42360000 (45.5)");
}

TEST(Compare, RefusesAMissingOrMisshapenOutput) {
  EXPECT_THAT(MatchReference(Quantize(0), {}, true).ToString(), HasSubstr("y is missing"));
  EXPECT_THAT(MatchReference(Quantize(0), {{"y", Repeat({kUint8, {1}}, {0})}}, true).ToString(),
              HasSubstr("should be int8[1]"));
}

TEST(Compare, AllowsOnlyTheListedDifferences) {
  const OpCall dynamic = {"dynamic_quant", {{"x", Floats({10, 127})}}};
  const struct {
    const char* why;
    OpCall call;
    const char* output;
    int change;
    bool if_exact;
    bool if_inexact;
  } cases[] = {
      {"another NaN", Cast(NAN, "float16"), "y", 1, true, true},
      {"another NaN in a copy", Cast(NAN, "float32"), "y", 1, false, false},
      {"the sign of zero", Cast(0, "float16"), "y", 0x8000, false, false},
      {"across a tie", Quantize(45.5), "y", 1, false, true},
      {"away from a tie", Quantize(45.5), "y", -1, false, false},
      {"short of a tie", Quantize(45.499), "y", 1, false, false},
      {"a second rounding to 4 bits", Cast(2.501, "float4_e2m1"), "y", -1, false, true},
      {"more than that", Cast(2.52, "float4_e2m1"), "y", -1, false, false},
      {"a second rounding to 8 bits", Cast(1.0626, "float8_e4m3fn"), "y", -1, false, false},
      {"a scale's last bit", dynamic, "scale", 1, false, true},
      {"more than its last bit", dynamic, "scale", 2, false, false},
      {"a code far from a tie", dynamic, "y", 1, false, false},
  };
  for (const auto& [why, call, output, change, if_exact, if_inexact] : cases) {
    const Tensors got = Spoiled(call, output, change);
    EXPECT_EQ(MatchReference(call, got, /*exact=*/true).ok(), if_exact) << why;
    EXPECT_EQ(MatchReference(call, got, /*exact=*/false).ok(), if_inexact) << why;
    EXPECT_FALSE(MatchBytes(call, reference::Run(call), got).ok()) << why;
  }
}

TEST(Compare, HoldsFlatQuantToItsTolerance) {
  const auto ones = [](const Shape& shape) { return Repeat({kFloat16, shape}, {1}); };
  const OpCall call = {"flat_quant",
                       {{"x", ones({100, 10, 10})},
                        {"kronecker_p1", ones({10, 10})},
                        {"kronecker_p2", ones({10, 10})}}};
  const auto passes = [&](bool exact, const Tensors& got) {
    FlatQuantSample sample(exact);
    return sample.Add(call, got).ok() && sample.CheckShares().ok();
  };
  EXPECT_TRUE(passes(true, Spoiled(call, "y", -1, 2)));
  EXPECT_FALSE(passes(true, Spoiled(call, "y", -1, 3)));
  EXPECT_TRUE(passes(false, Spoiled(call, "y", -1, 11)));
  EXPECT_FALSE(passes(false, Spoiled(call, "y", -1, 13)));
  EXPECT_FALSE(passes(false, Spoiled(call, "y", -2)));
  EXPECT_TRUE(passes(true, Spoiled(call, "scale", 1 << 16)));
  EXPECT_FALSE(passes(true, Spoiled(call, "scale", 1 << 17)));
}

}  // namespace
}  // namespace quantd::test
