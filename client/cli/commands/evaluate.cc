#include <cmath>
#include <string>

#include "absl/strings/numbers.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "checkpoint/model_reader.h"
#include "client/cli/command.h"
#include "client/cli/python_command.h"

namespace quantd::cli::commands {
namespace {

constexpr Flag kSamples = {"--samples", "N", "How many windows of each text to run (default: 12)"};
constexpr Flag kMaxKl = {"--max-kl", "X", "Fail if the KL divergence is above this"};
constexpr Flag kFlags[] = {kText, kSamples, kLength, kMaxKl, kTrustRemoteCode};

absl::Status CheckMaxKl(const std::string& text) {
  if (double most = 0; absl::SimpleAtod(text, &most) && std::isfinite(most) && most >= 0)
    return absl::OkStatus();
  return Invalid("--max-kl is %s; give a number that is not negative, such as 0.05", Quote(text));
}

absl::Status Evaluate(Invocation& invocation) {
  QUANTD_RETURN_IF_ERROR(CheckModelFlags(invocation, kSamples));
  if (invocation.flags.Has(kMaxKl))
    QUANTD_RETURN_IF_ERROR(CheckMaxKl(invocation.flags.Get(kMaxKl)));
  for (const std::string& folder : invocation.operands)
    QUANTD_RETURN_IF_ERROR(ModelReader::Open(folder).status());
  return HandToPython(invocation, "evaluate", {"source", "quantized"}, kFlags);
}

}  // namespace

extern constexpr Command evaluate = {
    .name = "evaluate",
    .usage = "FLOAT_DIR QUANTIZED_DIR",
    .summary = "Measure how far a quantized model's answers are from its original's",
    .flags = kFlags,
    .min_operands = 2,
    .max_operands = 2,
    .runs_a_model = true,
    .details =
        "For each text it gives the KL divergence from the float model, how often both models\n"
        "predict the same token, and both perplexities.\n",
    .run = Evaluate,
};

}  // namespace quantd::cli::commands
