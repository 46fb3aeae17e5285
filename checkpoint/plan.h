// Decides what becomes of each tensor of a model, without reading its weights.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "checkpoint/loaders.h"
#include "checkpoint/model.h"
#include "checkpoint/recipe.h"
#include "checkpoint/scheme.h"
#include "checkpoint/source_tensor.h"

namespace quantd {

enum class Action {
  kQuantize,
  kKeep,    // Leaves in float a matrix, or a stack of them, that loaders must be told about.
  kCopy,    // Copies anything else.
  kWiden,   // Casts a bias to float32.
  kDecode,  // Turns a quantized weight into floats, in a checkpoint that is not quantized.
};

const char* NameOf(Action action);

struct Step {
  int64_t output_bytes() const;
  size_t shard() const { return source.stored().shard; }
  bool has_global_scale() const { return scheme != nullptr && scheme->has(Extra::kGlobalScale); }

  std::string name;
  SourceTensor source;
  Action action = Action::kCopy;
  std::vector<NamedSpec> outputs;  // They go to the shard of the source.
  // Why it is kept, or why its scheme is not the plan's.
  std::string reason;
  // For kQuantize: the scheme, and whether codes and scales get a column for each row of weights.
  const Scheme* scheme = nullptr;
  bool stores_transposed = false;
  // Steps with the same text here share a global scale, and the scale of their activations, where
  // their scheme has those.
  std::string scale_group;
};

// The scale of the keys, or of the values, that an attention module caches in FP8.
struct CacheScale {
  NamedSpec output;
  size_t shard = 0;
  std::string amax_name;  // Among the results of calibration.
};

// What a calibrated checkpoint may have beyond a plain one.
struct CalibrationRequest {
  std::string kv_cache;  // The flag's value, or empty.
  // The modules that cache keys and values, as the files name them. Only running the model tells.
  std::vector<std::string> attention;
};

struct CheckpointPlan {
  // Of all the model's weights, those that are quantized or decoded.
  double changed_share() const;
  // Of the tensors in all new shards.
  int64_t output_bytes() const;

  const Scheme& scheme;
  // Those that its layers have, with the one that has the most weights first.
  std::vector<const Scheme*> schemes;
  Loaders loaders;
  std::string model_type;
  // Those of the loaders that were never tried on this type of model.
  Loaders unchecked;
  // Why transformers must decode the weights as it loads them. Empty if it need not.
  std::string why_decoded_at_load;
  int64_t source_bytes = 0;
  std::vector<Step> steps;  // Ordered by name.
  bool is_calibrated = false;
  bool has_fp8_cache = false;
  std::vector<CacheScale> cache_scales;
};

// `attention` is as in a CalibrationRequest. Fails if the result would be useless, or if one of the
// loaders would load it wrongly.
absl::StatusOr<CheckpointPlan> PlanCheckpoint(const Model& model, const Wishes& wishes,
                                              const LayerFlags& flags,
                                              absl::Span<const std::string> attention);

}  // namespace quantd
