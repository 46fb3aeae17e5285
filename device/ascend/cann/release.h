#pragma once

#include <cstdint>

#include "absl/strings/string_view.h"

namespace quantd::ascend {

// The releases of CANN whose sources the claims were read from, oldest first.
enum class Release : uint8_t { k8_5, k9_0, k9_1, k9_2, kNever };

// Such as "9.1". Not for kNever.
const char* VersionOf(Release release);

// The newest release that a version such as "9.1.0" includes. A pre-release, such as
// "9.1.0-beta.2", may lack what its release brings, so it counts as the one before. Anything older
// or unreadable counts as the oldest.
Release ReleaseOf(absl::string_view version);

}  // namespace quantd::ascend
