#include "server/rpc/security.h"

#include <openssl/sha.h>

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "base/errors.h"
#include "base/log.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_context.h"
#include "proto/address.h"
#include "proto/credentials.h"

namespace quantd {
namespace {

constexpr std::chrono::seconds kReloadInterval(1);

absl::Status CheckTlsFiles(const SecurityOptions& options) {
  if (!options.tls_cert.empty() || !options.tls_key.empty())
    QUANTD_RETURN_IF_ERROR(ReadKeyPair(options.tls_cert, options.tls_key).status());
  if (options.tls_client_ca.empty()) return absl::OkStatus();
  if (options.tls_cert.empty())
    return Invalid("--tls-client-ca needs TLS; add --tls-cert and --tls-key");
  return ReadCertificates(options.tls_client_ca).status();
}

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

absl::StatusOr<std::unique_ptr<Security>> Security::Create(
    const SecurityOptions& options, const std::vector<std::string>& addresses) {
  QUANTD_RETURN_IF_ERROR(CheckTlsFiles(options));
  for (const std::string& address : addresses)
    QUANTD_RETURN_IF_ERROR(CheckExposure(options, address));
  std::unique_ptr<Security> security(new Security(options));
  if (!options.token_file.empty()) {
    QUANTD_RETURN_IF_ERROR(security->LoadTokens());
    security->reloader_.emplace(kReloadInterval, [self = security.get()] { self->ReloadTokens(); });
  }
  return security;
}

std::shared_ptr<grpc::ServerCredentials> Security::MakeCredentials() const {
  if (options_.tls_cert.empty()) return grpc::InsecureServerCredentials();
  grpc::experimental::TlsServerCredentialsOptions tls(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
          options_.tls_key, options_.tls_cert, options_.tls_client_ca, kReloadInterval.count()));
  tls.watch_identity_key_cert_pairs();
  if (!options_.tls_client_ca.empty()) {
    tls.watch_root_certs();
    // To require one here would shut out health probes, so each call checks instead.
    tls.set_cert_request_type(GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(tls);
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
  QUANTD_ASSIGN_OR_RETURN(const std::vector<std::string> tokens, ReadTokens(options_.token_file));
  std::vector<Digest> digests(tokens.size());
  absl::c_transform(tokens, digests.begin(), DigestOf);
  const std::lock_guard lock(mutex_);
  tokens_ = std::move(digests);
  return absl::OkStatus();
}

void Security::ReloadTokens() {
  const absl::Status status = LoadTokens();
  if (!status.ok() && status != last_reload_)
    Log(LogLevel::kWarning, "the earlier tokens stay in force: %s", status.message());
  last_reload_ = status;
}

}  // namespace quantd
