#include "runtime/self_test/run_launch.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <memory>

#include "base/status_macros.h"

namespace quantd {

absl::StatusOr<std::vector<Buffer>> RunLaunch(Device& device, const Launch& launch,
                                              const std::vector<Buffer>& inputs, int64_t slabs) {
  const Partition& partition = launch.partition;
  Slab whole = {.num_units = partition.units};
  for (const Buffer& input : inputs) whole.inputs.push_back(input.Share());
  for (const Slicing& slicing : partition.outputs) {
    const Buffer& output =
        whole.outputs.emplace_back(Buffer::Allocate(slicing.OffsetOf(partition.units)));
    // Reused memory may hold the right answer, which would hide a byte that the device skips.
    std::memset(output.data(), 0xA5, output.size());
  }

  QUANTD_ASSIGN_OR_RETURN(const std::unique_ptr<Kernel> kernel,
                          device.Prepare(std::make_shared<Launch>(launch)));
  const int64_t step = CeilDiv(partition.units, slabs);
  for (int64_t first = 0; first < partition.units; first += step) {
    const auto outcome = std::make_shared<std::promise<absl::Status>>();
    std::future<absl::Status> awaited = outcome->get_future();
    kernel->Submit(PartOf(whole, partition, first, std::min(step, partition.units - first)),
                   [outcome](absl::Status status) { outcome->set_value(std::move(status)); });
    QUANTD_RETURN_IF_ERROR(awaited.get());
  }
  return std::vector(whole.outputs.begin(), whole.outputs.end());
}

Buffer ConvertOn(Device& cpu, const Buffer& x, DType from, DType to, int64_t elements) {
  return RunLaunch(cpu, MakeLaunch(Convert{from, to, elements}), {x}).value().front();
}

}  // namespace quantd
