// The programs that load a checkpoint, and what is known of where each goes wrong.
#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "checkpoint/layers.h"
#include "checkpoint/scheme.h"

namespace quantd {

enum class Loader { kTransformers, kVllm, kVllmAscend };
using Loaders = std::set<Loader>;

// As --for takes it.
absl::string_view NameOf(Loader loader);

// With "and" between them.
std::string NamesOf(const Loaders& loaders);

// The loaders that a layout is made for.
Loaders DefaultLoaders(Layout layout);

// `names` are the values of --for. With none, returns the layout's default.
absl::StatusOr<Loaders> FindLoaders(absl::Span<const std::string> names, Layout layout);

// The version of a loader on which something was checked.
struct Release {
  Loader loader;
  absl::string_view version;
};

// How a layer would be written, as far as a fact may depend on it.
struct Writing {
  const Scheme& scheme;
  int64_t rows;
  int64_t columns;
  bool decodes_at_load;
  // Whether the config must name it, since most layers have another scheme or group size.
  bool is_named;
  bool is_unlike_other_experts;
  bool has_fp8_cache;  // Whether the model does.
};

// Values of model_type between spaces, in one list or two. Every model with an encoder and a
// decoder also has the type "encoder-decoder".
using ModelTypes = std::array<absl::string_view, 2>;

// One way in which loaders would fail, or compute with wrong weights, and what is done about it.
struct LoaderFact {
  enum class Remedy {
    kKeepInFloat,
    kUseInstead,    // The layers get the scheme `instead`.
    kDecodeAtLoad,  // The config gets "dequantize": true.
    kOneGroupSize,  // All layers get the same. If they still differ, the model is refused.
    kSplitStacks,   // Even experts that stay in float are stored one by one.
    kRefuse,
  };

  absl::Span<const Release> checked_on;
  // Without any model types, it holds for all but the `other_than`.
  ModelTypes model_types;
  ModelTypes other_than;
  bool (*when)(const Writing& writing);
  // The layers at fault: their kinds, an expression that is found in their modules' names, and
  // whether the fault comes when they stay in float, instead of when they are quantized.
  int kinds = Layer::kLinear | Layer::kConv1D | Layer::kExpert | Layer::kStackedExpert;
  const char* modules = "";
  bool if_float = false;
  // The loader renames these layers, so that no name in the config finds them.
  bool renames = false;

  Remedy remedy;
  absl::string_view instead;
  // Users read it with " in LOADER VERSION" after it.
  absl::string_view why;
};

// A fact that holds for one of the loaders that were asked for.
struct RelevantFact {
  const LoaderFact& fact;
  std::string explanation;
};

// `model_types` are the model's own and those of its parts.
std::vector<RelevantFact> FactsFor(const Loaders& loaders,
                                   absl::Span<const std::string> model_types);

// The sets of layers that some loader joins in this model, beyond those that it joins in all.
std::vector<absl::string_view> FusedLeavesFor(absl::Span<const std::string> model_types);

// Whether the loader has ever been tried on checkpoints of this type.
bool IsChecked(Loader loader, absl::string_view model_type);

// The data behind those three, from loader_facts.cc.
struct FusedLeaves {
  absl::Span<const Release> checked_on;
  absl::string_view model_types;
  absl::string_view leaves;
};
struct CheckedTypes {
  absl::Span<const Release> checked_on;
  absl::string_view model_types;
};
absl::Span<const LoaderFact> AllFacts();
absl::Span<const FusedLeaves> AllFusedLeaves();
absl::Span<const CheckedTypes> AllCheckedTypes();

}  // namespace quantd
