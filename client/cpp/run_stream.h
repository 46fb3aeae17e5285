#pragma once

#include <memory>

#include "client/cpp/client.h"
#include "grpcpp/client_context.h"

namespace quantd {

// Makes one Run call on the calling thread, reading results while it writes the inputs. `head` is
// `call` as a message.
absl::StatusOr<RunSummary> RunStream(std::shared_ptr<grpc::Channel> channel,
                                     grpc::ClientContext& context, const v1::RunRequest& head,
                                     const Call& call, OutputSink& sink);

}  // namespace quantd
