#include "client/cli/checkpoint/report.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/text.h"
#include "client/cli/checkpoint/names.h"
#include "client/cli/table.h"

namespace quantd::cli {
namespace {

struct Totals {
  void Add(const Step& step) {
    ++tensors;
    before += step.source.spec.num_bytes();
    for (const NamedSpec& output : step.outputs) after += output.spec.num_bytes();
  }

  int64_t tensors = 0;
  int64_t before = 0;
  int64_t after = 0;
};

Totals TotalsOf(const CheckpointPlan& plan) {
  Totals totals;
  for (const Step& step : plan.steps) totals.Add(step);
  return totals;
}

const char* NameOf(Action action) {
  constexpr const char* kNames[] = {"quantize", "keep", "copy", "widen"};
  return kNames[static_cast<int>(action)];
}

Json StepJson(const Step& step) {
  return Json::Object({{"source", TensorJson({step.name, step.source.spec})},
                       {"action", NameOf(step.action)},
                       {"reason", step.action == Action::kKeep ? step.reason : Json()},
                       {"outputs", Json::ArrayOf(step.outputs, TensorJson)}});
}

// Modules that differ only in their numbers share a row.
std::string ModuleTable(const CheckpointPlan& plan) {
  static const RE2 number(R"(\b\d+\b)");
  using Key = std::tuple<Action, std::string, std::string, std::string>;
  std::map<Key, std::pair<std::string, Totals>> rows;
  for (const Step& step : plan.steps) {
    if (step.action != Action::kQuantize && step.action != Action::kKeep) continue;
    const std::string module(LeafOf(step.name) == "weight" ? ParentOf(step.name) : step.name);
    std::string pattern = module;
    RE2::GlobalReplace(&pattern, number, "*");
    auto& [name, totals] = rows[{step.action, pattern, ToString(step.source.spec), step.reason}];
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

std::string CountLines(const CheckpointPlan& plan) {
  int64_t quantized = 0;
  std::map<std::string, Totals> kept;
  for (const Step& step : plan.steps) {
    if (step.action == Action::kQuantize) ++quantized;
    if (step.action == Action::kKeep) kept[step.reason].Add(step);
  }
  std::string lines = absl::StrFormat("%s for %s: %d of %d tensors\n", plan.scheme.name,
                                      NameOf(plan.scheme.layout), quantized, plan.steps.size());
  for (const auto& [reason, totals] : kept) {
    absl::StrAppendFormat(&lines, "kept %d (%s): %s\n", totals.tensors, FormatBytes(totals.before),
                          Printable(reason));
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

std::vector<std::string> CarriedNames(const CheckpointReport& report) {
  std::vector<std::string> names;
  for (const auto& [name, role] : report.side_files.carried) {
    if (!report.kept_in_destination.contains(name)) names.push_back(name);
  }
  return names;
}

}  // namespace

Json CheckpointReport::ToJson() const {
  const Totals totals = TotalsOf(plan);
  return Json::Object({{"scheme", std::string(plan.scheme.name)},
                       {"layout", std::string(NameOf(plan.scheme.layout))},
                       {"destination", destination},
                       {"dry_run", !time},
                       {"bytes_before", totals.before + side_files.carried_bytes},
                       {"bytes_after", totals.after + side_files.carried_bytes},
                       {"seconds", time ? absl::ToDoubleSeconds(*time) : Json()},
                       {"tensors", Json::ArrayOf(plan.steps, StepJson)},
                       {"carried", Json::ArrayOf(CarriedNames(*this))},
                       {"left_behind", Json::ArrayOf(side_files.left_behind)},
                       {"kept_in_destination", Json::ArrayOf(kept_in_destination)}});
}

std::string CheckpointReport::ToText() const {
  const Totals totals = TotalsOf(plan);
  const int64_t before = totals.before + side_files.carried_bytes;
  const int64_t after = totals.after + side_files.carried_bytes;
  std::string text = time ? "" : ModuleTable(plan) + "\n";
  absl::StrAppend(&text, CountLines(plan), time ? "" : FileLine("carried: ", CarriedNames(*this)),
                  FileLine("left behind: ", side_files.left_behind),
                  FileLine("of those, links to a private file or to another kind of file: ",
                           side_files.stray_links),
                  FileLine("the destination keeps its own: ", kept_in_destination));
  absl::StrAppendFormat(&text, "%s: %s to %s (%.0f%%)", Printable(destination), FormatBytes(before),
                        FormatBytes(after), 100.0 * after / before);
  if (!time) return text + "; nothing was written\n";
  const double seconds = std::max(absl::ToDoubleSeconds(*time), 1e-6);
  return text + absl::StrFormat(" in %.2f s (%s/s)\n", seconds,
                                FormatBytes(static_cast<int64_t>(before / seconds)));
}

}  // namespace quantd::cli
