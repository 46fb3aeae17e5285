// The quantd program itself, with and without the stand-in on its library path.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <latch>
#include <sstream>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "checkpoint/checkpoint.h"
#include "client/cpp/client.h"
#include "gmock/gmock.h"
#include "tests/conformance/compare.h"
#include "tests/device/ascend/fixture.h"
#include "tests/io/sample_files.h"

namespace quantd::test {
namespace {

namespace fs = std::filesystem;
using enum DType;
using testing::ElementsAre;
using testing::HasSubstr;

// Another process gives no signal, so this polls. It gives up only so that a failure ends.
bool Eventually(const std::function<bool()>& holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(4);
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return true;
}

class Service : public testing::Test {
 protected:
  Service() { fs::create_directories(folder_); }
  ~Service() override {
    if (pid_ != 0) Stop(SIGKILL);
    fs::remove_all(folder_);
  }

  // `release` is a folder of the stand-in, or anything else for no CANN.
  void Spawn(const std::string& devices, const std::string& release) {
    setenv("LD_LIBRARY_PATH", (fs::path(CANN_STAND_IN_DIR) / release).c_str(), 1);
    setenv("CANN_STAND_IN_FAULTS", (folder_ / "faults").c_str(), 1);
    const char* arguments[] = {QUANTD_PROGRAM, "--listen",      address_.c_str(),
                               "--devices",    devices.c_str(), nullptr};
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, (folder_ / "log").c_str(),
                                     O_WRONLY | O_CREAT | O_APPEND, 0600);
    ASSERT_EQ(
        posix_spawn(&pid_, QUANTD_PROGRAM, &files, nullptr, const_cast<char**>(arguments), environ),
        0);
    posix_spawn_file_actions_destroy(&files);
    Eventually([&] { return Logged("listening on") || HasEnded(); });
  }

  // Returns the exit status, or -1 for death by a signal.
  int Stop(int signal = SIGTERM) {
    kill(pid_, signal);
    int status = 0;
    waitpid(std::exchange(pid_, 0), &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  bool HasEnded() const {
    siginfo_t info = {};
    waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT);
    return info.si_pid != 0;
  }

  void SetFaults(const std::string& lines) const {
    std::ofstream(folder_ / "next") << lines;
    fs::rename(folder_ / "next", folder_ / "faults");
  }

  std::string Log() const {
    std::ostringstream text;
    text << std::ifstream(folder_ / "log").rdbuf();
    return text.str();
  }
  bool Logged(const std::string& text) const { return absl::StrContains(Log(), text); }

  Client Connect() const { return Client(address_); }

  v1::DeviceStatus StatusOf(const std::string& name) const {
    const std::vector<v1::DeviceStatus> devices = Connect().ListDevices().value();
    for (const v1::DeviceStatus& device : devices) {
      if (device.name() == name) return device;
    }
    return {};
  }
  bool IsReady(const std::string& name) const {
    return StatusOf(name).state() == v1::DeviceStatus::STATE_READY;
  }

 private:
  const fs::path folder_ = fs::path(testing::TempDir()) / ("quantd-" + std::to_string(getpid()));
  const std::string address_ = "unix:" + (folder_ / "socket").string();
  pid_t pid_ = 0;
};

// Returns the devices that ran the call, if its outputs are right.
absl::StatusOr<std::vector<std::string>> Ask(const Client& client, const OpCall& op_call,
                                             const std::string& device = "") {
  Call call = {.op = op_call.op, .attributes = op_call.attributes, .device = device};
  for (const auto& [name, tensor] : op_call.inputs) {
    call.inputs.push_back(Input::FromTensor(name, tensor));
  }
  const absl::StatusOr<RunResult> result = client.Run(call);
  if (!result.ok()) return result.status();
  absl::Status match = MatchReference(op_call, result->outputs, /*exact=*/false);
  if (!match.ok()) return match;
  return result->summary.devices;
}

Calls SmallCalls() {
  return {Divide({kFloat16, {30, 200}}, kInt8),
          Multiply({kBFloat16, {30, 200}}, kInt4x8, -2),
          Dequantize({kInt8, {30, 200}}, kBFloat16),
          Unary("dtype_cast", {kFloat32, {5000}}, kBFloat16),
          Unary("dynamic_quant", {kFloat16, {20, 128}}, kInt8),
          Unary("dynamic_block_quant", {kBFloat16, {20, 200}}, kInt8),
          PackScales(1),
          FlatQuant({kFloat16, {6, 16, 16}}, kInt4)};
}

TEST_F(Service, Serves32ClientsWhileOneNpuIsLostOneHangsAndOneRunsOutOfMemory) {
  constexpr int kClients = 32;
  ConfigureStandIn(kA2, 4);
  Spawn("cpu,ascend", "9.2");
  ASSERT_FALSE(HasEnded()) << Log();
  const Calls calls = SmallCalls();
  // Its slabs are larger than any block that the NPUs will have kept.
  const OpCall large = Multiply({kFloat32, {600, 1000}}, kInt8);

  std::latch all_served(kClients);
  std::atomic<bool> faults_met = false;
  {
    std::vector<std::jthread> clients;
    clients.reserve(kClients);
    for (int i = 0; i < kClients; ++i) {
      clients.emplace_back([&, i] {
        const Client client = Connect();
        const auto ask_all = [&] {
          for (size_t j = 0; j < calls.size(); ++j) {
            EXPECT_EQ(Ask(client, calls[(i + j) % calls.size()]).status(), absl::OkStatus());
          }
        };
        ask_all();
        all_served.count_down();
        while (!faults_met && !HasFailure()) ask_all();
      });
    }
    all_served.wait();
    SetFaults("0 out_of_memory\n1 lost\n2 hang\n");
    EXPECT_TRUE(Eventually([&] {
      EXPECT_EQ(Ask(Connect(), large).status(), absl::OkStatus());
      return HasFailure() || (Logged("NPU 0 has no memory") && Logged("ascend:1 is quarantined") &&
                              Logged("ascend:2 is quarantined"));
    }));
    faults_met = true;
  }
  ASSERT_FALSE(HasFailure()) << Log();
  EXPECT_TRUE(IsReady("ascend:0"));
  EXPECT_THAT(StatusOf("ascend:1").problems(), ElementsAre(HasSubstr("quarantined")));
  EXPECT_THAT(StatusOf("ascend:2").problems(), ElementsAre(HasSubstr("quarantined")));
  EXPECT_GT(StatusOf("ascend:3").slabs_done(), 0);
  EXPECT_GT(StatusOf("ascend:3").memory_used_bytes(), 0);
  EXPECT_EQ(StatusOf("cpu").slabs_done(), 0);

  SetFaults("");
  for (const char* name : {"ascend:0", "ascend:1", "ascend:2"}) {
    ASSERT_TRUE(Eventually([&] { return IsReady(name); })) << Log();
    for (const OpCall& call : calls)
      EXPECT_EQ(Ask(Connect(), call, name).status(), absl::OkStatus());
  }
  // The stand-in would end the process for a leak.
  EXPECT_EQ(Stop(), 0) << Log();
}

TEST_F(Service, AnNpuThatAnswersWronglyNeverServes) {
  ConfigureStandIn(kA2, 2);
  SetFaults("0 wrong\n");
  Spawn("cpu,ascend", "old");
  ASSERT_FALSE(HasEnded()) << Log();
  EXPECT_THAT(Log(), HasSubstr("ascend:0 is withdrawn from"));
  for (const OpCall& call : SmallCalls()) {
    EXPECT_EQ(Ask(Connect(), call).status(), absl::OkStatus());
    EXPECT_TRUE(absl::IsFailedPrecondition(Ask(Connect(), call, "ascend:0").status()));
  }
  EXPECT_EQ(StatusOf("ascend:0").slabs_done(), 0);
  EXPECT_GT(StatusOf("ascend:1").slabs_done(), 0);
  EXPECT_EQ(Stop(), 0) << Log();
}

TEST_F(Service, EverySchemeRunsWhenPinnedToNpusWhichTakeWhatTheyCan) {
  ConfigureStandIn(k950);
  Spawn("cpu,ascend", "9.2");
  const TempDirectory source;
  const TempDirectory destination;
  source.Write("config.json", "{}");
  const std::string weights(Draw(5).Normal({kFloat32, {128, 256}}).bytes);
  source.Write("model.safetensors",
               Safetensors("{'l.0.experts.0.w1.weight':{'dtype':'F32','shape':[128,256],"
                           "'data_offsets':[0,131072]}}",
                           weights));
  const Client client = Connect();
  std::vector<absl::string_view> on_npu;
  for (const Scheme& scheme : Schemes()) {
    const int64_t before = StatusOf("ascend:0").slabs_done();
    const std::string name(scheme.name);
    const auto checkpoint = Checkpoint::Plan({source.path(), destination / name, name}).value();
    const auto go_on = [](int64_t, int64_t) { return absl::OkStatus(); };
    EXPECT_EQ(checkpoint->Write(Operators(client, "ascend"), go_on).status(), absl::OkStatus());
    if (StatusOf("ascend:0").slabs_done() > before) on_npu.push_back(scheme.name);
  }
  EXPECT_THAT(on_npu, testing::IsSupersetOf({"FP8_BLOCK", "W8A8_MXFP8"}));
}

TEST_F(Service, TheLongSelfTestPassesAHealthyNpu) {
  ConfigureStandIn(k310P);
  Spawn("ascend", "9.2");
  const std::vector<v1::DeviceSelfTest> reports = Connect().SelfTest().value();
  ASSERT_EQ(reports.size(), 1);
  EXPECT_EQ(reports[0].error(), "");
  EXPECT_GT(reports[0].findings_size(), 10);
  for (const auto& finding : reports[0].findings())
    EXPECT_EQ(finding.failure(), "") << finding.kind();
}

TEST_F(Service, WithoutCannAutoLogsOneLine) {
  Spawn("auto", "none");
  const std::vector<std::string> lines = absl::StrSplit(Log(), '\n');
  EXPECT_THAT(lines, testing::Contains(HasSubstr("ascend")).Times(1));
  EXPECT_THAT(Log(), HasSubstr("no ascend device"));
  EXPECT_THAT(Ask(Connect(), PackScales(0), "cpu").value(), ElementsAre("cpu"));
  EXPECT_EQ(Stop(), 0);
}

TEST_F(Service, WithoutCannAskingForAscendIsAnErrorThatSaysWhatWasLookedFor) {
  Spawn("cpu,ascend", "none");
  EXPECT_EQ(Stop(), 1);
  EXPECT_THAT(Log(), testing::AllOf(HasSubstr("libacl_rt.so"), HasSubstr("libascendcl.so"),
                                    HasSubstr("cannot open shared object file")));
}

}  // namespace
}  // namespace quantd::test
