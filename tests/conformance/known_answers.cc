#include <cmath>
#include <vector>

#include "tests/conformance/cases.h"

namespace quantd::test {
namespace {

using enum DType;
using Answers = std::vector<KnownAnswer>;
using Codes = std::vector<reference::Code>;

Tensor Scalar(float value) { return Repeat({kFloat32, {1}}, {value}); }

// Adds the values on their own, and repeated so that they fill whole vectors and then a tail.
void AddElementwise(Answers& answers, OpCall call, const std::vector<float>& values, DType y,
                    const Codes& codes, DType x = kFloat32) {
  const char* input = call.op == "trans_quant_param" ? "scale" : "x";
  for (const int64_t length : {std::ssize(values), 128 + std::ssize(values)}) {
    call.inputs[input] = Repeat({x, {length}}, values);
    answers.push_back({call, {{"y", RepeatCodes({y, {length}}, codes)}}});
  }
}

void AddQuantize(Answers& answers) {
  const auto by = [](float scale, DType dtype, bool div_mode = true) -> OpCall {
    return {"quantize",
            {{"scales", Scalar(scale)}},
            {{"dtype", NameOf(dtype)}, {"div_mode", div_mode}}};
  };
  AddElementwise(answers, by(1, kInt8), {-129, -128, 127, 128, 1e10, -1e10, NAN}, kInt8,
                 {0x80, 0x80, 127, 127, 127, 0x80, 0});
  AddElementwise(answers, by(1, kInt8), {0.5, 1.5, 2.5, -2.5}, kInt8, {0, 2, 2, 0xFE});
  AddElementwise(answers, by(7, kInt8), {45.5}, kInt8, {6});  // A reciprocal gives 7.
  AddElementwise(answers, by(2, kInt8), {10}, kInt8, {5});
  AddElementwise(answers, by(2, kInt8, /*div_mode=*/false), {10}, kInt8, {20});
  AddElementwise(answers, by(1, kFloat8E4M3), {464, 1e6, -INFINITY, NAN}, kFloat8E4M3,
                 {0x7E, 0x7E, 0xFE, 0x00});
  for (const int64_t words : {1, 17}) {
    OpCall call = by(1, kInt4x8);
    call.inputs["x"] = Repeat({kFloat32, {8 * words}}, {-8, -1, 0, 1, 2, 3, 4, 7});
    const Tensor packed = RepeatCodes({kInt32, {words}}, {0x743210F8});
    answers.push_back({call, {{"y", {{kInt4x8, {8 * words}}, packed.bytes}}}});
  }
}

void AddCasts(Answers& answers) {
  AddElementwise(answers, {"dtype_cast", {}, {{"dtype", "hifloat8"}}},
                 {65536, 3.1415926, 0.125999, 9.9e-6, 9.9e-8, 24, 0, NAN, -INFINITY}, kHiFloat8,
                 {0x6F, 0x15, 0x38, 0x06, 0x00, 0x42, 0x00, 0x80, 0xEF});
  AddElementwise(answers, {"dtype_cast", {}, {{"dtype", "float4_e2m1"}}},
                 {0.25, 0.25000006, 2.5, 2.501}, kFloat4E2M1, {0, 1, 4, 5});
  AddElementwise(answers, {"dtype_cast", {}, {{"dtype", "int8"}}}, {300}, kInt8, {44});
}

void AddTransQuantParam(Answers& answers) {
  const auto in_mode = [](int64_t mode) -> OpCall {
    return {"trans_quant_param", {}, {{"round_mode", mode}}};
  };
  AddElementwise(answers, {"trans_quant_param"}, {0.1}, kInt64, {0x40003DCCC000});
  AddElementwise(answers, in_mode(0), {1.0007324}, kInt64, {0x40003F800000});
  AddElementwise(answers, in_mode(1), {1.0007324}, kInt64, {0x40003F802000});
  for (const int64_t length : {3, 131}) {
    const Tensor offset = Repeat({kFloat32, {length}}, {-1, 2.5, 300});
    const Tensor y =
        RepeatCodes({kInt64, {length}}, {0x7FE03F800000, 0x40403F800000, 0x5FE03F800000});
    answers.push_back(
        {{"trans_quant_param", {{"scale", Scalar(1)}, {"offset", offset}}}, {{"y", y}}});
  }
}

void AddComputedScales(Answers& answers) {
  const auto ones = [](const Shape& shape) { return Repeat({kFloat16, shape}, {1}); };
  answers.push_back({{"flat_quant",
                      {{"x", ones({16, 7, 16})},
                       {"kronecker_p1", ones({7, 7})},
                       {"kronecker_p2", ones({16, 16})}},
                      {{"dtype", "int4x8"}}},
                     {{"y", RepeatCodes({kInt4x8, {16, 7, 16}}, {7})},
                      {"scale", Repeat({kFloat32, {16}}, {16})}}});

  AddElementwise(answers, {"dynamic_quant"}, {0.7261, 0.3726, 0.9126}, kInt8, {101, 52, 127},
                 kFloat16);

  std::vector<float> values(size_t{512} * 256, 448);
  values.resize(size_t{576} * 256, 896);
  answers.push_back(
      {{"dynamic_block_quant",
        {{"x", Repeat({kFloat32, {576, 256}}, values)}},
        {{"dtype", "float8_e4m3fn"}, {"row_block_size", 128}, {"col_block_size", 128}}},
       {{"y", RepeatCodes({kFloat8E4M3, {576, 256}}, {0x7E})},
        {"scale", Repeat({kFloat32, {5, 2}}, {1, 1, 1, 1, 1, 1, 1, 1, 2, 2})}}});

  std::vector<float> block = {6, -6, 0.5, 0.25};
  block.resize(32);
  Codes codes = {0x7, 0xF, 0x1, 0x0};
  codes.resize(32);
  for (const int64_t length : {4, 32, 132}) {
    Codes scales(length > 32 ? 5 : 1, 127);
    scales.push_back(0);
    answers.push_back(
        {{"dynamic_mx_quant", {{"x", Repeat({kFloat32, {length}}, block)}}},
         {{"y", RepeatCodes({kFloat4E2M1, {length}}, codes)},
          {"scale", RepeatCodes({kFloat8E8M0, {std::ssize(scales) / 2, 2}}, scales)}}});
  }
}

}  // namespace

Answers KnownAnswers() {
  Answers answers;
  AddQuantize(answers);
  AddCasts(answers);
  AddTransQuantParam(answers);
  AddComputedScales(answers);
  return answers;
}

}  // namespace quantd::test
