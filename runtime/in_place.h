#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "ops/registry.h"
#include "runtime/pool/pool.h"

namespace quantd {

// Runs a planned request straight on the caller's memory, with no copy, window or budget. `inputs`
// are in the request's order and `outputs` in the plan's, each dense and of its spec's size.
//
// During a long call, `go_on` is asked on the calling thread about twenty times a second, and false
// cancels the call. Either way, nothing touches the memory once this has returned.
absl::Status RunInPlace(DevicePool& pool, const Request& request, const PlannedRequest& planned,
                        absl::Span<const void* const> inputs, absl::Span<void* const> outputs,
                        absl::FunctionRef<bool()> go_on);

}  // namespace quantd
