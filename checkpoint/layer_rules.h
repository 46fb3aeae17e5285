// What a module's name says about it. A checkpoint does not record which modules are linear layers.
#pragma once

#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace quantd {

// Whether a part of the name is a number, as in layers.3.mlp.
bool IsInNumberedBlock(absl::string_view module);

// Whether it is part of an encoder of images or sound, or of what joins one to a language model.
bool IsInTower(absl::string_view module);

// Whether it is a layer of one numbered expert.
bool IsExpert(absl::string_view module);

// Whether it is the last layer of an MLP or of an expert.
bool IsDownProjection(absl::string_view module);

// Says why a module with a matrix for its weight is no layer to quantize, if so.
std::optional<absl::string_view> WhyLeftAlone(absl::string_view module);

// Whether a module is a Conv1D, given that its model has any.
bool HasConv1DName(absl::string_view module);

// Modules with the same key are joined by a loader, and must be stored alike. Each of `fused`
// has the leaves of a further set, between spaces, and outranks the usual sets.
std::string FusionKey(absl::string_view module, absl::Span<const absl::string_view> fused);

}  // namespace quantd
