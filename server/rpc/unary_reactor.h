#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "server/rpc/call_reactor.h"

namespace quantd {

// A method of one small message each way. gRPC's own unary handlers would read and parse a message
// of any size before the gate saw the call.
struct UnaryMethod {
  absl::string_view name;
  // From the serialized request to the serialized response.
  std::function<absl::StatusOr<std::string>(const std::string&, const grpc::ServerContextBase&)>
      answer;
  // Gives `answer` a thread of its own, where it cannot hold up other calls.
  bool is_slow = false;
};

// `method` outlives the call. The reactor frees itself when the call is done.
RawReactor* StartUnaryReactor(const UnaryMethod& method, Gate& gate,
                              grpc::CallbackServerContext& context);

}  // namespace quantd
