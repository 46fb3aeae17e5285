#include "client/cli/checkpoint_flags.h"

#include "absl/strings/numbers.h"
#include "base/errors.h"
#include "base/table.h"
#include "base/text.h"

namespace quantd::cli {

absl::StatusOr<CheckpointRequest> ParseCheckpointRequest(const Invocation& invocation) {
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
  return request;
}

std::string SchemeTable() {
  std::string text;
  for (const Layout layout : {Layout::kCompressedTensors, Layout::kModelSlim}) {
    Table table;
    table.Add({"", "bits", "loss", "needs", "stores"});
    for (const Scheme& scheme : AllSchemes()) {
      if (scheme.layout != layout) continue;
      table.Add(
          {scheme.name, absl::StrFormat("%.2f", scheme.bits_per_weight()),
           scheme.perplexity_rise == 0 ? "" : absl::StrFormat("%+.3g%%", scheme.perplexity_rise),
           scheme.runs_on,
           absl::StrCat(scheme.summary, scheme.needs_data() ? " (needs calibrate)" : "")});
    }
    absl::StrAppend(&text, "Schemes of ", NameOf(layout), ", for ", NamesOf(DefaultLoaders(layout)),
                    ":\n", table.ToHelp(), "\n");
  }
  return absl::StrCat(
      text,
      "The loss is the rise in SmolLM2-135M's perplexity without calibration, in groups of 64\n"
      "where there is a choice.\n"
      "A server needs the chip named or a later one. Where two are named, activations "
      "are quantized\nfrom the second on. transformers runs on any hardware.\n");
}

}  // namespace quantd::cli
