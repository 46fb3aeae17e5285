// The flags that `checkpoint` and `calibrate` share.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "checkpoint/checkpoint.h"
#include "client/cli/arguments.h"
#include "client/cli/command.h"

namespace quantd::cli {

inline constexpr Flag kScheme = {"--scheme", "SCHEME", "One of the schemes below"};
inline constexpr Flag kLayout = {"--layout", "LAYOUT",
                                 "compressed-tensors or modelslim (default: the scheme's own)"};
inline constexpr Flag kGroupSize = {
    "--group-size", "N",
    "128, 64 or 32, for the integer schemes with groups (default: the "
    "largest that divides each layer's width)"};
inline constexpr Flag kSet = {
    "--set", "PATTERN=SCHEME",
    "Give these modules, and those fused with them, another scheme. PATTERN is "
    "as for --ignore. May be repeated, and the last one wins",
    "", true};
inline constexpr Flag kFor = {
    "--for", "LOADER",
    "A loader that must open the result: transformers, vllm or vllm-ascend. May "
    "be repeated (default: the first two, or the last for modelslim)",
    "", true};
inline constexpr Flag kIgnore = {"--ignore", "PATTERN",
                                 "Also leave these modules alone: whole parts of a name, such as "
                                 "down_proj or layers.0, or re:REGEX. May be repeated",
                                 "", true};
inline constexpr Flag kDryRun = {"--dry-run", "",
                                 "Print the plan and the final size, and write nothing"};
inline constexpr Flag kOverwrite = {
    "--overwrite", "", "Replace the model that DST_DIR holds, and keep its other files"};

// The operands are the source and the destination.
absl::StatusOr<CheckpointRequest> ParseCheckpointRequest(const Invocation& invocation);

// The help on --scheme.
std::string SchemeTable();

}  // namespace quantd::cli
