#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace quantd::ascend {

// CANN's shared libraries, in either of its layouts. They stay loaded until the process ends.
class Libraries {
 public:
  // Searches the dynamic linker's path. kNotFound has each name tried, with the linker's reason.
  static absl::StatusOr<Libraries> Open();

  // Null if no library has the symbol.
  void* Find(const std::string& symbol) const;

 private:
  std::vector<void*> handles_;
};

}  // namespace quantd::ascend
