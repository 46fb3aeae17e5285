#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "io/json.h"

namespace quantd {

// A JSON object of a model's folder, as Python reads and writes them: NaN and Infinity are values,
// and keys keep their order. A `path` is keys between slashes, such as "/text_config/model_type".
class JsonObject {
 public:
  static absl::StatusOr<JsonObject> Read(const std::string& file);

  JsonObject();
  JsonObject(const JsonObject& other);
  JsonObject& operator=(const JsonObject& other);
  ~JsonObject();

  // Whether there is a value other than null.
  bool Has(const std::string& path) const;
  // Unset unless the value is true or false.
  std::optional<bool> BoolAt(const std::string& path) const;
  // Empty unless the value is an array of integers.
  std::vector<int64_t> IntegersAt(const std::string& path) const;
  // Empty unless the value is a string.
  std::string StringAt(const std::string& path) const;
  // Unset unless the value is an object of strings.
  std::optional<std::map<std::string, std::string>> StringsAt(const std::string& path) const;

  // Whatever lies on the way and is no object becomes one.
  absl::Status Set(const std::string& path, const Json& value);
  void Erase(const std::string& path);

  // Indented as Python writes it, unless that would multiply its size. Fails if Read would refuse
  // it.
  absl::StatusOr<std::string> ToString() const;

 private:
  struct Tree;
  std::unique_ptr<Tree> tree_;
};

}  // namespace quantd
