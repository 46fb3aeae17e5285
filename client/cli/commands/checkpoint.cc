#include <algorithm>

#include "absl/strings/match.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "checkpoint/checkpoint.h"
#include "client/cli/checkpoint_report.h"
#include "client/cli/command.h"
#include "client/cli/on_interrupt.h"
#include "client/cli/progress_bar.h"
#include "client/cli/table.h"

namespace quantd::cli::commands {
namespace {

constexpr Flag kScheme = {"--scheme", "SCHEME", "One of the schemes below"};
constexpr Flag kLayout = {"--layout", "LAYOUT",
                          "compressed-tensors or modelslim (default: the scheme's own)"};
constexpr Flag kIgnore = {"--ignore", "PATTERN",
                          "Also leave these modules alone: whole parts of a name, such as "
                          "down_proj or layers.0, or re:REGEX. May be repeated",
                          "", true};
constexpr Flag kDryRun = {"--dry-run", "", "Print the plan and the final size, and write nothing"};
constexpr Flag kOverwrite = {"--overwrite", "",
                             "Replace the model that DST_DIR holds, and keep its other files"};
constexpr Flag kFlags[] = {kScheme, kLayout, kIgnore, kDryRun, kOverwrite};

std::string SchemeTable() {
  Table table;
  for (const Scheme& scheme : Schemes()) {
    table.Add({scheme.name, NameOf(scheme.layout), scheme.summary});
  }
  return absl::StrCat("Schemes:\n", table.ToHelp());
}

bool QuantizesExperts(const CheckpointPlan& plan) {
  return std::ranges::any_of(plan.steps, [](const Step& step) {
    return step.action == Action::kQuantize && absl::StrContains(step.name, ".experts.");
  });
}

absl::StatusOr<CheckpointSummary> Write(Invocation& invocation, Checkpoint& checkpoint) {
  QUANTD_ASSIGN_OR_RETURN(const Operators operators, invocation.connection.OpenOperators());
  const OnInterrupt on_interrupt([&checkpoint] { checkpoint.Abandon(); });
  ProgressBar bar(invocation.console);
  return checkpoint.Write(operators, bar.Showing(checkpoint.plan().scheme.name));
}

absl::Status Quantize(Invocation& invocation) {
  const FlagValues& flags = invocation.flags;
  if (!flags.Has(kScheme)) {
    return Invalid("no scheme is given; add one, as in --scheme FP8_DYNAMIC (--help lists them)");
  }
  CheckpointRequest request = {.source = invocation.operands[0],
                               .destination = invocation.operands[1],
                               .scheme = flags.Get(kScheme),
                               .layout = flags.Get(kLayout),
                               .ignore = {flags.All(kIgnore).begin(), flags.All(kIgnore).end()},
                               .overwrite = flags.Has(kOverwrite)};
  QUANTD_ASSIGN_OR_RETURN(const auto checkpoint, Checkpoint::Plan(std::move(request)));
  const Scheme& scheme = checkpoint->plan().scheme;
  if (!scheme.decodes_experts && QuantizesExperts(checkpoint->plan())) {
    invocation.console.Say(absl::StrCat(scheme.name,
                                        " experts are for vLLM: transformers 5.27 stops at them "
                                        "with an error; for transformers, take another scheme"));
  }
  QUANTD_ASSIGN_OR_RETURN(const CheckpointSummary summary, flags.Has(kDryRun)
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
    .choices = SchemeTable,
    .details = "transformers and vLLM load compressed-tensors, and vllm-ascend loads modelslim.\n",
    .run = Quantize,
};

}  // namespace quantd::cli::commands
