#pragma once

#include <memory>

#include "grpcpp/impl/service_type.h"

namespace quantd {

class Engine;
class Gate;
class Router;

// Returns the quantd.v1.Quantd service, and adds its unary methods to `router`. The engine and the
// gate must outlive both.
std::unique_ptr<grpc::Service> MakeQuantdService(Engine& engine, Gate& gate, Router& router);

}  // namespace quantd
