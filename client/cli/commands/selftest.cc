#include <vector>

#include "absl/algorithm/container.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/table.h"
#include "base/text.h"
#include "client/cli/command.h"
#include "io/json.h"

namespace quantd::cli::commands {
namespace {

using Finding = v1::DeviceSelfTest::Finding;

int64_t CountFailures(const v1::DeviceSelfTest& test) {
  return absl::c_count_if(test.findings(),
                          [](const Finding& finding) { return !finding.failure().empty(); });
}

bool Passed(const v1::DeviceSelfTest& test) {
  return test.error().empty() && CountFailures(test) == 0;
}

Json FindingJson(const Finding& finding) {
  return Json::Object({{"kind", finding.kind()},
                       {"elements", finding.elements()},
                       {"near_ties", finding.near_ties()},
                       {"failure", finding.failure()}});
}

Json TestJson(const v1::DeviceSelfTest& test) {
  return Json::Object({{"name", test.name()},
                       {"description", test.description()},
                       {"passed", Passed(test)},
                       {"error", test.error()},
                       {"findings", Json::ArrayOf(test.findings(), FindingJson)}});
}

std::string TestText(const v1::DeviceSelfTest& test) {
  const std::string device = Printable(absl::StrCat(test.name(), " (", test.description(), ")"));
  if (!test.error().empty())
    return absl::StrCat(device, ": NOT TESTED: ", Printable(test.error()), "\n");
  // Those that match the CPU throughout run to hundreds, and tell a reader nothing more.
  Table table;
  for (const Finding& finding : test.findings()) {
    if (!finding.failure().empty()) {
      table.Add({"  FAILED", finding.kind(), finding.failure()});
    } else if (finding.near_ties() > 0) {
      table.Add({"  passed", finding.kind(),
                 absl::StrFormat("%d of %d elements differ near a tie", finding.near_ties(),
                                 finding.elements())});
    }
  }
  return absl::StrFormat("%s: %d of %d kinds of launch passed\n%s", device,
                         test.findings_size() - CountFailures(test), test.findings_size(),
                         table.ToString());
}

absl::Status SelfTest(Invocation& invocation) {
  QUANTD_ASSIGN_OR_RETURN(const std::vector<v1::DeviceSelfTest> tests,
                          invocation.connection.SelfTest());
  std::string text;
  for (const v1::DeviceSelfTest& test : tests) text += TestText(test);
  invocation.Print(Json::Object({{"devices", Json::ArrayOf(tests, TestJson)}}), text);
  if (tests.empty()) {
    invocation.console.Say(
        "there is no accelerator to compare with the CPU; --device ascend or "
        "--device cuda, with no --server, says why one is missing");
  }
  if (absl::c_all_of(tests, Passed)) return absl::OkStatus();
  return absl::DataLossError(
      "the self-test failed; other devices serve what failed. Please send us this report");
}

}  // namespace

extern constexpr Command selftest = {
    .name = "selftest",
    .summary = "Compare each accelerator with the CPU, on every kind of launch",
    .details = "It may take minutes. A server withdraws a device from whatever it gets wrong.\n",
    .run = SelfTest,
};

}  // namespace quantd::cli::commands
