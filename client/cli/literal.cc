#include "client/cli/literal.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "io/convert.h"
#include "tensor/scalar_codec.h"

namespace quantd::cli {
namespace {

std::vector<absl::string_view> Numbers(absl::string_view text) { return absl::StrSplit(text, ','); }

absl::StatusOr<uint64_t> IntegerCode(absl::string_view number, DType dtype) {
  absl::string_view digits = absl::StripLeadingAsciiWhitespace(number);
  const bool negative = absl::ConsumePrefix(&digits, "-");
  uint64_t magnitude = 0;
  if (!absl::SimpleAtoi(digits, &magnitude) || !Holds(dtype, negative, magnitude)) {
    return Invalid("%s is no %s; give a whole number within its range", Quote(number),
                   NameOf(dtype));
  }
  return negative ? -magnitude : magnitude;
}

// Rounds through float32, as PyTorch does.
template <class Format>
absl::StatusOr<uint64_t> FloatCode(Format format, double value) {
  const uint32_t code = scalar::Cast</*kSaturate=*/false>(format, static_cast<float>(value));
  const float rounded = scalar::Decode(format, code);
  if (std::isinf(rounded) != std::isinf(value) || (rounded == 0) != (value == 0)) {
    return Invalid("%g would become %g in %s; give a number within its range", value, rounded,
                   NameOf(Format::kDType));
  }
  return code;
}

absl::StatusOr<uint64_t> CodeOf(absl::string_view number, DType dtype) {
  if (IsInteger(dtype) && BitsOf(dtype) >= 8) return IntegerCode(number, dtype);
  double value = 0;
  if (!absl::SimpleAtod(number, &value)) return Invalid("%s is not a number", Quote(number));
  switch (dtype) {
    case DType::kFloat64:
      return std::bit_cast<uint64_t>(value);
    case DType::kFloat32:
      return FloatCode(Float32{}, value);
    case DType::kFloat16:
      return FloatCode(Float16{}, value);
    case DType::kBFloat16:
      return FloatCode(BFloat16{}, value);
    default:
      return Invalid("a literal cannot be %s; give a file, or name a wider dtype with --as",
                     NameOf(dtype));
  }
}

}  // namespace

bool IsLiteral(absl::string_view text) {
  return std::ranges::all_of(Numbers(text), [](absl::string_view number) {
    double value = 0;
    return absl::SimpleAtod(number, &value);
  });
}

absl::StatusOr<TensorSource> ParseLiteral(absl::string_view text, DType dtype) {
  const std::vector<absl::string_view> numbers = Numbers(text);
  const TensorSpec spec{dtype, {std::ssize(numbers)}};
  const Buffer bytes = Buffer::Allocate(spec.num_bytes());
  const size_t width = BytesOf(dtype, 1);
  for (size_t i = 0; i < numbers.size(); ++i) {
    QUANTD_ASSIGN_OR_RETURN(const uint64_t code, CodeOf(numbers[i], dtype));
    std::memcpy(bytes.data() + i * width, &code, width);
  }
  return TensorSource{spec,
                      [bytes](int64_t offset, int64_t size) { return bytes.Slice(offset, size); }};
}

}  // namespace quantd::cli
