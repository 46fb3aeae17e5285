#pragma once

namespace quantd {

class Engine;
class Gate;
class Regions;
class Router;

// Adds the methods of quantd.v1.Quantd to `router`, which the other arguments must outlive.
void RouteQuantd(Engine& engine, const Regions& regions, Gate& gate, Router& router);

}  // namespace quantd
