// Operators as the server describes them. quantctl knows nothing else about any of them.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cli/connection.h"
#include "io/json.h"
#include "quantd/v1/quantd.pb.h"

namespace quantd::cli {

// The error for an unknown name suggests the nearest.
absl::StatusOr<v1::OpSchema> FetchOp(Connection& connection, absl::string_view name);

// The help for an operator: its inputs, its attributes as flags, and its outputs.
std::string DescribeOp(const v1::OpSchema& op);

Json OpJson(const v1::OpSchema& op);

}  // namespace quantd::cli
