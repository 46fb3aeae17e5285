#include "tests/support/run_op.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "base/status_macros.h"
#include "runtime/engine.h"
#include "tests/support/progress.h"

namespace quantd::test {
namespace {

constexpr uint8_t kPoison = 0xA5;

// Lends a device to a pool, which wants to own it.
class LentDevice final : public Device {
 public:
  explicit LentDevice(Device& device) : device_(device) {}

  const DeviceInfo& info() const override { return device_.info(); }
  absl::Status Claim(const Launch& launch) const override { return device_.Claim(launch); }
  absl::StatusOr<std::unique_ptr<Kernel>> Prepare(std::shared_ptr<const Launch> launch) override {
    return device_.Prepare(std::move(launch));
  }

 private:
  Device& device_;
};

Buffer Poisoned(int64_t size) {
  const Buffer buffer = Buffer::Allocate(size + 1).Slice(1, size);
  std::memset(buffer.data(), kPoison, size);
  return buffer;
}

// Cuts the inputs into chunks, with the main one last.
std::vector<std::pair<std::string, absl::Cord>> Chunks(const OpCall& call, const Cutting& cutting) {
  std::vector<std::pair<std::string, absl::Cord>> chunks;
  for (const auto& [name, tensor] : call.inputs) {
    for (size_t sent = 0; sent < tensor.bytes.size(); sent += chunks.back().second.size()) {
      const size_t size =
          cutting.next_chunk_bytes ? cutting.next_chunk_bytes() : tensor.bytes.size();
      chunks.emplace_back(name, tensor.bytes.Subcord(sent, size));
    }
  }
  std::stable_partition(chunks.begin(), chunks.end(),
                        [](const auto& chunk) { return chunk.first != "x"; });
  return chunks;
}

}  // namespace

Request RequestOf(const OpCall& call) {
  Request request = {.op = call.op, .attributes = call.attributes};
  for (const auto& [name, tensor] : call.inputs) request.inputs.push_back({name, tensor.spec});
  return request;
}

absl::StatusOr<Tensors> RunOp(Device& device, const OpCall& call, const Cutting& cutting) {
  static const Registry registry = Registry::Builtin();
  Devices devices;
  devices.push_back(std::make_unique<LentDevice>(device));
  EngineOptions options;
  if (cutting.slab_bytes > 0) options.window.slab_bytes = cutting.slab_bytes;
  Engine engine(std::move(devices), options, registry);
  return RunOp(engine, call, cutting);
}

absl::StatusOr<Tensors> RunOp(Engine& engine, const OpCall& call, const Cutting& cutting,
                              const std::string& pin) {
  const auto progress = std::make_shared<Progress>();
  JobOptions options = {
      .device = pin,
      .on_progress = [progress] { progress->Signal(); },
      .allocate_output = [](size_t, int64_t, int64_t size) { return Poisoned(size); }};
  QUANTD_ASSIGN_OR_RETURN(const std::unique_ptr<Job> job,
                          engine.Start(RequestOf(call), std::move(options)));

  const std::vector<NamedSpec> specs = job->planned().NamedOutputs();
  Tensors outputs;
  for (const auto& [name, spec] : specs) outputs[name].spec = spec;
  const auto chunks = Chunks(call, cutting);
  for (size_t next = 0; next < chunks.size() || !job->done();) {
    if (next == chunks.size()) QUANTD_RETURN_IF_ERROR(job->CloseInput());
    if (next < chunks.size() && job->wants_input()) {
      QUANTD_RETURN_IF_ERROR(job->Feed(chunks[next].first, chunks[next].second));
      ++next;
      continue;
    }
    QUANTD_ASSIGN_OR_RETURN(const std::optional<Job::Result> result, job->TakeResult());
    if (!result) progress->Wait();
    for (size_t i = 0; result && i < specs.size(); ++i)
      outputs[specs[i].name].bytes.Append((*result)[i].Share());
  }
  return outputs;
}

}  // namespace quantd::test
