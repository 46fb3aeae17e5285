// The operators that are given their scales: quantize, dequantize and trans_quant_param.
#include <cmath>
#include <utility>

#include "base/math.h"
#include "tests/conformance/cases.h"
#include "tests/reference/tensors.h"

namespace quantd::test {
namespace {

using enum DType;

constexpr DType kDequantizeInputs[] = {kInt8,       kUint8,     kInt32,      kInt4,
                                       kInt4x8,     kHiFloat8,  kFloat8E4M3, kFloat8E5M2,
                                       kFloat4E2M1, kFloat4E1M2};

struct Layout {
  Shape shape;
  int64_t axis;

  int64_t channels() const { return shape[axis + std::ssize(shape)]; }
};

// Runs of one scale that are shorter than a vector, longer than a tile, and between.
std::vector<Layout> ChannelLayouts() {
  return {{{5, 200}, -2},
          {{3, 2056}, -2},
          {{700, 2}, -2},
          {{7, 37, 3}, -2},
          {{9, 50, 1}, -2},
          {{4, 11, 24}, -2},
          {{3, 4, 5, 6, 8}, -3},
          {{5, 3, 7}, -3},
          {{1000, 3}, -1},
          {{3, 4097}, -1},
          {{70, 64}, -1},
          {{5, 1024}, -1},
          {{2, 3, 136}, -1},
          {{2, 1, 2, 1, 2, 3, 2, 8}, -3},
          {{77}, -1}};
}

Tensor One(float value) { return Repeat({kFloat32, {1}}, {value}); }

OpCall Quantize(Tensor x, Tensor scales, DType dtype, bool div_mode = true) {
  return {"quantize",
          {{"x", std::move(x)}, {"scales", std::move(scales)}},
          {{"dtype", NameOf(dtype)}, {"div_mode", div_mode}}};
}

OpCall Dequantize(Tensor x, Tensor scales, DType dtype) {
  return {"dequantize",
          {{"x", std::move(x)}, {"scales", std::move(scales)}},
          {{"dtype", NameOf(dtype)}}};
}

std::vector<float> FiniteExtremes() {
  std::vector<float> values = Extremes(kFloat32);
  std::erase_if(values, [](float value) { return !std::isfinite(value); });
  return values;
}

}  // namespace

Calls QuantizeEvery16BitInput() {
  Calls calls;
  for (const DType from : kHalves) {
    const Tensor x = EveryCode(from);
    for (const DType to : kQuantizeOutputs) {
      calls.push_back(Quantize(x, One(1), to));
      calls.push_back(Quantize(x, One(7), to));
      calls.push_back(
          With(Quantize(x, One(0.3), to, /*div_mode=*/false), {{"zero_points", One(1.5)}}));
    }
  }
  return calls;
}

Calls QuantizeTies() {
  Calls calls;
  for (const DType to : kQuantizeOutputs) {
    // Near a tie, a reciprocal or a fused multiply-add lands on the other side.
    for (const float scale : {1.0F, 7.0F, 0.1F, -3.0F, 0.0123F}) {
      const OpCall divide = Quantize(Ties(to, kFloat32, scale), One(scale), to);
      const Tensor x = Ties(to, kFloat32, 1 / scale);
      const OpCall multiply = Quantize(x, One(scale), to, /*div_mode=*/false);
      for (const OpCall& call : {divide, multiply}) {
        calls.push_back(call);
        calls.push_back(With(call, {{"zero_points", One(-101)}}));
        if (!IsInteger(to)) continue;
        for (const char* mode : {"floor", "ceil", "trunc"}) {
          calls.push_back(With(call, {}, {{"round_mode", mode}}));
        }
      }
      calls.push_back(
          With(multiply, {{"scales", One(std::sqrt(std::abs(scale)))}}, {{"sqrt_mode", true}}));
    }
    calls.push_back(Quantize(EdgeValues(kFloat32), One(1), to));
  }
  return calls;
}

Calls QuantizeExtremes() {
  const std::vector<float> finite = FiniteExtremes();
  const Tensor scales = Repeat({kFloat32, {std::ssize(finite)}}, finite);
  Calls calls;
  for (const DType from : kFloatInputs) {
    // Each scale has a row, which holds every extreme.
    const Tensor row = Repeat({from, {72}}, Extremes(from));
    const Tensor x = Resize(row, {std::ssize(finite), 72});
    for (const DType to : kQuantizeOutputs) {
      for (const bool div_mode : {true, false}) {
        const OpCall call = With(Quantize(x, scales, to, div_mode), {}, {{"axis", -2}});
        calls.push_back(call);
        calls.push_back(With(call, {{"zero_points", scales}}));
        calls.push_back(With(call, {{"zero_points", Repeat(scales.spec, {0})}}));
        if (!div_mode) calls.push_back(With(call, {}, {{"sqrt_mode", true}}));
        if (IsInteger(to))
          calls.push_back(With(call, {}, {{"round_mode", div_mode ? "floor" : "ceil"}}));
      }
    }
  }
  return calls;
}

Calls QuantizeScaleLayouts() {
  Draw draw(10);
  Calls calls;
  for (const Layout& layout : ChannelLayouts()) {
    const int64_t rank = std::ssize(layout.shape);
    for (const DType to : {kInt8, kInt4, kFloat8E4M3}) {
      if (Packable(layout.shape, to) != layout.shape) continue;
      const Tensor x = draw.Normal({draw.OneOf(kFloatInputs), layout.shape});
      const Tensor scales = draw.Scales({x.spec.dtype, {layout.channels()}});
      const OpCall call = With(Quantize(x, scales, to), {}, {{"axis", layout.axis + rank}});
      calls.push_back(call);
      calls.push_back(With(call, {{"zero_points", draw.Normal(scales.spec, 3)}}));

      Shape broadcast(rank, 1);
      broadcast[layout.axis + rank] = layout.channels();
      calls.push_back(With(call, {{"scales", Resize(scales, broadcast)}},
                           {{"axis", layout.axis}, {"div_mode", false}}));
    }
  }
  // The default axis depends on the mode, and a single scale never looks at it.
  const Tensor cube = draw.Normal({kFloat32, {8, 8, 8}}, 10);
  for (const bool div_mode : {true, false}) {
    calls.push_back(Quantize(cube, draw.Scales({kFloat32, {8}}), kInt8, div_mode));
    calls.push_back(With(Quantize(cube, One(0.25), kInt8, div_mode), {}, {{"axis", 5}}));
  }
  return calls;
}

Calls QuantizeOperandTypes() {
  Draw draw(11);
  Calls calls;
  for (const DType from : kFloatInputs) {
    for (const DType scales : kFloatInputs) {
      for (const DType zero_points : kZeroPointTypes) {
        for (const bool div_mode : {true, false}) {
          const OpCall call =
              Quantize(draw.Normal({from, {5, 72}}, 20), draw.Scales({scales, {72}}),
                       draw.OneOf(kQuantizeOutputs), div_mode);
          calls.push_back(With(call, {{"zero_points", draw.Normal({zero_points, {72}}, 5)}}));
        }
      }
    }
  }
  // An int32 zero point is rounded to float32 before it is added.
  calls.push_back(
      With(Quantize(draw.Normal({kFloat32, {3, 72}}, 100), draw.Scales({kFloat32, {72}}), kInt32),
           {{"zero_points", draw.Bits({kInt32, {72}})}}));
  return calls;
}

Calls QuantizeNz() {
  Draw draw(12);
  Calls calls;
  for (const Shape& shape : {Shape{1, 16, 64}, {3, 48, 192}, {1, 256, 128}, {2, 1040, 64}}) {
    for (const DType from : kFloatInputs) {
      const Tensor x = reference::ToNz(draw.Normal({from, shape}, 3), 16);
      const OpCall call =
          With(Quantize(x, One(1), kInt32, /*div_mode=*/false), {}, {{"format", "nz"}});
      calls.push_back(call);
      for (const int64_t axis : {0, 1, 2}) {
        const Tensor scales = draw.Scales({kFloat32, {shape[axis]}});
        calls.push_back(
            With(call, {{"scales", scales}}, {{"dtype", "int4x8"}, {"axis", axis - 3}}));
        calls.push_back(With(call, {{"scales", scales}, {"zero_points", draw.Normal(scales.spec)}},
                             {{"dtype", "int4"}, {"axis", axis}, {"div_mode", true}}));
      }
    }
  }
  return calls;
}

Calls UncheckedScales() {
  const std::vector<float> odd = {INFINITY, 2, -INFINITY, NAN, 0};
  const Attributes unchecked = {{"check_finite", false}};
  Draw draw(19);
  Calls calls = {{"trans_quant_param",
                  {{"scale", Repeat({DType::kFloat32, {70}}, odd)},
                   {"offset", Repeat({DType::kFloat32, {70}}, {1, NAN, -INFINITY})}},
                  unchecked}};
  for (const DType from : kFloatInputs) {
    for (const bool divide : {true, false}) {
      const Tensors inputs = {{"x", draw.Normal({from, {3, 72}})},
                              {"scales", Repeat({from, {72}}, odd)},
                              {"zero_points", Repeat({from, {72}}, {1, 0, INFINITY})}};
      for (const DType to : {DType::kInt8, DType::kFloat8E4M3})
        calls.push_back(With({"quantize", inputs, unchecked}, {},
                             {{"dtype", NameOf(to)}, {"div_mode", divide}}));
    }
  }
  // A kernel may look only at the scales before it takes a shortcut.
  for (const DType to : {DType::kInt4, DType::kFloat8E4M3}) {
    const Tensors inputs = {{"x", draw.Normal({DType::kBFloat16, {4, 256}})},
                            {"scales", draw.Scales({DType::kBFloat16, {256}})},
                            {"zero_points", Repeat({DType::kBFloat16, {256}}, odd)}};
    calls.push_back(With({"quantize", inputs, unchecked}, {}, {{"dtype", NameOf(to)}}));
  }
  return calls;
}

Calls TransQuantParam() {
  Draw draw(13);
  // Each side of the rounding at bit 13, with the kept bit even and odd, and a carry out of it.
  std::vector<reference::Code> codes;
  for (const reference::Code high :
       {0x00000000U, 0x007FC000U, 0x00800000U, 0x3F800000U, 0x3FFFC000U, 0x7F7FC000U, 0x80000000U,
        0x807FC000U, 0xBF800000U}) {
    for (const reference::Code low :
         {0, 1, 0xFFF, 0x1000, 0x1001, 0x2FFF, 0x3000, 0x3001, 0x3FFF}) {
      codes.push_back(high + low);
    }
  }
  std::vector<float> offsets = FiniteExtremes();
  for (int quarters = -1040; quarters <= 1040; ++quarters)
    offsets.push_back(static_cast<float>(quarters) / 4);
  const Shape all = {std::ssize(offsets)};

  Calls calls;
  for (const int64_t mode : {0, 1}) {
    const OpCall call = {"trans_quant_param",
                         {{"scale", RepeatCodes({kFloat32, all}, codes)}},
                         {{"round_mode", mode}}};
    calls.push_back(call);
    calls.push_back(With(call, {{"offset", Repeat({kFloat32, all}, offsets)}}));
    calls.push_back(With(call, {{"scale", draw.Scales({kFloat32, {5, 33}})}}));
    for (const Shape& scale : {Shape{1}, {33}, {1, 33}}) {
      for (const Shape& offset : {Shape{1}, {33}, {1, 33}}) {
        calls.push_back(With(call, {{"scale", draw.Scales({kFloat32, scale})},
                                    {"offset", draw.Normal({kFloat32, offset}, 100)}}));
      }
    }
  }
  return calls;
}

Calls DequantizeEveryCode() {
  const std::vector<float> finite = FiniteExtremes();
  const Tensor scales = Repeat({kFloat32, {std::ssize(finite)}}, finite);
  const std::vector<float> any = Extremes(kFloat32);
  Calls calls;
  for (const DType to : kFloatInputs) {
    for (const DType from : kDequantizeInputs) {
      const Tensor codes = from == kInt32 ? Resize(EdgeValues(from), {1000}) : EveryCode(from);
      const int64_t count = codes.spec.num_elements();
      calls.push_back(Dequantize(EdgeValues(from), One(1), to));
      const OpCall call = With(Dequantize(Resize(codes, {std::ssize(finite), count}), scales, to),
                               {}, {{"axis", 0}});
      calls.push_back(call);
      calls.push_back(With(call, {{"zero_points", Repeat(scales.spec, {0.1, -3, 1e30, 0})}}));
      // The scales that dynamic_quant gives, which need not be finite.
      calls.push_back(Dequantize(Resize(codes, {std::ssize(any), count}),
                                 Repeat({kFloat32, {std::ssize(any)}}, any), to));
    }
    for (const DType from : kMxOutputs) {
      // One scale code to a row.
      std::vector<reference::Code> exponents;
      for (reference::Code code = 0; code < 256; ++code) exponents.insert(exponents.end(), 8, code);
      calls.push_back(Dequantize(Resize(EveryCode(from), {256, 256}),
                                 RepeatCodes({kFloat8E8M0, {256, 4, 2}}, exponents), to));
    }
  }
  return calls;
}

Calls DequantizeScaleLayouts() {
  Draw draw(14);
  Calls calls;
  const auto add = [&](DType from, const Shape& shape, const Shape& scales,
                       const Attributes& attributes) {
    if (Packable(shape, from) != shape) return;
    const OpCall call =
        With(Dequantize(draw.Bits({from, shape}), draw.Scales({draw.OneOf(kFloatInputs), scales}),
                        draw.OneOf(kFloatInputs)),
             {}, attributes);
    calls.push_back(call);
    calls.push_back(
        With(call, {{"zero_points", draw.Normal({draw.OneOf(kZeroPointTypes), scales}, 5)}}));
  };
  for (const DType from : kDequantizeInputs) {
    for (const Layout& layout : ChannelLayouts()) {
      add(from, layout.shape, {layout.channels()}, {{"axis", layout.axis}});
    }
    add(from, {7, 40}, {1}, {});
    add(from, {7, 40}, {7}, {});
    add(from, {500, 3}, {500}, {});
    add(from, {2, 3, 1032}, {2, 3}, {});
    add(from, {3, 264}, {3, 3}, {{"row_block_size", 1}});
    add(from, {3, 264}, {3, 9}, {{"col_block_size", 32}});
    add(from, {130, 136}, {2, 2}, {{"row_block_size", 128}});
    add(from, {2, 10, 24}, {2, 4, 5}, {{"row_block_size", 3}, {"col_block_size", 5}});
    add(from, {9, 7}, {5, 7}, {{"row_block_size", 2}, {"col_block_size", 1}});
  }
  for (const DType from : kMxOutputs) {
    for (const int64_t width : {1, 31, 32, 33, 63, 64, 65, 97, 1025, 4097}) {
      const Shape shape = Packable({3, width}, from);
      const Shape scales = {3, CeilDiv(width, 64), 2};
      const OpCall call = Dequantize(draw.Bits({from, shape}), draw.Bits({kFloat8E8M0, scales}),
                                     draw.OneOf(kFloatInputs));
      calls.push_back(call);
      calls.push_back(With(call,
                           {{"x", reference::Reinterpret(call.inputs.at("x"), kUint8)},
                            {"scales", draw.Bits({kUint8, scales})}},
                           {{"input_dtype", NameOf(from)}, {"scales_dtype", "float8_e8m0"}}));
    }
  }
  calls.push_back(
      With(Dequantize(draw.Bits({kInt32, {5, 9}}), draw.Scales({kFloat32, {72}}), kFloat16), {},
           {{"input_dtype", "int4x8"}, {"axis", 1}}));
  return calls;
}

}  // namespace quantd::test
