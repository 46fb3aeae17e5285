#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/client.h"
#include "client/cpp/region_pool.h"
#include "transport/frame.h"

namespace quantd {

// Moves a call's main input and its first output through two rings in one region.
//
// They grow in proportion, so the output received shows how much of the input the server is done
// with. Keeping the input within one ring of that protects both rings, with no acknowledgements.
class Rings {
 public:
  // Empty if the call's units are too large for a ring, or if the pool has no region.
  static std::optional<Rings> For(const v1::Plan& plan, const std::vector<Input>& inputs,
                                  RegionPool& pool);

  SharedRange destination() const { return {region_->handle, input_ring_, output_ring_}; }

  // Whether a message of the main input would fit, with `received` bytes of the output in hand.
  bool HasRoom(int64_t received) const;
  // Replaces the bytes of a chunk of the main input with a reference to a copy in the ring.
  void Share(TensorChunk& chunk);
  // Returns a copy of what a reply refers to, or nothing if that is outside the destination.
  std::optional<absl::Cord> Copy(const SharedRange& range) const;

  std::unique_ptr<Region> TakeRegion() && { return std::move(region_); }

 private:
  Rings() = default;

  std::unique_ptr<Region> region_;
  std::string main_input_;
  int64_t main_bytes_ = 0;
  double growth_ = 1;  // The output's bytes for each of the input's: a power of two.
  int64_t input_ring_ = 0;
  int64_t output_ring_ = 0;
  int64_t sent_ = 0;
};

}  // namespace quantd
