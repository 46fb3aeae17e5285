#include "device/ascend/cann/cann.h"

#include <mutex>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"

namespace quantd::ascend {
namespace {

// CANN's own state belongs to the process, so this does too.
struct Process {
  std::mutex mutex;
  int owners = 0;
  const Cann* cann = nullptr;
  bool initialized_here = false;  // Otherwise, ending CANN is up to whoever started it.
} process;

void Disown(const Cann* cann) {
  const std::lock_guard lock(process.mutex);
  if (--process.owners > 0) return;
  if (process.initialized_here) cann->Call(cann->finalize).IgnoreError();
  delete cann;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Cann>> Cann::Load() {
  const std::lock_guard lock(process.mutex);
  if (process.owners == 0) {
    QUANTD_ASSIGN_OR_RETURN(Libraries libraries, Libraries::Open());
    std::unique_ptr<Cann> cann(new Cann(std::move(libraries)));
    if (!cann->missing_.empty()) {
      return absl::NotFoundError(absl::StrCat(
          "CANN's libraries lack ", absl::StrJoin(cann->missing_, ", "), "; install a newer CANN"));
    }
    const AclCode code = cann->init.call(nullptr);
    if (code != kAlreadyInitialized) QUANTD_RETURN_IF_ERROR(cann->Check(cann->init.name, code));
    process.initialized_here = code == 0;
    process.cann = cann.release();
  }
  ++process.owners;
  return std::shared_ptr<const Cann>(process.cann, Disown);
}

absl::Status Cann::Check(absl::string_view function, AclCode code) const {
  if (code == 0) return absl::OkStatus();
  return AclError(function, code,
                  absl::StripAsciiWhitespace(absl::NullSafeStringView(recent_error.call())));
}

Symbol Cann::Require(const char* name) {
  const Symbol symbol = Optional(name);
  if (symbol.address == nullptr) missing_.push_back(name);
  return symbol;
}

}  // namespace quantd::ascend
