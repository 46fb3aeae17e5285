#include "ops/registry.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace quantd {

// Each file in builtin/ defines a function of its own name, and the list comes from those names.
namespace builtin {
using Definition = std::vector<Op>();
Definition QUANTD_BUILTIN_OPS;

std::vector<Op> All() {
  std::vector<Op> ops;
  for (Definition* const define : {QUANTD_BUILTIN_OPS})
    std::ranges::move(define(), std::back_inserter(ops));
  return ops;
}
}  // namespace builtin

namespace {

absl::StatusOr<Plan> PlanOp(const Op& op, const Request& request) {
  QUANTD_ASSIGN_OR_RETURN(const Arguments arguments, Arguments::Resolve(op.schema, request));
  QUANTD_ASSIGN_OR_RETURN(Plan plan, op.plan(arguments));
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    QUANTD_RETURN_IF_ERROR(
        WithContext("output", CheckSpec(op.schema.outputs[i].name, plan.outputs[i])));
  }
  return plan;
}

}  // namespace

std::vector<NamedSpec> PlannedRequest::NamedOutputs() const {
  std::vector<NamedSpec> outputs;
  outputs.reserve(plan.outputs.size());
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    outputs.push_back({std::string(schema->outputs[i].name), plan.outputs[i]});
  }
  return outputs;
}

Registry Registry::Builtin() {
  Registry registry;
  registry.ops_ = builtin::All();
  return registry;
}

absl::Status Registry::Add(Op op) {
  for (const Op& other : ops_) {
    if (other.schema.name == op.schema.name) {
      return absl::AlreadyExistsError(
          absl::StrCat("the operator ", op.schema.name, " is registered twice"));
    }
  }
  ops_.push_back(std::move(op));
  return absl::OkStatus();
}

absl::StatusOr<PlannedRequest> Registry::PlanRequest(const Request& request) const {
  std::vector<absl::string_view> names;
  for (const Op& op : ops_) {
    if (op.schema.name != request.op) {
      names.push_back(op.schema.name);
      continue;
    }
    absl::StatusOr<Plan> plan = PlanOp(op, request);
    if (!plan.ok()) return WithContext(op.schema.name, plan.status());
    return PlannedRequest{&op.schema, *std::move(plan)};
  }
  return absl::NotFoundError(absl::StrFormat("there is no operator %s; %s", Quote(request.op),
                                             SuggestName(request.op, names)));
}

}  // namespace quantd
