// The limit of any gRPC service: a stream that moves the same bytes, with no copy and no work.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "grpcpp/channel.h"

namespace quantd::bench {

// Logs its address, and serves until the process is killed.
void ServeEcho();

// Sends `input` in messages of Quantd's size, and reads `bytes_out` while it does.
absl::Status CallEcho(const std::shared_ptr<grpc::Channel>& channel, absl::Cord input,
                      int64_t bytes_out);

}  // namespace quantd::bench
