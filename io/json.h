#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "tensor/spec.h"

namespace quantd {

// A JSON value to write, kept as text so that its users need not compile a JSON library.
class Json {
 public:
  using Members = std::vector<std::pair<std::string, Json>>;

  // NOLINTBEGIN(google-explicit-constructor)
  Json() = default;  // null
  Json(bool value);
  Json(int64_t value);
  Json(double value);
  Json(const std::string& value);
  Json(const char* value) : Json(std::string(value)) {}
  // NOLINTEND(google-explicit-constructor)

  static Json Object(const Members& members);
  static Json Array(const std::vector<Json>& items);

  // An array of each item of `range`, or of `convert(item)`.
  template <class Range>
  static Json ArrayOf(const Range& range) {
    return Array(std::vector<Json>(range.begin(), range.end()));
  }
  template <class Range, class Convert>
  static Json ArrayOf(const Range& range, Convert convert) {
    std::vector<Json> items;
    items.reserve(range.size());
    for (const auto& item : range) items.push_back(convert(item));
    return Array(items);
  }

  // One line.
  const std::string& text() const { return text_; }

 private:
  std::string text_ = "null";
};

// The name, dtype, shape and size in bytes.
Json TensorJson(const NamedSpec& tensor);

}  // namespace quantd
