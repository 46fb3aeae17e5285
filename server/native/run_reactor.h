#pragma once

#include "server/calls/call_reactor.h"

namespace quantd {

class Engine;
class Regions;

// Serves one Run stream from `engine`. The reactor frees itself when the call is done.
RawReactor* StartRunReactor(Engine& engine, const Regions& regions, Gate& gate,
                            grpc::CallbackServerContext& context);

}  // namespace quantd
