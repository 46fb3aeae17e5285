#pragma once

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"

namespace quantd {

// An error that the caller can fix. The message names the argument, its value and the fix.
template <typename... Args>
absl::Status Invalid(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

// A copy for another thread. An ordinary one is safe too, but it shares a reference count that
// ThreadSanitizer cannot see inside Debian's Abseil.
inline absl::Status Unshared(const absl::Status& status) {
  return {status.code(), status.message()};
}

// Returns `status` with "context: " before its message. OK stays OK.
inline absl::Status WithContext(absl::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

}  // namespace quantd
