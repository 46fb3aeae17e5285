#pragma once

#include "grpcpp/server_context.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/server_callback.h"

namespace quantd {

class Engine;

using RawReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// Serves one Run stream from `engine`. The reactor frees itself when the call is done.
RawReactor* StartRunReactor(Engine& engine, grpc::CallbackServerContext& context);

}  // namespace quantd
