// The types and constants of CANN's C interface.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "tensor/dtype.h"

namespace quantd::ascend {

using AclCode = int32_t;  // 0 is success.
using AclContext = void*;
using AclStream = void*;
struct AclTensor;
struct AclExecutor;

inline constexpr AclCode kAlreadyInitialized = 100002;

enum class AclCopy : int32_t { kToDevice = 1, kToHost = 2 };
enum class AclPages : int32_t { kHugeFirst = 0 };
enum class AclMemory : int32_t { kHbm = 1 };  // A chip without HBM answers for its DDR.
enum class AclOverflow : int32_t { kInfinityAndNaN = 1 };
enum class AclFormat : int32_t { kNd = 2, kFractalNz = 29 };

// An aclDataType. Some operators take it as 64 bits.
int32_t AclTypeOf(DType dtype);

// The error for a call that returned `code`, in the terms of device/device.h. kDeadlineExceeded
// means that a wait ended and the work did not.
absl::Status AclError(absl::string_view function, AclCode code, absl::string_view explanation);

}  // namespace quantd::ascend
