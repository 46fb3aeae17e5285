#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "tensor/spec.h"

namespace quantd::oip {

// One input's bytes, which it gives up piece by piece. Typed integers are decoded only then,
// because they may be eight times as large as they were on the wire.
class InputSource {
 public:
  // How the elements lie in a message.
  enum class Encoding : uint8_t { kRaw, kVarints };

  // Checks that `encoded` has the elements of `carrier`, whose size must not overflow.
  static absl::StatusOr<InputSource> Create(const NamedSpec& carrier, Encoding encoding,
                                            absl::Cord encoded);

  // `most_bytes` is a multiple of 8, or all that is left.
  absl::StatusOr<absl::Cord> Take(int64_t most_bytes);

 private:
  InputSource(const NamedSpec& carrier, Encoding encoding, absl::Cord encoded)
      : name_(carrier.name),
        dtype_(carrier.spec.dtype),
        encoding_(encoding),
        encoded_(std::move(encoded)),
        size_(carrier.spec.num_bytes()) {}

  absl::StatusOr<absl::Cord> DecodeVarints(int64_t bytes);

  std::string name_;
  DType dtype_;
  Encoding encoding_;
  absl::Cord encoded_;
  int64_t size_;
  int64_t taken_ = 0;
};

}  // namespace quantd::oip
