#include "server/oip/input_source.h"

#include <algorithm>
#include <cstring>

#include "absl/algorithm/container.h"
#include "base/errors.h"
#include "server/oip/datatypes.h"
#include "tensor/buffer.h"
#include "transport/wire.h"

namespace quantd::oip {
namespace {

bool EndsVarint(char byte) { return (byte & 0x80) == 0; }

// Returns the number that Protobuf reads from a varint in the field for `dtype`.
int64_t ValueOf(uint64_t varint, DType dtype) {
  if (dtype == DType::kBool) return varint != 0 ? 1 : 0;
  if (BitsOf(dtype) == 64) return static_cast<int64_t>(varint);
  if (InfoOf(dtype).kind == NumberKind::kSigned) return static_cast<int32_t>(varint);
  return static_cast<uint32_t>(varint);
}

bool Fits(int64_t value, DType dtype) {
  if (BitsOf(dtype) == 64) return true;
  const int64_t range = int64_t{1} << BitsOf(dtype);
  const int64_t least = InfoOf(dtype).kind == NumberKind::kSigned ? -range / 2 : 0;
  return value >= least && value < least + range;
}

}  // namespace

absl::StatusOr<InputSource> InputSource::Create(const NamedSpec& carrier, Encoding encoding,
                                                absl::Cord encoded) {
  const bool is_raw = encoding == Encoding::kRaw;
  int64_t given = is_raw ? static_cast<int64_t>(encoded.size()) : 0;
  if (!is_raw && !encoded.empty()) {
    if (!EndsVarint(encoded[encoded.size() - 1])) return Malformed();
    for (const absl::string_view piece : encoded.Chunks())
      given += absl::c_count_if(piece, EndsVarint);
  }
  const TensorSpec& spec = carrier.spec;
  const int64_t wanted = is_raw ? spec.num_bytes() : spec.num_elements();
  if (given == wanted) return InputSource(carrier, encoding, std::move(encoded));
  return Invalid("%s is %s%s, which has %d %s, but %d were sent; check its datatype and shape",
                 carrier.name, CarrierOf(spec.dtype).name, ToString(spec.shape), wanted,
                 is_raw ? "bytes" : "elements", given);
}

absl::StatusOr<absl::Cord> InputSource::Take(int64_t most_bytes) {
  const int64_t bytes = std::min(size_ - taken_, most_bytes);
  taken_ += bytes;
  if (encoding_ == Encoding::kVarints) return DecodeVarints(bytes);
  absl::Cord piece = encoded_.Subcord(0, bytes);
  encoded_.RemovePrefix(bytes);
  return piece;
}

absl::StatusOr<absl::Cord> InputSource::DecodeVarints(int64_t bytes) {
  const Buffer decoded = Buffer::Allocate(bytes);
  const int64_t width = BytesOf(dtype_, 1);
  int64_t filled = 0;
  size_t used = 0;
  uint64_t varint = 0;
  int shift = 0;
  for (auto piece = encoded_.chunk_begin(); filled < bytes; ++piece) {
    for (const char byte : *piece) {
      if (shift >= 64) return Malformed();
      varint |= static_cast<uint64_t>(byte & 0x7F) << shift;
      shift += 7;
      ++used;
      if (!EndsVarint(byte)) continue;
      const int64_t value = ValueOf(std::exchange(varint, 0), dtype_);
      shift = 0;
      if (!Fits(value, dtype_)) {
        return Invalid("%s has the element %d, which is out of range for %s; check its datatype",
                       name_, value, CarrierOf(dtype_).name);
      }
      std::memcpy(decoded.data() + filled, &value, width);
      filled += width;
      if (filled == bytes) break;
    }
  }
  encoded_.RemovePrefix(used);
  return decoded.Share();
}

}  // namespace quantd::oip
