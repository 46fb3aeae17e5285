#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "server/calls/router.h"
#include "transport/wire.h"

namespace quantd {

// A method of one small message each way. gRPC's own unary handlers would read and parse a message
// of any size before the gate saw the call.
struct UnaryMethod {
  // `handle` takes the context, an In and an Out to fill, and returns a status.
  template <class In, class Out, class Handle>
  static UnaryMethod Of(absl::string_view name, const Handle& handle, bool is_slow = false) {
    const auto answer = [handle](
                            const std::string& bytes,
                            const grpc::ServerContextBase& context) -> absl::StatusOr<std::string> {
      In request;
      if (!request.ParseFromString(bytes)) return Malformed();
      Out response;
      QUANTD_RETURN_IF_ERROR(handle(context, request, response));
      return response.SerializeAsString();
    };
    return {name, answer, is_slow};
  }

  UnaryMethod OpenToAnyone() && {
    access = Access::kAnyone;
    return std::move(*this);
  }

  absl::string_view name;
  // From the serialized request to the serialized response.
  std::function<absl::StatusOr<std::string>(const std::string&, const grpc::ServerContextBase&)>
      answer;
  // Gives `answer` a thread of its own, where it cannot hold up other calls.
  bool is_slow = false;
  Access access = Access::kCallers;
};

// Has `router` serve `method` of `service`, such as "quantd.v1.Quantd".
void Route(absl::string_view service, const UnaryMethod& method, Gate& gate, Router& router);

}  // namespace quantd
