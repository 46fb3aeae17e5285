#include <cmath>
#include <utility>

#include "tests/conformance/cases.h"
#include "tests/reference/tensors.h"

namespace quantd::test {
namespace {

using enum DType;

constexpr DType kOutputs[] = {kInt4, kFloat4E2M1};

// Tiny and odd ones, those of real models, and the limit.
constexpr std::pair<int64_t, int64_t> kSizes[] = {
    {1, 2},    {1, 64},    {2, 2},   {3, 6},   {7, 16},    {5, 34},
    {16, 16},  {17, 18},   {33, 30}, {31, 66}, {64, 64},   {64, 128},
    {86, 128}, {112, 128}, {256, 2}, {1, 256}, {255, 254}, {256, 256}};

OpCall FlatQuant(Tensor x, Tensor p1, Tensor p2, DType y) {
  return {"flat_quant",
          {{"x", std::move(x)}, {"kronecker_p1", std::move(p1)}, {"kronecker_p2", std::move(p2)}},
          {{"dtype", NameOf(y)}}};
}

// The matrices are orthogonal on average.
OpCall FlatQuantOfNoise(Draw& draw, const TensorSpec& x, DType y) {
  const auto matrix = [&](int64_t n) {
    return draw.Normal({x.dtype, {n, n}}, 1 / std::sqrt(static_cast<float>(n)));
  };
  const Tensor p1 = matrix(x.shape[1]);
  const Tensor p2 = matrix(x.shape[2]);
  return FlatQuant(draw.Normal(x), p1, p2, y);
}

// Each token is four times the one before, from the subnormals up. A kernel that picks its
// instructions by the size of the values crosses over somewhere among them.
Tensor RisingTokens(Draw& draw, DType dtype, int64_t m, int64_t n) {
  const int64_t tokens = dtype == kFloat16 ? 12 : 24;
  Tensor x = {{dtype, {tokens, m, n}}};
  auto unit = static_cast<float>(reference::Decode(dtype, 1));
  for (int64_t k = 0; k < tokens; ++k, unit *= 4) {
    x.bytes.Append(draw.Multiples({dtype, {m, n}}, 15, unit).bytes);
  }
  return x;
}

}  // namespace

OpCall FlatQuantOfSmallIntegers(Draw& draw, const TensorSpec& x, DType y) {
  const Tensor p1 = draw.Multiples({x.dtype, {x.shape[1], x.shape[1]}}, 2);
  const Tensor p2 = draw.Multiples({x.dtype, {x.shape[2], x.shape[2]}}, 2);
  // Large enough that t needs rounding, and small enough that u stays far below 2^24 units.
  return FlatQuant(draw.Multiples(x, 255, 0x1p-8), p1, p2, y);
}

Calls FlatQuantExactSums() {
  Draw draw(40);
  Calls calls;
  for (const auto& [m, n] : kSizes) {
    for (const DType from : kHalves) {
      const TensorSpec x = {from, {m * n > 5000 ? 1 : 3, m, n}};
      const OpCall int4 = FlatQuantOfSmallIntegers(draw, x, kInt4);
      const OpCall mx = With(int4, {}, {{"dtype", "float4_e2m1"}});
      calls.insert(calls.end(), {int4, mx});
      // Each of the two attributes acts on one dtype alone.
      const Attributes tuned = {{"clip_ratio", draw.OneOf({0.9, 0.5, 0.01})},
                                {"dst_type_max", draw.OneOf({6.0, 7.0, 9.3, 12.0})}};
      calls.push_back(With(int4, {}, tuned));
      calls.push_back(With(mx, {}, tuned));
      calls.push_back(With(mx, {{"kronecker_p2", {{from, {0, 0}}}}}));
      if (n % 8 == 0) calls.push_back(With(int4, {}, {{"dtype", draw.OneOf({"int4x8", "int32"})}}));
      const Tensor p1 = draw.Permutation(from, m);
      const Tensor p2 = draw.Permutation(from, n);
      calls.push_back(FlatQuant(draw.Normal(x), p1, p2, draw.OneOf(kOutputs)));
    }
  }
  return calls;
}

Calls FlatQuantExtremes() {
  Draw draw(41);
  Calls calls;
  for (const auto& [m, n] : {std::pair<int64_t, int64_t>{3, 6}, {16, 32}, {64, 64}}) {
    for (const DType from : kHalves) {
      const Tensor p1 = draw.Permutation(from, m);
      const Tensor p2 = draw.Permutation(from, n);
      const auto least = static_cast<float>(reference::Decode(from, 1));
      const auto largest = static_cast<float>(reference::Largest(from));
      for (const DType to : kOutputs) {
        // Each extreme token lies between two ordinary ones, which it must not affect.
        for (const float peak : Extremes(from)) {
          const Tensor rows = draw.RowsAround(Repeat({from, {3}}, {1, peak, 1}), m * n);
          calls.push_back(FlatQuant(Resize(rows, {3, m, n}), p1, p2, to));
        }
        // A subnormal matrix, and normal operands whose product is subnormal.
        const OpCall call = FlatQuantOfSmallIntegers(draw, {from, {2, m, n}}, to);
        const Tensor whole = draw.Multiples({from, {2, m, n}}, 100);
        calls.push_back(
            With(call, {{"x", whole}, {"kronecker_p1", draw.Multiples(p1.spec, 2, least)}}));
        calls.push_back(
            With(call, {{"x", whole}, {"kronecker_p2", draw.Multiples(p2.spec, 2, least)}}));
        calls.push_back(With(call, {{"x", draw.Multiples(whole.spec, 3, least * 0x1p12F)},
                                    {"kronecker_p2", draw.Multiples(p2.spec, 2, 0x1p-12F)}}));
        calls.push_back(With(call, {{"x", RisingTokens(draw, from, m, n)}}));
        // Finite tokens that leave T's range in the first product, and in the second.
        const Tensor huge = Repeat(whole.spec, {largest});
        calls.push_back(With(call, {{"x", huge}, {"kronecker_p2", Repeat(p2.spec, {1})}}));
        calls.push_back(FlatQuant(huge, Repeat(p1.spec, {1}), p2, to));
      }
    }
  }
  return calls;
}

Calls FlatQuantGroupLists() {
  const struct {
    int64_t type;
    Shape shape;
    std::vector<float> entries;
  } lists[] = {
      {0, {3}, {2, 2, 5}}, {0, {1}, {9}}, {0, {2}, {0, 0}},          {0, {1024}, {1}},
      {1, {3}, {2, 0, 5}}, {1, {1}, {0}}, {2, {2, 2}, {7, 1, 0, 3}}, {2, {1, 2}, {4, 0}},
  };
  Draw draw(42);
  Calls calls;
  for (const auto& [type, shape, entries] : lists) {
    for (const DType to : kOutputs) {
      for (const Shape& x : {Shape{9, 5, 6}, {9, 16, 32}}) {
        calls.push_back(With(FlatQuantOfSmallIntegers(draw, {draw.OneOf(kHalves), x}, to),
                             {{"group_list", Repeat({kInt64, shape}, entries)}},
                             {{"group_list_type", type}}));
      }
    }
  }
  return calls;
}

Calls FlatQuantManySizes() {
  Draw draw(43);
  Calls calls;
  for (const auto& [m, n] : kSizes) {
    for (const DType from : kHalves) {
      for (const DType to : kOutputs) {
        calls.push_back(FlatQuantOfNoise(draw, {from, {1 + 16000 / (m * n), m, n}}, to));
      }
    }
  }
  return calls;
}

Calls FlatQuantMillionElements() {
  Draw draw(44);
  Calls calls;
  for (const TensorSpec& x : {TensorSpec{kBFloat16, {256, 64, 64}}, {kFloat16, {96, 86, 128}}}) {
    const OpCall call = FlatQuantOfNoise(draw, x, kInt4);
    calls.insert(calls.end(), {call, With(call, {}, {{"dtype", "float4_e2m1"}})});
  }
  return calls;
}

}  // namespace quantd::test
