// The matrices of a model that might be quantized, and what is known of each before a scheme or a
// loader is chosen.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "checkpoint/experts.h"
#include "checkpoint/scheme.h"
#include "checkpoint/source_tensor.h"

namespace quantd {

struct Layer {
  // Each is a bit, so that a set of them is their sum.
  enum Kind {
    kLinear = 1,
    kConv1D = 2,         // As in GPT-2, with a row for each input.
    kExpert = 4,         // One that the source stores by itself.
    kStackedExpert = 8,  // One matrix of a stack in the source.
    kUnknownStack = 16,  // A whole stack of experts that cannot be split.
  };

  std::string name;  // Of its weight.
  std::string module;
  const SourceTensor* weight = nullptr;
  Kind kind = kLinear;
  const SplitExperts* experts = nullptr;  // For kStackedExpert.
  // Why it stays in float whatever the scheme, if it does.
  absl::string_view left_alone;
  const Scheme* set_to = nullptr;  // By --set, for it or for a layer that it is fused with.
};

// What the user asks for some of the layers.
struct LayerFlags {
  std::vector<std::string> ignore;
  // The two sides of each --set.
  std::vector<std::string> set_patterns;
  std::vector<const Scheme*> set_schemes;
};

// Layers that a loader joins, which must be stored alike. Most layers are alone in theirs.
using Fusion = std::vector<Layer>;

// `experts` are those that `tensors` split into, and both outlive the result. `fused` is as for
// FusionKey.
absl::StatusOr<std::vector<Fusion>> FindLayers(const SourceTensors& tensors,
                                               absl::Span<const SplitExperts> experts,
                                               absl::Span<const absl::string_view> fused,
                                               const LayerFlags& flags);

}  // namespace quantd
