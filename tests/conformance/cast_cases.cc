#include "tests/conformance/cases.h"

namespace quantd::test {
namespace {

using enum DType;

OpCall Cast(const Tensor& x, DType to, bool saturate = false) {
  return {"dtype_cast", {{"x", x}}, {{"dtype", NameOf(to)}, {"saturate", saturate}}};
}

}  // namespace

Calls CastEveryPair() {
  Calls calls;
  for (const DTypeInfo& from : kDTypes) {
    const Tensor x = EdgeValues(from.dtype);
    for (const DTypeInfo& to : kDTypes) {
      if (to.dtype == kFloat8E8M0) continue;
      for (const bool saturate : {false, true}) calls.push_back(Cast(x, to.dtype, saturate));
    }
  }
  return calls;
}

Calls CastTies() {
  Calls calls;
  for (const DType from : {kFloat32, kFloat64}) {
    for (const DType to : {kFloat4E2M1, kFloat4E1M2, kFloat8E4M3, kFloat8E5M2, kHiFloat8, kFloat16,
                           kBFloat16, kInt4, kInt8, kUint8}) {
      const Tensor x = Ties(to, from);
      for (const bool saturate : {false, true}) calls.push_back(Cast(x, to, saturate));
    }
  }
  return calls;
}

Calls CastCarriers() {
  Draw draw(20);
  const Tensor bytes = Resize(EveryCode(kUint8), {4, 68});
  const Tensor grad = draw.Normal({kFloat32, {3, 40}}, 100);
  Calls calls;
  for (const DTypeInfo& narrow : kDTypes) {
    if (narrow.bits > 8 || narrow.dtype == kBool) continue;
    calls.push_back(With(Cast(bytes, kFloat32), {}, {{"input_dtype", narrow.name}}));
    calls.push_back({"dtype_cast_backward",
                     {{"grad", bytes}},
                     {{"dtype", "bfloat16"}, {"grad_dtype", narrow.name}}});
    if (narrow.dtype == kFloat8E8M0) continue;
    calls.push_back({"dtype_cast_backward",
                     {{"grad", grad}},
                     {{"dtype", "uint8"}, {"input_dtype", narrow.name}}});
  }
  calls.push_back(With(Cast(draw.Bits({kInt32, {3, 9}}), kInt8), {}, {{"input_dtype", "int4x8"}}));
  calls.push_back(With(Cast(grad, kFloat16), {}, {{"input_dtype", "float32"}}));
  calls.push_back({"dtype_cast_backward", {{"grad", grad}}, {{"dtype", "float16"}}});
  return calls;
}

}  // namespace quantd::test
