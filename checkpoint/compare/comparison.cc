#include "checkpoint/compare/comparison.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/errors.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "checkpoint/band_codec.h"
#include "checkpoint/tasks.h"

namespace quantd {
namespace {

constexpr int64_t kTaskElements = int64_t{1} << 19;

// Whether float32 holds each value exactly.
bool FitsFloat32(DType dtype) { return BitsOf(dtype) < 32 || dtype == DType::kFloat32; }

class Pair {
 public:
  Pair(const Comparand& a, const Comparand& b, const Operators& operators)
      : a_(a), b_(b), operators_(operators) {}

  // A piece is a band of whole blocks if either side is quantized.
  int64_t stride() const {
    const auto block_rows = [](const Comparand& c) {
      return c.scheme() ? c.scheme()->band_rows() : 1;
    };
    const Block block = {.rows = std::lcm(block_rows(a_), block_rows(b_))};
    const int64_t unit = std::max(a_.unit(), b_.unit());
    return BandRows(block, unit, kTaskElements) * unit;
  }

  int64_t BytesOfA(int64_t count) const { return BytesOf(a_.spec().dtype, count); }

  absl::Status Measure(int64_t first, int64_t count, Difference& difference) const {
    QUANTD_ASSIGN_OR_RETURN(const Tensor a, a_.ReadValues(operators_, first, count));
    QUANTD_ASSIGN_OR_RETURN(const Tensor b, b_.ReadValues(operators_, first, count));
    QUANTD_ASSIGN_OR_RETURN(const Tensor a_values, Widened(a));
    QUANTD_ASSIGN_OR_RETURN(const Tensor b_values, Widened(b));
    difference.AddValues(a_values, b_values);

    if (!HaveLikeCodes(a_, b_) && !HaveLikeCodes(b_, a_)) return absl::OkStatus();
    QUANTD_ASSIGN_OR_RETURN(const Tensor a_codes, Codes(a_, a, first, b_.scheme()));
    QUANTD_ASSIGN_OR_RETURN(const Tensor b_codes, Codes(b_, b, first, a_.scheme()));
    difference.AddCodes(a_codes, b_codes);
    return absl::OkStatus();
  }

 private:
  // Whether `other` has codes of the kind that `model` has, or can be given such.
  static bool HaveLikeCodes(const Comparand& model, const Comparand& other) {
    if (!model.is_quantized()) return model.kind() == other.kind() && !other.is_quantized();
    if (model.scheme() == nullptr) return false;
    if (!other.is_quantized()) return IsFloatInput(other.spec().dtype);
    return other.scheme() != nullptr && other.kind() == model.kind() &&
           other.scheme()->block == model.scheme()->block;
  }

  absl::StatusOr<Tensor> Widened(Tensor values) const {
    const DType a = a_.spec().dtype;
    const DType b = b_.spec().dtype;
    if (a == DType::kComplex64 || b == DType::kComplex64) {
      QUANTD_ASSIGN_OR_RETURN(values, operators_.Cast(values, DType::kComplex64));
      values.spec = {DType::kFloat32, Shape(1, 2 * values.spec.num_elements())};
      return values;
    }
    return operators_.Cast(values,
                           FitsFloat32(a) && FitsFloat32(b) ? DType::kFloat32 : DType::kFloat64);
  }

  // The codes of `side`, whose elements from `first` are `values`. Floats get those of `scheme`.
  absl::StatusOr<Tensor> Codes(const Comparand& side, Tensor values, int64_t first,
                               const Scheme* scheme) const {
    const int64_t count = values.spec.num_elements();
    if (side.is_quantized()) return side.ReadCodes(first, count);
    if (scheme == nullptr) return values;
    values.spec.shape = {count / ColumnsOf(side.spec()), ColumnsOf(side.spec())};
    QUANTD_ASSIGN_OR_RETURN(StoredBand band, EncodeBand(operators_, *scheme, values));
    return std::move(band.codes);
  }

  const Comparand& a_;
  const Comparand& b_;
  const Operators& operators_;
};

// Fills in all but the differences, and returns each row's pair.
std::vector<Pair> Match(const Side& a, const Side& b, const Operators& operators,
                        Comparison& comparison) {
  const bool any_names = a.size() == 1 && b.size() == 1;
  std::vector<Pair> pairs;
  for (const auto& [name, first] : a) {
    const auto found = any_names ? b.begin() : b.find(name);
    if (found == b.end()) {
      comparison.unmatched.push_back({name, "only in A"});
      continue;
    }
    const std::string& shown = name.empty() ? found->first : name;
    const Comparand& second = found->second;
    const Shape& shape = first.spec().shape;
    if (const Shape& other = second.spec().shape; other != shape) {
      comparison.unmatched.push_back(
          {shown, absl::StrCat(ToString(shape), " in A, but ", ToString(other), " in B")});
      continue;
    }
    comparison.rows.push_back({shown, shape, first.kind(), second.kind()});
    pairs.emplace_back(first, second, operators);
  }
  for (const auto& [name, second] : b) {
    if (!any_names && !a.contains(name)) comparison.unmatched.push_back({name, "only in B"});
  }
  return pairs;
}

}  // namespace

absl::StatusOr<Comparison> Compare(const Side& a, const Side& b, const Operators& operators,
                                   const Progress& progress) {
  Comparison comparison;
  const std::vector<Pair> pairs = Match(a, b, operators, comparison);
  if (pairs.empty()) {
    if (comparison.unmatched.empty()) return Invalid("A and B hold no tensors; name other files");
    const auto& [name, why] = comparison.unmatched.front();
    return Invalid(
        "A and B have no tensor of the same name and shape (%s is %s); name one of each, as in "
        "FILE:TENSOR",
        Quote(name), why);
  }

  // The parts are summed afterwards, in order, so that each run gives the same figures.
  std::deque<std::pair<Comparison::Row*, Difference>> parts;
  std::vector<Task> tasks;
  for (size_t i = 0; i < pairs.size(); ++i) {
    Comparison::Row& row = comparison.rows[i];
    const Pair& pair = pairs[i];
    const int64_t elements = NumElements(row.shape);
    for (int64_t first = 0; first < elements; first += pair.stride()) {
      const int64_t count = std::min(pair.stride(), elements - first);
      Difference& part = parts.emplace_back(&row, Difference()).second;
      tasks.push_back({pair.BytesOfA(count), [&row, &pair, &part, first, count] {
                         return WithContext("tensor " + Quote(row.name),
                                            pair.Measure(first, count, part));
                       }});
    }
  }
  QUANTD_RETURN_IF_ERROR(RunTasks(tasks, progress));
  for (const auto& [row, part] : parts) row->difference.Add(part);

  std::ranges::stable_sort(comparison.rows, {}, [](const Comparison::Row& row) {
    return std::tuple(row.difference.SignalToNoise(), -row.difference.differing_codes);
  });
  return comparison;
}

}  // namespace quantd
