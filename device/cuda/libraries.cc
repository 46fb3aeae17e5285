#include "device/cuda/libraries.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"

namespace quantd::cuda {
namespace {

struct Release {
  int least_driver;
  const char* blas;
  const char* lapack;
};

constexpr std::array kReleases = {Release{13000, "libcublas.so.13", "libcusolver.so.12"},
                                  Release{12000, "libcublas.so.12", "libcusolver.so.11"}};

bool IsLoaded(const char* name) { return dlopen(name, RTLD_LAZY | RTLD_NOLOAD) != nullptr; }

absl::StatusOr<void*> Open(const char* name) {
  if (void* library = dlopen(name, RTLD_LAZY)) return library;
  return absl::UnimplementedError(dlerror());
}

// PyTorch loads cuBLAS at once and cuSOLVER on demand, from wheels that are on no search path.
// Those for CUDA 13 share one folder, and those for CUDA 12 have one each.
absl::StatusOr<void*> OpenNear(void* function, const char* name) {
  Dl_info neighbour = {};
  if (!IsLoaded(name) && dladdr(function, &neighbour) != 0) {
    const auto folder = std::filesystem::path(neighbour.dli_fname).parent_path();
    for (const auto& path : {folder / name, folder / "../../cusolver/lib" / name}) {
      if (absl::StatusOr<void*> library = Open(path.c_str()); library.ok()) return library;
    }
  }
  return Open(name);
}

// Looks up a library's functions, and keeps the first failure.
struct Finder {
  template <class Function>
  void operator()(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) status.Update(absl::UnimplementedError(dlerror()));
  }

  void* library;
  absl::Status status;
};

absl::StatusOr<Blas> LoadBlas(const Release& release) {
  QUANTD_ASSIGN_OR_RETURN(void* const library, Open(release.blas));
  Finder find = {library};
  Blas blas = {};
  find(blas.create, "cublasCreate_v2");
  find(blas.destroy, "cublasDestroy_v2");
  find(blas.set_stream, "cublasSetStream_v2");
  find(blas.set_workspace, "cublasSetWorkspace_v2");
  find(blas.gemm, "cublasGemmEx");
  find(blas.trsm, "cublasStrsm_v2");
  QUANTD_RETURN_IF_ERROR(find.status);
  return blas;
}

absl::StatusOr<Lapack> LoadLapack(const Release& release, const Blas& blas) {
  QUANTD_ASSIGN_OR_RETURN(void* const library,
                          OpenNear(reinterpret_cast<void*>(blas.create), release.lapack));
  Finder find = {library};
  Lapack lapack = {};
  find(lapack.create, "cusolverDnCreate");
  find(lapack.destroy, "cusolverDnDestroy");
  find(lapack.create_options, "cusolverDnCreateParams");
  find(lapack.destroy_options, "cusolverDnDestroyParams");
  find(lapack.set_stream, "cusolverDnSetStream");
  find(lapack.potrf_bytes, "cusolverDnXpotrf_bufferSize");
  find(lapack.potrf, "cusolverDnXpotrf");
  QUANTD_RETURN_IF_ERROR(find.status);
  return lapack;
}

absl::Status Missing(absl::string_view library, absl::string_view reasons) {
  return absl::UnimplementedError(
      absl::StrCat("on CUDA this needs ", library, ", which did not load (", reasons,
                   "); install it, and add its folder to LD_LIBRARY_PATH"));
}

struct Choice {
  absl::StatusOr<Blas> blas;
  Release release = {};
};

Choice LoadAnyRelease() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver < kReleases.back().least_driver)
    return {absl::UnimplementedError("cuBLAS needs a driver for CUDA 12 or later")};
  auto releases = kReleases;
  // A second release in one process would cost as much memory again.
  std::ranges::stable_partition(releases, [](const Release& one) { return IsLoaded(one.blas); });
  std::vector<std::string> reasons;
  for (const Release& release : releases) {
    if (driver < release.least_driver) continue;
    const absl::StatusOr<Blas> blas = LoadBlas(release);
    if (blas.ok()) return {blas, release};
    reasons.emplace_back(blas.status().message());
  }
  return {Missing("cuBLAS", absl::StrJoin(reasons, "; "))};
}

const Choice& Chosen() {
  static const auto* const choice = new Choice(LoadAnyRelease());
  return *choice;
}

absl::StatusOr<Lapack> LoadChosenLapack() {
  QUANTD_RETURN_IF_ERROR(Chosen().blas.status());
  const absl::StatusOr<Lapack> lapack = LoadLapack(Chosen().release, *Chosen().blas);
  return lapack.ok() ? lapack : Missing("cuSOLVER", lapack.status().message());
}

}  // namespace

const absl::StatusOr<Blas>& FindBlas() { return Chosen().blas; }

const absl::StatusOr<Lapack>& FindLapack() {
  static const auto* const lapack = new absl::StatusOr<Lapack>(LoadChosenLapack());
  return *lapack;
}

}  // namespace quantd::cuda
