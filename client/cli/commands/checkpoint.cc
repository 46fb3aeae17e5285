#include <algorithm>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "client/cli/checkpoint/report.h"
#include "client/cli/checkpoint/write.h"
#include "client/cli/command.h"
#include "client/cli/on_interrupt.h"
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

absl::StatusOr<Destination> Survey(const Invocation& invocation, const Model& model,
                                   const CheckpointReport& report) {
  return SurveyDestination(report.destination, model, report.side_files,
                           invocation.flags.Has(kOverwrite));
}

// Returns the destination as it was when the new model took its place.
absl::StatusOr<Destination> Write(Invocation& invocation, const Model& model,
                                  const CheckpointReport& report) {
  QUANTD_ASSIGN_OR_RETURN(const auto folder, OutputFolder::Open(report.destination));
  const OnInterrupt on_interrupt([&folder] { folder->Abandon(); });
  QUANTD_RETURN_IF_ERROR(Survey(invocation, model, report).status());
  QUANTD_ASSIGN_OR_RETURN(const Operators operators, Operators::Connect(invocation.connection));
  ProgressBar progress(invocation.console);
  QUANTD_RETURN_IF_ERROR(StageModel(model, report.plan, operators, *folder, progress));
  // The work may have taken hours, in which the user may have added a file, or edited one.
  QUANTD_ASSIGN_OR_RETURN(Destination destination, Survey(invocation, model, report));
  QUANTD_RETURN_IF_ERROR(StageSideFiles(model, report.side_files, destination, *folder));
  QUANTD_RETURN_IF_ERROR(folder->Publish(destination.replaced));
  return destination;
}

absl::Status Checkpoint(Invocation& invocation) {
  const absl::Time start = absl::Now();
  const FlagValues& flags = invocation.flags;
  const std::string& destination = invocation.operands[1];
  if (!flags.Has(kScheme)) {
    return Invalid("no scheme is given; add one, as in --scheme FP8_DYNAMIC (--help lists them)");
  }
  QUANTD_ASSIGN_OR_RETURN(const Scheme* scheme, FindScheme(flags.Get(kScheme), flags.Get(kLayout)));
  QUANTD_ASSIGN_OR_RETURN(const Model model, Model::Open(invocation.operands[0]));
  QUANTD_ASSIGN_OR_RETURN(const CheckpointPlan plan,
                          PlanCheckpoint(model, *scheme, flags.All(kIgnore)));
  QUANTD_ASSIGN_OR_RETURN(const SideFiles side_files, FindSideFiles(model));
  QUANTD_RETURN_IF_ERROR(CheckApart(destination, model, side_files));

  if (!scheme->decodes_experts && QuantizesExperts(plan)) {
    invocation.console.Say(absl::StrCat(scheme->name,
                                        " experts are for vLLM: transformers 5.27 stops at them "
                                        "with an error; for transformers, take another scheme"));
  }

  CheckpointReport report = {plan, side_files, destination};
  const bool is_dry = flags.Has(kDryRun);
  QUANTD_ASSIGN_OR_RETURN(const Destination found, is_dry ? Survey(invocation, model, report)
                                                          : Write(invocation, model, report));
  report.kept_in_destination = found.kept;
  if (!is_dry) report.time = absl::Now() - start;
  // The JSON of a large model is too long to build for nothing.
  invocation.Print(invocation.json ? report.ToJson() : Json(), report.ToText());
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
    .run = Checkpoint,
};

}  // namespace quantd::cli::commands
