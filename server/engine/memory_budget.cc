#include "server/engine/memory_budget.h"

#include <unistd.h>

#include "absl/strings/str_format.h"
#include "base/text.h"

namespace quantd {

absl::Status Reservation::Resize(int64_t bytes) {
  if (bytes > budget_.total_) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("it needs %s of memory at once, but the server's budget is %s",
                        FormatBytes(bytes), FormatBytes(budget_.total_)));
  }
  int64_t reserved = budget_.reserved_;
  do {
    if (reserved - bytes_ + bytes > budget_.total_) {
      return absl::UnavailableError(absl::StrFormat(
          "it needs %s of memory, but other requests hold the server's budget; try again shortly",
          FormatBytes(bytes)));
    }
  } while (!budget_.reserved_.compare_exchange_weak(reserved, reserved - bytes_ + bytes));
  bytes_ = bytes;
  return absl::OkStatus();
}

int64_t DefaultMemoryBudget() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE) / 2; }

}  // namespace quantd
