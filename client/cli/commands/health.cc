#include "base/status_macros.h"
#include "client/cli/command.h"
#include "client/cpp/client.h"
#include "io/json.h"

namespace quantd::cli::commands {
namespace {

absl::Status Health(Invocation& invocation) {
  QUANTD_ASSIGN_OR_RETURN(const Client client, invocation.connection.Probe());
  const std::string service = invocation.operands.empty() ? "" : invocation.operands.front();
  QUANTD_RETURN_IF_ERROR(client.CheckHealth(service));
  invocation.Print(Json::Object({{"status", std::string("serving")}}), "serving\n");
  return absl::OkStatus();
}

}  // namespace

extern constexpr Command health = {
    .name = "health",
    .usage = "[liveness]",
    .summary = "Exit with 0 if a server is ready for calls",
    .max_operands = 1,
    .details =
        "It asks once and needs no token. Without --server it asks 127.0.0.1:50051.\n"
        "With `liveness`, a server that is finishing its last calls passes too.\n",
    .run = Health,
};

}  // namespace quantd::cli::commands
