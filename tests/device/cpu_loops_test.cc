// The CPU's loops against the scalar codec, on each instruction set that this machine has. The
// conformance suite checks that codec; these check each shortcut, and each way through a loop.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "device/cpu/pipeline.h"
#include "device/cpu/tile.h"
#include "gtest/gtest.h"
#include "hwy/cache_control.h"
#include "hwy/targets.h"
#include "tensor/buffer.h"
#include "tensor/scalar_codec.h"

namespace quantd::cpu {
namespace {

using Codes = std::vector<uint32_t>;

class Loops : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  int64_t Between(int64_t least, int64_t most) {
    return std::uniform_int_distribution(least, most)(random_);
  }
  int64_t OneOf(std::initializer_list<int64_t> choices) {
    return choices.begin()[Between(0, std::ssize(choices) - 1)];
  }
  std::vector<float> Floats(int64_t count, float least, float most) {
    std::vector<float> values(count);
    for (float& value : values) value = std::uniform_real_distribution(least, most)(random_);
    return values;
  }

  std::mt19937 random_{1};
};

template <class Format>
Codes CodesIn(const uint8_t* bytes, size_t count) {
  Codes codes(count);
  for (size_t i = 0; i < count; ++i) codes[i] = scalar::CodeAt<Format::kBits>(bytes, i);
  return codes;
}

// A narrow format's ties lie in a float's upper half, so the lower one matters only if it is zero.
// float16's lie at bit 12, and bfloat16's at bit 15.
const std::vector<float>& EveryKindOfFloat() {
  static const std::vector<float> values = [] {
    std::vector<float> all;
    for (uint32_t upper = 0; upper < 0x10000; ++upper) {
      for (const uint32_t lower : {0x0000, 0x0001, 0x3000, 0x8000, 0xFFFF})
        all.push_back(std::bit_cast<float>(upper << 16 | lower));
    }
    // Among numbers, a NaN in each place of a step.
    for (int place = 0; place < kTileMultiple; ++place) {
      for (int i = 0; i < kTileMultiple; ++i) all.push_back(i == place ? -NAN : 1.0F);
    }
    return all;
  }();
  return values;
}

template <class Format, class Rule>
void ExpectCodes(const Pipeline& pipeline, Rule rule) {
  const std::vector<float>& x = EveryKindOfFloat();
  std::vector<uint8_t> y(BytesOf(Format::kDType, std::ssize(x)));
  const float one = 1;
  pipeline.RunScaled(x.data(), std::ssize(x), y.data(), {{&one}});
  for (size_t i = 0; i < x.size(); ++i) {
    ASSERT_EQ(scalar::CodeAt<Format::kBits>(y.data(), i), rule(Format{}, x[i]))
        << NameOf(Format::kDType) << " of the bits " << std::hex << std::bit_cast<uint32_t>(x[i]);
  }
}

template <class... Formats>
void ExpectTheCodecsEncodings(FormatList<Formats...>) {
  (ExpectCodes<Formats>(Pipeline::Quantizing(DType::kFloat32, Formats::kDType, Scaling::kDivide),
                        scalar::Encode<Formats>),
   ...);
}

template <bool kSaturate, class... Formats>
void ExpectTheCodecsCasts(FormatList<Formats...>) {
  (ExpectCodes<Formats>(Pipeline::Casting(DType::kFloat32, Formats::kDType, kSaturate),
                        [](auto format, float x) { return scalar::Cast<kSaturate>(format, x); }),
   ...);
}

TEST_P(Loops, ShortcutsGiveTheCodecsCodes) {
  constexpr FormatList<Float4E2M1, Float4E1M2, Float8E4M3, Float8E5M2, HiFloat8> kNarrowFloats;
  ExpectTheCodecsEncodings(kNarrowFloats + FormatList<Int4, Int8, Uint8>{});
  ExpectTheCodecsCasts<false>(kNarrowFloats +
                              FormatList<Int4, Int8, Uint8, Int16, Uint16, Float16, BFloat16>{});
  ExpectTheCodecsCasts<true>(kNarrowFloats);
}

TEST_P(Loops, EveryLayoutOfScalesReachesItsElementsAndNothingElse) {
  constexpr uint8_t kUntouched = 0xA5;
  constexpr int64_t kMargin = 64;
  for (int trial = 0; trial < 400; ++trial) {
    const int64_t count = 2 * OneOf({Between(1, 40), Between(1, 1500), 32 * Between(1, 40)});
    const int64_t run = OneOf({1, Between(2, 20), 16, 32, 128, Between(250, 300)});
    const int64_t size = OneOf({1, 2 * Between(1, 4), 2 * Between(1, 600)});
    const int64_t first = OneOf({0, 2 * Between(0, 900), 64 * Between(0, 90)});
    const int64_t start = kMargin + OneOf({0, 0, 16, 1});
    const std::vector<float> x = Floats(count, -9, 9);
    const std::vector<float> scales = Floats(size, 0.5, 2);
    const std::vector<float> zero_points = Floats(trial % 2 == 0 ? size : 0, -2, 2);
    const std::vector<float> factors = Floats(trial % 3 == 0 ? count : 0, 0.5, 2);
    const auto or_null = [](const auto& values) {
      return values.empty() ? nullptr : values.data();
    };
    const DType dtype = std::array{DType::kInt4, DType::kFloat8E4M3, DType::kInt32}[Between(0, 2)];
    SCOPED_TRACE(testing::Message() << "trial " << trial << ": " << count << " elements from "
                                    << first << ", " << size << " runs of " << run);

    const int64_t end = start + BytesOf(dtype, count);
    const Buffer y = Buffer::Allocate(end + kMargin);
    std::memset(y.data(), kUntouched, y.size());
    Pipeline::Quantizing(DType::kFloat32, dtype, Scaling::kDivide)
        .RunScaled(x.data(), count, y.data() + start,
                   {{scales.data(), or_null(zero_points)}, size, run, or_null(factors)}, first,
                   {.bypass_cache = Between(0, 1) == 1});
    hwy::FlushStream();

    WithFormat(QuantizedFormats{}, dtype, [&]<class Format>(Format format) {
      Codes want(count);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t entry = (first + i) / run % size;
        const float value = (factors.empty() ? x[i] : x[i] * factors[i]) / scales[entry];
        want[i] = scalar::Encode(format, zero_points.empty() ? value : value + zero_points[entry]);
      }
      EXPECT_EQ(CodesIn<Format>(y.data() + start, count), want);
    });
    ASSERT_EQ(std::count(y.data(), y.data() + start, kUntouched), start);
    ASSERT_EQ(std::count(y.data() + end, y.data() + y.size(), kUntouched), kMargin);
  }
}

TEST_P(Loops, EachBlockHasItsOwnAmax) {
  for (int trial = 0; trial < 120; ++trial) {
    const int64_t block = OneOf({Between(1, 20), 16, 32, 64, 128, Between(100, 400)});
    const int64_t columns = Between(1, 36 * block);
    const int64_t rows = OneOf({1, 1, 3});
    const int64_t stride = columns + Between(0, 5);
    const DType dtype = trial % 2 == 0 ? DType::kBFloat16 : DType::kFloat32;
    std::vector<float> values = Floats((rows - 1) * stride + columns, -1, 1);
    for (float& value : values) {
      // Far apart in size, so that a block's largest value is not its neighbour's too.
      const uint32_t exponent = Between(1, 250) << 23;
      value = std::bit_cast<float>((std::bit_cast<uint32_t>(value) & 0x807F0000) | exponent);
    }
    std::vector<uint8_t> x(BytesOf(dtype, std::ssize(values)));
    Pipeline::Casting(DType::kFloat32, dtype).Run(values.data(), std::ssize(values), x.data());

    std::vector<float> want(CeilDiv(columns, block));
    for (int64_t i = 0; i < rows * columns; ++i) {
      float& amax = want[i % columns / block];
      amax = std::max(amax, std::abs(values[i / columns * stride + i % columns]));
    }
    std::vector<float> got(RoundUp(std::ssize(want), kTileMultiple));
    BlockAmax(dtype)({x.data(), rows, columns, stride}, block, got.data());
    got.resize(want.size());
    ASSERT_EQ(got, want) << rows << " x " << columns << " in blocks of " << block;
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, Loops, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

}  // namespace
}  // namespace quantd::cpu
