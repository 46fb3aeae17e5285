// Decides what becomes of each tensor of a model, from the headers alone.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "checkpoint/model.h"
#include "checkpoint/scheme.h"

namespace quantd {

enum class Action {
  kQuantize,
  kKeep,   // Copies a matrix, or a stack of them, that loaders must be told is not quantized.
  kCopy,   // Copies anything else.
  kWiden,  // Casts a bias to float32.
};

const char* NameOf(Action action);

struct Step {
  int64_t output_bytes() const;

  std::string name;
  ModelTensor source;
  Action action = Action::kCopy;
  std::string reason;              // For kKeep.
  std::vector<NamedSpec> outputs;  // They go to the shard of the source.
};

struct CheckpointPlan {
  const Scheme& scheme;
  std::vector<Step> steps;  // Ordered by name.
};

// Fails if the model is quantized already, or if the result would be useless or load wrongly.
// `ignore` has the values of --ignore.
absl::StatusOr<CheckpointPlan> PlanCheckpoint(const Model& model, const Scheme& scheme,
                                              absl::Span<const std::string> ignore);

}  // namespace quantd
