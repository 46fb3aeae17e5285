#include "client/cpp/rings.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "absl/algorithm/container.h"
#include "transport/convert.h"

namespace quantd {
namespace {

// Enough to keep the server busy, and small enough to stay in the last-level cache.
constexpr int64_t kLargestInputRing = 8 * kMiB;

}  // namespace

std::optional<Rings> Rings::For(const v1::Plan& plan, const std::vector<Input>& inputs,
                                RegionPool& pool) {
  const absl::StatusOr<std::vector<NamedSpec>> outputs = FromProto(plan.outputs());
  if (plan.sliced_inputs().empty() || !outputs.ok() || outputs->empty()) return std::nullopt;
  const auto main = absl::c_find_if(
      inputs, [&](const Input& input) { return input.name == plan.sliced_inputs(0); });
  if (main == inputs.end() || main->spec.num_bytes() <= kFrameBytes) return std::nullopt;

  Rings rings;
  rings.main_input_ = main->name;
  rings.main_bytes_ = main->spec.num_bytes();
  // From the sizes and not the dtypes, since input_dtype can make a byte two elements.
  rings.growth_ = static_cast<double>(outputs->front().spec.num_bytes()) /
                  static_cast<double>(rings.main_bytes_);
  const auto most = static_cast<uint64_t>(RegionPool::kRegionBytes / (1 + rings.growth_));
  rings.input_ring_ = std::min(static_cast<int64_t>(std::bit_floor(most)), kLargestInputRing);
  rings.output_ring_ = static_cast<int64_t>(static_cast<double>(rings.input_ring_) * rings.growth_);
  // A full ring must hold a whole unit, or no result would ever make room. It may lack a chunk, and
  // the other sliced inputs may be a chunk behind.
  if (plan.unit_bytes() <= 0 || plan.unit_bytes() > rings.input_ring_ - 2 * kFrameBytes)
    return std::nullopt;
  rings.region_ = pool.Take();
  if (rings.region_ == nullptr) return std::nullopt;
  return rings;
}

bool Rings::HasRoom(int64_t received) const {
  const auto consumed = static_cast<int64_t>(static_cast<double>(received) / growth_);
  return std::min(sent_ + kFrameBytes, main_bytes_) - consumed <= input_ring_;
}

void Rings::Share(TensorChunk& chunk) {
  if (chunk.tensor != main_input_) return;
  // Every chunk but the last is kFrameBytes, which divides the ring, so none crosses its end.
  chunk.shared = {region_->handle, sent_ % input_ring_, static_cast<int64_t>(chunk.data.size())};
  CopyTo(std::exchange(chunk.data, {}), region_->memory.data() + chunk.shared->offset);
  sent_ += chunk.shared->size;
}

std::optional<absl::Cord> Rings::Copy(const SharedRange& range) const {
  const int64_t end = input_ring_ + output_ring_;
  if (range.offset < input_ring_ || range.size < 0 || range.size > end - range.offset)
    return std::nullopt;
  const Buffer copy = Buffer::Allocate(range.size);
  std::memcpy(copy.data(), region_->memory.data() + range.offset, range.size);
  return copy.Share();
}

}  // namespace quantd
