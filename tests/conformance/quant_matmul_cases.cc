#include <utility>

#include "tests/conformance/cases.h"
#include "tests/reference/operators.h"
#include "tests/reference/tensors.h"

namespace quantd::test {
namespace {

using enum DType;

struct Size {
  int64_t m = 0;
  int64_t k = 0;
  int64_t n = 0;
  Shape batch;
  bool batches_x2 = false;
};

// Around the tiles, strips and bands of the kernels, and on both sides of each choice between them.
const Size kSizes[] = {{1, 128, 96},  {6, 320, 288}, {2, 6, 32},          {1, 64, 16},
                       {1, 4104, 5},  {2, 70, 300},  {3, 1, 1},           {7, 1093, 33},
                       {16, 256, 64}, {32, 65, 270}, {33, 1030, 17},      {40, 9, 2},
                       {530, 34, 6},  {1, 11, 2100}, {5, 40, 24, {2, 3}}, {3, 130, 8, {2}, true},
                       {0, 8, 8},     {3, 0, 8},     {40, 0, 8},          {3, 8, 0}};

Shape After(Shape batch, const Shape& rest) {
  batch.insert(batch.end(), rest.begin(), rest.end());
  return batch;
}

// One call, which each method adds to.
class Product {
 public:
  // Integer codes are any at all. Float sums need few bits to be exact.
  Product(Draw& draw, Size size, DType x1, DType x2, bool few_bits)
      : draw_(draw), transposed_(draw.Flip()), size_(std::move(size)) {
    size_.k = Packable(Packable({size_.k}, x1), x2).back();
    if (!transposed_) size_.n = Packable({size_.n}, x2).back();
    const auto codes = [&](const TensorSpec& spec) {
      if (!few_bits) return draw.Bits(spec);
      const float step = IsInteger(spec.dtype) ? 1 : 0.5F;
      return reference::DTypeCast(draw.Multiples({kFloat32, spec.shape}, 3, step), spec.dtype);
    };
    call_ = {"quant_matmul",
             {{"x1", codes({x1, After(size_.batch, {size_.m, size_.k})})},
              {"x2", codes({x2, AsX2(size_.k, size_.n)})}},
             {{"transpose_x2", transposed_}, {"dtype", NameOf(draw.OneOf(kFloatInputs))}}};
  }

  OpCall call() const { return call_; }

  Product& To(DType dtype) {
    call_.attributes["dtype"] = NameOf(dtype);
    return *this;
  }
  Product& ByChannel() {
    return Add("scale", draw_.Scales({draw_.OneOf({kFloat32, kBFloat16}), {OneOr(size_.n)}}));
  }
  Product& ByToken() {
    const Shape shape = draw_.OneOf({Shape{1}, Shape{size_.m}, After(size_.batch, {size_.m})});
    return Add("pertoken_scale", draw_.Scales({kFloat32, shape}));
  }
  Product& Packed(bool with_offsets) {
    const TensorSpec spec = {kFloat32, {OneOr(size_.n)}};
    return Add("scale", reference::TransQuantParam(
                            draw_.Normal(spec, 0.002F),
                            with_offsets ? std::optional(draw_.Normal(spec, 20)) : std::nullopt));
  }
  Product& Offset() { return Add("offset", draw_.Normal({kFloat32, {OneOr(size_.n)}}, 20)); }
  Product& Bias(DType dtype) {
    const Shape shape = draw_.Flip() ? Shape{size_.n} : After(size_.batch, {1, size_.n});
    return Add("bias", dtype == kInt32 ? draw_.Multiples({dtype, shape}, 100000)
                                       : draw_.Normal({dtype, shape}));
  }

  Product& InBlocks(int64_t m, int64_t n, int64_t k) {
    call_.attributes.insert({{"group_m", m}, {"group_n", n}, {"group_k", k}});
    const Shape tokens = After(size_.batch, {CeilDiv(size_.m, m), CeilDiv(size_.k, k)});
    Add("pertoken_scale", draw_.Multiples({kFloat32, tokens}, 3, 0.25F));
    return Add("scale", draw_.Multiples({kFloat32, AsX2(CeilDiv(size_.k, k), CeilDiv(size_.n, n))},
                                        3, 0.25F));
  }

  Product& InMxBlocks() {
    const auto scales = [&](Shape shape) {
      shape.push_back(2);
      std::vector<reference::Code> codes(NumElements(shape));
      for (reference::Code& code : codes) code = draw_.Between(125, 128);
      return reference::FromCodes({kFloat8E8M0, shape}, codes);
    };
    const int64_t pairs = CeilDiv(size_.k, 64);
    Add("pertoken_scale", scales(After(size_.batch, {size_.m, pairs})));
    return Add("scale", scales(AsX2(pairs, size_.n)));
  }

 private:
  Product& Add(const char* name, Tensor tensor) {
    call_.inputs[name] = std::move(tensor);
    return *this;
  }
  int64_t OneOr(int64_t count) { return draw_.Between(0, 3) == 0 ? 1 : count; }
  Shape AsX2(int64_t k, int64_t n) const {
    return After(size_.batches_x2 ? size_.batch : Shape(), transposed_ ? Shape{n, k} : Shape{k, n});
  }

  Draw& draw_;
  bool transposed_;
  Size size_;
  OpCall call_;
};

}  // namespace

Calls MatmulOfIntegers() {
  Draw draw(70);
  Calls calls;
  for (const Size& size : kSizes) {
    for (const auto& [x1, x2] : {std::pair(kInt8, kInt8), {kInt4x8, kInt4}, {kInt8, kInt4}}) {
      const auto product = [&] { return Product(draw, size, x1, x2, /*few_bits=*/false); };
      calls.push_back(product().To(kInt32).Bias(kInt32).call());
      calls.push_back(
          product().ByChannel().ByToken().Bias(draw.OneOf({kInt32, kFloat32, kBFloat16})).call());
      calls.push_back(draw.Flip() ? product().Packed(true).To(kInt8).Bias(kInt32).call()
                                  : product().Packed(false).To(kFloat16).call());
      if (x1 == x2) calls.push_back(product().ByChannel().Offset().To(kInt8).call());
    }
  }
  // Some instructions add two such products in 16 bits.
  for (const int64_t rows : {1, 16, 64}) {
    for (const auto& [a, b] : {std::pair(-128.0F, -128.0F), {127, 127}, {127, -128}, {-128, 127}}) {
      calls.push_back(
          {"quant_matmul",
           {{"x1", Repeat({kInt8, {rows, 2048}}, {a})}, {"x2", Repeat({kInt8, {2048, 16}}, {b})}},
           {{"dtype", "int32"}}});
    }
  }
  return calls;
}

Calls MatmulOfFloats() {
  constexpr std::pair<DType, DType> kPairs[] = {
      {kFloat8E4M3, kFloat8E4M3}, {kFloat8E5M2, kFloat8E4M3}, {kFloat8E4M3, kFloat8E5M2},
      {kFloat4E2M1, kFloat4E2M1}, {kFloat8E4M3, kFloat4E2M1}, {kFloat4E1M2, kFloat4E1M2}};
  Draw draw(71);
  Calls calls;
  for (const Size& size : kSizes) {
    const auto product = [&](std::pair<DType, DType> pair) {
      return Product(draw, size, pair.first, pair.second, /*few_bits=*/true);
    };
    calls.push_back(product(kPairs[0]).ByChannel().ByToken().Bias(kFloat32).call());
    calls.push_back(product({kHiFloat8, kHiFloat8}).ByChannel().ByToken().call());
    calls.push_back(product(draw.OneOf(kPairs)).Packed(false).Bias(kFloat32).call());
    calls.push_back(
        product(kPairs[0]).Packed(false).To(draw.OneOf({kFloat8E4M3, kHiFloat8})).call());
    calls.push_back(product(kPairs[0]).InBlocks(draw.OneOf({1, 128}), 128, 128).call());
    calls.push_back(
        product({kInt8, kInt4}).InBlocks(2, draw.OneOf({1, 3}), 20).Bias(kFloat32).call());
    calls.push_back(product({kFloat4E2M1, kFloat4E2M1}).InMxBlocks().Bias(kFloat32).call());
    calls.push_back(product(draw.OneOf(kPairs)).InMxBlocks().call());
  }
  return calls;
}

Calls MatmulOfEveryCode() {
  Calls calls;
  for (const DType dtype : {kFloat8E4M3, kFloat8E5M2, kHiFloat8, kFloat4E2M1, kFloat4E1M2}) {
    // Each row of x2 has one code, among zeros.
    constexpr int64_t kDepth = 64;
    const int64_t count = int64_t{1} << BitsOf(dtype);
    std::vector<reference::Code> codes(count * kDepth);
    for (int64_t i = 0; i < count; ++i) codes[i * kDepth + i * 5 % kDepth] = i;
    for (const int64_t rows : {1, 3, 40}) {
      calls.push_back({"quant_matmul",
                       {{"x1", Repeat({dtype, {rows, kDepth}}, {1.5})},
                        {"x2", reference::FromCodes({dtype, {count, kDepth}}, codes)}},
                       {{"transpose_x2", true}}});
    }
  }
  return calls;
}

}  // namespace quantd::test
