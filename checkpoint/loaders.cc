#include "checkpoint/loaders.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/errors.h"
#include "base/text.h"

namespace quantd {
namespace {

// In the order of the enum.
constexpr absl::string_view kLoaderNames[] = {"transformers", "vllm", "vllm-ascend"};

bool IsAmong(absl::string_view model_type, absl::string_view model_types) {
  return absl::c_linear_search(absl::StrSplit(model_types, ' ', absl::SkipEmpty()), model_type);
}

bool AnyIsAmong(absl::Span<const std::string> some, absl::string_view model_types) {
  return absl::c_any_of(some, [&](const std::string& type) { return IsAmong(type, model_types); });
}

}  // namespace

absl::string_view NameOf(Loader loader) { return kLoaderNames[static_cast<int>(loader)]; }

std::string NamesOf(const Loaders& loaders) {
  return absl::StrJoin(loaders, " and ", [](std::string* text, Loader loader) {
    absl::StrAppend(text, NameOf(loader));
  });
}

Loaders DefaultLoaders(Layout layout) {
  if (layout == Layout::kModelSlim) return {Loader::kVllmAscend};
  return {Loader::kTransformers, Loader::kVllm};
}

absl::StatusOr<Loaders> FindLoaders(absl::Span<const std::string> names, Layout layout) {
  if (names.empty()) return DefaultLoaders(layout);
  Loaders loaders;
  for (const std::string& name : names) {
    const std::string wanted = absl::AsciiStrToLower(name);
    const auto* const found = absl::c_find(kLoaderNames, wanted);
    if (found == std::end(kLoaderNames)) {
      return Invalid("--for is %s, which is not a loader; %s", Quote(name),
                     SuggestName(wanted, kLoaderNames));
    }
    loaders.insert(static_cast<Loader>(found - std::begin(kLoaderNames)));
  }
  return loaders;
}

std::vector<RelevantFact> FactsFor(const Loaders& loaders,
                                   absl::Span<const std::string> model_types) {
  const auto lists_model = [&](const ModelTypes& lists) {
    return AnyIsAmong(model_types, lists[0]) || AnyIsAmong(model_types, lists[1]);
  };
  std::vector<RelevantFact> facts;
  for (const LoaderFact& fact : AllFacts()) {
    if (lists_model(fact.other_than)) continue;
    if (!fact.model_types[0].empty() && !lists_model(fact.model_types)) continue;
    for (const auto& [loader, version] : fact.checked_on) {
      if (!loaders.contains(loader)) continue;
      facts.push_back({fact, absl::StrCat(fact.why, " in ", NameOf(loader), " ", version)});
      break;
    }
  }
  return facts;
}

std::vector<absl::string_view> FusedLeavesFor(absl::Span<const std::string> model_types) {
  std::vector<absl::string_view> sets;
  for (const FusedLeaves& fused : AllFusedLeaves()) {
    if (AnyIsAmong(model_types, fused.model_types)) sets.push_back(fused.leaves);
  }
  return sets;
}

bool IsChecked(Loader loader, absl::string_view model_type) {
  return absl::c_any_of(AllCheckedTypes(), [&](const CheckedTypes& checked) {
    return checked.checked_on.front().loader == loader && IsAmong(model_type, checked.model_types);
  });
}

}  // namespace quantd
