#pragma once

#include <memory>

#include "grpcpp/impl/service_type.h"

namespace quantd {

class Engine;

// Returns the quantd.v1.Quantd service of `engine`, which must outlive it.
std::unique_ptr<grpc::Service> MakeQuantdService(Engine& engine);

}  // namespace quantd
