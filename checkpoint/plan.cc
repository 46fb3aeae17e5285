#include "checkpoint/plan.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "checkpoint/architectures.h"
#include "checkpoint/experts.h"
#include "checkpoint/ignore_patterns.h"
#include "checkpoint/layer_rules.h"
#include "checkpoint/names.h"

namespace quantd {
namespace {

constexpr absl::string_view kIgnored = "--ignore";

absl::Status CheckNotQuantized(const Model& model) {
  const auto refuse = [&](const std::string& evidence) {
    return Invalid("%s is quantized already (%s); start from the original model",
                   Quote(model.folder), evidence);
  };
  if (model.layout == Layout::kModelSlim) {
    return refuse(absl::StrCat("it has ", kModelSlimDescriptionFile));
  }
  for (const char* key : {"quantization_config", "compression_config", "quantization",
                          "text_config/quantization_config"}) {
    if (model.config.Has(key)) return refuse(absl::StrCat(kConfigFile, " has ", key));
  }
  for (const auto& [name, tensor] : model.tensors) {
    const absl::string_view leaf = LeafOf(name);
    const bool holds_weights = leaf == "weight" || IsExpertStack(name, tensor.spec);
    const DType dtype = tensor.spec.dtype;
    if ((holds_weights && !IsFloatInput(dtype) && dtype != DType::kFloat64) || leaf == "qweight" ||
        leaf == "weight_packed" || absl::StartsWith(leaf, "weight_scale")) {
      return refuse(absl::StrCat("tensor ", Quote(name), " is ", ToString(tensor.spec)));
    }
  }
  return absl::OkStatus();
}

void AddModules(const ModelTensors& tensors, ModuleSet& modules) {
  for (const auto& [name, tensor] : tensors) modules.emplace(ParentOf(name));
}

// Returns the model's tensors, with the stacks of experts that are to be quantized split up.
absl::StatusOr<ModelTensors> WithExpertsSplit(const Model& model, const Scheme& scheme,
                                              const ModuleSet& ignored) {
  ModelTensors tensors = model.tensors;
  for (const auto& [name, tensor] : model.tensors) {
    const absl::string_view experts = ParentOf(name);
    if (!IsExpertStack(name, tensor.spec) || !tensors.contains(name)) continue;
    if (ignored.contains(experts) || WhyLeftAlone(experts)) continue;
    absl::StatusOr<ModelTensors> split = SplitExperts(tensors, experts);
    const absl::Status status = split.ok() ? CheckLoadsSplitExperts(model) : split.status();
    if (!status.ok()) {
      return Invalid(
          "%s stacks experts that %s cannot take: %s; add --ignore %s to leave them as they are",
          Quote(name), scheme.name, status.message(), Printable(LeafOf(experts)));
    }
    ReplaceStacks(tensors, experts, *std::move(split));
  }
  return tensors;
}

bool IsMatrixWeight(absl::string_view name, const TensorSpec& spec) {
  return LeafOf(name) == "weight" && spec.rank() == 2;
}

// A Conv1D is stored [in, out], so its joined q, k and v are wider than they are tall.
bool HasConv1D(const ModelTensors& tensors) {
  return std::ranges::any_of(tensors, [](const auto& entry) {
    const TensorSpec& spec = entry.second.spec;
    return IsMatrixWeight(entry.first, spec) && LeafOf(ParentOf(entry.first)) == "c_attn" &&
           spec.shape[1] > spec.shape[0];
  });
}

class Planner {
 public:
  Planner(const ModelTensors& tensors, const Scheme& scheme, const ModuleSet& ignored)
      : tensors_(tensors), scheme_(scheme), ignored_(ignored), has_conv1d_(HasConv1D(tensors)) {
    for (const auto& [name, tensor] : tensors) {
      if (IsMatrixWeight(name, tensor.spec)) fusions_[FusionKey(ParentOf(name))].push_back(name);
    }
  }

  std::vector<Step> Steps() const {
    std::map<absl::string_view, std::string> kept = KeptWeights();
    const auto is_quantized = [&](const std::string& name) {
      const auto found = tensors_.find(name);
      return found != tensors_.end() && IsMatrixWeight(name, found->second.spec) &&
             !kept.contains(name);
    };
    std::vector<Step> steps;
    for (const auto& [name, tensor] : tensors_) {
      Step step = {.name = name, .source = tensor, .outputs = {{name, tensor.spec}}};
      const absl::string_view module = ParentOf(name);
      if (is_quantized(name)) {
        step.action = Action::kQuantize;
        step.outputs = StoredTensors(scheme_, module, tensor.spec);
      } else if (kept.contains(name)) {
        step.action = Action::kKeep;
        step.reason = kept[name];
      } else if (scheme_.layout == Layout::kModelSlim && LeafOf(name) == "bias" &&
                 is_quantized(absl::StrCat(module, ".weight"))) {
        step.action = Action::kWiden;
        step.outputs[0].spec.dtype = DType::kFloat32;
      }
      steps.push_back(std::move(step));
    }
    return steps;
  }

 private:
  std::optional<std::string> OwnReason(absl::string_view name, bool fused) const {
    const absl::string_view module = ParentOf(name);
    const TensorSpec& spec = tensors_.find(name)->second.spec;
    if (const auto reason = WhyLeftAlone(module)) return std::string(*reason);
    if (has_conv1d_ && HasConv1DName(module)) return "Conv1D, which no loader quantizes";
    if (ignored_.contains(module)) return std::string(kIgnored);
    if (!IsFloatInput(spec.dtype)) return NameOf(spec.dtype);
    return WhyNotFit(scheme_, spec.shape, fused);
  }

  // The reason for each matrix or stack that stays as it is.
  std::map<absl::string_view, std::string> KeptWeights() const {
    std::map<absl::string_view, std::string> kept;
    for (const auto& [key, members] : fusions_) {
      absl::string_view culprit;
      for (const absl::string_view name : members) {
        std::optional<std::string> reason = OwnReason(name, members.size() > 1);
        if (!reason) continue;
        kept[name] = *std::move(reason);
        culprit = LeafOf(ParentOf(name));
      }
      if (culprit.empty()) continue;
      for (const absl::string_view name : members) {
        kept.emplace(name, absl::StrCat("fused with ", culprit));
      }
    }
    for (const auto& [name, tensor] : tensors_) {
      if (!IsExpertStack(name, tensor.spec)) continue;
      kept[name] = std::string(WhyLeftAlone(ParentOf(name)).value_or(kIgnored));
    }
    return kept;
  }

  const ModelTensors& tensors_;
  const Scheme& scheme_;
  const ModuleSet& ignored_;
  bool has_conv1d_;
  std::map<std::string, std::vector<absl::string_view>> fusions_;
};

absl::Status CheckAnyQuantized(const Model& model, const CheckpointPlan& plan) {
  constexpr size_t kMostExamples = 6;
  std::set<absl::string_view> reasons;
  std::vector<std::string> examples;
  for (const Step& step : plan.steps) {
    if (step.action == Action::kQuantize) return absl::OkStatus();
    if (step.action != Action::kKeep || examples.size() == kMostExamples) continue;
    if (!reasons.insert(step.reason).second) continue;
    examples.push_back(absl::StrCat(Quote(ParentOf(step.name)), ": ", step.reason));
  }
  return Invalid("%s has nothing for %s to quantize (%s); take another scheme or model",
                 Quote(model.folder), plan.scheme.name,
                 examples.empty() ? "no weight is a matrix" : absl::StrJoin(examples, "; "));
}

}  // namespace

const char* NameOf(Action action) {
  constexpr const char* kNames[] = {"quantize", "keep", "copy", "widen"};
  return kNames[static_cast<int>(action)];
}

int64_t Step::output_bytes() const {
  int64_t bytes = 0;
  for (const NamedSpec& output : outputs) bytes += output.spec.num_bytes();
  return bytes;
}

absl::StatusOr<CheckpointPlan> PlanCheckpoint(const Model& model, const Scheme& scheme,
                                              absl::Span<const std::string> ignore) {
  QUANTD_RETURN_IF_ERROR(CheckNotQuantized(model));
  if (scheme.layout == Layout::kCompressedTensors) QUANTD_RETURN_IF_ERROR(CheckArchitecture(model));
  ModuleSet modules = {"lm_head"};  // A tied one is not in the files.
  AddModules(model.tensors, modules);
  QUANTD_ASSIGN_OR_RETURN(ModuleSet ignored, MatchIgnorePatterns(ignore, modules));
  QUANTD_ASSIGN_OR_RETURN(const ModelTensors tensors, WithExpertsSplit(model, scheme, ignored));
  if (tensors.size() != model.tensors.size()) {  // The experts are modules of their own now.
    AddModules(tensors, modules);
    QUANTD_ASSIGN_OR_RETURN(ignored, MatchIgnorePatterns(ignore, modules));
  }
  CheckpointPlan plan = {scheme, Planner(tensors, scheme, ignored).Steps()};
  QUANTD_RETURN_IF_ERROR(CheckAnyQuantized(model, plan));
  return plan;
}

}  // namespace quantd
