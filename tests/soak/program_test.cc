// quantd as a process: its flags, its log and its signals.
#include <csignal>
#include <fstream>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "gtest/gtest.h"
#include "nlohmann/json.hpp"
#include "tests/soak/server_process.h"
#include "tests/soak/workload.h"
#include "tests/support/status_matchers.h"

namespace quantd::test {
namespace {

using enum absl::StatusCode;
using Words = std::vector<std::string>;

TEST(Program, TakesFlagsFromTheEnvironmentUnlessTheyAreGiven) {
  ServerProcess server({"--memory-budget=100MiB"},
                       {"QUANTD_LISTEN=127.0.0.2:0,127.0.0.3:0", "QUANTD_MEMORY_BUDGET=1Gi"});
  EXPECT_EQ(server.WordAfter("the memory budget is "), "100.0");
  EXPECT_TRUE(IsOk(Client("127.0.0.3:" + server.WordAfter("listening on 127.0.0.3:")).ListOps()));
}

TEST(Program, RefusesWrongSettingsBeforeItListens) {
  const std::pair<std::string, std::string> cases[] = {
      {"QUANTD_MEMORY_BUDGET=1MiB", "--memory-budget"},
      {"QUANTD_MEMORY_BUDGET=lots", "--memory-budget"},
      {"QUANTD_GRACE_PERIOD=-1", "--grace-period"},
      {"QUANTD_GRACE_PERIOD=nan", "--grace-period"},
      {"QUANTD_LOG_FORMAT=xml", "--log-format"},
      {"QUANTD_INSECURE=perhaps", "--insecure"},
      {"QUANTD_INSECURE=false", "is not a loopback address"},
  };
  for (const auto& [variable, words] : cases) {
    ServerProcess server({"--listen=0.0.0.0:0"}, {variable});
    ASSERT_EQ(server.address(), "") << variable;
    EXPECT_EQ(server.Wait(), 2) << variable;
    EXPECT_TRUE(absl::StrContains(server.log(), words)) << server.log();
  }
}

TEST(Program, LogsOneJsonLineForEachRequestWithNoTokenAndNoForgery) {
  const std::string good = testing::TempDir() + "quantd-good-" + std::to_string(getpid());
  const std::string bad = good + "-bad";
  std::ofstream(good) << "first-secret\n";
  std::ofstream(bad) << "second-secret\n";
  ServerProcess server(
      {"--listen=127.0.0.1:0", "--log-format=json", "--log-level=debug", "--token-file=" + good});
  std::string id;
  {
    const Client client = Client::Connect(server.address(), {.token_file = good}).value();
    id = client.Run(KnownCall::Make(1, 1).call).value().summary.request_id;
    EXPECT_TRUE(Fails(client.Run({"\"}\n{\"level\":\\"}), kNotFound, "there is no operator"));
    EXPECT_TRUE(Fails(Client::Connect(server.address(), {.token_file = bad})->ListOps(),
                      kUnauthenticated, "does not know the token"));
  }
  server.Signal(SIGTERM);
  EXPECT_EQ(server.Wait(), 0);
  for (const std::string& path : {good, bad}) std::remove(path.c_str());

  EXPECT_FALSE(absl::StrContains(server.log(), "secret"));
  std::map<std::string, nlohmann::json> by_code;
  for (const absl::string_view line : absl::StrSplit(server.log(), '\n', absl::SkipEmpty())) {
    const auto entry = nlohmann::json::parse(line);
    if (entry.at("message") != "request") continue;
    EXPECT_TRUE(by_code.emplace(entry.at("code"), entry).second) << line;
  }
  ASSERT_EQ(by_code.size(), 3);
  EXPECT_EQ(by_code["OK"]["id"], id);
  EXPECT_EQ(by_code["OK"]["op"], "dynamic_quant");
  EXPECT_EQ(by_code["OK"]["devices"], "cpu");
  EXPECT_EQ(by_code["OK"]["caller"], "token:1");
  EXPECT_GT(by_code["OK"]["bytes_in"], 8192);
  EXPECT_FALSE(by_code["NOT_FOUND"].contains("op"));
  EXPECT_EQ(by_code["UNAUTHENTICATED"]["level"], "warning");
}

TEST(Program, OnSigtermReadinessDropsAndARunningCallFinishes) {
  ServerProcess server({"--listen=127.0.0.1:0", "--health-listen=127.0.0.1:0"});
  const ClientOptions once = {.retry = {.max_retries = 0}};
  {
    const Client probe = Client::Connect(server.WordAfter("health is at "), once).value();
    EXPECT_TRUE(IsOk(probe.CheckHealth()));
    EXPECT_EQ(probe.ListOps().status().code(), kUnimplemented);

    KnownCall known = KnownCall::Make(1024, 1);
    Input::Reader& read = known.call.inputs[0].read;
    read = [&, inner = read](int64_t offset, int64_t size) {
      if (offset == 0) {
        server.Signal(SIGTERM);
        EXPECT_EQ(server.WordAfter("info stop"), "ping");
        EXPECT_TRUE(Fails(probe.CheckHealth(), kUnavailable, "the server is stopping"));
        EXPECT_TRUE(IsOk(probe.CheckHealth("liveness")));
        const Client late = Client::Connect(server.address(), once).value();
        while (late.ListOps().ok()) std::this_thread::yield();
        EXPECT_TRUE(Fails(late.ListOps(), kUnavailable, "the server is stopping"));
      }
      return inner(offset, size);
    };
    EXPECT_TRUE(IsOk(known.Check(Client::Connect(server.address(), once).value())));
  }
  EXPECT_EQ(server.Wait(), 0);
}

}  // namespace
}  // namespace quantd::test
