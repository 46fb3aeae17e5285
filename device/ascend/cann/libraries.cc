#include "device/ascend/cann/libraries.h"

#include <dlfcn.h>

#include <cstdlib>
#include <initializer_list>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace quantd::ascend {

absl::StatusOr<Libraries> Libraries::Open() {
  Libraries libraries;
  std::vector<std::string> failures;
  // Opens as many of `names` as it can, and says whether that was any.
  const auto open = [&](std::initializer_list<const char*> names) {
    const size_t before = libraries.handles_.size();
    for (const char* name : names) {
      if (void* handle = dlopen(name, RTLD_LAZY)) {
        libraries.handles_.push_back(handle);
      } else {
        failures.push_back(absl::StrCat(name, " (", dlerror(), ")"));
      }
    }
    if (libraries.handles_.size() == before) return false;
    failures.clear();
    return true;
  };
  const auto not_found = [&] {
    return absl::NotFoundError(absl::StrCat("could not load CANN's ",
                                            absl::StrJoin(failures, " or "),
                                            "; source its set_env.sh before starting"));
  };

  if (!open({"libacl_rt.so"}) && !open({"libascendcl.so"})) return not_found();
  // CANN's launch cache leaves some arguments out of its key, such as FlatQuant's clip ratio, and
  // would run a request with an earlier one's.
  setenv("DISABLE_L2_CACHE", "1", /*replace=*/1);
  if (!open({"libnnopbase.so"})) return not_found();
  // A split CANN still ships libopapi.so, but does not support loading both.
  if (!open({"libopapi_math.so", "libopapi_nn.so"}) && !open({"libopapi.so"}) &&
      !open({"libaclnn_math.so", "libaclnn_ops_infer.so"})) {
    return not_found();
  }
  return libraries;
}

void* Libraries::Find(const std::string& symbol) const {
  for (void* handle : handles_) {
    if (void* address = dlsym(handle, symbol.c_str())) return address;
  }
  return nullptr;
}

}  // namespace quantd::ascend
