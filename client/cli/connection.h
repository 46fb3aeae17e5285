#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "checkpoint/operators.h"
#include "client/cli/arguments.h"
#include "client/cpp/client.h"
#include "runtime/local_executor.h"

namespace quantd::cli {

inline constexpr Flag kServer = {
    "--server", "ADDRESS",
    "HOST:PORT, unix:PATH or a list (default: $QUANTD_SERVER, else this process)"};

// Where operators run: on a server, or in this process. Nothing starts until it is used.
class Connection {
 public:
  static absl::Span<const Flag> Flags();
  // Takes from the environment what `flags` leave out.
  static absl::StatusOr<std::unique_ptr<Connection>> FromFlags(const FlagValues& flags);

  // An empty `address` means this process, and an empty `device` any device.
  Connection(std::string address, std::string device, ClientOptions options = {});

  // The results of these two live no longer than this object.
  absl::StatusOr<const Executor*> executor();
  // Fails if a server cannot be reached, before any work starts.
  absl::StatusOr<Operators> OpenOperators();

  // As Client's, and in the same form in this process.
  absl::StatusOr<std::vector<v1::OpSchema>> ListOps();
  absl::StatusOr<std::vector<v1::DeviceStatus>> ListDevices();
  absl::StatusOr<std::vector<v1::DeviceSelfTest>> SelfTest();

  // A client for health checks, which always ask a server.
  absl::StatusOr<Client> Probe() const;

  // What to pin each call to.
  const std::string& device() const { return device_; }

 private:
  absl::Status Open();

  std::string address_;
  std::string device_;
  ClientOptions options_;
  // Open sets one of these.
  std::optional<Client> client_;
  std::optional<LocalExecutor> local_;
};

}  // namespace quantd::cli
