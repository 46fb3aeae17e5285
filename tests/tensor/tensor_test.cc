#include "tensor/tensor.h"

#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "gmock/gmock.h"
#include "tensor/buffer.h"
#include "tensor/parse_dtype.h"

namespace quantd {
namespace {

using enum DType;
using testing::ElementsAre;
using testing::HasSubstr;

void ExpectInvalid(const absl::Status& status, const char* message) {
  EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
  EXPECT_THAT(std::string(status.message()), HasSubstr(message));
}

TEST(DType, EachNameParsesInAnyCaseAndWithAPrefix) {
  for (const DTypeInfo& info : kDTypes) {
    const std::string name = NameOf(info.dtype);
    EXPECT_EQ(name, info.name) << "kDTypes is not in the order of DType";
    for (const std::string& spelling :
         {name, absl::AsciiStrToUpper(name), "torch." + name, "Torch_NPU." + name}) {
      EXPECT_EQ(ParseDType(spelling), absl::StatusOr<DType>(info.dtype)) << spelling;
    }
  }
}

TEST(DType, OtherSpellingsParse) {
  constexpr std::pair<const char*, DType> kSpellings[] = {
      {"qint8", kInt8},
      {"quint8", kUint8},
      {"qint32", kInt32},
      {"torch.quint4x2", kInt4x8},
      {"float8_e8m0fnu", kFloat8E8M0},
      {"float4_e2m1fn", kFloat4E2M1},
      {"float4_e2m1fn_x2", kFloat4E2M1},
      {"float4_e1m2fn_x2", kFloat4E1M2},
      {"fp16", kFloat16},
      {"half", kFloat16},
      {"BF16", kBFloat16},
      {"fp32", kFloat32},
      {"float", kFloat32},
      {"double", kFloat64},
  };
  for (const auto& [spelling, dtype] : kSpellings) {
    EXPECT_EQ(ParseDType(spelling), absl::StatusOr<DType>(dtype)) << spelling;
  }
}

TEST(DType, AnUnknownNameGetsAFix) {
  ExpectInvalid(ParseDType("bflaot16").status(), "bfloat16");
  ExpectInvalid(ParseDType("").status(), "is not a dtype");
  ExpectInvalid(ParseDType("complex128").status(), "not offered yet");
  ExpectInvalid(ParseDType("torch.complex32").status(), "not offered yet");
  ExpectInvalid(ParseDType("int8\n\x1b[2J").status(), "int8\\x0a\\x1b[2J");
}

TEST(Spec, CountsElementsAndBytes) {
  const struct {
    TensorSpec spec;
    const char* text;
    int64_t elements;
    int64_t bytes;
  } cases[] = {
      {{kFloat32, {}}, "float32[]", 1, 4},
      {{kBFloat16, {2, 3}}, "bfloat16[2, 3]", 6, 12},
      {{kInt4, {3, 6}}, "int4[3, 6]", 18, 9},
      {{kInt4x8, {3, 8}}, "int4x8[3, 8]", 24, 12},
      {{kFloat4E2M1, {5, 0}}, "float4_e2m1[5, 0]", 0, 0},
      {{kBool, Shape(8, 2)}, "bool[2, 2, 2, 2, 2, 2, 2, 2]", 256, 256},
      {{kComplex64, {1 << 28, 1 << 28}},
       "complex64[268435456, 268435456]",
       kMaxElements,
       8 * kMaxElements},
  };
  for (const auto& [spec, text, elements, bytes] : cases) {
    EXPECT_EQ(CheckSpec("x", spec), absl::OkStatus());
    EXPECT_EQ(ToString(spec), text);
    EXPECT_EQ(spec.num_elements(), elements) << text;
    EXPECT_EQ(spec.num_bytes(), bytes) << text;
  }
}

TEST(Spec, RefusesWhatCannotBeStored) {
  constexpr int64_t kHuge = int64_t{1} << 32;
  const std::pair<TensorSpec, const char*> cases[] = {
      {{kInt8, Shape(9, 1)}, "x has rank 9"},
      {{kInt8, {2, -1}}, "x.shape is [2, -1]"},
      {{kInt8, {kMaxElements + 1}}, "overflows"},
      {{kInt8, {kHuge, kHuge}}, "overflows"},  // Wraps to 0.
      {{kInt8, {0, kHuge, kHuge}}, "overflows"},
      {{kInt8, {INT64_MAX, INT64_MAX}}, "overflows"},
      {{kInt4, {2, 3}}, "pad that dimension to 4"},
      {{kInt4x8, {8, 12}}, "pad that dimension to 16"},
      {{kFloat4E1M2, {}}, "pad that dimension to 2"},
  };
  for (const auto& [spec, message] : cases) ExpectInvalid(CheckSpec("x", spec), message);
}

TEST(Buffer, StartsOnACacheLine) {
  for (const int64_t size : {0, 1, 63, 64, 1000, 1 << 20}) {
    const Buffer buffer = Buffer::Allocate(size);
    std::memset(buffer.data(), 1, size);
    EXPECT_EQ(buffer.size(), size);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.data()) % 64, 0) << size;
  }
}

TEST(Buffer, ASharedSliceKeepsTheBytesAliveWithoutCopying) {
  auto block = std::make_shared<std::string>(4096, 'a');
  const std::weak_ptr<std::string> watch = block;
  char* const start = block->data();
  absl::Cord shared =
      Buffer({block, reinterpret_cast<uint8_t*>(start)}, 4096).Slice(100, 2000).Share();
  block.reset();
  ASSERT_FALSE(watch.expired());
  EXPECT_EQ(shared.size(), 2000);
  EXPECT_EQ(static_cast<const void*>(shared.Flatten().data()), start + 100);
  shared.Clear();
  EXPECT_TRUE(watch.expired());
}

TEST(Buffer, CopyToGathersBorrowedPieces) {
  const std::string first(1001, 'a');
  const std::string second(2003, 'b');
  absl::Cord bytes = Borrow(first.data(), 1001);
  EXPECT_EQ(static_cast<const void*>(bytes.Flatten().data()), first.data());
  bytes.Append(Borrow(second.data(), 2003));
  std::string gathered(3005, '.');
  CopyTo(bytes, gathered.data());
  EXPECT_EQ(gathered, first + second + ".");
}

TEST(Tensor, ToFloatsUnpacksTheLowNibbleFirst) {
  EXPECT_THAT(ToFloats({{kInt4, {4}}, absl::Cord("\xF8\x71")}), ElementsAre(-8, -1, 1, 7));
  EXPECT_THAT(ToFloats({{kBFloat16, {}}, absl::Cord("\xC0\xBF")}), ElementsAre(-1.5));
  EXPECT_THAT(ToFloats({{kFloat32, {0}}, {}}), ElementsAre());
}

}  // namespace
}  // namespace quantd
