#include "io/byte_source.h"

#include <utility>

#include "base/math.h"
#include "base/status_macros.h"

namespace quantd {

ByteSource FileBytes(std::shared_ptr<const File> file, int64_t start) {
  return [file = std::move(file), start](int64_t offset, int64_t size) -> absl::StatusOr<Buffer> {
    Buffer bytes = Buffer::Allocate(size);
    QUANTD_RETURN_IF_ERROR(file->ReadAt(start + offset, size, bytes.data()));
    return bytes;
  };
}

ByteSource MapUnits(ByteSource source, int in_size, int out_size, UnitMap map) {
  return [source = std::move(source), in_size, out_size, map = std::move(map)](
             int64_t offset, int64_t size) -> absl::StatusOr<Buffer> {
    const int64_t first = offset / out_size;
    const int64_t count = CeilDiv(offset + size, out_size) - first;
    QUANTD_ASSIGN_OR_RETURN(const Buffer in, source(first * in_size, count * in_size));
    const Buffer out = Buffer::Allocate(count * out_size);
    QUANTD_RETURN_IF_ERROR(map(in.data(), first, count, out.data()));
    return out.Slice(offset % out_size, size);
  };
}

}  // namespace quantd
