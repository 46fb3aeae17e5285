// quantd: the service as a program.
#include <csignal>
#include <ctime>
#include <string>

#include "base/log.h"
#include "base/tuning.h"
#include "server/flags.h"
#include "server/server.h"
#include "server/telemetry/library_logs.h"

namespace quantd {
namespace {

// Threads inherit the mask, so this must come before any is started.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

void Announce(const Server& server) {
  if (!server.metrics_address().empty())
    Log(LogLevel::kInfo, "metrics are at http://%s/metrics", server.metrics_address());
  if (!server.health_address().empty())
    Log(LogLevel::kInfo, "health is at %s", server.health_address());
  for (const std::string& address : server.addresses())
    Log(LogLevel::kInfo, "listening on %s", address);
}

// Meanwhile, whenever the process has been all but idle, it gives back what its last load took.
void AwaitSignal(const sigset_t& signals) {
  constexpr timespec kInterval = {.tv_sec = 5};
  constexpr std::clock_t kIdleProcessorTime = CLOCKS_PER_SEC / 20;
  for (std::clock_t before = std::clock(); sigtimedwait(&signals, nullptr, &kInterval) < 0;
       before = std::clock()) {
    if (std::clock() - before < kIdleProcessorTime) ReturnFreedMemory();
  }
}

// A library that aborts has just logged why, so the log's thread gets a moment to write that.
void PauseForTheLog(int /*signal*/) {
  constexpr timespec kPause = {.tv_nsec = 200'000'000};
  nanosleep(&kPause, nullptr);
}

int Serve(const Settings& settings) {
  const sigset_t stop_signals = BlockStopSignals();
  std::signal(SIGPIPE, SIG_IGN);  // The log's reader may go away.
  std::signal(SIGABRT, PauseForTheLog);
  TuneProcess();
  SetLogLevel(settings.log_level);
  SetLogFormat(settings.log_format);
  LogInBackground();
  AdoptLibraryLogs();
  auto server = Server::Start(settings.server);
  if (!server.ok()) {
    Log(LogLevel::kError, "%s", server.status().message());
    return absl::IsInvalidArgument(server.status()) ? kExitWrongUsage : kExitFailure;
  }
  Announce(**server);

  AwaitSignal(stop_signals);
  (*server)->DropReadiness();
  Log(LogLevel::kInfo, "stopping");
  const timespec delay = absl::ToTimespec(settings.drain_delay);
  sigtimedwait(&stop_signals, nullptr, &delay);
  // From here a second signal ends the process at once.
  pthread_sigmask(SIG_UNBLOCK, &stop_signals, nullptr);
  server->reset();
  Log(LogLevel::kInfo, "stopped");
  return 0;
}

}  // namespace
}  // namespace quantd

int main(int argc, char** argv) {
  const std::variant<quantd::Settings, int> parsed = quantd::ParseFlags(argc, argv);
  if (const int* exit_status = std::get_if<int>(&parsed)) return *exit_status;
  const int exit_status = quantd::Serve(std::get<quantd::Settings>(parsed));
  quantd::FlushLog(absl::Seconds(1));
  return exit_status;
}
