// Times Quantd on the first GPU, for cuda_bench.py. Each line of standard input is one of
//
//   device CALL    with the data on the GPU
//   host CALL      through the engine, from and to ordinary host memory
//   copy BYTES     from device memory to device memory
//   upload BYTES   from pinned memory to device memory
//   bus CALL       plain copies of x from pinned memory and of y to it, both at once
//
// where a CALL is such as "quantize x=bfloat16:8x4096 scales=float32:4096 dtype=int8". Each is
// answered by a line with the bytes that count and the median seconds.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <functional>
#include <iostream>
#include <list>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "runtime/engine.h"
#include "tensor/parse_dtype.h"
#include "tests/conformance/inputs.h"
#include "tests/device/cuda/on_gpu.h"
#include "tests/support/progress.h"

namespace quantd::test {
namespace {

// cuda_bench.py times the peers with the same three numbers.
constexpr int kRepeats = 9;
constexpr int64_t kLeastLaunches = 4;
constexpr int64_t kRotatedBytes = 256 * kMiB;  // Several times the L2 cache.

// A larger input repeats this many random elements.
constexpr int64_t kSampleElements = 1 << 18;

struct Timing {
  int64_t bytes;
  double seconds;
};

template <class T>
T Value(absl::StatusOr<T> result) {
  Require(result.status());
  return *std::move(result);
}

// The first run warms up.
double MedianSeconds(const std::function<double()>& run) {
  run();
  std::vector<double> seconds(kRepeats);
  std::generate(seconds.begin(), seconds.end(), run);
  std::sort(seconds.begin(), seconds.end());
  return seconds[kRepeats / 2];
}

// Of the work that `enqueue` puts on the default stream.
double MedianGpuSeconds(const std::function<void()>& enqueue) {
  std::array<cudaEvent_t, 2> events = {};
  for (cudaEvent_t& event : events) Require(cudaEventCreate(&event));
  const double seconds = MedianSeconds([&] {
    enqueue();  // Keeps the GPU busy while the timed work is enqueued.
    Require(cudaEventRecord(events[0]));
    enqueue();
    Require(cudaEventRecord(events[1]));
    Require(cudaEventSynchronize(events[1]));
    float milliseconds = 0;
    Require(cudaEventElapsedTime(&milliseconds, events[0], events[1]));
    return milliseconds / 1e3;
  });
  for (cudaEvent_t event : events) Require(cudaEventDestroy(event));
  return seconds;
}

// Squares on top of one another, each of which has a Cholesky factor.
absl::Cord GramMatrices(const TensorSpec& spec) {
  const int64_t side = spec.shape[1];
  const Buffer bytes = Buffer::Allocate(spec.num_bytes());
  for (int64_t i = 0; i < spec.num_elements(); ++i) {
    const auto distance = static_cast<float>(std::abs(i / side % side - i % side));
    reinterpret_cast<float*>(bytes.data())[i] = 1 / (1 + distance);
  }
  return bytes.Share();
}

absl::Cord Sample(const std::string& name, const TensorSpec& spec) {
  if (name.ends_with("gram")) return GramMatrices(spec);
  Draw draw(1);
  const TensorSpec sample = {spec.dtype, {std::min(spec.num_elements(), kSampleElements)}};
  if (spec.dtype == DType::kFloat8E8M0) return RepeatCodes(sample, {120, 125, 127}).bytes;
  if (name == "x2") {
    const absl::Cord piece = Sample("x1", sample);
    absl::Cord whole;
    while (std::ssize(whole) < spec.num_bytes()) whole.Append(piece);
    return whole.Subcord(0, spec.num_bytes());
  }
  // Random bits would put a NaN in every sum.
  if (name == "x1" && !IsInteger(spec.dtype)) return draw.Normal(sample).bytes;
  if (!IsFloatInput(spec.dtype)) return draw.Bits(sample).bytes;
  if (name.ends_with("scales") || name.ends_with("scale")) return draw.Scales(sample).bytes;
  return draw.Normal(sample, name == "x" ? 1 : 1 / std::sqrt(static_cast<float>(spec.shape[0])))
      .bytes;
}

OpCall ParseCall(absl::Span<const std::string> words) {
  OpCall call = {.op = words[0]};
  for (const std::string& word : words.subspan(1)) {
    const std::vector<std::string> parts = absl::StrSplit(word, absl::ByAnyChar("=:"));
    if (parts.size() == 2) {
      call.attributes[parts[0]] = parts[1];
      continue;
    }
    TensorSpec spec = {Value(ParseDType(parts.at(1)))};
    for (const auto size : absl::StrSplit(parts[2], 'x'))
      spec.shape.push_back(std::stoll(std::string(size)));
    call.inputs[parts[0]] = {spec, Sample(parts[0], spec)};
  }
  return call;
}

// Replays a graph of launches that take turns among enough inputs to stay out of the cache.
Timing TimeOnDevice(const OpCall& call) {
  std::list<OnGpu> runs;
  int64_t largest = 0;
  for (const auto& [name, input] : call.inputs) largest = std::max(largest, input.spec.num_bytes());
  const int64_t copies = CeilDiv(kRotatedBytes, largest);
  while (std::ssize(runs) < copies) runs.emplace_back(call).Enqueue();
  Require(cudaDeviceSynchronize());

  const int64_t rounds = CeilDiv(kLeastLaunches, copies);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  Require(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
  for (int64_t round = 0; round < rounds; ++round) {
    for (const OnGpu& run : runs) run.Enqueue(cudaStreamPerThread);
  }
  Require(cudaStreamEndCapture(cudaStreamPerThread, &graph));
  Require(cudaGraphInstantiate(&executable, graph));
  const double seconds = MedianGpuSeconds([&] { Require(cudaGraphLaunch(executable, nullptr)); });
  Require(cudaGraphExecDestroy(executable));
  Require(cudaGraphDestroy(graph));
  return {runs.front().bytes_moved(), seconds / static_cast<double>(rounds * copies)};
}

// Counts the bytes of x.
Timing TimeFromHost(OpCall call) {
  Devices first_gpu;
  first_gpu.push_back(Value(OpenFirstGpu()));
  Engine engine(std::move(first_gpu));
  for (auto& [name, tensor] : call.inputs) {
    const Buffer whole = Buffer::Allocate(tensor.spec.num_bytes());
    for (int64_t i = 0; i < whole.size(); i += static_cast<int64_t>(tensor.bytes.size())) {
      CopyTo(tensor.bytes.Subcord(0, whole.size() - i), whole.data() + i);
    }
    tensor.bytes = whole.Share();
  }
  const Tensor& x = call.inputs.at("x");
  std::vector<Buffer> outputs;
  for (const TensorSpec& spec : PlanOf(call).outputs)
    outputs.push_back(Buffer::Allocate(spec.num_bytes()));

  const auto progress = std::make_shared<Progress>();
  const JobOptions job_options = {
      .on_progress = [progress] { progress->Signal(); },
      .allocate_output = [&](size_t i, int64_t offset,
                             int64_t size) { return outputs[i].Slice(offset, size); }};
  const double seconds = MedianSeconds([&] {
    const auto start = std::chrono::steady_clock::now();
    const std::unique_ptr<Job> job = Value(engine.Start(RequestOf(call), job_options));
    for (const auto& [name, tensor] : call.inputs) {
      if (name != "x") Require(job->Feed(name, tensor.bytes));
    }
    Require(job->Feed("x", x.bytes));
    while (!job->done()) {
      if (!Value(job->TakeResult())) progress->Wait();
    }
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  });
  return {x.spec.num_bytes(), seconds};
}

// Counts reads and writes.
Timing TimeCopy(int64_t bytes) {
  const OnGpu random(
      ParseCall({"dtype_cast", "x=float32:" + std::to_string(bytes / 4), "dtype=int32"}));
  const cuda::DeviceSlab& slab = random.slab();
  return {
      2 * bytes, MedianGpuSeconds([&] {
        Require(cudaMemcpyAsync(slab.outputs[0], slab.inputs[0], bytes, cudaMemcpyDeviceToDevice));
      })};
}

// Counts the bytes that go up.
Timing TimeBus(int64_t up, int64_t down) {
  const auto on_gpu = AllocateOnGpu(up + down);
  uint8_t* pinned = nullptr;
  Require(cudaMallocHost(reinterpret_cast<void**>(&pinned), up + down));
  std::memset(pinned, 1, up + down);
  // The timer's events, on the default stream, wait for both of these.
  std::array<cudaStream_t, 2> streams = {};
  for (cudaStream_t& stream : streams) Require(cudaStreamCreate(&stream));
  const double seconds = MedianGpuSeconds([&] {
    Require(cudaMemcpyAsync(on_gpu.get(), pinned, up, cudaMemcpyDefault, streams[0]));
    Require(cudaMemcpyAsync(pinned + up, on_gpu.get() + up, down, cudaMemcpyDefault, streams[1]));
  });
  for (cudaStream_t stream : streams) Require(cudaStreamDestroy(stream));
  Require(cudaFreeHost(pinned));
  return {up, seconds};
}

Timing Time(absl::Span<const std::string> words) {
  if (words.at(0) == "copy") return TimeCopy(std::stoll(words.at(1)));
  if (words[0] == "upload") return TimeBus(std::stoll(words.at(1)), 0);
  const OpCall call = ParseCall(words.subspan(1));
  if (words[0] == "bus") {
    return TimeBus(call.inputs.at("x").spec.num_bytes(), PlanOf(call).outputs[0].num_bytes());
  }
  if (words[0] == "host") return TimeFromHost(call);
  return TimeOnDevice(call);
}

}  // namespace
}  // namespace quantd::test

int main() {
  if (const auto gpu = quantd::test::OpenFirstGpu(); !gpu.ok()) {
    std::cerr << "SKIPPED: " << gpu.status().message() << "\n";
    return quantd::test::kSkippedExitCode;
  }
  for (std::string line; std::getline(std::cin, line);) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
    const auto [bytes, seconds] = quantd::test::Time(words);
    std::cout << bytes << " " << seconds << "\n";
  }
}
