#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

// Returns from the enclosing function if `expression`, an absl::Status, is an error.
#define QUANTD_RETURN_IF_ERROR(expression)                                \
  do {                                                                    \
    if (absl::Status quantd_status = (expression); !quantd_status.ok()) { \
      return quantd_status;                                               \
    }                                                                     \
  } while (false)

// Moves the value of `expression`, an absl::StatusOr, into `target`, or returns its error.
#define QUANTD_ASSIGN_OR_RETURN(target, expression) \
  QUANTD_ASSIGN_VIA(QUANTD_JOIN(quantd_result_, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define QUANTD_ASSIGN_VIA(result, target, expression)  \
  auto result = (expression);                          \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define QUANTD_JOIN(a, b) QUANTD_JOIN_EXPANDED(a, b)
#define QUANTD_JOIN_EXPANDED(a, b) a##b
