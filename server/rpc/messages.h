// Between quantd.v1's messages and the engine's types.
#pragma once

#include "absl/status/statusor.h"
#include "device/pool/pool.h"
#include "ops/registry.h"
#include "quantd/v1/quantd.pb.h"

namespace quantd {

absl::StatusOr<Request> FromProto(const v1::Call& call);

v1::Plan ToProto(const PlannedRequest& planned);
v1::OpSchema ToProto(const OpSchema& schema);
v1::DeviceStatus ToProto(const DeviceReport& report);
v1::DeviceSelfTest ToProto(const Examination& examination);

}  // namespace quantd
