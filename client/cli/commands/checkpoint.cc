#include "checkpoint/checkpoint.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "checkpoint/report.h"
#include "client/cli/checkpoint_flags.h"
#include "client/cli/command.h"
#include "client/cli/on_interrupt.h"
#include "client/cli/progress_bar.h"

namespace quantd::cli::commands {
namespace {

constexpr Flag kFlags[] = {kScheme, kLayout, kGroupSize, kSet, kFor, kIgnore, kDryRun, kOverwrite};

std::string Choices() {
  return absl::StrCat(SchemeTable(), "\n--scheme ", FloatScheme().name, " gives ",
                      FloatScheme().summary, ".\n");
}

absl::StatusOr<CheckpointSummary> Write(Invocation& invocation, Checkpoint& checkpoint) {
  QUANTD_ASSIGN_OR_RETURN(const Operators operators, invocation.connection.OpenOperators());
  const OnInterrupt on_interrupt([&checkpoint] { checkpoint.Abandon(); });
  ProgressBar bar(invocation.console);
  return checkpoint.Write(operators, bar.Showing(checkpoint.plan().scheme.name));
}

absl::Status Quantize(Invocation& invocation) {
  QUANTD_ASSIGN_OR_RETURN(CheckpointRequest request, ParseCheckpointRequest(invocation));
  QUANTD_ASSIGN_OR_RETURN(const auto checkpoint, Checkpoint::Plan(std::move(request)));
  QUANTD_ASSIGN_OR_RETURN(const CheckpointSummary summary, invocation.flags.Has(kDryRun)
                                                               ? checkpoint->DryRun()
                                                               : Write(invocation, *checkpoint));
  // The JSON of a large model is too long to build for nothing.
  invocation.Print(invocation.json ? summary.ToJson() : Json(), CheckpointReport(summary));
  return absl::OkStatus();
}

}  // namespace

extern constexpr Command checkpoint = {
    .name = "checkpoint",
    .usage = "SRC_DIR DST_DIR --scheme SCHEME",
    .summary = "Quantize a Hugging Face model folder",
    .flags = kFlags,
    .min_operands = 2,
    .max_operands = 2,
    .choices = Choices,
    .details =
        "Layers that a loader would load wrongly stay in float. If that is no cure, or leaves\n"
        "most weights in float, the model is refused. A quantized model is decoded first.\n"
        "Weights are rounded to nearest. `quantctl calibrate` loses less, by running the model.\n",
    .run = Quantize,
};

}  // namespace quantd::cli::commands
