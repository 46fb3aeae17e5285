#include <csignal>
#include <iostream>
#include <optional>
#include <thread>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "gtest/gtest.h"
#include "tests/soak/server_process.h"
#include "tests/soak/workload.h"

namespace quantd::test {
namespace {

constexpr int kReplicas = 3;
constexpr int kCallers = 8;
constexpr int kCallsPerStage = 100;

TEST(Soak, NoCallFailsWhileEachReplicaIsRestartedAndOneIsKilled) {
  std::optional<ServerProcess> replicas[kReplicas];
  std::vector<std::string> addresses;
  for (auto& replica : replicas)
    addresses.push_back(
        replica.emplace(std::vector<std::string>{"--listen=127.0.0.1:0"}).address());
  const KnownCall calls[] = {KnownCall::Make(1, 1), KnownCall::Make(100, 2),
                             KnownCall::Make(2048, 3)};
  const Client client(absl::StrJoin(addresses, ","));

  Tally tally;
  std::vector<std::jthread> callers(kCallers);
  for (size_t i = 0; i < callers.size(); ++i) {
    callers[i] = std::jthread([&, i](const std::stop_token& stop) {
      for (size_t turn = i; !stop.stop_requested(); ++turn) {
        const absl::Status outcome = calls[turn % std::size(calls)].Check(client);
        // The client has retried, so here no error is a passing one.
        tally.Add(outcome.ok() ? outcome : absl::AbortedError(outcome.ToString()));
      }
    });
  }

  const auto replace = [&](int i, int signal) {
    // A replica that is stopped before the client has found it would test nothing.
    EXPECT_NE(replicas[i]->WordAfter("code=OK bytes_in="), "");
    EXPECT_TRUE(tally.Await(kCallsPerStage, absl::InfinitePast()));
    replicas[i]->Signal(signal);
    EXPECT_EQ(replicas[i]->Wait(), signal == SIGTERM ? 0 : -signal);
    EXPECT_TRUE(tally.Await(kCallsPerStage, absl::InfinitePast()));
    EXPECT_EQ(replicas[i].emplace(std::vector{"--listen=" + addresses[i]}).address(), addresses[i]);
  };
  int rounds = 0;
  for (const absl::Time end = absl::Now() + SoakTime(); rounds == 0 || absl::Now() < end;
       ++rounds) {
    for (int i = 0; i < kReplicas; ++i) replace(i, SIGTERM);
    replace(rounds % kReplicas, SIGKILL);
  }
  callers.clear();

  EXPECT_EQ(tally.count(absl::StatusCode::kOk), tally.total()) << tally.examples();
  std::cout << absl::StrFormat("%d restarts and %d kills: %d of %d calls were right\n",
                               rounds * kReplicas, rounds, tally.count(absl::StatusCode::kOk),
                               tally.total());
}

}  // namespace
}  // namespace quantd::test
