#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "ops/op.h"
#include "ops/request.h"

namespace quantd {

struct PlannedRequest {
  const OpSchema* schema = nullptr;  // Owned by the registry.
  Plan plan;

  std::vector<NamedSpec> NamedOutputs() const;
};

// The operators that a service offers. Thread-safe once filled.
class Registry {
 public:
  static Registry Builtin();

  // Fails if the name is taken.
  absl::Status Add(Op op);

  const std::vector<Op>& ops() const { return ops_; }

  // Checks everything about a request but its data. Messages start with the operator's name.
  absl::StatusOr<PlannedRequest> PlanRequest(const Request& request) const;

 private:
  std::vector<Op> ops_;
};

}  // namespace quantd
