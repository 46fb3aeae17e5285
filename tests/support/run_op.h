// Runs operators through the registry, the engine and the pool, without gRPC.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "device/device.h"
#include "ops/request.h"
#include "tensor/attribute.h"
#include "tensor/tensor.h"

namespace quantd {
class Engine;
}

namespace quantd::test {

using Tensors = std::map<std::string, Tensor>;

struct OpCall {
  std::string op;
  Tensors inputs;
  Attributes attributes;
};

// How the input is cut on its way to the device.
struct Cutting {
  // Returns the size of each next chunk. Unset, every input is one chunk.
  std::function<int64_t()> next_chunk_bytes;
  // The most bytes in a slab, unless one unit is larger. 0 keeps the engine's default, and an
  // engine that the test made always keeps its own.
  int64_t slab_bytes = 0;
};

// Runs `call` on `device` alone, with no self-test and no retry. Outputs start out poisoned and
// unaligned, so that a byte left unwritten shows. A launch that the device does not claim is a
// kFailedPrecondition with its reason.
absl::StatusOr<Tensors> RunOp(Device& device, const OpCall& call, const Cutting& cutting = {});

// The same, on whichever of an engine's devices `pin` allows.
absl::StatusOr<Tensors> RunOp(Engine& engine, const OpCall& call, const Cutting& cutting = {},
                              const std::string& pin = "");

Request RequestOf(const OpCall& call);

}  // namespace quantd::test
