// quantd: the service as a program.
#include <csignal>
#include <map>
#include <string>

#include "CLI/CLI.hpp"
#include "base/allocator.h"
#include "base/log.h"
#include "server/rpc/server.h"

namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;
constexpr int kMostThreads = 4096;

// Threads inherit the mask, so this must come before any is started.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

}  // namespace

int main(int argc, char** argv) {
  using quantd::LogLevel;
  const std::map<std::string, LogLevel> levels = {{"debug", LogLevel::kDebug},
                                                  {"info", LogLevel::kInfo},
                                                  {"warning", LogLevel::kWarning},
                                                  {"error", LogLevel::kError}};
  quantd::ServerOptions options = {.listen = {"127.0.0.1:50051"}};
  std::string level = "info";

  CLI::App app("Serves Quantd's quantization operators over gRPC.", "quantd");
  app.option_defaults()->always_capture_default();
  app.set_version_flag("--version", QUANTD_VERSION);
  app.add_option("--listen", options.listen, "HOST:PORT or unix:PATH; may be repeated");
  app.add_option("--devices", options.devices, "auto, or a list of cpu, cuda and ascend")
      ->delimiter(',');
  app.add_option("--threads", options.threads, "The CPU device's threads; 0 is one for each core")
      ->check(CLI::Range(0, kMostThreads));
  app.add_option("--log-level", level, "debug adds a line for each request")
      ->check(CLI::IsMember(levels));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }

  quantd::SetLogLevel(levels.at(level));
  quantd::KeepFreedMemory();
  const sigset_t stop_signals = BlockStopSignals();
  const auto server = quantd::Server::Start(options);
  if (!server.ok()) {
    quantd::Log(LogLevel::kError, "%s", server.status().message());
    return absl::IsInvalidArgument(server.status()) ? kWrongUsage : kFailure;
  }
  for (const std::string& address : (*server)->addresses())
    quantd::Log(LogLevel::kInfo, "listening on %s", address);

  int signal = 0;
  sigwait(&stop_signals, &signal);
  quantd::Log(LogLevel::kInfo, "stopping");
  return 0;
}
