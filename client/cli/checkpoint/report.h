// What `quantctl checkpoint` prints.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "absl/time/time.h"
#include "client/cli/checkpoint/plan.h"
#include "client/cli/checkpoint/side_files.h"
#include "client/cli/json.h"

namespace quantd::cli {

struct CheckpointReport {
  Json ToJson() const;
  // A dry run lists every matrix, and a real one counts them.
  std::string ToText() const;

  const CheckpointPlan& plan;
  const SideFiles& side_files;
  std::string destination;
  std::set<std::string> kept_in_destination;
  std::optional<absl::Duration> time;  // Unset for a dry run.
};

}  // namespace quantd::cli
