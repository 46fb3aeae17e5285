// Between quantd.v1's messages and the runtime's types: calls, plans, operators and devices.
#pragma once

#include "absl/status/statusor.h"
#include "ops/registry.h"
#include "quantd/v1/quantd.pb.h"
#include "runtime/pool/pool.h"

namespace quantd {

absl::StatusOr<Request> FromProto(const v1::Call& call);

v1::Plan ToProto(const PlannedRequest& planned);
v1::OpSchema ToProto(const Op& op);
v1::DeviceStatus ToProto(const DeviceReport& report);
v1::DeviceSelfTest ToProto(const Examination& examination);

}  // namespace quantd
