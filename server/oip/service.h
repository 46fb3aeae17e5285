#pragma once

#include "server/standard/health.h"

namespace quantd {
class Engine;
}  // namespace quantd

namespace quantd::oip {

// Adds the Open Inference Protocol's methods to `router`, which `engine` and `gate` must outlive.
void RouteInference(Engine& engine, const Readiness& is_ready, Gate& gate, Router& router);

}  // namespace quantd::oip
