// Every operator on a given shape, with the rest of the call drawn at random.
#include <algorithm>

#include "base/math.h"
#include "tests/conformance/cases.h"
#include "tests/reference/call.h"
#include "tests/reference/tensors.h"

namespace quantd::test {
namespace {

using enum DType;

// Mostly ordinary values, and at times any bits at all.
Tensor FloatInput(Draw& draw, const Shape& shape) {
  const TensorSpec spec = {draw.OneOf(kFloatInputs), shape};
  return draw.Between(0, 7) == 0 ? draw.Bits(spec)
                                 : draw.Normal(spec, draw.OneOf({0.01F, 1.0F, 50.0F}));
}

// Adds one scale or one for each index of an axis, and at times zero points.
OpCall WithChannels(Draw& draw, OpCall call, const Shape& shape) {
  Shape scales = {1};
  if (!shape.empty() && draw.Between(0, 3) != 0) {
    const int64_t axis = draw.Between(0, std::ssize(shape) - 1);
    scales = {shape[axis]};
    call.attributes["axis"] = axis - std::ssize(shape);
  }
  call.inputs["scales"] = draw.Scales({draw.OneOf(kFloatInputs), scales});
  if (draw.Flip())
    call.inputs["zero_points"] = draw.Normal({draw.OneOf(kZeroPointTypes), scales}, 3);
  return call;
}

OpCall Quantize(Draw& draw, const Shape& wanted) {
  const DType to = wanted.empty() ? kInt8 : draw.OneOf(kQuantizeOutputs);
  const bool div_mode = to == kInt32 || draw.Flip();
  const Shape shape = Packable(wanted, to);
  OpCall call = {"quantize",
                 {{"x", FloatInput(draw, shape)}},
                 {{"dtype", NameOf(to)}, {"div_mode", div_mode}}};
  if (!div_mode && draw.Flip()) call.attributes["sqrt_mode"] = true;
  if (IsInteger(to) && draw.Between(0, 3) == 0)
    call.attributes["round_mode"] = draw.OneOf({"floor", "ceil", "trunc"});
  return WithChannels(draw, call, shape);
}

OpCall QuantizeNz(Draw& draw, const Shape& shape) {
  return WithChannels(draw,
                      {"quantize",
                       {{"x", reference::ToNz(FloatInput(draw, shape), 16)}},
                       {{"dtype", "int4"}, {"div_mode", draw.Flip()}, {"format", "nz"}}},
                      shape);
}

OpCall Cast(Draw& draw, const Shape& shape) {
  const auto any_dtype = [&] {
    while (true) {
      const DTypeInfo& info = kDTypes[draw.Between(0, kDTypes.size() - 1)];
      if (info.dtype != kFloat8E8M0 && (info.packing == 1 || !shape.empty())) return info.dtype;
    }
  };
  const DType from = draw.Flip() ? draw.OneOf(kFloatInputs) : any_dtype();
  const DType to = any_dtype();
  return {"dtype_cast",
          {{"x", draw.Bits({from, Packable(Packable(shape, from), to)})}},
          {{"dtype", NameOf(to)}, {"saturate", draw.Flip()}}};
}

OpCall DequantizeChannels(Draw& draw, const Shape& wanted) {
  const DType from = wanted.empty() ? kInt8 : draw.OneOf(kQuantizeOutputs);
  const Shape shape = Packable(wanted, from);
  return WithChannels(draw,
                      {"dequantize",
                       {{"x", draw.Bits({from, shape})}},
                       {{"dtype", NameOf(draw.OneOf(kFloatInputs))}}},
                      shape);
}

OpCall TransQuantParam(Draw& draw, int64_t length) {
  OpCall call = {"trans_quant_param",
                 {{"scale", draw.Scales({kFloat32, {length}})}},
                 {{"round_mode", draw.Between(0, 1)}}};
  if (draw.Flip()) call.inputs["offset"] = draw.Normal({kFloat32, {length}}, 200);
  return call;
}

OpCall Dynamic(Draw& draw, const char* op, const Shape& shape) {
  const DType to = draw.OneOf(kDynamicOutputs);
  OpCall call = {op, {{"x", FloatInput(draw, Packable(shape, to))}}, {{"dtype", NameOf(to)}}};
  if (draw.Between(0, 2) == 0) {
    call = With(call, {},
                {{"scale_dtype", NameOf(draw.OneOf(kFloatInputs))},
                 {"dst_type_max", draw.OneOf({0.0, 7.5, 224.0})},
                 {"scale_floor", draw.OneOf({0.0, 0.01})}});
  }
  return call;
}

// Adds a call that computes scales, and the dequantize that undoes it.
void AddRoundTrip(Draw& draw, const OpCall& call, const Attributes& layout, Calls& calls) {
  calls.push_back(With(call, {}, layout));
  const Tensors outputs = reference::Run(calls.back());
  calls.push_back(
      With({"dequantize", {{"x", outputs.at("y")}, {"scales", outputs.at("scale")}}, layout}, {},
           {{"dtype", NameOf(draw.OneOf(kFloatInputs))}}));
}

// Adds each operator that takes a tensor of any shape with this rank.
void AddOperators(Draw& draw, const Shape& shape, Calls& calls) {
  calls.insert(calls.end(),
               {Quantize(draw, shape), Cast(draw, shape), DequantizeChannels(draw, shape)});
  if (shape.empty()) return;

  OpCall rows = Dynamic(draw, "dynamic_quant", shape);
  const TensorSpec x = rows.inputs.at("x").spec;
  if (draw.Flip()) rows.inputs["smooth_scales"] = draw.Scales({x.dtype, {x.shape.back()}});
  if (x.rank() == 2 && x.shape[0] == x.shape[1]) {
    calls.push_back(rows);  // Dequantizing a square takes an axis.
  } else {
    AddRoundTrip(draw, rows, {}, calls);
  }
  if (shape.size() < kMaxRank) {
    const DType to = draw.OneOf(kMxOutputs);
    AddRoundTrip(draw,
                 {"dynamic_mx_quant",
                  {{"x", FloatInput(draw, Packable(shape, to))}},
                  {{"dtype", NameOf(to)}, {"dst_type_max", draw.OneOf({0.0, 0.0, 6.0, 7.0})}}},
                 {}, calls);
  }
  if (shape.size() >= 2) {
    const Attributes block = {{"row_block_size", draw.OneOf({1, 1, 2, 5, 128})},
                              {"col_block_size", draw.OneOf({1, 7, 32, 64, 128, 128})}};
    AddRoundTrip(draw, Dynamic(draw, "dynamic_block_quant", shape), block, calls);
  }
}

}  // namespace

Calls Lengths() {
  std::vector<int64_t> lengths;
  for (int64_t length = 1; length <= 67; ++length) lengths.push_back(length);
  for (const int64_t size : {128, 256, 512, 1024, 2048, 4096}) {
    for (const int64_t extra : {-8, -2, -1, 0, 1, 2, 8}) lengths.push_back(size + extra);
  }
  Draw draw(50);
  Calls calls;
  for (const int64_t length : lengths) {
    AddOperators(draw, {length}, calls);
    AddOperators(draw, {3, length}, calls);
    calls.push_back(TransQuantParam(draw, length));
  }
  return calls;
}

Calls EmptyAndScalarTensors() {
  Draw draw(51);
  Calls calls;
  for (int repeat = 0; repeat < 8; ++repeat) {
    for (const Shape& shape :
         {Shape{}, {0}, {0, 8}, {3, 0}, {0, 0}, {2, 0, 8}, {0, 4, 8}, {1, 1}}) {
      AddOperators(draw, shape, calls);
    }
  }
  for (const DType to : {kInt4, kFloat4E2M1}) {
    calls.push_back(FlatQuantOfSmallIntegers(draw, {kFloat16, {0, 4, 8}}, to));
  }
  calls.push_back(QuantizeNz(draw, {0, 16, 64}));
  return calls;
}

Calls LargeTensors() {
  Draw draw(52);
  Calls calls;
  for (const Shape& shape : {Shape{601, 1000}, {130, 2306}, {1, 300001}, {50001, 3}})
    AddOperators(draw, shape, calls);
  calls.push_back(QuantizeNz(draw, {3, 272, 768}));
  calls.push_back(TransQuantParam(draw, 200001));
  return calls;
}

Calls RandomCalls(uint64_t seed) {
  Draw draw(seed);
  Calls calls;
  for (int round = 0; round < 80; ++round) {
    Shape shape(draw.OneOf({1, 2, 2, 2, 3, 3, 4, 8}));
    int64_t room = 12000;
    for (auto extent = shape.rbegin(); extent != shape.rend(); ++extent) {
      *extent = draw.Between(1, std::min<int64_t>(room, draw.OneOf({4, 40, 300, 3000})));
      room /= *extent;
    }
    AddOperators(draw, shape, calls);
    if (round % 2 == 0) continue;
    calls.push_back(TransQuantParam(draw, draw.Between(1, 500)));
    calls.push_back(
        QuantizeNz(draw, {draw.Between(1, 3), 16 * draw.Between(1, 3), 64 * draw.Between(1, 3)}));
    const int64_t tokens = draw.Between(1, 12);
    const TensorSpec x = {draw.OneOf(kHalves),
                          {tokens, draw.Between(1, 40), 2 * draw.Between(1, 40)}};
    OpCall flat = FlatQuantOfSmallIntegers(draw, x, draw.OneOf({kInt4, kFloat4E2M1}));
    if (draw.Flip())
      flat.inputs["group_list"] =
          RepeatCodes({kInt64, {1}}, {static_cast<reference::Code>(draw.Between(0, tokens))});
    calls.push_back(flat);
  }
  return calls;
}

}  // namespace quantd::test
