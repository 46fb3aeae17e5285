#include "client/cpp/channels.h"

#include <pthread.h>

#include <algorithm>
#include <mutex>
#include <new>
#include <random>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "grpcpp/client_context.h"
#include "grpcpp/create_channel.h"
#include "transport/address.h"
#include "transport/convert.h"
#include "transport/credentials.h"

namespace quantd {
namespace {

constexpr std::pair<const char*, int> kChannelSettings[] = {
    // gRPC's own retries would keep a copy of each message, and end at the first reply.
    {GRPC_ARG_ENABLE_RETRIES, 0},
    {GRPC_ARG_ENABLE_CHANNELZ, 0},
    // A restarted replica is found again within seconds, where gRPC would wait up to two minutes.
    {GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100},
    {GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000},
    {GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000},
    // Despite its name, this is how long connecting may take.
    {GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000},
    // A call notices a machine that has vanished.
    {GRPC_ARG_KEEPALIVE_TIME_MS, 60'000},
    {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
};

bool UsesTls(const ClientOptions& options) {
  return options.tls || !options.tls_ca.empty() || !options.tls_cert.empty() ||
         !options.tls_key.empty() || !options.tls_server_name.empty();
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> CredentialsFor(
    const ClientOptions& options) {
  if (!UsesTls(options)) return grpc::InsecureChannelCredentials();
  grpc::SslCredentialsOptions tls;
  if (!options.tls_ca.empty()) {
    QUANTD_ASSIGN_OR_RETURN(tls.pem_root_certs, ReadCertificates(options.tls_ca));
  }
  if (!options.tls_cert.empty() || !options.tls_key.empty()) {
    QUANTD_ASSIGN_OR_RETURN(const KeyPair pair, ReadKeyPair(options.tls_cert, options.tls_key));
    tls.pem_cert_chain = pair.certificates;
    tls.pem_private_key = pair.key;
  }
  return grpc::SslCredentials(tls);
}

absl::StatusOr<std::vector<std::string>> SplitAddresses(const std::string& list) {
  // These are gRPC's own lists.
  if (absl::StartsWith(list, "ipv4:") || absl::StartsWith(list, "ipv6:")) return std::vector{list};
  std::vector<std::string> addresses = absl::StrSplit(list, ',');
  for (std::string& address : addresses) {
    absl::StripAsciiWhitespace(&address);
    if (address.empty())
      return Invalid("%s lacks an address; give HOST:PORT or unix:PATH, or a list", Quote(list));
  }
  return addresses;
}

absl::StatusOr<std::string> AuthorizationFor(const std::vector<std::string>& addresses,
                                             const ClientOptions& options) {
  if (options.token_file.empty()) return "";
  const auto remote = absl::c_find_if_not(addresses, IsLocal);
  if (remote != addresses.end() && !UsesTls(options) && !options.insecure) {
    return Invalid(
        "the token would travel to %s in clear text; add --tls, or --insecure on a network that "
        "you trust",
        Quote(*remote));
  }
  QUANTD_ASSIGN_OR_RETURN(const Tokens tokens, ReadTokens(options.token_file));
  return kBearerPrefix + tokens.lines.front();
}

// gRPC balances over a name's addresses, and over a list of numbers. It has no target for a list
// whose entries are each looked up, or each checked against a certificate, so those get one each.
std::vector<std::string> TargetsFor(const std::vector<std::string>& addresses,
                                    const ClientOptions& options) {
  const bool has_one_name = !UsesTls(options) || !options.tls_server_name.empty();
  if (has_one_name && absl::c_all_of(addresses, IsIpv4))
    return {"ipv4:" + absl::StrJoin(addresses, ",")};
  return addresses;
}

double RandomFraction() {
  thread_local std::minstd_rand random(std::random_device{}());
  return std::uniform_real_distribution()(random);
}

bool IsDown(grpc::Channel& channel) {
  return channel.GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_TRANSIENT_FAILURE;
}

// A child of a fork has gRPC's sockets but not its threads. A call would hang there, or take the
// parent's replies.
std::atomic<int> open_channels = 0;
bool inherited_channels = false;

void CountOpening() {
  static std::once_flag once;
  std::call_once(once, pthread_atfork, nullptr, nullptr,
                 [] { inherited_channels = open_channels > 0; });
  ++open_channels;
}

absl::Status CheckNotForked() {
  if (!inherited_channels) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this process was forked while a Quantd client existed, which gRPC does not survive; fork "
      "before making a client, or exec");
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Channels>> Channels::Open(const std::string& addresses,
                                                               const ClientOptions& options) {
  QUANTD_RETURN_IF_ERROR(CheckNotForked());
  QUANTD_ASSIGN_OR_RETURN(const std::vector<std::string> entries, SplitAddresses(addresses));
  QUANTD_ASSIGN_OR_RETURN(std::string authorization, AuthorizationFor(entries, options));
  QUANTD_ASSIGN_OR_RETURN(const auto credentials, CredentialsFor(options));

  grpc::ChannelArguments arguments;
  arguments.SetLoadBalancingPolicyName("round_robin");
  for (const auto& [name, value] : kChannelSettings) arguments.SetInt(name, value);
  // A proxy from the environment would take local traffic, and its token, off the machine.
  if (absl::c_all_of(entries, IsLocal)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (!options.tls_server_name.empty()) arguments.SetSslTargetNameOverride(options.tls_server_name);
  std::vector<std::shared_ptr<grpc::Channel>> channels;
  for (const std::string& target : TargetsFor(entries, options))
    channels.push_back(grpc::CreateCustomChannel(target, credentials, arguments));

  auto opened = std::make_shared<Channels>(std::move(channels), options.retry);
  if (entries.size() == 1 && IsUnixSocket(entries[0]))
    opened->regions_ = std::make_unique<RegionPool>(entries[0]);
  opened->addresses_ = entries.size();
  opened->authorization_ = std::move(authorization);
  opened->unreachable_ = absl::StrCat(
      "cannot reach quantd at ", Quote(addresses), "; check that it is running there, ",
      UsesTls(options) ? "with TLS, and that each side trusts the other's certificate"
                       : "and whether it needs --tls");
  return opened;
}

Channels::Channels(std::vector<std::shared_ptr<grpc::Channel>> channels, RetryOptions retry)
    : channels_(std::move(channels)),
      retry_(std::move(retry)),
      next_(static_cast<size_t>(RandomFraction() * static_cast<double>(channels_.size()))) {
  CountOpening();
}

Channels::~Channels() {
  // Closing a channel would shut its socket down for the parent too, so they are left as they are.
  if (inherited_channels) new (std::nothrow) std::vector(std::move(channels_));
  if (!inherited_channels) --open_channels;
}

absl::Status Channels::Call(absl::Duration timeout, const Try& attempt) const {
  QUANTD_RETURN_IF_ERROR(CheckNotForked());
  const absl::Time deadline = absl::Now() + timeout;
  absl::Duration backoff = retry_.first_backoff;
  int retries = 0;
  for (size_t tries = 1, turn = next_++;; ++tries, ++turn) {
    grpc::ClientContext context;
    if (deadline != absl::InfiniteFuture()) context.set_deadline(absl::ToChronoTime(deadline));
    if (!authorization_.empty()) context.AddMetadata(kAuthorizationKey, authorization_);
    const auto [status, may_retry] = attempt(Pick(turn), context);
    if (!may_retry) return status;
    if (tries % addresses_ != 0) continue;
    const absl::Duration wait = backoff * (1 - RandomFraction() / 2);
    if (retries++ >= retry_.max_retries || absl::Now() + wait >= deadline)
      return Explained(status, context);
    Wait(wait);
    backoff = std::min(2 * backoff, retry_.longest_backoff);
  }
}

const std::shared_ptr<grpc::Channel>& Channels::Pick(size_t& turn) const {
  for (size_t left = channels_.size();; --left, ++turn, ++next_) {
    const std::shared_ptr<grpc::Channel>& channel = channels_[turn % channels_.size()];
    if (left == 1 || !IsDown(*channel)) return channel;
  }
}

void Channels::Wait(absl::Duration time) const {
  if (retry_.sleep) return retry_.sleep(time);
  grpc::Channel& channel = *channels_[next_ % channels_.size()];
  if (unreachable_.empty() || !IsDown(channel)) return absl::SleepFor(time);
  // gRPC reconnects promptly only while a thread waits on it.
  channel.WaitForConnected(absl::ToChronoTime(absl::Now() + time));
}

absl::Status Channels::Explained(const absl::Status& status,
                                 const grpc::ClientContext& context) const {
  // The channel's state would not do: it lags behind a connection that has just broken.
  const bool is_from_quantd = context.GetServerTrailingMetadata().contains(kRequestIdKey);
  if (unreachable_.empty() || is_from_quantd) return status;
  return WithContext(unreachable_, status);
}

absl::Status OutcomeOf(const grpc::Status& outcome, const grpc::ClientContext& context) {
  absl::Status status = FromGrpc(outcome);
  // gRPC gives these codes to a stream that it resets, when it stops or is short of buffers.
  const bool may_be_a_reset = absl::IsCancelled(status) || absl::IsResourceExhausted(status) ||
                              absl::IsInternal(status) || absl::IsUnknown(status);
  if (absl::StrContains(status.message(), "larger than max")) return status;  // A limit on size.
  if (!may_be_a_reset || context.GetServerTrailingMetadata().contains(kRequestIdKey)) return status;
  return absl::UnavailableError(absl::StrCat("gRPC reset the stream: ", status.ToString()));
}

}  // namespace quantd
