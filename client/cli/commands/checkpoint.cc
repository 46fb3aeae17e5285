#include "checkpoint/checkpoint.h"
#include "absl/strings/numbers.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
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
constexpr Flag kGroupSize = {"--group-size", "N",
                             "128, 64 or 32, for the integer schemes with groups (default: the "
                             "largest that divides each layer's width)"};
constexpr Flag kSet = {"--set", "PATTERN=SCHEME",
                       "Give these modules, and those fused with them, another scheme. PATTERN is "
                       "as for --ignore. May be repeated, and the last one wins",
                       "", true};
constexpr Flag kFor = {"--for", "LOADER",
                       "A loader that must open the result: transformers, vllm or vllm-ascend. May "
                       "be repeated (default: the first two, or the last for modelslim)",
                       "", true};
constexpr Flag kIgnore = {"--ignore", "PATTERN",
                          "Also leave these modules alone: whole parts of a name, such as "
                          "down_proj or layers.0, or re:REGEX. May be repeated",
                          "", true};
constexpr Flag kDryRun = {"--dry-run", "", "Print the plan and the final size, and write nothing"};
constexpr Flag kOverwrite = {"--overwrite", "",
                             "Replace the model that DST_DIR holds, and keep its other files"};
constexpr Flag kFlags[] = {kScheme, kLayout, kGroupSize, kSet, kFor, kIgnore, kDryRun, kOverwrite};

std::string SchemeTable() {
  std::string text;
  for (const Layout layout : {Layout::kCompressedTensors, Layout::kModelSlim}) {
    Table table;
    table.Add({"", "bits", "loss", "needs", "stores"});
    for (const Scheme& scheme : Schemes()) {
      if (scheme.layout != layout) continue;
      table.Add(
          {scheme.name, absl::StrFormat("%.2f", scheme.bits_per_weight()),
           scheme.perplexity_rise == 0 ? "" : absl::StrFormat("%+.3g%%", scheme.perplexity_rise),
           scheme.runs_on, scheme.summary});
    }
    absl::StrAppend(&text, "Schemes of ", NameOf(layout), ", for ", NamesOf(DefaultLoaders(layout)),
                    ":\n", table.ToHelp(), "\n");
  }
  return absl::StrCat(
      text, "--scheme ", FloatScheme().name, " gives ", FloatScheme().summary,
      ".\n\n"
      "The loss is the rise in SmolLM2-135M's perplexity, in groups of 64 where there is a "
      "choice.\n"
      "A server needs the chip named or a later one. Where two are named, activations "
      "are quantized\nfrom the second on. transformers runs on any hardware.\n");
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
                               .set = {flags.All(kSet).begin(), flags.All(kSet).end()},
                               .loaders = {flags.All(kFor).begin(), flags.All(kFor).end()},
                               .ignore = {flags.All(kIgnore).begin(), flags.All(kIgnore).end()},
                               .overwrite = flags.Has(kOverwrite)};
  if (flags.Has(kGroupSize) &&
      !absl::SimpleAtoi(flags.Get(kGroupSize), &request.group_size.emplace()))
    return Invalid("--group-size is %s; give 128, 64 or 32", Quote(flags.Get(kGroupSize)));
  QUANTD_ASSIGN_OR_RETURN(const auto checkpoint, Checkpoint::Plan(std::move(request)));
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
    .details =
        "Layers that a loader would load wrongly stay in float. If that is no cure, or leaves\n"
        "most weights in float, the model is refused. A quantized model is decoded first.\n",
    .run = Quantize,
};

}  // namespace quantd::cli::commands
