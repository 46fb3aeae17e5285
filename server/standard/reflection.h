// gRPC's reflection service. Its own implementation would give a stranger a thread, and several
// copies of a message of any size.
#pragma once

namespace quantd {

class Gate;
class Router;

// Describes the services of `router`, through `router`.
void RouteReflection(Gate& gate, Router& router);

}  // namespace quantd
