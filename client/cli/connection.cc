#include "client/cli/connection.h"

#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "runtime/engine.h"
#include "runtime/self_test/self_test.h"
#include "transport/address.h"
#include "transport/descriptions.h"

namespace quantd::cli {
namespace {

constexpr Flag kDevice = {"--device", "KIND",
                          "Use only cpu, cuda or ascend, or one such as cuda:1"};
constexpr Flag kTls = {"--tls", "", "Use TLS, as each --tls-* flag also does"};
constexpr Flag kTlsCa = {"--tls-ca", "FILE", "Trust this authority instead of the system's"};
constexpr Flag kTlsCert = {"--tls-cert", "FILE", "Show this client certificate"};
constexpr Flag kTlsKey = {"--tls-key", "FILE", "The client certificate's key"};
constexpr Flag kTlsServerName = {"--tls-server-name", "NAME",
                                 "Expect this name in the server's certificate"};
constexpr Flag kTokenFile = {"--token-file", "FILE", "Send the bearer token in this file"};
constexpr Flag kInsecure = {"--insecure", "", "Allow the token to leave this machine without TLS"};
constexpr Flag kRetries = {"--retries", "N",
                           "How often to repeat a call to a busy or lost server (default: 8)"};
constexpr Flag kFlags[] = {kServer, kDevice,        kTls,       kTlsCa,    kTlsCert,
                           kTlsKey, kTlsServerName, kTokenFile, kInsecure, kRetries};

std::string FromEnvironment(const std::string& name) {
  const char* const value = std::getenv(name.c_str());
  return value == nullptr ? "" : value;
}

std::string VariableOf(const Flag& flag) {
  return "QUANTCTL_" +
         absl::AsciiStrToUpper(absl::StrReplaceAll(flag.name.substr(2), {{"-", "_"}}));
}

std::string Setting(const FlagValues& flags, const Flag& flag) {
  return flags.Has(flag) ? flags.Get(flag) : FromEnvironment(VariableOf(flag));
}

absl::StatusOr<bool> Switch(const FlagValues& flags, const Flag& flag) {
  bool is_on = flags.Has(flag);
  const std::string text = FromEnvironment(VariableOf(flag));
  if (is_on || text.empty() || absl::SimpleAtob(text, &is_on)) return is_on;
  return Invalid("%s is %s; set it to true or false", VariableOf(flag), Quote(text));
}

template <class Items>
auto Described(const Items& items) {
  std::vector<decltype(ToProto(items.front()))> messages;
  messages.reserve(items.size());
  for (const auto& item : items) messages.push_back(ToProto(item));
  return messages;
}

}  // namespace

absl::Span<const Flag> Connection::Flags() { return kFlags; }

absl::StatusOr<std::unique_ptr<Connection>> Connection::FromFlags(const FlagValues& flags) {
  ClientOptions options = {.tls_ca = Setting(flags, kTlsCa),
                           .tls_cert = Setting(flags, kTlsCert),
                           .tls_key = Setting(flags, kTlsKey),
                           .tls_server_name = Setting(flags, kTlsServerName),
                           .token_file = Setting(flags, kTokenFile)};
  QUANTD_ASSIGN_OR_RETURN(options.tls, Switch(flags, kTls));
  QUANTD_ASSIGN_OR_RETURN(options.insecure, Switch(flags, kInsecure));
  int& retries = options.retry.max_retries;
  if (const std::string text = Setting(flags, kRetries);
      !text.empty() && (!absl::SimpleAtoi(text, &retries) || retries < 0)) {
    return Invalid("--retries is %s; give a whole number, or 0 for none", Quote(text));
  }
  std::string address = Setting(flags, kServer);
  if (address.empty() && !flags.Has(kServer)) address = FromEnvironment("QUANTD_SERVER");
  return std::make_unique<Connection>(address, Setting(flags, kDevice), std::move(options));
}

Connection::Connection(std::string address, std::string device, ClientOptions options)
    : address_(std::move(address)),
      device_(device == "auto" ? "" : std::move(device)),
      options_(std::move(options)) {}

absl::Status Connection::Open() {
  if (client_ || local_) return absl::OkStatus();
  if (!address_.empty()) {
    QUANTD_ASSIGN_OR_RETURN(client_, Client::Connect(address_, options_));
    return absl::OkStatus();
  }
  QUANTD_ASSIGN_OR_RETURN(local_, LocalExecutor::Open(RuntimeOptions::ForPin(device_)));
  return absl::OkStatus();
}

absl::StatusOr<const Executor*> Connection::executor() {
  QUANTD_RETURN_IF_ERROR(Open());
  return client_ ? static_cast<const Executor*>(&*client_) : &*local_;
}

absl::StatusOr<Operators> Connection::OpenOperators() {
  if (address_.empty() && !local_) {
    RuntimeOptions options = RuntimeOptions::ForPin(device_);
    options.devices.emplace_back("cpu");
    QUANTD_ASSIGN_OR_RETURN(local_, LocalExecutor::Open(options));
  }
  QUANTD_ASSIGN_OR_RETURN(const std::vector<v1::DeviceStatus> devices, ListDevices());
  // The CPU takes over what a device declines, so it would hide that there is no such device.
  std::vector<absl::string_view> names;
  for (const v1::DeviceStatus& device : devices)
    names.insert(names.end(), {device.kind(), device.name()});
  if (!device_.empty() && std::ranges::count(names, device_) == 0) {
    return absl::FailedPreconditionError(
        absl::StrFormat("--device is %s, but there is no such device; %s", Quote(device_),
                        SuggestName(device_, names)));
  }
  QUANTD_ASSIGN_OR_RETURN(const Executor* const opened, executor());
  return Operators(*opened, device_);
}

absl::StatusOr<std::vector<v1::OpSchema>> Connection::ListOps() {
  // No device need start for this.
  if (address_.empty()) return Described(Registry::Builtin().ops());
  QUANTD_RETURN_IF_ERROR(Open());
  return client_->ListOps();
}

absl::StatusOr<std::vector<v1::DeviceStatus>> Connection::ListDevices() {
  QUANTD_RETURN_IF_ERROR(Open());
  return client_ ? client_->ListDevices() : Described(local_->engine().pool().Report());
}

absl::StatusOr<std::vector<v1::DeviceSelfTest>> Connection::SelfTest() {
  QUANTD_RETURN_IF_ERROR(Open());
  if (client_) return client_->SelfTest(device_);
  const auto examiner = [](Device& device) { return LongSelfTest(device, [] { return false; }); };
  QUANTD_ASSIGN_OR_RETURN(const std::vector<Examination> examinations,
                          local_->engine().pool().Examine(device_, examiner));
  return Described(examinations);
}

absl::StatusOr<Client> Connection::Probe() const {
  ClientOptions options = options_;
  options.token_file.clear();
  options.retry.max_retries = 0;
  return Client::Connect(address_.empty() ? kDefaultAddress : address_, options);
}

}  // namespace quantd::cli
