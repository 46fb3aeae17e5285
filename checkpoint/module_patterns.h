#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace quantd {

using ModuleSet = absl::flat_hash_set<std::string>;

// Returns those of `modules` that a pattern of `flag` matches, each with the index of the last one
// that does. A pattern is some whole parts of a module's name, such as "down_proj" or "layers.0",
// or "re:" and a regular expression that is anchored at the start. It fails for one that matches
// nothing, which is likely a slip.
absl::StatusOr<absl::flat_hash_map<std::string, size_t>> MatchModules(
    absl::string_view flag, absl::Span<const std::string> patterns, const ModuleSet& modules);

}  // namespace quantd
