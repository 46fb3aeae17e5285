// Chooses each layer's scheme, so that every loader that was asked for takes the result.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "checkpoint/layers.h"
#include "checkpoint/loaders.h"
#include "checkpoint/scheme.h"

namespace quantd {

struct Choice {
  const Layer* layer = nullptr;
  const Scheme* scheme = nullptr;  // Null if it stays in float.
  std::string reason;              // Why it does, or why its scheme is not the one asked for.
  bool is_for_a_loader = false;    // Whether it could be quantized, but for some loader.
  size_t fusion = 0;
};

struct Recipe {
  std::vector<Choice> choices;
  // Those that any layer has, with the one that has the most weights first.
  std::vector<const Scheme*> schemes;
  // Why transformers must decode the weights as it loads them. Empty if it need not.
  std::string why_decoded_at_load;
  // Otherwise experts that stay in float stay in their stacks.
  bool splits_float_stacks = false;
};

struct Wishes {
  const Scheme* scheme = nullptr;
  int64_t group_size = 0;  // 0 leaves it to each layer's width.
  Loaders loaders;
  bool is_calibrated = false;
  bool has_fp8_cache = false;
};

// `model_types` are the model's own and those of its parts. Fails if a loader would load the result
// wrongly, or if it would be of little use. The error then names flags that would work.
absl::StatusOr<Recipe> ChooseRecipe(absl::Span<const Fusion> layers,
                                    absl::Span<const std::string> model_types,
                                    const Wishes& wishes);

}  // namespace quantd
