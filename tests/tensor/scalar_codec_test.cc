#include "tensor/scalar_codec.h"

#include <bit>
#include <cmath>
#include <vector>

#include "gtest/gtest.h"
#include "tests/conformance/inputs.h"
#include "tests/reference/tensors.h"

namespace quantd {
namespace {

using reference::Code;

Code AsCode(uint32_t word) { return word; }
Code AsCode(scalar::WordPair words) { return words.low | Code{words.high} << 32; }

template <class... Formats>
std::vector<DType> DTypesOf(FormatList<Formats...> /*formats*/) {
  return {Formats::kDType...};
}

std::vector<float> InputsFor(DType format) {
  std::vector<Tensor> tensors = {test::EdgeValues(DType::kFloat32),
                                 test::EveryCode(DType::kBFloat16),
                                 test::Draw(1).Bits({DType::kFloat32, {20000}})};
  if (BitsOf(format) <= 16 && format != DType::kBool) {
    tensors.push_back(test::Ties(format, DType::kFloat32));
  }
  std::vector<float> inputs;
  for (const Tensor& tensor : tensors) {
    const std::vector<float> values = reference::FloatsOf(tensor);
    inputs.insert(inputs.end(), values.begin(), values.end());
  }
  return inputs;
}

bool Same(DType dtype, Code a, Code b) {
  return a == b ||
         (std::isnan(reference::Decode(dtype, a)) && std::isnan(reference::Decode(dtype, b)));
}

TEST(ScalarCodec, DecodesLikeTheReference) {
  for (const DType dtype : DTypesOf(DecodableFormats{})) {
    for (const Code code : reference::CodesOf(test::EdgeValues(dtype))) {
      const float got = WithFormat(DecodableFormats{}, dtype,
                                   [&](auto format) { return scalar::Decode(format, code); });
      ASSERT_TRUE(Same(DType::kFloat32, std::bit_cast<uint32_t>(got),
                       reference::CastCode(dtype, code, DType::kFloat32)))
          << NameOf(dtype) << " code " << code << " gave " << got;
    }
  }
}

TEST(ScalarCodec, EncodesLikeTheReference) {
  constexpr auto kFormats = QuantizedFormats{} + FloatInputFormats{};
  for (const DType dtype : DTypesOf(kFormats)) {
    for (const float x : InputsFor(dtype)) {
      const Code got =
          WithFormat(kFormats, dtype, [&](auto format) { return scalar::Encode(format, x); });
      ASSERT_EQ(got, reference::Encode(dtype, x)) << std::hexfloat << x << " to " << NameOf(dtype);
    }
  }
}

TEST(ScalarCodec, CastsLikeTheReference) {
  for (const DType dtype : DTypesOf(CastTargetFormats{})) {
    for (const float x : InputsFor(dtype)) {
      for (const bool saturate : {false, true}) {
        const Code got = WithFormat(CastTargetFormats{}, dtype, [&](auto format) {
          return AsCode(saturate ? scalar::Cast<true>(format, x) : scalar::Cast<false>(format, x));
        });
        const Code want = reference::CastValue(x, dtype, saturate);
        ASSERT_TRUE(Same(dtype, got, want))
            << std::hexfloat << x << " to " << NameOf(dtype) << (saturate ? ", saturating," : "")
            << " gave " << got << ", not " << want;
      }
    }
  }
}

TEST(ScalarCodec, KnowsEachLargestValue) {
  for (const DType dtype : DTypesOf(QuantizedFormats{})) {
    EXPECT_EQ(LargestValue(dtype), static_cast<float>(reference::Largest(dtype))) << NameOf(dtype);
  }
}

}  // namespace
}  // namespace quantd
