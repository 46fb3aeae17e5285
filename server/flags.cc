#include "server/flags.h"

#include <cmath>
#include <cstdlib>
#include <map>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/text.h"
#include "runtime/local_executor.h"
#include "transport/address.h"

namespace quantd {
namespace {

constexpr int kMostCalls = 1'000'000;
// Room for a few large calls.
constexpr int64_t kSmallestBudget = 64 * kMiB;
constexpr int64_t kLargestSize = int64_t{1} << 50;
// As milliseconds, this still fits gRPC's integers.
constexpr double kMostSeconds = 1'000'000;

void AddSize(CLI::App& app, const char* name, int64_t& bytes, int64_t least, int64_t most,
             const char* help) {
  app.add_option(name, bytes, help)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->check(CLI::Range(least, most).description(""))
      ->type_name("SIZE")
      ->default_str(bytes > 0 ? FormatBytes(bytes) : "");
}

void AddSeconds(CLI::App& app, const char* name, absl::Duration& time, double least,
                const char* help) {
  app.add_option_function<double>(
         name,
         [name, &time](double seconds) {
           if (std::isnan(seconds))
             throw CLI::ValidationError(name, "nan is not a number of seconds");
           time = absl::Seconds(seconds);
         },
         help)
      ->check(CLI::Range(least, kMostSeconds).description(""))
      ->type_name("SECONDS")
      ->default_str(absl::StrCat(absl::ToDoubleSeconds(time)));
}

template <class Enum>
void AddChoice(CLI::App& app, const char* name, Enum& value,
               const std::map<std::string, Enum>& choices, const char* help) {
  CLI::Option* option = app.add_option_function<std::string>(
      name, [&value, choices](const std::string& choice) { value = choices.at(choice); }, help);
  option->check(CLI::IsMember(choices));
  for (const auto& [choice, meaning] : choices) {
    if (meaning == value) option->default_str(choice);
  }
}

void AddServing(CLI::App& app, ServerOptions& options) {
  app.option_defaults()->group("Serving");
  app.add_option("--listen", options.listen, "HOST:PORT or unix:PATH; may be a list")
      ->delimiter(',');
  app.add_option("--devices", options.devices, "auto, or a list of cpu, cuda and ascend")
      ->delimiter(',');
  app.add_option("--threads", options.threads,
                 "The CPU device's threads; 0 is one for each usable core")
      ->check(CLI::Range(0, RuntimeOptions::kMostThreads));
  app.add_option("--health-listen", options.health_listen,
                 "HOST:PORT for gRPC's health service alone, in plaintext");
  app.add_option("--metrics-listen", options.metrics_listen, "HOST:PORT for /metrics, over HTTP");
}

void AddSecurity(CLI::App& app, SecurityOptions& options) {
  app.option_defaults()->group("Security");
  const auto add_file = [&app](const char* name, std::string& path, const char* help) {
    app.add_option(name, path, help)->type_name("FILE");
  };
  add_file("--tls-cert", options.tls_cert, "The server's certificate chain, as PEM");
  add_file("--tls-key", options.tls_key, "Its private key, as PEM");
  add_file("--tls-client-ca", options.tls_client_ca, "Admit clients that this authority certifies");
  add_file("--token-file", options.token_file, "Admit these bearer tokens, one on each line");
  app.add_flag("--insecure", options.insecure,
               "Allow an address beyond loopback without TLS and authentication");
}

void AddLimits(CLI::App& app, ServerOptions& options) {
  app.option_defaults()->group("Limits");
  Limits& limits = options.limits;
  AddSize(app, "--memory-budget", options.memory_budget, kSmallestBudget, kLargestSize,
          "What all calls may hold, such as 8GiB (default: half of the memory limit)");
  AddSize(app, "--max-message-size", limits.max_message_bytes, 2 * kMiB, kGiB,
          "The largest request message");
  app.add_option("--max-calls", limits.max_calls, "Open calls, over all connections")
      ->check(CLI::Range(1, kMostCalls));
  AddSeconds(app, "--queue-timeout", limits.queue_timeout, 0, "How long a call waits for memory");
  AddSeconds(app, "--idle-timeout", limits.idle_timeout, 1, "How long a caller may stall its call");
  AddSize(app, "--min-rate", limits.min_bytes_per_second, 1, kLargestSize,
          "The bytes that a caller must move for each second that it is waited for");
  AddSeconds(app, "--max-connection-age", limits.max_connection_age, 1,
             "When clients are asked to reconnect, and so find new replicas");
}

void AddProcess(CLI::App& app, Settings& settings) {
  app.option_defaults()->group("Stopping and logging");
  AddSeconds(app, "--drain-delay", settings.drain_delay, 0,
             "How long new calls are still taken after SIGTERM");
  AddSeconds(app, "--grace-period", settings.server.grace_period, 0,
             "How long running calls may take to finish after that");
  AddChoice(app, "--log-level", settings.log_level,
            {{"debug", LogLevel::kDebug},
             {"info", LogLevel::kInfo},
             {"warning", LogLevel::kWarning},
             {"error", LogLevel::kError}},
            "info has a line for each request");
  AddChoice(app, "--log-format", settings.log_format,
            {{"text", LogFormat::kText}, {"json", LogFormat::kJson}}, "Of standard error");
}

}  // namespace

std::variant<Settings, int> ParseFlags(int argc, const char* const* argv) {
  Settings settings = {.server = {.listen = {kDefaultAddress}}};
  CLI::App app("Serves Quantd's quantization operators over gRPC.", "quantd");
  app.option_defaults()->always_capture_default();
  const CLI::Option* version = app.set_version_flag("--version", QUANTD_VERSION);
  AddServing(app, settings.server);
  AddSecurity(app, settings.server.security);
  AddLimits(app, settings.server);
  AddProcess(app, settings);
  for (CLI::Option* option : app.get_options()) {
    if (option == version || option == app.get_help_ptr()) continue;
    option->envname("QUANTD_" + absl::AsciiStrToUpper(
                                    absl::StrReplaceAll(option->get_lnames()[0], {{"-", "_"}})));
  }
  try {
    app.parse(argc, argv);
    // Newer releases of CLI11 pass over a variable with a bad value, which would hide a mistake.
    for (CLI::Option* option : app.get_options()) {
      const char* const value = std::getenv(option->get_envname().c_str());
      if (option->count() == 0 && value != nullptr && *value != '\0')
        option->add_result(value)->run_callback();
    }
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitWrongUsage;
  }
  return settings;
}

}  // namespace quantd
