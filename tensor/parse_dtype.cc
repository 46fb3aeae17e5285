#include "tensor/parse_dtype.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/errors.h"
#include "base/text.h"

namespace quantd {
namespace {

constexpr std::pair<absl::string_view, DType> kOtherSpellings[] = {
    {"qint8", DType::kInt8},
    {"quint8", DType::kUint8},
    {"qint32", DType::kInt32},
    {"quint4x2", DType::kInt4x8},
    {"short", DType::kInt16},
    {"int", DType::kInt32},
    {"long", DType::kInt64},
    {"float4_e2m1fn", DType::kFloat4E2M1},
    {"float4_e2m1fn_x2", DType::kFloat4E2M1},
    {"float4_e1m2fn_x2", DType::kFloat4E1M2},
    {"float8_e8m0fnu", DType::kFloat8E8M0},
    {"fp16", DType::kFloat16},
    {"f16", DType::kFloat16},
    {"half", DType::kFloat16},
    {"bf16", DType::kBFloat16},
    {"fp32", DType::kFloat32},
    {"f32", DType::kFloat32},
    {"float", DType::kFloat32},
    {"fp64", DType::kFloat64},
    {"f64", DType::kFloat64},
    {"double", DType::kFloat64},
    {"cfloat", DType::kComplex64},
};

}  // namespace

absl::StatusOr<DType> ParseDType(absl::string_view name) {
  const std::string lower = absl::AsciiStrToLower(name);
  const absl::string_view bare =
      absl::StripPrefix(absl::StripPrefix(lower, "torch."), "torch_npu.");
  for (const DTypeInfo& info : kDTypes) {
    if (bare == info.name) return info.dtype;
  }
  for (const auto& [spelling, dtype] : kOtherSpellings) {
    if (bare == spelling) return dtype;
  }
  if (bare == "complex32" || bare == "complex128") {
    return Invalid("%s is not offered yet; use complex64", Quote(name));
  }
  std::vector<absl::string_view> names;
  names.reserve(kDTypes.size());
  for (const DTypeInfo& info : kDTypes) names.emplace_back(info.name);
  return Invalid("%s is not a dtype; %s", Quote(name), SuggestName(bare, names));
}

absl::StatusOr<NamedSpec> ParseSpec(const std::string& name, absl::string_view dtype,
                                    absl::Span<const int64_t> shape) {
  const absl::StatusOr<DType> parsed = ParseDType(dtype);
  if (!parsed.ok()) return WithContext("the dtype of " + Quote(name), parsed.status());
  return NamedSpec{name, {*parsed, Shape(shape.begin(), shape.end())}};
}

}  // namespace quantd
