// What each fuzz target defines, and the checks that they share.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "base/text.h"

namespace quantd::test {

enum class Verdict : uint8_t { kRefused, kAccepted };

// Inputs to start from. Each is accepted.
std::vector<std::string> Seeds();

// Returns what the code under test made of `input`. An error is a finding.
absl::StatusOr<Verdict> Try(absl::string_view input);

// A refusal must blame the input, in words that are safe to print.
inline absl::StatusOr<Verdict> Refusal(const absl::Status& status) {
  if (absl::IsInvalidArgument(status) && Printable(status.message()) == status.message())
    return Verdict::kRefused;
  return absl::InternalError(absl::StrCat("an unfit refusal: ", Printable(status.ToString())));
}

}  // namespace quantd::test

#define QUANTD_REQUIRE(condition) \
  if (!(condition))               \
  return absl::InternalError(absl::StrCat(__FILE__, ":", __LINE__, ": not true: ", #condition))
