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

// Some of a comparand's elements, and their scales if it has any.
struct Piece {
  const Scheme* scheme;
  StoredBand stored;
};

absl::StatusOr<Tensor> Read(const TensorSource& source, int64_t first, Shape shape) {
  const TensorSpec spec = {source.spec.dtype, std::move(shape)};
  QUANTD_ASSIGN_OR_RETURN(const Buffer bytes,
                          source.read(BytesOf(spec.dtype, first), spec.num_bytes()));
  return Tensor{spec, bytes.Share()};
}

absl::StatusOr<Piece> ReadPiece(const Comparand& comparand, int64_t first, const Shape& shape) {
  Piece piece = {comparand.scheme};
  QUANTD_ASSIGN_OR_RETURN(piece.stored.codes, Read(comparand.elements, first, shape));
  if (piece.scheme == nullptr) return piece;
  const int64_t block_rows = piece.scheme->block.rows;
  const int64_t columns = comparand.scales.spec.shape[1];
  QUANTD_ASSIGN_OR_RETURN(piece.stored.scales,
                          Read(comparand.scales, first / shape[1] / block_rows * columns,
                               {CeilDiv(shape[0], block_rows), columns}));
  return piece;
}

// Whether float32 holds each value exactly.
bool FitsFloat32(DType dtype) { return BitsOf(dtype) < 32 || dtype == DType::kFloat32; }

class Pair {
 public:
  Pair(const Comparand& a, const Comparand& b, const Operators& operators)
      : a_(a), b_(b), operators_(operators) {}

  // A piece is a band of whole blocks if either side is quantized, and else a run of elements.
  int64_t unit() const { return a_.scheme || b_.scheme ? a_.elements.spec.shape[1] : 1; }

  int64_t stride() const {
    const auto block_rows = [](const Comparand& c) { return c.scheme ? c.scheme->block.rows : 1; };
    const Block block = {.rows = std::lcm(block_rows(a_), block_rows(b_))};
    return BandRows(block, unit(), kTaskElements) * unit();
  }

  int64_t BytesOfA(int64_t count) const { return BytesOf(a_.elements.spec.dtype, count); }

  absl::Status Measure(int64_t first, int64_t count, Difference& difference) const {
    const Shape shape = a_.scheme || b_.scheme ? Shape{count / unit(), unit()} : Shape{count};
    QUANTD_ASSIGN_OR_RETURN(const Piece a, ReadPiece(a_, first, shape));
    QUANTD_ASSIGN_OR_RETURN(const Piece b, ReadPiece(b_, first, shape));
    QUANTD_ASSIGN_OR_RETURN(const Tensor a_values, Values(a));
    QUANTD_ASSIGN_OR_RETURN(const Tensor b_values, Values(b));
    difference.AddValues(a_values, b_values);

    QUANTD_ASSIGN_OR_RETURN(const Piece a_codes, InSchemeOf(b, a));
    QUANTD_ASSIGN_OR_RETURN(const Piece b_codes, InSchemeOf(a, b));
    if (a_codes.scheme == b_codes.scheme &&
        a_codes.stored.codes.spec == b_codes.stored.codes.spec) {
      difference.AddCodes(a_codes.stored.codes, b_codes.stored.codes);
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<Tensor> Values(const Piece& piece) const {
    const DType a = a_.elements.spec.dtype;
    const DType b = b_.elements.spec.dtype;
    Tensor values = piece.stored.codes;
    if (piece.scheme != nullptr) {
      QUANTD_ASSIGN_OR_RETURN(values, DecodeBand(operators_, *piece.scheme, piece.stored));
    }
    if (a == DType::kComplex64 || b == DType::kComplex64) {
      QUANTD_ASSIGN_OR_RETURN(values, operators_.Cast(values, DType::kComplex64));
      values.spec = {DType::kFloat32, Shape(1, 2 * values.spec.num_elements())};
      return values;
    }
    return operators_.Cast(values,
                           FitsFloat32(a) && FitsFloat32(b) ? DType::kFloat32 : DType::kFloat64);
  }

  // Quantizes a float `piece` as `model` is quantized. Returns any other piece as it is.
  absl::StatusOr<Piece> InSchemeOf(const Piece& model, const Piece& piece) const {
    const Tensor& values = piece.stored.codes;
    if (model.scheme == nullptr || !IsFloatInput(values.spec.dtype)) return piece;
    QUANTD_ASSIGN_OR_RETURN(StoredBand stored, EncodeBand(operators_, *model.scheme, values));
    return Piece{model.scheme, std::move(stored)};
  }

  const Comparand& a_;
  const Comparand& b_;
  const Operators& operators_;
};

std::string KindOf(const Comparand& comparand) {
  return std::string(comparand.scheme ? comparand.scheme->name
                                      : NameOf(comparand.elements.spec.dtype));
}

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
    const Shape& shape = first.elements.spec.shape;
    if (const Shape& other = second.elements.spec.shape; other != shape) {
      comparison.unmatched.push_back(
          {shown, absl::StrCat(ToString(shape), " in A, but ", ToString(other), " in B")});
      continue;
    }
    comparison.rows.push_back({shown, shape, KindOf(first), KindOf(second)});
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
