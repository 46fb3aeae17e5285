#include "device/discover.h"

#include <functional>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "base/errors.h"
#include "base/log.h"
#include "base/text.h"
#include "device/ascend/ascend_device.h"
#include "device/cpu/cpu_device.h"
#include "device/cuda/cuda_device.h"

namespace quantd {
namespace {

struct Platform {
  absl::string_view kind;
  std::function<absl::StatusOr<Devices>()> open;
};

std::vector<Platform> Platforms(int cpu_threads) {
  return {
      {"cpu",
       [cpu_threads] {
         Devices devices;
         devices.push_back(MakeCpuDevice(cpu_threads));
         return devices;
       }},
#ifdef QUANTD_CUDA
      {"cuda", [] { return OpenCudaDevices(); }},
#else
      {"cuda", [] { return absl::NotFoundError("this program was built without QUANTD_CUDA"); }},
#endif
      {"ascend", OpenAscendDevices},
  };
}

}  // namespace

absl::StatusOr<Devices> OpenDevices(absl::Span<const std::string> kinds, int cpu_threads) {
  const std::vector<Platform> platforms = Platforms(cpu_threads);
  std::vector<absl::string_view> known = {"auto"};
  for (const Platform& platform : platforms) known.push_back(platform.kind);
  for (const std::string& kind : kinds) {
    if (!absl::c_linear_search(known, kind)) {
      return Invalid("%s is not a kind of device; %s", Quote(kind), SuggestName(kind, known));
    }
  }

  Devices devices;
  for (const auto& [kind, open] : platforms) {
    const bool named = absl::c_linear_search(kinds, kind);
    if (!named && !absl::c_linear_search(kinds, "auto")) continue;
    absl::StatusOr<Devices> opened = open();
    if (opened.ok()) {
      absl::c_move(*opened, std::back_inserter(devices));
    } else if (named) {
      return WithContext(absl::StrCat("no ", kind, " device"), opened.status());
    } else {
      Log(LogLevel::kInfo, "no %s device: %s", kind, opened.status().message());
    }
  }
  return devices;
}

absl::StatusOr<std::unique_ptr<Stream>> OpenCudaStream([[maybe_unused]] CudaStreamOptions options) {
#ifdef QUANTD_CUDA
  return OnCudaStream(std::move(options));
#else
  return absl::UnimplementedError("this program was built without QUANTD_CUDA");
#endif
}

}  // namespace quantd
