#include "transport/credentials.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <cerrno>
#include <cstring>
#include <ctime>
#include <fstream>
#include <memory>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/errors.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace quantd {
namespace {

constexpr int64_t kLargestFile = kMiB;
// It must fit in gRPC's 8 KiB of metadata.
constexpr size_t kLongestToken = 4096;
constexpr int kClockSkewSeconds = 300;

absl::StatusOr<std::string> ReadFile(absl::string_view what, const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kLargestFile + 1, 0);
  if (!file.is_open() || file.read(text.data(), std::ssize(text)).bad()) {
    return Invalid("cannot read the %s file %s: %s", what, Quote(path), std::strerror(errno));
  }
  if (file.gcount() > kLargestFile) {
    return Invalid("the %s file %s is over %s; check the path", what, Quote(path),
                   FormatBytes(kLargestFile));
  }
  return text.substr(0, file.gcount());
}

std::shared_ptr<BIO> BytesOf(const std::string& pem) {
  return {BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free};
}

int NoPassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*context*/) { return -1; }

// Returns the first object that `read` finds in `pem`, or null.
template <class T>
std::shared_ptr<T> Parse(const std::string& pem, T* (*read)(BIO*, T**, pem_password_cb*, void*),
                         void (*destroy)(T*)) {
  std::shared_ptr<T> object(read(BytesOf(pem).get(), nullptr, NoPassphrase, nullptr), destroy);
  ERR_clear_error();
  return object;
}

// Whether a block of `pem` is begun and then cut off or damaged. OpenSSL would use those before it.
bool HasBrokenBlock(const std::string& pem) {
  const std::shared_ptr<BIO> bytes = BytesOf(pem);
  STACK_OF(X509_INFO)* blocks = PEM_X509_INFO_read_bio(bytes.get(), nullptr, NoPassphrase, nullptr);
  const bool parses = blocks != nullptr;
  sk_X509_INFO_pop_free(blocks, X509_INFO_free);
  ERR_clear_error();
  // A cut within a block's first line leaves nothing that OpenSSL would notice.
  const absl::string_view text = absl::StripTrailingAsciiWhitespace(pem);
  const absl::string_view last_line = text.substr(text.rfind('\n') + 1);
  return !parses || (absl::StartsWith(last_line, "-") && !absl::StartsWith(last_line, "-----END"));
}

}  // namespace

absl::StatusOr<std::string> ReadCertificates(const std::string& path) {
  QUANTD_ASSIGN_OR_RETURN(std::string pem, ReadFile("certificate", path));
  if (HasBrokenBlock(pem)) return Invalid("%s is cut short or damaged; copy it again", Quote(path));
  if (Parse(pem, PEM_read_bio_X509, X509_free)) return pem;
  return Invalid("%s holds no certificate; give one in PEM format", Quote(path));
}

absl::StatusOr<KeyPair> ReadKeyPair(const std::string& certificate_path,
                                    const std::string& key_path) {
  if (certificate_path.empty() || key_path.empty())
    return Invalid("a certificate and its key go together; give both --tls-cert and --tls-key");
  KeyPair pair;
  QUANTD_ASSIGN_OR_RETURN(pair.certificates, ReadCertificates(certificate_path));
  QUANTD_ASSIGN_OR_RETURN(pair.key, ReadFile("key", key_path));
  const auto key = Parse(pair.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (key == nullptr) {
    return Invalid("%s holds no private key; give one in PEM format, with no passphrase",
                   Quote(key_path));
  }
  const auto certificate = Parse(pair.certificates, PEM_read_bio_X509, X509_free);
  if (X509_check_private_key(certificate.get(), key.get()) == 1) return pair;
  ERR_clear_error();
  return Invalid("%s is not the key of the first certificate in %s; give a matching pair",
                 Quote(key_path), Quote(certificate_path));
}

absl::Status CheckServable(const KeyPair& pair) {
  const auto certificate = Parse(pair.certificates, PEM_read_bio_X509, X509_free);
  if (X509_cmp_current_time(X509_get0_notAfter(certificate.get())) <= 0)
    return Invalid("the certificate has expired; renew it");
  // The issuer's clock may be a little ahead of this machine's.
  time_t soon = std::time(nullptr) + kClockSkewSeconds;
  if (X509_cmp_time(X509_get0_notBefore(certificate.get()), &soon) > 0)
    return Invalid("the certificate is not valid yet; check its dates and this machine's clock");
  const std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  if (SSL_CTX_use_certificate(context.get(), certificate.get()) == 1) return absl::OkStatus();
  ERR_clear_error();
  return Invalid("the certificate's key or signature is too weak for TLS; make a stronger one");
}

absl::StatusOr<Tokens> ReadTokens(const std::string& path) {
  QUANTD_ASSIGN_OR_RETURN(const std::string text, ReadFile("token", path));
  std::vector<std::string> tokens;
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    const std::string& token = tokens.emplace_back(absl::StripAsciiWhitespace(line));
    if (token.size() > kLongestToken || !absl::c_all_of(token, absl::ascii_isgraph)) {
      return Invalid("token %d of %s is not valid; use at most %d ASCII characters, with no spaces",
                     tokens.size(), Quote(path), kLongestToken);
    }
  }
  if (!tokens.empty()) return Tokens{tokens, absl::ascii_isspace(text.back())};
  return Invalid("the token file %s is empty; fill it from `openssl rand -hex 32`", Quote(path));
}

}  // namespace quantd
