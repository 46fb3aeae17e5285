// Bytes that are produced range by range, so that a tensor never has to fit in memory.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "io/file.h"
#include "tensor/buffer.h"

namespace quantd {

// Returns exactly `size` bytes from `offset`. The caller must not write to them.
using ByteSource = std::function<absl::StatusOr<Buffer>(int64_t offset, int64_t size)>;

// The bytes of `file` from `start` on.
ByteSource FileBytes(std::shared_ptr<const File> file, int64_t start);

// Turns `count` units at `in` into as many at `out`. `first` is the index of the first.
using UnitMap =
    std::function<absl::Status(const uint8_t* in, int64_t first, int64_t count, uint8_t* out)>;

// Each `in_size` bytes of `source`, mapped to `out_size` bytes. A read may split a unit.
ByteSource MapUnits(ByteSource source, int in_size, int out_size, UnitMap map);

}  // namespace quantd
