#include "checkpoint/report.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/table.h"
#include "base/text.h"
#include "checkpoint/names.h"

namespace quantd {
namespace {

struct Totals {
  void Add(const Step& step) {
    ++tensors;
    before += step.source.stored_bytes();
    after += step.output_bytes();
  }

  int64_t tensors = 0;
  int64_t before = 0;
  int64_t after = 0;
};

// Such as "bfloat16[2, 3]", or "FP8_BLOCK[2, 3]".
std::string WeightOf(const Step& step) {
  const Encoding* const encoding = step.source.encoding();
  const TensorSpec& spec = step.source.spec();
  return encoding != nullptr ? encoding->name + ToString(spec.shape) : ToString(spec);
}

// Modules that differ only in their numbers share a row.
std::string ModuleTable(const CheckpointPlan& plan) {
  static const RE2 number(R"(\b\d+\b)");
  using Key = std::tuple<Action, std::string, std::string, std::string>;
  std::map<Key, std::pair<std::string, Totals>> rows;
  for (const Step& step : plan.steps) {
    if (step.action == Action::kCopy || step.action == Action::kWiden) continue;
    const std::string module(LeafOf(step.name) == "weight" ? ParentOf(step.name) : step.name);
    std::string pattern = module;
    RE2::GlobalReplace(&pattern, number, "*");
    const std::string detail =
        step.scheme != nullptr && plan.schemes.size() > 1 ? Describe(*step.scheme) : step.reason;
    auto& [name, totals] = rows[{step.action, pattern, WeightOf(step), detail}];
    name = totals.tensors == 0 ? module : pattern;
    totals.Add(step);
  }
  Table table;
  table.Add({"module", "count", "weight", "before", "after", "action"});
  for (const auto& [key, row] : rows) {
    const auto& [action, pattern, spec, reason] = key;
    const auto& [name, totals] = row;
    table.Add({name, absl::StrCat(totals.tensors), spec, FormatBytes(totals.before),
               FormatBytes(totals.after),
               absl::StrCat(NameOf(action), reason.empty() ? "" : ": ", reason)});
  }
  return table.ToString();
}

std::string CountLines(const CheckpointSummary& summary) {
  const CheckpointPlan& plan = summary.plan;
  std::map<std::string, Totals> kept;
  std::map<std::pair<std::string, std::string>, Totals> quantized;
  for (const Step& step : plan.steps) {
    if (step.action == Action::kKeep) kept[step.reason].Add(step);
    if (step.scheme != nullptr) quantized[{Describe(*step.scheme), step.reason}].Add(step);
  }
  const int64_t before = summary.bytes_before();
  const int64_t after = summary.bytes_after();
  std::string lines = absl::StrFormat(
      "%s %.0f%% of the weights for %s: %s to %s (%.0f%%)\n",
      plan.scheme.quantizes() ? "quantized" : "decoded", 100 * plan.changed_share(),
      NamesOf(plan.loaders), FormatBytes(before), FormatBytes(after), 100.0 * after / before);
  for (const auto& [key, totals] : quantized) {
    const auto& [scheme, reason] = key;
    absl::StrAppendFormat(&lines, "stored %d (%s) as %s%s%s\n", totals.tensors,
                          FormatBytes(totals.before), scheme, reason.empty() ? "" : ": ", reason);
  }
  for (const auto& [reason, totals] : kept) {
    absl::StrAppendFormat(&lines, "kept %d (%s): %s\n", totals.tensors, FormatBytes(totals.before),
                          Printable(reason));
  }
  if (plan.has_fp8_cache) {
    absl::StrAppend(&lines, "stored scales for an FP8 KV cache in ", plan.cache_scales.size() / 2,
                    " attention modules\n");
  }
  if (!plan.why_decoded_at_load.empty()) {
    absl::StrAppend(
        &lines, "transformers decodes the weights as it loads them",
        plan.scheme.activations || plan.has_fp8_cache ? ", and leaves activations in float" : "",
        ": ", plan.why_decoded_at_load, "\n");
  }
  if (!plan.unchecked.empty()) {
    absl::StrAppendFormat(&lines,
                          "model_type %s has never been checked with %s, so the general rules "
                          "were applied\n",
                          Quote(plan.model_type), NamesOf(plan.unchecked));
  }
  return lines;
}

template <class Names>
std::string FileLine(absl::string_view label, const Names& names) {
  constexpr size_t kMostNames = 40;
  if (names.empty()) return "";
  const size_t shown = std::min(names.size(), kMostNames);
  const std::string rest = absl::StrCat(", and ", names.size() - shown, " more that --json lists");
  return absl::StrCat(
      label, Printable(absl::StrJoin(names.begin(), std::next(names.begin(), shown), ", ")),
      shown < names.size() ? rest : "", "\n");
}

}  // namespace

std::string CheckpointReport(const CheckpointSummary& summary) {
  const auto& [plan, side_files, path, destination, time] = summary;
  const int64_t before = summary.bytes_before();
  std::string text = time ? "" : ModuleTable(plan) + "\n";
  absl::StrAppend(&text, CountLines(summary), time ? "" : FileLine("carried: ", summary.carried()),
                  FileLine("left behind: ", side_files.left_behind),
                  FileLine("of those, links to a private file or to another kind of file: ",
                           side_files.stray_links),
                  FileLine("the destination keeps its own: ", destination.kept),
                  FileLine("removed with the old weights: ", summary.removed()));
  if (!time) return absl::StrCat(text, "nothing was written to ", Printable(path), "\n");
  const double seconds = std::max(absl::ToDoubleSeconds(*time), 1e-6);
  // Running the model takes most of that time, so a rate would say nothing.
  if (plan.is_calibrated)
    return text + absl::StrFormat("wrote %s in %.0f s\n", Printable(path), seconds);
  return text + absl::StrFormat("wrote %s in %.2f s (%s/s)\n", Printable(path), seconds,
                                FormatBytes(static_cast<int64_t>(before / seconds)));
}

}  // namespace quantd
