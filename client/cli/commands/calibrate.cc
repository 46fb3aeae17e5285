#include <utility>

#include "base/status_macros.h"
#include "checkpoint/checkpoint.h"
#include "client/cli/checkpoint_flags.h"
#include "client/cli/command.h"
#include "client/cli/python_command.h"

namespace quantd::cli::commands {
namespace {

constexpr Flag kSamples = {"--samples", "N",
                           "How many windows of text to learn from (default: 64)"};
constexpr Flag kQuick = {"--quick", "", "Take less time, and lose a little more"};
constexpr Flag kKvCache = {"--kv-cache", "fp8", "Also store scales for a KV cache in FP8"};
constexpr Flag kFlags[] = {kScheme,  kLayout,         kGroupSize, kSet,     kFor,    kIgnore,
                           kDryRun,  kOverwrite,      kText,      kSamples, kLength, kQuick,
                           kKvCache, kTrustRemoteCode};

absl::Status Calibrate(Invocation& invocation) {
  QUANTD_ASSIGN_OR_RETURN(CheckpointRequest request, ParseCheckpointRequest(invocation));
  request.calibration = {.kv_cache = invocation.flags.Get(kKvCache)};
  QUANTD_RETURN_IF_ERROR(CheckModelFlags(invocation, kSamples));
  // Python plans again, but only after imports that take seconds.
  QUANTD_ASSIGN_OR_RETURN(const auto checkpoint, Checkpoint::Plan(std::move(request)));
  QUANTD_RETURN_IF_ERROR(checkpoint->DryRun().status());
  return HandToPython(invocation, "calibrate", {"source", "destination"}, kFlags);
}

}  // namespace

extern constexpr Command calibrate = {
    .name = "calibrate",
    .usage = "SRC_DIR DST_DIR --scheme SCHEME",
    .summary = "Quantize a model folder with less loss, by running it on text",
    .flags = kFlags,
    .min_operands = 2,
    .max_operands = 2,
    .runs_a_model = true,
    .choices = SchemeTable,
    .details =
        "The layers and the files are those of `quantctl checkpoint`. After an interruption, the\n"
        "same command goes on from the last finished block.\n",
    .run = Calibrate,
};

}  // namespace quantd::cli::commands
