#include "server/security/security.h"

#include <openssl/sha.h>

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "base/errors.h"
#include "base/log.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "grpc/grpc_security.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_context.h"
#include "transport/address.h"

namespace quantd {
namespace {

constexpr std::chrono::seconds kReloadInterval(1);

absl::Status CheckExposure(const SecurityOptions& options, const std::string& address) {
  const bool has_tls = !options.tls_cert.empty();
  const bool has_authentication = !options.tls_client_ca.empty() || !options.token_file.empty();
  if (IsLocal(address) || (has_tls && has_authentication)) return absl::OkStatus();
  if (options.insecure) {
    Log(LogLevel::kWarning, "%s is open to the network without %s", address,
        has_authentication ? "TLS" : "authentication");
    return absl::OkStatus();
  }
  return Invalid(
      "%s is not a loopback address, so it needs %s%s%s; on a network that you trust, pass "
      "--insecure instead",
      Quote(address), has_tls ? "" : "TLS (--tls-cert and --tls-key)",
      has_tls || has_authentication ? "" : " and ",
      has_authentication ? "" : "authentication (--token-file or --tls-client-ca)");
}

// The handshake has verified any certificate that was shown.
std::optional<std::string> CertifiedName(const grpc::ServerContextBase& context) {
  const std::shared_ptr<const grpc::AuthContext> peer = context.auth_context();
  if (peer == nullptr || peer->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME).empty())
    return std::nullopt;
  const std::vector<grpc::string_ref> names = peer->GetPeerIdentity();
  return names.empty() ? "" : std::string(names[0].data(), names[0].size());
}

absl::string_view BearerToken(const grpc::ServerContextBase& context) {
  const auto header = context.client_metadata().find(kAuthorizationKey);
  if (header == context.client_metadata().end()) return {};
  const absl::string_view value(header->second.data(), header->second.size());
  const absl::string_view prefix = kBearerPrefix;
  return absl::StartsWithIgnoreCase(value, prefix) ? value.substr(prefix.size()) : "";
}

}  // namespace

// Gives gRPC only files that have been checked. Its own watcher of files would use whatever it
// read, and abort on an empty one. Before each handshake, gRPC asks here whether they have changed.
class Security::TlsCredentials final : public grpc::ServerCredentials {
 public:
#if QUANTD_GRPC_MINOR_VERSION >= 64
  explicit TlsCredentials(Security& security) : ServerCredentials(nullptr), security_(security) {}
#else
  explicit TlsCredentials(Security& security) : security_(security) {}
#endif

  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*processor*/) override {}

 private:
  static grpc_ssl_certificate_config_reload_status Fetch(
      void* context, grpc_ssl_server_certificate_config** config) {
    Security& security = *static_cast<Security*>(context);
    const std::lock_guard lock(security.mutex_);
    if (!std::exchange(security.tls_changed_, false))
      return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    const grpc_ssl_pem_key_cert_pair pair = {security.key_pair_.key.c_str(),
                                             security.key_pair_.certificates.c_str()};
    // gRPC insists on an authority even where it asks no client for a certificate.
    const char* authority =
        security.client_ca_.empty() ? pair.cert_chain : security.client_ca_.c_str();
    *config = grpc_ssl_server_certificate_config_create(authority, &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  int AddPortToServer(const std::string& address, grpc_server* server) override {
    // To require a certificate here would shut out health probes, so each call checks instead.
    const auto request = security_.options_.tls_client_ca.empty()
                             ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                             : GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY;
    grpc_server_credentials* credentials = grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(request, Fetch,
                                                                        &security_));
    const int port = grpc_server_add_http2_port(server, address.c_str(), credentials);
    grpc_server_credentials_release(credentials);
    return port;
  }

  Security& security_;
};

absl::StatusOr<std::unique_ptr<Security>> Security::Create(
    const SecurityOptions& options, const std::vector<std::string>& addresses) {
  if (!options.tls_client_ca.empty() && options.tls_cert.empty())
    return Invalid("--tls-client-ca needs TLS; add --tls-cert and --tls-key");
  std::unique_ptr<Security> security(new Security(options));
  security->readings_ = security->Load();
  for (const auto& [kind, status] : security->readings_) QUANTD_RETURN_IF_ERROR(status);
  for (const std::string& address : addresses)
    QUANTD_RETURN_IF_ERROR(CheckExposure(options, address));
  if (!security->readings_.empty())
    security->reloader_.emplace(kReloadInterval, [self = security.get()] { self->Reload(); });
  return security;
}

std::shared_ptr<grpc::ServerCredentials> Security::MakeCredentials() {
  if (options_.tls_cert.empty()) return grpc::InsecureServerCredentials();
  return std::make_shared<TlsCredentials>(*this);
}

absl::StatusOr<std::string> Security::Authenticate(const grpc::ServerContextBase& context) const {
  if (!options_.tls_client_ca.empty()) {
    if (const std::optional<std::string> name = CertifiedName(context))
      return "certificate:" + *name;
    if (options_.token_file.empty()) {
      return absl::UnauthenticatedError(
          "this server needs a client certificate; give one with --tls-cert and --tls-key");
    }
  }
  if (options_.token_file.empty()) return "";
  const absl::string_view token = BearerToken(context);
  if (token.empty()) {
    return absl::UnauthenticatedError(
        "this server needs a token; give --token-file, or the header 'authorization: Bearer ...'");
  }
  const Digest digest = DigestOf(token);
  const std::lock_guard lock(mutex_);
  const auto known = absl::c_find(tokens_, digest);
  if (known != tokens_.end()) return absl::StrCat("token:", known - tokens_.begin() + 1);
  return absl::UnauthenticatedError("this server does not know the token; get a current one");
}

Security::Digest Security::DigestOf(absl::string_view token) {
  Digest digest;
  SHA256(reinterpret_cast<const uint8_t*>(token.data()), token.size(), digest.data());
  return digest;
}

absl::Status Security::LoadTokens() {
  QUANTD_ASSIGN_OR_RETURN(const Tokens tokens, ReadTokens(options_.token_file));
  std::vector<Digest> digests(tokens.lines.size());
  absl::c_transform(tokens.lines, digests.begin(), DigestOf);
  const std::lock_guard lock(mutex_);
  // What is left of a token would be easy to guess.
  if (!tokens.ends_with_newline && tokens.lines.back().size() < longest_token_ &&
      !absl::c_linear_search(tokens_, digests.back())) {
    return Invalid("the last token of %s seems cut short; if it is whole, end it with a newline",
                   Quote(options_.token_file));
  }
  longest_token_ = std::ranges::max(tokens.lines, {}, &std::string::size).size();
  tokens_ = std::move(digests);
  return absl::OkStatus();
}

absl::Status Security::LoadKeyPair() {
  QUANTD_ASSIGN_OR_RETURN(KeyPair pair, ReadKeyPair(options_.tls_cert, options_.tls_key));
  QUANTD_RETURN_IF_ERROR(WithContext(Quote(options_.tls_cert), CheckServable(pair)));
  const std::lock_guard lock(mutex_);
  tls_changed_ |= pair != key_pair_;
  key_pair_ = std::move(pair);
  return absl::OkStatus();
}

absl::Status Security::LoadClientCa() {
  QUANTD_ASSIGN_OR_RETURN(std::string authority, ReadCertificates(options_.tls_client_ca));
  const std::lock_guard lock(mutex_);
  tls_changed_ |= authority != client_ca_;
  client_ca_ = std::move(authority);
  return absl::OkStatus();
}

std::map<std::string, absl::Status> Security::Load() {
  std::map<std::string, absl::Status> readings;
  if (!options_.tls_cert.empty() || !options_.tls_key.empty())
    readings["certificate"] = LoadKeyPair();
  if (!options_.tls_client_ca.empty()) readings["client_ca"] = LoadClientCa();
  if (!options_.token_file.empty()) readings["tokens"] = LoadTokens();
  return readings;
}

void Security::Reload() {
  const std::map<std::string, absl::Status> readings = Load();
  const std::lock_guard lock(mutex_);
  for (const auto& [kind, status] : readings) {
    if (std::exchange(readings_[kind], status) == status) continue;
    if (status.ok()) {
      Log(LogLevel::kInfo, "the %s on disk can be used again", kind);
    } else {
      Log(LogLevel::kWarning, "still using the earlier %s: %s", kind, status.message());
    }
  }
}

std::map<std::string, absl::Status> Security::LatestReadings() const {
  const std::lock_guard lock(mutex_);
  return readings_;
}

}  // namespace quantd
