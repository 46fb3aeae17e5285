#pragma once

#include <memory>

#include "grpcpp/impl/service_type.h"

namespace quantd {

class Engine;
class Gate;
class Regions;
class Router;

// Returns the quantd.v1.Quantd service, and adds its unary methods to `router`. The other
// arguments must outlive both.
std::unique_ptr<grpc::Service> MakeQuantdService(Engine& engine, const Regions& regions, Gate& gate,
                                                 Router& router);

}  // namespace quantd
