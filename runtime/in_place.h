#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "device/stream.h"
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

// Where an input of a call on an accelerator lies.
struct StreamInput {
  const void* on_device = nullptr;
  // A copy, if the caller has one. Without it a resident input's values are not checked, since that
  // would wait for the device. One that decides what work there is must have it.
  const void* on_host = nullptr;
};

// The same on a queue of the caller's, for which it does not wait. Returns kUnimplemented, with
// nothing enqueued, if that device cannot compute the request.
absl::Status EnqueueInPlace(Stream& stream, const Request& request, const PlannedRequest& planned,
                            absl::Span<const StreamInput> inputs, absl::Span<void* const> outputs);

}  // namespace quantd
