// The operators that compute their own scales, FlatQuant aside.
#include <algorithm>
#include <cmath>

#include "tests/conformance/cases.h"
#include "tests/reference/call.h"
#include "tests/reference/tensors.h"

namespace quantd::test {
namespace {

using enum DType;

OpCall Call(const char* op, const Tensor& x, DType to) {
  return {op, {{"x", x}}, {{"dtype", NameOf(to)}}};
}

Attributes Blocks(int64_t rows, int64_t columns) {
  return {{"row_block_size", rows}, {"col_block_size", columns}};
}

Tensor ExtremePeaks(DType dtype) {
  const std::vector<float> extremes = Extremes(dtype);
  return Repeat({dtype, {3 * std::ssize(extremes)}}, extremes);
}

// Rows in which every tie of `format` lies beside the amax that makes `scale` their scale.
Tensor TiesUnderScale(DType format, float scale, int64_t columns) {
  const float amax = static_cast<float>(reference::Largest(format)) * scale;
  std::vector<float> values;
  for (const float tie : reference::FloatsOf(Ties(format, kFloat32, scale))) {
    if (values.size() % columns == 0) values.push_back(amax);
    if (std::abs(tie) <= amax) values.push_back(tie);
  }
  return Repeat({kFloat32, {std::ssize(values) / columns + 1, columns}}, values);
}

// Adds a call with block sizes, and the one that undoes it.
void AddWithInverse(const OpCall& call, Calls& calls) {
  const Tensors result = reference::Run(call);
  OpCall inverse = {"dequantize", {{"x", result.at("y")}, {"scales", result.at("scale")}}};
  if (result.contains("zero_point")) inverse.inputs["zero_points"] = result.at("zero_point");
  for (const char* name : {"row_block_size", "col_block_size", "global_scale", "axis"}) {
    if (call.attributes.contains(name)) inverse.attributes[name] = call.attributes.at(name);
  }
  if (call.attributes.contains("block_size"))
    inverse.attributes["col_block_size"] = call.attributes.at("block_size");
  calls.insert(calls.end(), {call, inverse});
}

}  // namespace

Calls AsymmetricBlocks() {
  Draw draw(35);
  Calls calls;
  for (const DType from : kFloatInputs) {
    for (const Tensor& x :
         {draw.Normal({from, {2, 5, 136}}), draw.Normal({from, {2, 9000}}),
          draw.Normal({from, {0, 8}}), draw.Scales({from, {3, 64}}),
          Repeat({from, {3, 64}}, {-3, -0.5, -7}), draw.RowsAround(ExtremePeaks(from), 72),
          Repeat({from, {1, 8}}, {static_cast<float>(reference::Largest(from)),
                                  static_cast<float>(-reference::Largest(from))})}) {
      for (const DType to : {kInt8, kInt4, kInt4x8}) {
        for (const Attributes& block :
             {Blocks(1, 32), Blocks(1, 128), Blocks(2, 5), Blocks(3, 21)}) {
          AddWithInverse(With(With(Call("dynamic_asymmetric_quant", x, to), {}, block), {},
                              {{"scale_dtype", NameOf(draw.OneOf(kFloatInputs))},
                               {"scale_floor", draw.OneOf({0.0, 1e-3})}}),
                         calls);
        }
      }
    }
  }
  return calls;
}

Calls FloatZeroPoints() {
  Draw draw(37);
  Calls calls;
  for (const DType from : kFloatInputs) {
    for (const Tensor& x : {draw.Normal({from, {2, 5, 136}}), draw.Scales({from, {3, 2104}}),
                            Repeat({from, {3, 64}}, {-3, -0.5, -7}), Repeat({from, {2, 8}}, {-2.5}),
                            draw.RowsAround(ExtremePeaks(from), 72)}) {
      // Rows, columns, and blocks that share bytes.
      for (const Attributes& block : {Blocks(1, 1 << 20), Blocks(1 << 20, 1), Blocks(2, 5)}) {
        const DType to = draw.OneOf(kDynamicOutputs);
        OpCall call = Call("dynamic_asymmetric_quant", x, to);
        if (to == kHiFloat8) call.attributes["dst_type_max"] = draw.OneOf({0.0, 15.0});
        AddWithInverse(
            With(With(call, {}, block), {},
                 {{"zero_point_dtype", "float32"}, {"scale_floor", draw.OneOf({0.0, 1e-12})}}),
            calls);
      }
    }
  }
  return calls;
}

Calls MxLayouts() {
  const auto along = [](int64_t axis, int64_t size) {
    return Attributes{{"axis", axis}, {"block_size", size}};
  };
  const Attributes tiles = {{"row_block_size", int64_t{32}}};
  const struct {
    Shape shape;
    Attributes layout;
  } layouts[] = {
      {{64, 64}, along(0, 32)},  {{2, 97, 34}, along(-2, 32)}, {{3, 33, 2, 5}, along(1, 32)},
      {{5, 2100}, along(0, 32)}, {{200, 1}, along(0, 96)},     {{0, 8}, along(0, 32)},
      {{3, 256}, along(-1, 64)}, {{3, 200}, along(1, 96)},     {{2, 2100}, along(1, 1024)},
      {{64, 128}, tiles},        {{2, 70, 96}, tiles},         {{1, 2114}, tiles},
  };
  Draw draw(38);
  Calls calls;
  for (const auto& [shape, layout] : layouts) {
    for (const DType to : kMxOutputs) {
      const Tensor x = draw.Normal({draw.OneOf(kFloatInputs), Packable(shape, to)});
      AddWithInverse(With(Call("dynamic_mx_quant", x, to), {}, layout), calls);
    }
  }
  for (const DType from : kFloatInputs) {
    const OpCall call =
        Call("dynamic_mx_quant", draw.RowsAround(ExtremePeaks(from), 40), kFloat8E4M3);
    calls.push_back(With(call, {}, along(0, 32)));
    for (const double bound : {1e-3, 448.0, 449.0})
      calls.push_back(With(call, {}, {{"dst_type_max", 448.0}, {"max_low_bound", bound}}));
  }
  return calls;
}

Calls MxRoundings() {
  Draw draw(39);
  Calls calls;
  for (const DType to : {kFloat4E2M1, kFloat4E1M2}) {
    for (const Tensor& x : {TiesUnderScale(to, 1, 32), TiesUnderScale(to, 0x1p-100F, 32),
                            draw.Normal({kBFloat16, {5, 192}}), draw.Normal({kFloat16, {3, 70}}),
                            draw.RowsAround(ExtremePeaks(kFloat32), 40)}) {
      for (const char* mode : {"round", "floor"})
        calls.push_back(With(Call("dynamic_mx_quant", x, to), {}, {{"round_mode", mode}}));
    }
  }
  return calls;
}

Calls ColumnsGroupsAndCeilings() {
  Draw draw(40);
  Calls calls;
  for (const DType from : kFloatInputs) {
    for (const DType to : kDynamicOutputs) {
      for (const Shape& shape : {Shape{2, 9, 3}, {40, 136}, {3, 2100}}) {
        const Tensor x = draw.Normal({from, Packable(shape, to)});
        calls.push_back(With(Call("dynamic_block_quant", x, to), {}, Blocks(1 << 20, 1)));
      }
      const Tensor ends = Repeat({draw.OneOf({kInt32, kInt64}), {5}}, {0, 3, 3, 4, 10});
      calls.push_back(
          With(Call("dynamic_quant", draw.Normal({from, {2, 5, 72}}), to),
               {{"group_index", ends}, {"smooth_scales", draw.Scales({from, {5, 72}})}}));
      const double usual = 2.5 / static_cast<double>(reference::Largest(to));
      for (const Tensor& x :
           {draw.Normal({from, {9, 256}}), draw.RowsAround(ExtremePeaks(from), 72)})
        calls.push_back(With(Call("dynamic_block_quant", x, to), {}, {{"scale_ceiling", usual}}));
    }
  }
  return calls;
}

Calls GloballyScaledBlocks() {
  Draw draw(36);
  Calls calls;
  for (const DType from : kFloatInputs) {
    for (const Tensor& x : {draw.Normal({from, {7, 208}}), draw.Normal({from, {2, 9002}}),
                            draw.RowsAround(ExtremePeaks(from), 72)}) {
      for (const DType to : {kFloat4E2M1, kInt4, kFloat8E4M3}) {
        for (const double global_scale : {1.0, 671.3, 1e-3}) {
          for (const DType scale : {kFloat8E4M3, from}) {
            AddWithInverse(With(With(Call("dynamic_block_quant", x, to), {}, Blocks(1, 16)), {},
                                {{"scale_dtype", NameOf(scale)}, {"global_scale", global_scale}}),
                           calls);
          }
        }
      }
    }
  }
  return calls;
}

Calls Amax() {
  Draw draw(29);
  Calls calls;
  for (const DType from : kFloatInputs) {
    for (const Shape& shape : {Shape{}, {0, 3}, {1}, {63}, {16384}, {16385}, {3, 5, 7001}})
      calls.push_back({"amax", {{"x", draw.Normal({from, shape})}}});
    for (const float peak : Extremes(from))
      calls.push_back({"amax", {{"x", draw.RowsAround(Repeat({from, {1}}, {peak}), 40000)}}});
  }
  return calls;
}

Calls DynamicQuantRows() {
  Draw draw(30);
  Calls calls;
  for (const Shape& shape :
       {Shape{40}, {300, 1}, {500, 3}, {9, 64}, {2, 3, 200}, {3, 4097}, {2, 20000}}) {
    for (const DType from : kFloatInputs) {
      for (const DType to : kDynamicOutputs) {
        const Tensor x = draw.Normal({from, Packable(shape, to)});
        const OpCall call = Call("dynamic_quant", x, to);
        calls.push_back(call);
        calls.push_back(With(call, {{"smooth_scales", draw.Scales({from, {x.spec.shape.back()}})}},
                             {{"scale_dtype", NameOf(draw.OneOf(kFloatInputs))}}));
      }
    }
  }
  return calls;
}

Calls DynamicQuantBlocks() {
  const struct {
    Shape shape;
    Attributes block;
  } layouts[] = {
      {{4, 256}, {}},
      {{3, 4097}, {}},
      {{256, 256}, Blocks(128, 128)},
      {{130, 200}, Blocks(128, 128)},
      {{5, 96}, Blocks(1, 32)},
      {{3, 10, 24}, Blocks(3, 5)},  // Blocks share bytes of 4-bit output.
      {{2, 2, 7, 9}, Blocks(2, 1)},
      {{40, 3}, Blocks(7, 2)},
      {{5, 2100}, Blocks(2, 1025)},
      {{6, 40}, Blocks(1000, 1000)},
  };
  Draw draw(31);
  Calls calls;
  for (const auto& [shape, block] : layouts) {
    for (const DType to : kDynamicOutputs) {
      const Tensor x = draw.Normal({draw.OneOf(kFloatInputs), Packable(shape, to)});
      const OpCall call = With(Call("dynamic_block_quant", x, to), {}, block);
      calls.push_back(call);
      calls.push_back(
          With(call, {}, {{"scale_dtype", NameOf(draw.OneOf(kHalves))}, {"dst_type_max", 7.5}}));
    }
  }
  return calls;
}

Calls DynamicQuantExtremes() {
  const Attributes variants[] = {{},
                                 {{"scale_floor", 1e-3}},
                                 {{"scale_floor", 1e30}},
                                 {{"dst_type_max", 127.5}},
                                 {{"dst_type_max", 0.25}}};
  Draw draw(32);
  Calls calls;
  for (const DType from : kFloatInputs) {
    const Tensor x = draw.RowsAround(ExtremePeaks(from), 72);
    for (const DType to : kDynamicOutputs) {
      for (const DType scale : kFloatInputs) {
        for (const Attributes& variant : variants) {
          OpCall call = With(Call("dynamic_quant", x, to), {}, variant);
          call.attributes["scale_dtype"] = NameOf(scale);
          calls.push_back(call);
          call.op = "dynamic_block_quant";
          calls.push_back(With(call, {}, Blocks(draw.OneOf({1, 2}), draw.OneOf({5, 32, 128}))));
        }
      }
      // Smoothing can overflow, underflow, and turn an infinity into NaN.
      calls.push_back(With(Call("dynamic_quant", x, to),
                           {{"smooth_scales", Repeat({from, {72}}, {0, 1e-4, -300})}}));
    }
  }
  return calls;
}

Calls DynamicQuantTies() {
  Calls calls;
  for (const DType to : kDynamicOutputs) {
    for (const float scale : {1.0F, 7.0F, 0.1F}) {
      calls.push_back(Call("dynamic_quant", TiesUnderScale(to, scale, 72), to));
      calls.push_back(Call("dynamic_block_quant", TiesUnderScale(to, scale, 128), to));
    }
  }
  for (const DType to : kMxOutputs) {
    for (const float scale : {1.0F, 0x1p-100F, 0x1p100F}) {
      calls.push_back(Call("dynamic_mx_quant", TiesUnderScale(to, scale, 32), to));
    }
  }
  for (const DType from : kHalves) {
    // As rows of two, every other code is an amax.
    const Tensor x = Resize(EveryCode(from), {32768, 2});
    for (const DType scale : kFloatInputs) {
      calls.push_back(With(Call("dynamic_quant", x, kInt8), {}, {{"scale_dtype", NameOf(scale)}}));
    }
  }
  return calls;
}

Calls MxQuantTails() {
  Draw draw(33);
  Calls calls;
  for (const int64_t width : {1, 2, 3, 31, 32, 33, 63, 64, 65, 95, 96, 97, 128, 1023, 1056, 4097}) {
    for (const DType to : kMxOutputs) {
      for (const DType from : kFloatInputs) {
        calls.push_back(
            Call("dynamic_mx_quant", draw.Normal({from, Packable({2, 3, width}, to)}), to));
      }
    }
  }
  return calls;
}

Calls MxQuantExtremes() {
  Draw draw(34);
  Calls calls;
  for (const DType from : kFloatInputs) {
    const Tensor extremes = draw.RowsAround(ExtremePeaks(from), 40);
    for (const DType to : kMxOutputs) {
      const auto largest = static_cast<float>(reference::Largest(to));
      for (const float limit : {0.0F, largest, 7.0F, 6.3F, 0.75F}) {
        // An amax at each point where the scale steps, in every binade, between its neighbours.
        std::vector<reference::Code> steps;
        for (int exponent = -152; exponent <= 129; ++exponent) {
          const reference::Code code =
              reference::Encode(from, std::ldexp(limit == 0 ? 1.0 : limit, exponent));
          steps.insert(steps.end(), {std::max<reference::Code>(code, 1) - 1, code, code + 1});
        }
        const Tensor peaks = RepeatCodes({from, {std::ssize(steps)}}, steps);
        for (const Tensor& x : {extremes, draw.RowsAround(peaks, 32)}) {
          calls.push_back(With(Call("dynamic_mx_quant", x, to), {}, {{"dst_type_max", limit}}));
        }
      }
      if (from != kFloat32) calls.push_back(Call("dynamic_mx_quant", EveryCode(from), to));
    }
  }
  return calls;
}

}  // namespace quantd::test
