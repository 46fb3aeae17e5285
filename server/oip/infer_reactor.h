#pragma once

#include "server/calls/call_reactor.h"
#include "server/oip/unread_estimate.h"

namespace quantd {
class Engine;
}

namespace quantd::oip {

// Serves one ModelInfer call from `engine`. The reactor frees itself when the call is done.
RawReactor* StartInferReactor(Engine& engine, Gate& gate, UnreadEstimate& unread,
                              grpc::CallbackServerContext& context);

}  // namespace quantd::oip
