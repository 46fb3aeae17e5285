#pragma once

#include <atomic>
#include <memory>

#include "grpcpp/impl/service_type.h"

namespace quantd {
class Engine;
class Gate;
class Router;
}  // namespace quantd

namespace quantd::oip {

// Returns the Open Inference Protocol's service, and adds its small methods to `router`. The other
// arguments must outlive both.
std::unique_ptr<grpc::Service> MakeService(Engine& engine, Gate& gate, Router& router,
                                           const std::atomic<bool>& ready);

}  // namespace quantd::oip
