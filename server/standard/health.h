// gRPC's health service. Its own implementation would copy and parse a stranger's message of any
// size.
#pragma once

#include <functional>

namespace quantd {

class Gate;
class Router;

// Tells whether the server wants new calls now. Any thread may call it.
using Readiness = std::function<bool()>;

// Reports "" and "quantd.v1.Quantd" by `is_ready`, and "liveness" for as long as it answers.
void RouteHealth(const Readiness& is_ready, Gate& gate, Router& router);

}  // namespace quantd
