// The C++ side of run.py.
//
//   quantd_bench --echo
//   quantd_bench SERVER ECHO_SERVER INPUTS.safetensors OP [ATTRIBUTE=VALUE]...
//
// The second form reads the names of interfaces, and answers each with the median seconds of a
// call.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <map>
#include <semaphore>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/allocator.h"
#include "base/status_macros.h"
#include "client/cli/files/tensor_source.h"
#include "client/cpp/client.h"
#include "device/cpu/cpu_device.h"
#include "grpcpp/create_channel.h"
#include "ops/registry.h"
#include "tests/bench/echo.h"
#include "tests/bench/move_bytes.h"

namespace quantd::bench {
namespace {

using Timed = std::function<absl::Status()>;

constexpr double kRoundSeconds = 0.05;

absl::StatusOr<double> MedianSeconds(const Timed& call) {
  QUANTD_RETURN_IF_ERROR(call());
  std::vector<double> times;
  for (double total = 0; times.size() < 3 || total < kRoundSeconds; total += times.back()) {
    const auto start = std::chrono::steady_clock::now();
    QUANTD_RETURN_IF_ERROR(call());
    times.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

absl::StatusOr<Residents> LoadTensors(const std::string& path) {
  QUANTD_ASSIGN_OR_RETURN(const cli::TensorFile file, cli::TensorFile::Open(path));
  Residents tensors;
  for (const cli::StoredTensor& stored : file.tensors) {
    QUANTD_ASSIGN_OR_RETURN(const cli::TensorSource source, cli::OpenTensor(file, stored));
    QUANTD_ASSIGN_OR_RETURN(const Buffer bytes, source.read(0, source.spec.num_bytes()));
    tensors[stored.name] = {source.spec, bytes.Share()};
  }
  return tensors;
}

Buffer Touched(int64_t size) {
  Buffer buffer = Buffer::Allocate(size);
  std::fill_n(buffer.data(), size, 1);
  return buffer;
}

// One prepared launch of the whole tensor, into memory that has been written before.
absl::StatusOr<Timed> KernelCall(Device& cpu, const Plan& plan, const Residents& tensors) {
  const auto launch = std::make_shared<Launch>(plan.launch);
  if (plan.bind) QUANTD_RETURN_IF_ERROR(plan.bind(tensors, launch->computation));
  QUANTD_ASSIGN_OR_RETURN(const std::shared_ptr<Kernel> kernel, cpu.Prepare(launch));
  Slab slab = {.num_units = launch->partition.units};
  for (const std::string& name : plan.sliced_inputs) slab.inputs.push_back(tensors.at(name).bytes);
  for (const TensorSpec& output : plan.outputs) slab.outputs.push_back(Touched(output.num_bytes()));
  return [kernel, slab, finished = std::make_shared<std::binary_semaphore>(0)] {
    absl::Status status;
    kernel->Submit(slab, [&status, &finished](absl::Status outcome) {
      status = std::move(outcome);
      finished->release();
    });
    finished->acquire();
    return status;
  };
}

class Discard final : public OutputSink {
  absl::Status Open(absl::Span<const NamedSpec> /*outputs*/) override { return absl::OkStatus(); }
  absl::Status Write(size_t /*output*/, int64_t /*offset*/, absl::Cord /*bytes*/) override {
    return absl::OkStatus();
  }
};

absl::Status AnswerQuestions(const std::vector<std::string>& arguments) {
  QUANTD_ASSIGN_OR_RETURN(const Residents tensors, LoadTensors(arguments[2]));
  Call call = {.op = arguments[3]};
  for (size_t i = 4; i < arguments.size(); ++i) {
    call.attributes.insert(std::pair<std::string, std::string>(absl::StrSplit(arguments[i], '=')));
  }
  Request request = {.op = call.op, .attributes = call.attributes};
  int64_t bytes_in = 0;
  for (const auto& [name, tensor] : tensors) {
    call.inputs.push_back(Input::FromTensor(name, tensor));
    request.inputs.push_back({name, tensor.spec});
    bytes_in += tensor.spec.num_bytes();
  }
  const Registry registry = Registry::Builtin();
  QUANTD_ASSIGN_OR_RETURN(const PlannedRequest planned, registry.PlanRequest(request));
  int64_t bytes_out = 0;
  for (const TensorSpec& output : planned.plan.outputs) bytes_out += output.num_bytes();

  const std::unique_ptr<Device> cpu = MakeCpuDevice();
  WorkerPool workers(static_cast<int>(std::thread::hardware_concurrency()));
  std::map<std::string, Timed> interfaces;
  QUANTD_ASSIGN_OR_RETURN(interfaces["kernel"], KernelCall(*cpu, planned.plan, tensors));
  interfaces["copy"] = [&workers, from = Touched(bytes_in), to = Touched(bytes_out)] {
    MoveBytes(from, to, workers);
    return absl::OkStatus();
  };
  interfaces["rpc"] = [&call, client = Client(arguments[0])] {
    Discard sink;
    return client.Run(call, sink).status();
  };
  interfaces["echo"] =
      [=, channel = grpc::CreateChannel(arguments[1], grpc::InsecureChannelCredentials())] {
        return CallEcho(channel, bytes_in, bytes_out);
      };

  for (std::string name; std::cin >> name;) {
    QUANTD_ASSIGN_OR_RETURN(const double seconds, MedianSeconds(interfaces.at(name)));
    std::cout << seconds << '\n' << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace quantd::bench

int main(int argc, char** argv) {
  quantd::KeepFreedMemory();
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  absl::Status status = absl::InvalidArgumentError("./dev bench runs this program");
  if (arguments == std::vector<std::string>{"--echo"}) quantd::bench::ServeEcho();
  if (arguments.size() >= 4) status = quantd::bench::AnswerQuestions(arguments);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
