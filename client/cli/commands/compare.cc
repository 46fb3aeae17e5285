#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "base/table.h"
#include "checkpoint/compare/comparison.h"
#include "client/cli/command.h"
#include "client/cli/progress_bar.h"

namespace quantd::cli::commands {
namespace {

constexpr Flag kAll = {"--all", "", "List every tensor, not only the worst"};
constexpr Flag kFlags[] = {kAll};

constexpr size_t kWorstRows = 20;
constexpr int kBarColumns = 20;

using Row = Comparison::Row;

bool IsEqual(const Difference& difference) {
  return difference.noise == 0 && difference.differing_codes == 0;
}

double DifferingShare(const Difference& difference) {
  return static_cast<double>(difference.differing_codes) / difference.codes;
}

// JSON has no infinities, so they are null, and "equal" tells which end a ratio is at.
Json RowJson(const Row& row) {
  const Difference& difference = row.difference;
  return Json::Object(
      {{"name", row.name},
       {"shape", Json::ArrayOf(row.shape)},
       {"a", row.a},
       {"b", row.b},
       {"equal", difference.noise == 0},
       {"snr_db", difference.SignalToNoise()},
       {"largest_error", difference.largest_error},
       {"differing_codes", difference.codes > 0 ? DifferingShare(difference) : Json()}});
}

Json ComparisonJson(const Comparison& comparison) {
  const auto unmatched_json = [](const Comparison::Unmatched& tensor) {
    return Json::Object({{"name", tensor.name}, {"why", tensor.why}});
  };
  return Json::Object({{"tensors", Json::ArrayOf(comparison.rows, RowJson)},
                       {"unmatched", Json::ArrayOf(comparison.unmatched, unmatched_json)}});
}

// The length is the noise's amplitude over the signal's, with the worst finite one at full length.
std::string Bar(double decibels, double worst_decibels) {
  const double share = std::isinf(decibels) ? (decibels < 0 ? 1 : 0)
                                            : std::pow(10.0, (worst_decibels - decibels) / 20);
  return std::string(static_cast<size_t>(std::ceil(share * kBarColumns)), '#');
}

std::string RowTable(absl::Span<const Row> rows) {
  double worst = INFINITY;
  for (const Row& row : rows) {
    const double decibels = row.difference.SignalToNoise();
    if (std::isfinite(decibels)) worst = std::min(worst, decibels);
  }
  Table table;
  table.Add({"tensor", "A", "B", "SNR dB", "largest error", "codes differ", "noise"});
  for (const auto& [name, shape, a, b, difference] : rows) {
    const double decibels = difference.SignalToNoise();
    table.Add(
        {name.empty() ? "(unnamed)" : name, a, b, absl::StrFormat("%.2f", decibels),
         absl::StrFormat("%.4g", difference.largest_error),
         difference.codes > 0 ? absl::StrFormat("%.3g%%", 100 * DifferingShare(difference)) : "-",
         Bar(decibels, worst)});
  }
  return table.ToString();
}

std::string ComparisonText(const Comparison& comparison, bool all) {
  const auto& [rows, unmatched] = comparison;
  Difference overall;
  size_t differing = 0;
  for (const Row& row : rows) {
    if (IsEqual(row.difference)) continue;
    overall.Add(row.difference);
    ++differing;
  }
  const size_t shown_rows = all ? rows.size() : std::min(differing, kWorstRows);
  const size_t shown_unmatched = all ? unmatched.size() : std::min(unmatched.size(), kWorstRows);
  Table others;
  for (size_t i = 0; i < shown_unmatched; ++i) others.Add({unmatched[i].name, unmatched[i].why});

  std::string text = shown_rows == 0 ? "" : RowTable({rows.data(), shown_rows});
  absl::StrAppendFormat(&text, "%s%d equal, %d differing", others.ToString(),
                        rows.size() - differing, differing);
  if (differing > 0) absl::StrAppendFormat(&text, " (%.2f dB together)", overall.SignalToNoise());
  if (!unmatched.empty()) absl::StrAppendFormat(&text, ", %d unmatched", unmatched.size());
  const bool is_cut = shown_rows < differing || shown_unmatched < unmatched.size();
  return text + (is_cut ? "; --all lists them all\n" : "\n");
}

absl::Status CompareSides(Invocation& invocation) {
  QUANTD_ASSIGN_OR_RETURN(const Side a, OpenSide(invocation.operands[0]));
  QUANTD_ASSIGN_OR_RETURN(const Side b, OpenSide(invocation.operands[1]));
  QUANTD_ASSIGN_OR_RETURN(const Operators operators, invocation.connection.OpenOperators());
  ProgressBar progress(invocation.console);
  QUANTD_ASSIGN_OR_RETURN(const Comparison comparison,
                          Compare(a, b, operators, progress.Showing("comparing")));
  progress.Erase();
  invocation.Print(ComparisonJson(comparison),
                   ComparisonText(comparison, invocation.flags.Has(kAll)));
  return absl::OkStatus();
}

}  // namespace

extern constexpr Command compare = {
    .name = "compare",
    .usage = "A B",
    .summary = "Measure how far two tensor files or models differ",
    .flags = kFlags,
    .min_operands = 2,
    .max_operands = 2,
    .details =
        "Each of A and B is a model's folder, a safetensors or .npy file, or FILE:TENSOR.\n"
        "A is the signal. A quantized model's weights are decoded first.\n",
    .run = CompareSides,
};

}  // namespace quantd::cli::commands
