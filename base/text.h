#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace quantd {

// Returns `text` with control characters and malformed UTF-8 written as \xNN, so that it can
// neither forge a log line nor drive a terminal.
std::string Printable(absl::string_view text);

// Returns a user's text for a message: printable, in quotes, and cut short if it is long.
std::string Quote(absl::string_view text);

// Returns the fix for an unknown `name`: the nearest of `known` if one is close, else all of them.
std::string SuggestName(absl::string_view name, absl::Span<const absl::string_view> known);

// Returns a size such as "512 B" or "1.5 GiB".
std::string FormatBytes(int64_t bytes);

}  // namespace quantd
