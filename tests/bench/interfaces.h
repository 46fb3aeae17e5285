// The ways to have a call computed, and the limits that they are compared with.
#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "ops/registry.h"

namespace quantd::bench {

struct Workload {
  Request request;
  Residents tensors;
  PlannedRequest planned;
};

// Makes one call. Those that go to a server are thread-safe.
using Timed = std::function<absl::Status()>;

// One prepared launch on the CPU device, into memory that has been written before and is read late,
// as a whole output in shared memory is.
absl::StatusOr<Timed> KernelCall(const Workload& workload);
// Only reads and writes as many bytes, with the same kind of stores.
Timed CopyCall(const Workload& workload);

// The C++ client. With `tls_ca` it uses TLS, and on a Unix socket shared memory.
absl::StatusOr<Timed> RunCall(const Workload& workload, const std::string& address,
                              const std::string& tls_ca);
// ModelInfer of the Open Inference Protocol, with no copy in the caller.
Timed InferCall(const Workload& workload, const std::string& address);
// Only moves the same bytes, to a server from ServeEcho.
Timed EchoCall(const Workload& workload, const std::string& address);

}  // namespace quantd::bench
