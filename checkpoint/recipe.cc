#include "checkpoint/recipe.h"

#include <re2/re2.h>

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "checkpoint/names.h"

namespace quantd {
namespace {

using enum LoaderFact::Remedy;

int64_t WeightsOf(const Choice& choice) { return choice.layer->weight->spec().num_elements(); }

// The layer as the source names it, and why it stays in float.
std::string Describe(const Choice& choice) {
  const Layer& layer = *choice.layer;
  return absl::StrCat(Quote(layer.experts != nullptr ? layer.experts->module : layer.module), ": ",
                      choice.reason);
}

// Applies the facts for one scheme and one set of loaders. Its errors give a cause, and no fix.
class Chooser {
 public:
  Chooser(absl::Span<const Fusion> layers, absl::Span<const std::string> model_types,
          const Wishes& wishes)
      : layers_(layers),
        scheme_(*wishes.scheme),
        group_size_(wishes.group_size),
        has_fp8_cache_(wishes.has_fp8_cache) {
    for (RelevantFact& fact : FactsFor(wishes.loaders, model_types))
      rules_.emplace_back(std::move(fact));
  }

  absl::StatusOr<Recipe> Run() && {
    ChooseSchemes();
    if (const Rule* const rule = FindFault(kDecodeAtLoad).first; rule != nullptr) {
      // The loader then takes another path, with faults of its own.
      recipe_.why_decoded_at_load = rule->explanation;
      ChooseSchemes();
    }
    if (FindFaultOfMixing().first != nullptr) {
      has_one_group_size_ = true;
      ChooseSchemes();
    }
    recipe_.splits_float_stacks = FindFault(kSplitStacks).first != nullptr;
    auto [rule, choice] = FindFault(kRefuse);
    if (rule == nullptr) std::tie(rule, choice) = FindFaultOfMixing();
    // Where float layers are the fault, what kept them in float is the first cause.
    if (rule == nullptr || rule->fact.if_float) QUANTD_RETURN_IF_ERROR(CheckMostIsQuantized());
    if (rule != nullptr) {
      return Invalid("it would not load right, because %s (%s)", rule->explanation,
                     choice->reason.empty() ? Quote(choice->layer->module) : Describe(*choice));
    }
    if (scheme_.quantizes()) QUANTD_RETURN_IF_ERROR(CheckAnyIsQuantized());
    return std::move(recipe_);
  }

 private:
  struct Rule : RelevantFact {
    explicit Rule(RelevantFact of) : RelevantFact(std::move(of)), modules(fact.modules) {}

    const RE2 modules;
  };

  bool IsAtFault(const Rule& rule, const Choice& choice) const {
    const LoaderFact& fact = rule.fact;
    const Layer& layer = *choice.layer;
    const bool is_split = recipe_.splits_float_stacks && layer.experts != nullptr;
    const Layer::Kind kind = is_split ? Layer::kExpert : layer.kind;
    if (fact.if_float != (choice.scheme == nullptr) || (fact.kinds & kind) == 0) return false;
    const std::vector<const Scheme*>& schemes = recipe_.schemes;
    const auto holds_for = [&](const Scheme* scheme) {
      return fact.when({.scheme = *scheme,
                        .rows = RowsOf(layer.weight->spec()),
                        .columns = ColumnsOf(layer.weight->spec()),
                        .decodes_at_load = !recipe_.why_decoded_at_load.empty(),
                        .is_named = !schemes.empty() && scheme != schemes.front(),
                        .is_unlike_other_experts = of_experts_ != nullptr && scheme != of_experts_,
                        .has_fp8_cache = has_fp8_cache_});
    };
    // Any of the other layers' schemes may be what harms a float one.
    const bool holds = choice.scheme != nullptr
                           ? holds_for(choice.scheme)
                           : holds_for(&scheme_) || std::ranges::any_of(schemes, holds_for);
    return holds && RE2::PartialMatch(layer.module, rule.modules);
  }

  // The first fact with this remedy that a layer meets, and that layer. Null if there is none.
  std::pair<const Rule*, const Choice*> FindFault(LoaderFact::Remedy remedy) const {
    for (const Rule& rule : rules_) {
      if (rule.fact.remedy != remedy) continue;
      for (const Choice& choice : recipe_.choices) {
        if (IsAtFault(rule, choice)) return {&rule, &choice};
      }
    }
    return {};
  }

  // A layer with another scheme than most needs a name in the config, as a float one does.
  std::pair<const Rule*, const Choice*> FindFaultOfMixing() const {
    for (const Rule& rule : rules_) {
      if (!rule.fact.renames) continue;
      for (const Choice& choice : recipe_.choices) {
        const bool is_named = choice.scheme != nullptr && choice.scheme != recipe_.schemes.front();
        if (is_named && RE2::PartialMatch(choice.layer->module, rule.modules))
          return {&rule, &choice};
      }
    }
    return FindFault(kOneGroupSize);
  }

  static bool HoldsExperts(const Fusion& fusion) {
    return (fusion.front().kind & (Layer::kExpert | Layer::kStackedExpert)) != 0;
  }

  // The largest group size that divides the width of each of these layers, or else the smallest.
  static int64_t GroupSizeOf(const Fusion& fusion) {
    int64_t width = 0;
    for (const Layer& layer : fusion) width = std::gcd(width, ColumnsOf(layer.weight->spec()));
    return std::max(std::gcd(width, kGroupSizes[0]), std::end(kGroupSizes)[-1]);
  }

  // The group size that suits all the layers that `shares` picks, and that any size suits.
  template <class Shares>
  int64_t SharedGroupSize(const Shares& shares) const {
    int64_t size = kGroupSizes[0];
    for (const Fusion& fusion : layers_) {
      const int64_t own = GroupSizeOf(fusion);
      const bool fits = std::ranges::all_of(fusion, [&](const Layer& layer) {
        return layer.left_alone.empty() && ColumnsOf(layer.weight->spec()) % own == 0;
      });
      if (fits && shares(fusion)) size = std::min(size, own);
    }
    return size;
  }

  // The scheme of a fusion's layers, unless they stay in float. The result has no layer.
  Choice ChooseTogether(const Fusion& fusion, int64_t group_size) const {
    const Scheme* const set_to = fusion.front().set_to;
    Choice choice = {nullptr, &WithGroupSize(set_to ? *set_to : scheme_, group_size),
                     set_to ? "--set" : ""};
    for (const Rule& rule : rules_) {
      const auto is_at_fault = [&](const Layer& layer) {
        return IsAtFault(rule, {&layer, choice.scheme});
      };
      if (rule.fact.remedy != kUseInstead || !std::ranges::any_of(fusion, is_at_fault)) continue;
      choice.scheme = &WithGroupSize(*FindScheme(rule.fact.instead, "").value(), group_size);
      choice.reason = rule.explanation;
    }
    return choice;
  }

  Choice ChooseAlone(const Layer& layer, Choice quantized, bool is_fused) const {
    const auto keep = [&](absl::string_view reason, bool is_for_a_loader = false) {
      return Choice{&layer, nullptr, std::string(reason), is_for_a_loader};
    };
    const TensorSpec& spec = layer.weight->spec();
    if (!scheme_.quantizes()) return keep("");
    if (!layer.left_alone.empty()) return keep(layer.left_alone);
    if (!IsFloatInput(spec.dtype)) return keep(NameOf(spec.dtype));
    if (layer.kind == Layer::kUnknownStack)
      return keep("experts in stacks of an arrangement that Quantd does not know", true);
    quantized.layer = &layer;
    if (const auto reason = WhyNotFit(*quantized.scheme, spec.shape, is_fused))
      return keep(*reason);
    for (const Rule& rule : rules_) {
      if (rule.fact.remedy == kKeepInFloat && IsAtFault(rule, quantized))
        return keep(rule.explanation, true);
    }
    return quantized;
  }

  void ChooseSchemes() {
    std::vector<Choice>& choices = recipe_.choices;
    choices.clear();
    recipe_.schemes.clear();
    of_experts_ = nullptr;
    const int64_t of_all = SharedGroupSize([](const Fusion& /*any*/) { return true; });
    const int64_t of_experts = SharedGroupSize(HoldsExperts);
    for (const Fusion& fusion : layers_) {
      const int64_t group_size = group_size_ != 0       ? group_size_
                                 : has_one_group_size_  ? of_all
                                 : HoldsExperts(fusion) ? of_experts
                                                        : GroupSizeOf(fusion);
      Choice together = ChooseTogether(fusion, group_size);
      together.fusion = &fusion - layers_.data();
      for (const Layer& layer : fusion)
        choices.push_back(ChooseAlone(layer, together, fusion.size() > 1));
      const absl::Span<Choice> members = absl::MakeSpan(choices).last(fusion.size());
      const auto* const kept = std::ranges::find(members, nullptr, &Choice::scheme);
      if (kept == members.end()) continue;
      const std::string reason = absl::StrCat("fused with ", LeafOf(kept->layer->module));
      for (Choice& member : members) {
        if (member.scheme != nullptr)
          member = {member.layer, nullptr, reason, kept->is_for_a_loader};
      }
    }
    RankSchemes();
  }

  void RankSchemes() {
    std::map<const Scheme*, int64_t> weights;
    for (const Choice& choice : recipe_.choices) {
      if (choice.scheme == nullptr) continue;
      if (!weights.contains(choice.scheme)) recipe_.schemes.push_back(choice.scheme);
      weights[choice.scheme] += WeightsOf(choice);
      if (HoldsExperts(layers_[choice.fusion])) of_experts_ = choice.scheme;
    }
    std::ranges::stable_sort(recipe_.schemes, std::greater(),
                             [&](const Scheme* scheme) { return weights[scheme]; });
  }

  // Layers that the user, their names or their shapes keep in float count on neither side.
  absl::Status CheckMostIsQuantized() const {
    int64_t quantized = 0;
    int64_t kept = 0;
    struct Share {
      const Choice* example;
      int64_t weights;
    };
    std::map<absl::string_view, Share> by_reason;
    for (const Choice& choice : recipe_.choices) {
      if (choice.scheme != nullptr) quantized += WeightsOf(choice);
      if (!choice.is_for_a_loader) continue;
      kept += WeightsOf(choice);
      by_reason.emplace(choice.reason, Share{&choice, 0}).first->second.weights +=
          WeightsOf(choice);
    }
    if (kept <= quantized) return absl::OkStatus();
    const auto largest = std::ranges::max_element(
        by_reason, {}, [](const auto& entry) { return entry.second.weights; });
    return Invalid("%.0f%% of its linear weights would stay in float (%s)",
                   100.0 * kept / (kept + quantized), Describe(*largest->second.example));
  }

  absl::Status CheckAnyIsQuantized() const {
    constexpr size_t kMostExamples = 6;
    std::set<absl::string_view> reasons;
    std::vector<std::string> examples;
    for (const Choice& choice : recipe_.choices) {
      // A loader may want another scheme for some layers, but not wider codes for all of them.
      if (choice.scheme != nullptr &&
          (choice.layer->set_to || choice.scheme->codes == scheme_.codes))
        return absl::OkStatus();
      if (examples.size() < kMostExamples && reasons.insert(choice.reason).second)
        examples.push_back(Describe(choice));
    }
    return Invalid("it has nothing for %s to quantize (%s)", scheme_.name,
                   examples.empty() ? "no weight is a matrix" : absl::StrJoin(examples, "; "));
  }

  const absl::Span<const Fusion> layers_;
  const Scheme& scheme_;
  const int64_t group_size_;
  const bool has_fp8_cache_;
  bool has_one_group_size_ = false;
  const Scheme* of_experts_ = nullptr;
  std::deque<Rule> rules_;
  Recipe recipe_;
};

// Tries each of the usual loaders alone, and then the other schemes.
std::string FlagsThatWork(absl::Span<const Fusion> layers,
                          absl::Span<const std::string> model_types, const Wishes& wishes) {
  const Scheme& scheme = *wishes.scheme;
  const Loaders& loaders = wishes.loaders;
  const auto works = [&](const Scheme& other_scheme, const Loaders& other_loaders) {
    Wishes other = wishes;
    other.scheme = &other_scheme;
    other.loaders = other_loaders;
    return Chooser(layers, model_types, other).Run().ok();
  };
  std::vector<std::string> fixes;
  if (wishes.has_fp8_cache &&
      Chooser(layers, model_types, {&scheme, wishes.group_size, loaders}).Run().ok())
    fixes.emplace_back("leave out --kv-cache");
  Loaders candidates = DefaultLoaders(scheme.layout);
  candidates.insert(loaders.begin(), loaders.end());
  for (const Loader loader : candidates) {
    if (works(scheme, {loader}))
      fixes.push_back(absl::StrCat("write it only --for ", NameOf(loader)));
  }
  const bool has_settings = std::ranges::any_of(
      layers, [](const Fusion& fusion) { return fusion.front().set_to != nullptr; });
  if (has_settings) fixes.emplace_back("leave out --set");
  std::vector<absl::string_view> schemes;
  for (const Scheme& other : wishes.is_calibrated ? AllSchemes() : Schemes()) {
    if (scheme.quantizes() && !has_settings && works(other, loaders)) schemes.push_back(other.name);
  }
  if (!schemes.empty())
    fixes.push_back(absl::StrCat("take --scheme ", absl::StrJoin(schemes, " or ")));
  if (!fixes.empty()) return absl::StrJoin(fixes, ", or ");

  for (const Fusion& fusion : layers) {
    const Layer& layer = fusion.front();
    const bool is_stacked = layer.kind == Layer::kUnknownStack || layer.experts != nullptr;
    if (!is_stacked || !layer.left_alone.empty() || !scheme.quantizes()) continue;
    const std::string& module = layer.experts != nullptr ? layer.experts->module : layer.module;
    return absl::StrCat("add --ignore ", Printable(LeafOf(module)), " to quantize only the rest");
  }
  if (!scheme.quantizes()) return "start from the original model";
  return "use a tool that runs the model's own code, such as llm-compressor";
}

}  // namespace

absl::StatusOr<Recipe> ChooseRecipe(absl::Span<const Fusion> layers,
                                    absl::Span<const std::string> model_types,
                                    const Wishes& wishes) {
  absl::StatusOr<Recipe> recipe = Chooser(layers, model_types, wishes).Run();
  if (recipe.ok()) return recipe;
  return Invalid("%s; %s", recipe.status().message(), FlagsThatWork(layers, model_types, wishes));
}

}  // namespace quantd
