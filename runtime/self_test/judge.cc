#include "runtime/self_test/judge.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/strings/str_format.h"
#include "runtime/self_test/calibration.h"
#include "runtime/self_test/run_launch.h"
#include "runtime/self_test/samples.h"
#include "tensor/scalar_codec.h"

namespace quantd {
namespace {

using Outputs = std::vector<Buffer>;

// Each implementation of FlatQuant is within 0.02% of the definition, and a second rounding moves
// up to 0.1% more of the codes.
constexpr double kFlatQuantShare = 2 * 0.0002;
constexpr double kSecondRoundingShare = 0.001;
constexpr double kFlatQuantScaleError = 0x1p-7;

struct OutputDTypes {
  std::vector<DType> operator()(const PackScales& /*c*/) const { return {DType::kInt64}; }
  std::vector<DType> operator()(const BlockQuantize& c) const {
    if (c.scales.zero_points) return {c.y, c.scales.dtype, *c.scales.zero_points};
    return {c.y, c.scales.dtype};
  }
  std::vector<DType> operator()(const FlatQuant& c) const {
    return {c.y, c.y == DType::kFloat4E2M1 ? DType::kFloat8E8M0 : DType::kFloat32};
  }
  std::vector<DType> operator()(const auto& c) const { return {c.y}; }
};

// One output's elements, as codes and as values.
class Elements {
 public:
  Elements(Device& cpu, Buffer bytes, DType dtype)
      : bytes_(std::move(bytes)),
        dtype_(dtype),
        values_(ConvertOn(cpu, bytes_, dtype, DType::kFloat64, size())) {}

  int64_t size() const { return bytes_.size() * 8 / BitsOf(dtype_); }
  double value(int64_t i) const { return reinterpret_cast<const double*>(values_.data())[i]; }

  uint64_t code(int64_t i) const {
    if (BitsOf(dtype_) == 4) return scalar::CodeAt<4>(bytes_.data(), i);
    uint64_t code = 0;
    std::memcpy(&code, bytes_.data() + BytesOf(dtype_, i), BytesOf(dtype_, 1));
    return code;
  }

 private:
  Buffer bytes_;
  DType dtype_;
  Buffer values_;
};

absl::Status Wrong(size_t output, int64_t i, const Elements& got, const Elements& wanted) {
  constexpr const char* kNames[] = {"y", "scale", "zero_point"};
  return absl::DataLossError(
      absl::StrFormat("element %d of %s is %.9g (code 0x%X), but the CPU gives %.9g (0x%X)", i,
                      kNames[output], got.value(i), got.code(i), wanted.value(i), wanted.code(i)));
}

// The CPU's results with each allowed inexactness pushed to its limits. An inexact device's value
// may lie anywhere between them.
std::vector<Outputs> Extremes(Device& cpu, const Launch& launch, const Outputs& inputs) {
  std::vector<Outputs> extremes;
  const auto add = [&](Computation c) {
    extremes.push_back(RunLaunch(cpu, MakeLaunch(std::move(c)), inputs).value());
  };
  for (const float direction : {-1.0F, 1.0F}) {
    if (const auto* c = launch.computation.If<Quantize>(); c && c->scaling == Scaling::kDivide) {
      Quantize nudged = *c;
      for (float& scale : nudged.channels.scales) scale *= 1 + direction * 0x1p-22F;
      add(nudged);
    }
    if (const auto* c = launch.computation.If<BlockQuantize>(); c && !c->scales.is_mx()) {
      BlockQuantize nudged = *c;
      nudged.dst_type_max *= 1 + direction * 0x1p-21F;
      if (nudged.scale_ceiling) *nudged.scale_ceiling *= 1 - direction * 0x1p-21F;
      add(nudged);
    }
  }
  const auto* c = launch.computation.If<Convert>();
  if (c && IsFloatInput(c->x) && BitsOf(c->y) == 4 && !IsInteger(c->y)) {
    const Buffer rounded = ConvertOn(cpu, inputs[0], c->x, DType::kBFloat16, c->elements);
    extremes.push_back({ConvertOn(cpu, rounded, DType::kBFloat16, c->y, c->elements)});
  }
  return extremes;
}

absl::Status JudgeOutput(size_t output, const Elements& got, const Elements& wanted,
                         const std::vector<Elements>& extremes, bool exact, int64_t& near_ties) {
  for (int64_t i = 0; i < got.size(); ++i) {
    if (got.code(i) == wanted.code(i)) continue;
    if (!exact && std::isnan(got.value(i)) && std::isnan(wanted.value(i))) continue;
    const bool is_near_tie =
        std::any_of(extremes.begin(), extremes.end(), [&](const Elements& extreme) {
          const auto [low, high] = std::minmax({wanted.value(i), extreme.value(i)});
          return got.code(i) == extreme.code(i) || (low < got.value(i) && got.value(i) < high);
        });
    if (!is_near_tie) return Wrong(output, i, got, wanted);
    ++near_ties;
  }
  return absl::OkStatus();
}

// Differences come at random, so a small sample gets four standard deviations of slack.
absl::Status CheckShare(int64_t differing, int64_t total, double share) {
  const double expected = share * static_cast<double>(total);
  if (static_cast<double>(differing) <= expected + 4 * std::sqrt(expected) + 2)
    return absl::OkStatus();
  return absl::DataLossError(absl::StrFormat("%d of %d codes differ from the CPU's, but %.2f%% may",
                                             differing, total, 100 * share));
}

absl::Status JudgeFlatQuant(const FlatQuant& c, const std::vector<Elements>& got,
                            const std::vector<Elements>& wanted, bool exact, int64_t& near_ties) {
  const bool mx = c.y == DType::kFloat4E2M1;
  int64_t moved_scales = 0;
  for (int64_t i = 0; i < got[1].size(); ++i) {
    if (got[1].code(i) == wanted[1].code(i)) continue;
    const double error = std::abs(std::log2(got[1].value(i) / wanted[1].value(i)));
    if (!(error <= std::log2(mx ? 2 : 1 + kFlatQuantScaleError)))
      return Wrong(1, i, got[1], wanted[1]);
    moved_scales += mx ? 1 : 0;
  }

  const int64_t token = c.rows * c.columns;
  int64_t moved_codes = 0;
  for (int64_t i = 0; i < got[0].size(); ++i) {
    if (got[0].code(i) == wanted[0].code(i)) continue;
    // A block with another scale has other codes throughout.
    const int64_t block = i / token * c.scale_bytes_per_token() + i % token / kMxBlock;
    if (mx && got[1].code(block) != wanted[1].code(block)) continue;
    const double smaller = std::min(std::abs(got[0].value(i)), std::abs(wanted[0].value(i)));
    const double step = mx ? std::max(0.5, smaller / 2) : 1;
    if (std::abs(got[0].value(i) - wanted[0].value(i)) > step)
      return Wrong(0, i, got[0], wanted[0]);
    ++moved_codes;
  }
  near_ties += moved_scales + moved_codes;
  const double share = kFlatQuantShare + (exact ? 0 : kSecondRoundingShare);
  absl::Status status = CheckShare(moved_scales, got[1].size(), share);
  status.Update(CheckShare(moved_codes, got[0].size(), share));
  return status;
}

// x / scale + zero_point is rounded at the size of its terms, so the errors allowed here grow with
// the zero point.
absl::Status JudgeRanges(const BlockQuantize& c, const Elements& x,
                         const std::vector<Elements>& got, const std::vector<Elements>& wanted,
                         int64_t& near_ties) {
  const BlockGrid& grid = c.scales.grid;
  const auto slack = [&](int64_t block) {
    return 0x1p-20 * (LargestValue(c.y) + std::abs(wanted[2].value(block)));
  };
  const auto is_close = [&](size_t output, int64_t i) {
    const double value = got[output].value(i);
    const double defined = wanted[output].value(i);
    if (output > 0)
      return std::abs(value - defined) <= (output == 1 ? 0x1p-22 * defined : slack(i));
    const int64_t row = i / grid.columns;
    const int64_t band =
        row / grid.rows * grid.bands_per_batch() + row % grid.rows / grid.block_rows;
    const int64_t block = band * grid.blocks_per_band + i % grid.columns / grid.block_columns;
    const double unrounded = x.value(i) / wanted[1].value(block) + wanted[2].value(block);
    return std::abs(value - unrounded) <= std::abs(defined - unrounded) + 2 * slack(block);
  };
  for (size_t output = 0; output < got.size(); ++output) {
    for (int64_t i = 0; i < got[output].size(); ++i) {
      if (got[output].code(i) == wanted[output].code(i)) continue;
      if (!is_close(output, i)) return Wrong(output, i, got[output], wanted[output]);
      ++near_ties;
    }
  }
  return absl::OkStatus();
}

}  // namespace

Finding Judge(Device& cpu, const Launch& launch, const Outputs& inputs, const Outputs& outputs,
              bool exact) {
  if (SampledCalibrations::Has(launch.computation))
    return JudgeCalibration(cpu, launch, inputs, outputs);
  const std::vector<DType> dtypes = SampledComputations::Visit(launch.computation, OutputDTypes());
  const Outputs cpu_outputs = RunLaunch(cpu, launch, inputs).value();
  Finding finding = {.elements = outputs[0].size() * 8 / BitsOf(dtypes[0])};
  const auto same = [](const Buffer& a, const Buffer& b) {
    return std::memcmp(a.data(), b.data(), a.size()) == 0;
  };
  if (std::equal(outputs.begin(), outputs.end(), cpu_outputs.begin(), same)) return finding;

  std::vector<Elements> got;
  std::vector<Elements> wanted;
  for (size_t i = 0; i < dtypes.size(); ++i) {
    got.emplace_back(cpu, outputs[i], dtypes[i]);
    wanted.emplace_back(cpu, cpu_outputs[i], dtypes[i]);
  }
  if (const auto* c = launch.computation.If<FlatQuant>()) {
    finding.verdict = JudgeFlatQuant(*c, got, wanted, exact, finding.near_ties);
    return finding;
  }
  if (const auto* c = launch.computation.If<BlockQuantize>();
      !exact && c && c->scales.zero_points == DType::kFloat32) {
    finding.verdict = JudgeRanges(*c, {cpu, inputs[0], c->x}, got, wanted, finding.near_ties);
    return finding;
  }
  const std::vector<Outputs> extremes =
      exact ? std::vector<Outputs>() : Extremes(cpu, launch, inputs);
  for (size_t i = 0; i < dtypes.size(); ++i) {
    std::vector<Elements> limits;
    limits.reserve(extremes.size());
    for (const Outputs& extreme : extremes) limits.emplace_back(cpu, extreme[i], dtypes[i]);
    finding.verdict.Update(JudgeOutput(i, got[i], wanted[i], limits, exact, finding.near_ties));
  }
  return finding;
}

}  // namespace quantd
