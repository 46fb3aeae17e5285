#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "checkpoint/plan.h"

namespace quantd {

inline constexpr char kModelCardFile[] = "README.md";

// Returns the card of the model in `folder` with a note of how it was quantized, in place of any
// earlier one. The note ends with `passage`, which is Markdown. If the folder lies in a Hugging
// Face cache, its metadata gets the base model too.
std::string RewriteCard(absl::string_view card, const std::string& folder,
                        const CheckpointPlan& plan, absl::string_view passage);

}  // namespace quantd
