#include "server/telemetry/library_logs.h"

#include <string>

#include "base/log.h"

#if QUANTD_GRPC_MINOR_VERSION >= 65

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/match.h"

void quantd::AdoptLibraryLogs() {
  struct Sink final : absl::LogSink {
    void Send(const absl::LogEntry& line) override {
      // Protobuf complains of each malformed request, which its caller is told of anyway.
      const bool is_protobuf = absl::StrContains(line.source_filename(), "protobuf");
      const bool is_error = line.log_severity() >= absl::LogSeverity::kError;
      Log(is_error && !is_protobuf ? LogLevel::kWarning : LogLevel::kDebug, "%s: %s",
          is_protobuf ? "Protobuf" : "gRPC", line.text_message());
    }
  };
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new Sink);
}

#else

#include "google/protobuf/stubs/common.h"
#include "grpc/support/log.h"

void quantd::AdoptLibraryLogs() {
  gpr_set_log_function([](gpr_log_func_args* line) {
    Log(line->severity == GPR_LOG_SEVERITY_ERROR ? LogLevel::kWarning : LogLevel::kDebug,
        "gRPC: %s", line->message);
  });
#ifdef GOOGLE_LOG
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel, const char*, int, const std::string& message) {
        Log(LogLevel::kDebug, "Protobuf: %s", message);
      });
#endif
}

#endif
