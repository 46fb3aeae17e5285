#include "device/ascend/cann/cann.h"

#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/log.h"
#include "base/status_macros.h"
#include "base/text.h"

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

// Without its kernels CANN starts, and then fails every operator.
absl::Status CheckKernelFolder() {
  const char* folder = std::getenv("ASCEND_OPP_PATH");
  std::error_code error;
  if (folder != nullptr && std::filesystem::is_directory(folder, error)) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat(
      "ASCEND_OPP_PATH is ",
      folder == nullptr ? "not set" : absl::StrCat(Quote(folder), ", which is not a folder"),
      ", so CANN cannot find its kernels; source its set_env.sh before starting, or give the "
      "folder opp of its installation"));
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
    QUANTD_RETURN_IF_ERROR(CheckKernelFolder());
    const AclCode code = cann->init.call(nullptr);
    if (code != kAlreadyInitialized) QUANTD_RETURN_IF_ERROR(cann->Check(cann->init.name, code));
    process.initialized_here = code == 0;
    cann->ReadVersion();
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

void Cann::ReadVersion() {
  if (!package_version) return;  // It came with CANN 8.5.
  char package[] = "ops_nn";
  char version[128] = {};  // The size that CANN assumes.
  if (const absl::Status read = Call(package_version, package, version); !read.ok()) {
    Log(LogLevel::kWarning,
        "CANN's version is unknown, so NPUs take only what CANN %s runs; set ASCEND_HOME_PATH as "
        "its set_env.sh does: %s",
        VersionOf(release_), read.message());
    return;
  }
  version_ = version;
  release_ = ReleaseOf(version_);
}

Symbol Cann::Require(const char* name) {
  const Symbol symbol = Optional(name);
  if (symbol.address == nullptr) missing_.push_back(name);
  return symbol;
}

}  // namespace quantd::ascend
