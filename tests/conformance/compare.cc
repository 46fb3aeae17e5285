#include "tests/conformance/compare.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "tests/reference/call.h"
#include "tests/reference/tensors.h"

namespace quantd::test {
namespace {

using reference::Code;
using reference::CodesOf;
using reference::Decode;
using reference::Deviation;
using reference::Real;

constexpr int kElementsShown = 4;

// Says whether the element at `index` may be `got` although `want` is something else.
using Excuse = std::function<bool(size_t index, Code want, Code got)>;

bool NoExcuse(size_t /*index*/, Code /*want*/, Code /*got*/) { return false; }

std::string Show(DType dtype, Code code) {
  return absl::StrFormat("0x%0*X (%.20Lg)", BitsOf(dtype) / 4, code, Decode(dtype, code));
}

// The input, with its elements in the order of `y`'s.
Tensor InputBehind(const OpCall& call, const Tensor& y) {
  const Tensor x = reference::MainInput(call);
  const bool retiled = call.op == "quantize" && x.spec.shape != y.spec.shape;
  return retiled ? reference::ToNz(reference::FromNz(x), y.spec.shape.back()) : x;
}

absl::Status MatchOutput(const OpCall& call, const std::string& name, const Tensor& want,
                         const Tensors& outputs, const Excuse& excuse) {
  const auto mismatch = [&](const std::string& how) {
    return absl::InternalError(absl::StrCat(Describe(call), "\n  ", name, " ", how));
  };
  if (!outputs.contains(name)) return mismatch("is missing");
  const Tensor& got = outputs.at(name);
  if (got.spec != want.spec || got.bytes.size() != want.bytes.size()) {
    return mismatch(absl::StrFormat("is %s in %d bytes, but should be %s", ToString(got.spec),
                                    got.bytes.size(), ToString(want.spec)));
  }
  if (got.bytes == want.bytes) return absl::OkStatus();

  const std::vector<Code> wanted = CodesOf(want);
  const std::vector<Code> codes = CodesOf(got);
  std::vector<size_t> wrong;
  for (size_t i = 0; i < codes.size(); ++i) {
    if (codes[i] != wanted[i] && !excuse(i, wanted[i], codes[i])) wrong.push_back(i);
  }
  if (wrong.empty()) return absl::OkStatus();

  std::string how = absl::StrFormat("differs in %d of %d elements", wrong.size(), codes.size());
  wrong.resize(std::min<size_t>(wrong.size(), kElementsShown));
  const Tensor x = InputBehind(call, outputs.at("y"));
  const std::vector<Code> inputs = CodesOf(x);
  for (const size_t i : wrong) {
    absl::StrAppendFormat(&how, "\n  [%d] is %s, but should be %s", i,
                          Show(got.spec.dtype, codes[i]), Show(got.spec.dtype, wanted[i]));
    if (inputs.size() == codes.size()) how += "; the input is " + Show(x.spec.dtype, inputs[i]);
  }
  return mismatch(how);
}

// The furthest that Huawei's kernels may stray in each direction.
std::vector<Deviation> AllowedDeviations(const OpCall& call) {
  if (call.op == "quantize") return {{.quotient_ulps = -1}, {.quotient_ulps = 1}};
  if (call.op.starts_with("dtype_cast")) return {{.through_bfloat16 = true}};
  if (call.op == "flat_quant") {
    // Three roundings to float16 reach a quotient: of u, of its amax, and its own.
    return {{.quotient_ulps = -(2 << 13), .scale_ulps = 1 << 13},
            {.quotient_ulps = 2 << 13, .scale_ulps = -(1 << 13)}};
  }
  if (call.op == "dynamic_quant" || call.op == "dynamic_block_quant") {
    // The quotient may be a product with a reciprocal, which rounds twice.
    return {{.quotient_ulps = -2, .scale_ulps = 1}, {.quotient_ulps = 2, .scale_ulps = -1}};
  }
  return {};
}

// The kernel takes a ceiling as its reciprocal, so it strays as any other scale does.
OpCall WithStrayCeiling(OpCall call, const Deviation& deviation) {
  if (const auto found = call.attributes.find("scale_ceiling"); found != call.attributes.end()) {
    const auto ceiling = static_cast<float>(std::get<double>(found->second));
    found->second = double{std::nextafter(ceiling, deviation.scale_ulps > 0 ? INFINITY : 0)};
  }
  return call;
}

// x / scale + zero_point is rounded at the size of its terms, so the slack grows with the zero
// point.
Excuse NearTiesOfRanges(const OpCall& call, const std::string& name, DType dtype) {
  const Tensors defined = reference::Run(call);
  const Tensor& x = call.inputs.at("x");
  const auto size = [&](const char* attribute, int64_t otherwise) {
    const auto found = call.attributes.find(attribute);
    return found != call.attributes.end() ? std::get<int64_t>(found->second) : otherwise;
  };
  return
      [=, shape = x.spec.shape, scale_shape = defined.at("scale").spec.shape,
       height = size("row_block_size", 1), width = size("col_block_size", 128),
       values = reference::FloatsOf(x), scales = reference::FloatsOf(defined.at("scale")),
       zero_points = reference::FloatsOf(defined.at("zero_point")),
       most = reference::Largest(defined.at("y").spec.dtype)](size_t index, Code want, Code got) {
        const auto slack = [&](size_t block) {
          return 0x1p-20 * (most + std::abs(zero_points[block]));
        };
        const Real value = Decode(dtype, got);
        const Real wanted = Decode(dtype, want);
        if (name != "y")
          return std::abs(value - wanted) <= (name == "scale" ? 0x1p-22 * wanted : slack(index));
        const size_t row = index / shape.back();
        const size_t band =
            row / shape.end()[-2] * scale_shape.end()[-2] + row % shape.end()[-2] / height;
        const size_t block = band * scale_shape.back() + index % shape.back() / width;
        const Real unrounded = Real{values[index]} / scales[block] + zero_points[block];
        return std::abs(value - unrounded) <= std::abs(wanted - unrounded) + 2 * slack(block);
      };
}

// The matrix unit rounds an int8 result before it adds the offset, which matters at a tie.
Excuse NearTiesOfProducts(OpCall call) {
  call.attributes["dtype"] = "float32";
  return [values = reference::FloatsOf(reference::Run(call).at("y"))](size_t index, Code want,
                                                                      Code got) {
    return std::abs(Decode(DType::kInt8, got) - Decode(DType::kInt8, want)) == 1 &&
           std::abs(values[index] - std::floor(values[index]) - 0.5) <= 0x1p-16;
  };
}

// Excuses a value that lies between the reference's and that of an allowed deviation.
Excuse NearTies(const OpCall& call, const std::string& name, DType dtype) {
  if (call.op == "quant_matmul" && dtype == DType::kInt8) return NearTiesOfProducts(call);
  if (const auto found = call.attributes.find("zero_point_dtype");
      found != call.attributes.end() && found->second == AttributeValue("float32")) {
    return NearTiesOfRanges(call, name, dtype);
  }
  std::vector<std::vector<Code>> strays;
  for (const Deviation& deviation : AllowedDeviations(call)) {
    strays.push_back(
        CodesOf(reference::Run(WithStrayCeiling(call, deviation), deviation).at(name)));
  }
  return [=](size_t index, Code want, Code got) {
    return std::any_of(strays.begin(), strays.end(), [&](const std::vector<Code>& stray) {
      const Real value = Decode(dtype, got);
      const Real from = Decode(dtype, want);
      const Real to = Decode(dtype, stray[index]);
      return got == stray[index] || (from < value && value < to) || (to < value && value < from);
    });
  };
}

// Excuses the choices that the definitions leave open.
bool EitherWillDo(const OpCall& call, DType dtype, Code want, Code got) {
  if (call.op.starts_with("dtype_cast") && reference::MainInput(call).spec.dtype == dtype) {
    return false;  // A copy.
  }
  if (call.op == "flat_quant" && dtype == DType::kFloat32) {
    return !std::isfinite(Decode(dtype, want)) && !std::isfinite(Decode(dtype, got));
  }
  if (dtype == DType::kComplex64 && want >> 32 != got >> 32) return false;
  return std::isnan(Decode(dtype, want)) && std::isnan(Decode(dtype, got));
}

}  // namespace

std::string Describe(const OpCall& call) {
  std::string text = call.op;
  for (const auto& [name, tensor] : call.inputs) {
    absl::StrAppend(&text, " ", name, "=", ToString(tensor.spec));
    if (tensor.spec.num_elements() > kElementsShown) continue;
    const auto show = [](std::string* out, float value) {
      absl::StrAppendFormat(out, "%.9g", value);
    };
    absl::StrAppend(&text, "{", absl::StrJoin(reference::FloatsOf(tensor), ", ", show), "}");
  }
  for (const auto& [name, value] : call.attributes) {
    absl::StrAppend(&text, " --", name, " ");
    std::visit([&](const auto& held) { absl::StrAppend(&text, held); }, value);
  }
  return text;
}

absl::Status MatchBytes(const OpCall& call, const Tensors& want, const Tensors& got) {
  for (const auto& [name, tensor] : want) {
    QUANTD_RETURN_IF_ERROR(MatchOutput(call, name, tensor, got, NoExcuse));
  }
  return absl::OkStatus();
}

absl::Status MatchReference(const OpCall& call, const Tensors& got, bool exact) {
  for (const auto& output : reference::Run(call)) {
    const DType dtype = output.second.spec.dtype;
    Excuse near_ties;
    const auto excuse = [&](size_t index, Code want, Code code) {
      if (EitherWillDo(call, dtype, want, code)) return true;
      if (exact) return false;
      if (!near_ties) near_ties = NearTies(call, output.first, dtype);
      return near_ties(index, want, code);
    };
    QUANTD_RETURN_IF_ERROR(MatchOutput(call, output.first, output.second, got, excuse));
  }
  return absl::OkStatus();
}

absl::Status FlatQuantSample::Add(const OpCall& call, const Tensors& got) {
  for (const auto& [name, tensor] : reference::Run(call)) {
    const DType dtype = tensor.spec.dtype;
    const auto close = [&](size_t /*index*/, Code want, Code code) {
      const Real distance = std::abs(Decode(dtype, code) - Decode(dtype, want));
      if (dtype == DType::kFloat32) return distance <= Decode(dtype, want) * 0x1p-7;
      return !IsInteger(dtype) || distance == 1;
    };
    QUANTD_RETURN_IF_ERROR(MatchOutput(call, name, tensor, got, close));
    if (dtype == DType::kFloat32) continue;

    Tally& tally = name == "y" ? codes_ : mx_scales_;
    tally.total += tensor.spec.num_elements();
    const absl::Status status = MatchOutput(call, name, tensor, got, [&](size_t, Code, Code) {
      ++tally.different;
      return false;
    });
    if (!status.ok()) tally.example = std::string(status.message());
  }
  return absl::OkStatus();
}

absl::Status FlatQuantSample::CheckShares() const {
  constexpr double kFromSummation = 0.0002;
  constexpr double kFromSecondRounding = 0.001;
  const double limit = exact_ ? kFromSummation : kFromSummation + kFromSecondRounding;
  for (const Tally* tally : {&codes_, &mx_scales_}) {
    if (static_cast<double>(tally->different) > limit * static_cast<double>(tally->total)) {
      return absl::InternalError(absl::StrFormat("%d of %d codes differ, over %g%%, such as in\n%s",
                                                 tally->different, tally->total, 100 * limit,
                                                 tally->example));
    }
  }
  return absl::OkStatus();
}

}  // namespace quantd::test
