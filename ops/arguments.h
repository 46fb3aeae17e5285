#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "ops/request.h"
#include "ops/schema.h"
#include "tensor/spec.h"

namespace quantd {

// A request that agrees with its operator's schema: every name is known, every value has its type
// and nothing required is missing. It refers to the request.
class Arguments {
 public:
  // One alternative for each AttributeType, in order. A float is finite.
  using Value = std::variant<bool, int64_t, float, absl::string_view, DType>;

  static absl::StatusOr<Arguments> Resolve(const OpSchema& schema, const Request& request);

  // Null if an optional input was left out.
  const TensorSpec* FindInput(absl::string_view name) const;
  const TensorSpec& Input(absl::string_view name) const { return *FindInput(name); }

  // Empty if the attribute was left out and has no default.
  template <class T>
  std::optional<T> Find(absl::string_view name) const {
    for (const auto& [key, value] : attributes_) {
      if (key == name) return std::get<T>(value);
    }
    return std::nullopt;
  }

  template <class T>
  T Get(absl::string_view name) const {
    return Find<T>(name).value();
  }

 private:
  explicit Arguments(const Request& request) : request_(&request) {}

  const Request* request_;
  absl::InlinedVector<std::pair<absl::string_view, Value>, 8> attributes_;
};

// Checks that `dtype`, which the message calls `what`, is one of `allowed`. Empty allows any.
absl::Status CheckDType(absl::string_view what, DType dtype, absl::Span<const DType> allowed);

}  // namespace quantd
