#include "tests/soak/workload.h"

#include <algorithm>
#include <cstdlib>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/status_macros.h"
#include "device/cpu/cpu_device.h"
#include "tests/support/run_op.h"

namespace quantd::test {

absl::Duration SoakTime() {
  const char* const seconds = std::getenv("QUANTD_SOAK_SECONDS");
  return absl::Seconds(seconds == nullptr ? 0 : std::stoi(seconds));
}

KnownCall KnownCall::Make(int64_t rows, int seed) {
  const TensorSpec spec = {DType::kBFloat16, {rows, 4096}};
  const Buffer bytes = Buffer::Allocate(spec.num_bytes());
  std::mt19937_64 random(seed);
  auto* const words = reinterpret_cast<uint64_t*>(bytes.data());
  // Either sign, and magnitudes from 2^-7 to 2.
  for (int64_t i = 0; i < bytes.size() / 8; ++i)
    words[i] = (random() & 0x83FF83FF83FF83FF) | 0x3C003C003C003C00;
  const Tensor x = {spec, bytes.Share()};
  return {{"dynamic_quant", {Input::FromTensor("x", x)}},
          x.bytes,
          RunOp(*MakeCpuDevice(1), {"dynamic_quant", {{"x", x}}}).value()};
}

absl::Status KnownCall::Check(const Client& client) const {
  QUANTD_ASSIGN_OR_RETURN(const RunResult result, client.Run(call));
  return Compare(result.outputs);
}

absl::Status KnownCall::Compare(const std::map<std::string, Tensor>& outputs) const {
  for (const auto& [name, tensor] : expected) {
    if (!outputs.contains(name) || outputs.at(name).bytes != tensor.bytes)
      return absl::DataLossError("wrong bytes in " + name);
  }
  return absl::OkStatus();
}

void Tally::Add(const absl::Status& outcome) {
  const std::lock_guard lock(mutex_);
  ++total_;
  if (counts_[outcome.code()]++ == 0) absl::StrAppend(&examples_, outcome.ToString(), "\n");
  added_.notify_all();
}

bool Tally::Await(int64_t calls, absl::Time time) {
  std::unique_lock lock(mutex_);
  const auto settled = [this] { return total_ - counts_[absl::StatusCode::kUnavailable]; };
  const int64_t goal = settled() + calls;
  const absl::Time limit = std::max(time, absl::Now()) + absl::Minutes(2);
  return added_.wait_until(lock, absl::ToChronoTime(limit),
                           [&] { return settled() >= goal && absl::Now() >= time; });
}

}  // namespace quantd::test
