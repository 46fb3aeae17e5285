#pragma once

#include <memory>

#include "client/cpp/channels.h"
#include "client/cpp/client.h"
#include "client/cpp/receiver.h"
#include "grpcpp/client_context.h"

namespace quantd {

// Tries one Run call on the calling thread, reading results while it writes the inputs. `head` has
// the call. If the result allows a retry, `receiver` has been rewound for it. With `regions`, a
// large call moves its bytes through shared memory.
Attempt RunStream(std::shared_ptr<grpc::Channel> channel, grpc::ClientContext& context,
                  v1::RunRequest& head, const std::vector<Input>& inputs, Receiver& receiver,
                  RegionPool* regions);

}  // namespace quantd
