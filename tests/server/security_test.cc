// TLS and authentication between the client library and a server, with certificates made here.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "gtest/gtest.h"
#include "server/security/security.h"
#include "server/server.h"
#include "tests/server/calls.h"
#include "tests/support/status_matchers.h"
#include "transport/address.h"
#include "transport/credentials.h"

namespace quantd::test {
namespace {

namespace fs = std::filesystem;
using enum absl::StatusCode;

// Works in a directory of keys, certificates and tokens.
class SecurityTest : public testing::Test {
 protected:
  SecurityTest() {
    fs::create_directory(directory_);
    fs::current_path(directory_);
    Certify("ca", "");
    Certify("server", "ca");
    std::ofstream("tokens") << "first\r\n\n  second\n";
  }

  ~SecurityTest() override {
    server_.reset();
    fs::current_path(previous_directory_);
    fs::remove_all(directory_);
  }

  // Makes NAME.pem and NAME.key. Without an issuer, that is an authority.
  static void Certify(const std::string& name, const std::string& issuer) {
    std::string command = absl::StrCat(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=", name,
        " -keyout ", name, ".key -out ", name, ".pem 2>/dev/null");
    if (!issuer.empty()) {
      absl::StrAppend(&command, " -CA ", issuer, ".pem -CAkey ", issuer, ".key",
                      " -addext basicConstraints=CA:FALSE",
                      " -addext subjectAltName=IP:127.0.0.1,DNS:quantd.test");
    }
    ASSERT_EQ(std::system(command.c_str()), 0) << command;
  }

  void Start(const SecurityOptions& security) {
    server_ = Server::Start({.listen = {"127.0.0.1:0"},
                             .devices = {"cpu"},
                             .threads = 1,
                             .grace_period = absl::ZeroDuration(),
                             .security = security})
                  .value();
  }

  Client Connect(ClientOptions options) const {
    options.retry.max_retries = 0;
    return Client::Connect(server_->addresses()[0], options).value();
  }

  // Every method but the health check must give the same answer.
  absl::Status Try(const ClientOptions& options) const {
    const Client client = Connect(options);
    const Tensor x = {{DType::kUint8, {1}}, absl::Cord("a")};
    const Call call = CallOf({"dtype_cast", {{"x", x}}, {{"dtype", "uint8"}}});
    absl::Status status = client.Run(call).status();
    for (const absl::Status& other : {client.Infer(call).status(), client.ListOps().status(),
                                      client.ListDevices().status(), client.SelfTest().status()}) {
      EXPECT_EQ(other.code(), status.code());
    }
    return status;
  }

  const fs::path previous_directory_ = fs::current_path();
  const fs::path directory_ = absl::StrCat(testing::TempDir(), "quantd-keys-", getpid());
  std::unique_ptr<Server> server_;
};

TEST(Address, IsLocalOnlyIfItCannotLeaveTheMachine) {
  for (const char* address : {"127.0.0.1:1", "127.8.9.1:1", "localhost:1", "[::1]:1", "unix:a"})
    EXPECT_TRUE(IsLocal(address)) << address;
  for (const char* address : {"0.0.0.0:1", "[::]:1", "192.0.2.1:1", "127.0.0.1.test:1",
                              "localhost.test:1", "ipv4:192.0.2.1:1,127.0.0.1:1", ":1", ""}) {
    EXPECT_FALSE(IsLocal(address)) << address;
  }
}

TEST_F(SecurityTest, AnAddressBeyondLoopbackNeedsTlsAndAuthentication) {
  const auto check = [](const SecurityOptions& options) {
    return Security::Create(options, {"127.0.0.1:0", "0.0.0.0:0"}).status();
  };
  EXPECT_TRUE(Fails(check({}), kInvalidArgument, "'0.0.0.0:0' is not a loopback address"));
  EXPECT_TRUE(Fails(check({"server.pem", "server.key"}), kInvalidArgument, "needs authentication"));
  EXPECT_TRUE(Fails(check({.token_file = "tokens"}), kInvalidArgument, "needs TLS"));
  EXPECT_TRUE(IsOk(check({"server.pem", "server.key", "ca.pem"})));
  EXPECT_TRUE(IsOk(check({"server.pem", "server.key", "", "tokens"})));
  EXPECT_TRUE(IsOk(check({.insecure = true})));
}

TEST_F(SecurityTest, ABadFileStopsTheServerFromStarting) {
  std::ofstream("empty") << " \n";
  std::ofstream("spaced") << "two words\n";
  const std::pair<SecurityOptions, std::string> cases[] = {
      {{"server.pem"}, "give both"},
      {{"missing", "server.key"}, "cannot read the certificate file 'missing': No such file"},
      {{"server.key", "server.key"}, "holds no certificate"},
      {{"server.pem", "server.pem"}, "holds no private key"},
      {{"server.pem", "ca.key"}, "is not the key of"},
      {{"server.pem", "server.key", "tokens"}, "holds no certificate"},
      {{.tls_client_ca = "ca.pem"}, "needs TLS"},
      {{.token_file = "empty"}, "is empty"},
      {{.token_file = "."}, "Is a directory"},
      {{.token_file = "spaced"}, "token 1 of 'spaced' is not valid"},
  };
  for (const auto& [security, words] : cases)
    EXPECT_TRUE(Fails(Server::Start({.security = security}), kInvalidArgument, words));
}

TEST_F(SecurityTest, ATokenAdmitsAndHealthStaysOpen) {
  Start({"server.pem", "server.key", "", "tokens"});
  const auto with_token = [this](const char* token) {
    std::ofstream("token") << token;
    return Try({.tls_ca = "ca.pem", .token_file = "token"});
  };
  EXPECT_TRUE(IsOk(with_token("first")));
  EXPECT_TRUE(IsOk(with_token("second")));
  for (const char* token : {"firs", "firstt", "FIRST"})
    EXPECT_TRUE(Fails(with_token(token), kUnauthenticated, "does not know the token"));
  EXPECT_TRUE(Fails(Try({.tls_ca = "ca.pem"}), kUnauthenticated, "needs a token"));
  EXPECT_TRUE(IsOk(Connect({.tls_ca = "ca.pem"}).CheckHealth()));
  EXPECT_TRUE(Fails(Try({.token_file = "tokens"}), kUnavailable, "whether it needs --tls"));
}

TEST_F(SecurityTest, OnlyTheAuthoritysCertificatesAdmitAndHealthStaysOpen) {
  Certify("client", "ca");
  Certify("other_ca", "");
  Certify("stranger", "other_ca");
  Start({"server.pem", "server.key", "ca.pem"});
  EXPECT_TRUE(IsOk(Try({true, "ca.pem", "client.pem", "client.key"})));
  EXPECT_FALSE(Try({true, "ca.pem", "stranger.pem", "stranger.key"}).ok());
  EXPECT_TRUE(Fails(Try({true, "ca.pem"}), kUnauthenticated, "needs a client certificate"));
  EXPECT_TRUE(IsOk(Connect({true, "ca.pem"}).CheckHealth()));
}

TEST_F(SecurityTest, TheClientChecksTheServersAuthorityAndName) {
  Certify("other_ca", "");
  Start({"server.pem", "server.key"});
  EXPECT_TRUE(IsOk(Try({.tls_ca = "ca.pem", .tls_server_name = "quantd.test"})));
  EXPECT_EQ(Try({.tls_ca = "ca.pem", .tls_server_name = "other.test"}).code(), kUnavailable);
  EXPECT_EQ(Try({.tls_ca = "other_ca.pem"}).code(), kUnavailable);
  EXPECT_EQ(Try({.tls = true}).code(), kUnavailable);
}

TEST_F(SecurityTest, CertificatesAndTokensAreReplacedWithoutARestart) {
  Start({"server.pem", "server.key", "", "tokens"});
  fs::copy("tokens", "old_token");
  const Client before = Connect({.tls_ca = "ca.pem", .token_file = "old_token"});
  ASSERT_TRUE(IsOk(before.ListOps()));
  Certify("next_ca", "");
  Certify("server", "next_ca");
  std::ofstream("tokens") << "third\n";
  // Its retries last until the server has read the files again.
  const ClientOptions next = {.tls_ca = "next_ca.pem",
                              .token_file = "tokens",
                              .retry = {.max_retries = 100, .longest_backoff = absl::Seconds(0.5)}};
  const Client after = Client::Connect(server_->addresses()[0], next).value();
  while (absl::IsUnauthenticated(after.ListDevices().status())) {
  }
  EXPECT_TRUE(IsOk(after.ListDevices()));
  EXPECT_EQ(before.ListDevices().status().code(), kUnauthenticated);
}

TEST_F(SecurityTest, ACertificateFileIsRefusedWhereverItIsCut) {
  std::stringstream leaf, chain;
  leaf << std::ifstream("server.pem").rdbuf();
  chain << leaf.str() << std::ifstream("ca.pem").rdbuf();
  for (size_t size = 0; size <= chain.str().size(); ++size) {
    std::ofstream("cut.pem") << chain.str().substr(0, size);
    // Only a cut between two certificates leaves a good file, with or without its last newline.
    const bool is_whole = size + 1 >= chain.str().size() || size == leaf.str().size() ||
                          size + 1 == leaf.str().size();
    EXPECT_EQ(ReadCertificates("cut.pem").ok(), is_whole) << size;
  }
}

// Connect itself reaches no one.
TEST_F(SecurityTest, TheClientSendsNoTokenAfarInClearTextUnlessAsked) {
  const std::string list = "127.0.0.1:1,192.0.2.1:1";
  EXPECT_TRUE(Fails(Client::Connect(list, {.token_file = "tokens"}), kInvalidArgument,
                    "would travel to '192.0.2.1:1' in clear text"));
  EXPECT_TRUE(IsOk(Client::Connect(list, {.token_file = "tokens", .insecure = true})));
  EXPECT_TRUE(IsOk(Client::Connect(list, {.tls = true, .token_file = "tokens"})));
}

}  // namespace
}  // namespace quantd::test
