// The C++ side of run.py.
//
//   quantd_bench --echo
//   quantd_bench [--avx2] INPUTS.safetensors OP [ATTRIBUTE=VALUE]...
//
// The second form reads lines of "CALLERS SECONDS INTERFACE [ADDRESS [TLS_CA]]". It answers each
// with a call's median seconds, their 99th percentile, and the calls in a second.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/tuning.h"
#include "hwy/targets.h"
#include "io/tensor_source.h"
#include "tests/bench/echo.h"
#include "tests/bench/interfaces.h"

namespace quantd::bench {
namespace {

using Clock = std::chrono::steady_clock;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Returns the seconds of each of at least three calls.
absl::StatusOr<std::vector<double>> Repeat(const Timed& call, double seconds) {
  std::vector<double> times;
  for (const auto start = Clock::now(); times.size() < 3 || SecondsSince(start) < seconds;) {
    const auto before = Clock::now();
    QUANTD_RETURN_IF_ERROR(call());
    times.push_back(SecondsSince(before));
  }
  return times;
}

absl::Status Report(const Timed& call, int callers, double seconds) {
  QUANTD_RETURN_IF_ERROR(call());
  std::vector<absl::StatusOr<std::vector<double>>> results(callers);
  const auto start = Clock::now();
  {
    std::vector<std::jthread> others;
    for (int i = 1; i < callers; ++i)
      others.emplace_back([&, i] { results[i] = Repeat(call, seconds); });
    results[0] = Repeat(call, seconds);
  }
  const double elapsed = SecondsSince(start);
  std::vector<double> times;
  for (const auto& result : results) {
    QUANTD_RETURN_IF_ERROR(result.status());
    times.insert(times.end(), result->begin(), result->end());
  }
  std::sort(times.begin(), times.end());
  std::cout << times[times.size() / 2] << ' ' << times[times.size() * 99 / 100] << ' '
            << static_cast<double>(times.size()) / elapsed << '\n'
            << std::flush;
  return absl::OkStatus();
}

absl::StatusOr<Workload> LoadWorkload(const Registry& registry,
                                      absl::Span<const std::string> arguments) {
  Workload workload = {.request = {.op = arguments[1]}};
  for (const std::string& attribute : arguments.subspan(2)) {
    workload.request.attributes.insert(
        std::pair<std::string, std::string>(absl::StrSplit(attribute, '=')));
  }
  QUANTD_ASSIGN_OR_RETURN(const TensorFile file, TensorFile::Open(arguments[0]));
  for (const StoredTensor& stored : file.tensors) {
    QUANTD_ASSIGN_OR_RETURN(const TensorSource source, OpenTensor(file, stored));
    QUANTD_ASSIGN_OR_RETURN(const Buffer bytes, source.read(0, source.spec.num_bytes()));
    workload.tensors[stored.name] = {source.spec, bytes.Share()};
    workload.request.inputs.push_back({stored.name, source.spec});
  }
  QUANTD_ASSIGN_OR_RETURN(workload.planned, registry.PlanRequest(workload.request));
  return workload;
}

absl::StatusOr<Timed> OpenInterface(const Workload& workload, const std::string& description) {
  std::vector<std::string> words = absl::StrSplit(description, absl::MaxSplits(' ', 2));
  words.resize(3);
  if (words[0] == "kernel") return KernelCall(workload);
  if (words[0] == "copy") return CopyCall(workload);
  if (words[0] == "run") return RunCall(workload, words[1], words[2]);
  if (words[0] == "infer") return InferCall(workload, words[1]);
  if (words[0] == "echo") return EchoCall(workload, words[1]);
  return Invalid("there is no interface %s", words[0]);
}

absl::Status AnswerQuestions(absl::Span<const std::string> arguments) {
  if (arguments[0] == "--avx2") {
    if ((hwy::SupportedTargets() & HWY_AVX2) == 0) return Invalid("this processor has no AVX2");
    hwy::SetSupportedTargetsForTest(HWY_AVX2);
    arguments.remove_prefix(1);
  }
  const Registry registry = Registry::Builtin();
  QUANTD_ASSIGN_OR_RETURN(const Workload workload, LoadWorkload(registry, arguments));
  std::map<std::string, Timed> interfaces;
  int callers = 0;
  double seconds = 0;
  for (std::string description;
       std::getline(std::cin >> callers >> seconds >> std::ws, description);) {
    Timed& call = interfaces[description];
    if (!call) {
      QUANTD_ASSIGN_OR_RETURN(call, OpenInterface(workload, description));
    }
    QUANTD_RETURN_IF_ERROR(Report(call, callers, seconds));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace quantd::bench

int main(int argc, char** argv) {
  quantd::TuneProcess();
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  absl::Status status = absl::InvalidArgumentError("./dev bench runs this program");
  if (arguments == std::vector<std::string>{"--echo"}) quantd::bench::ServeEcho();
  if (arguments.size() >= 2) status = quantd::bench::AnswerQuestions(arguments);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
