#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "gtest/gtest.h"

namespace quantd::test {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <class T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// For EXPECT_TRUE, on an absl::Status or an absl::StatusOr.
template <class Result>
testing::AssertionResult IsOk(const Result& result) {
  return testing::AssertionResult(result.ok()) << StatusOf(result);
}

template <class Result>
testing::AssertionResult Fails(const Result& result, absl::StatusCode code,
                               const std::string& words) {
  const absl::Status status = StatusOf(result);
  return testing::AssertionResult(status.code() == code &&
                                  absl::StrContains(status.message(), words))
         << "got " << status << ", wanted " << code << " with \"" << words << '"';
}

}  // namespace quantd::test
