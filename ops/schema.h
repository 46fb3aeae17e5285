// What an operator takes and gives. The RPC listing, the CLI's flags and the checks that all
// operators share come from this alone.
#pragma once

#include <optional>
#include <vector>

#include "absl/strings/string_view.h"
#include "tensor/attribute.h"
#include "tensor/dtype.h"

namespace quantd {

struct InputSchema {
  absl::string_view name;
  absl::string_view help;
  std::vector<DType> dtypes;  // The most usual first. Empty allows any.
  bool optional = false;
};

enum class AttributeType : uint8_t { kBool, kInt, kFloat, kChoice, kDType };

struct AttributeSchema {
  absl::string_view name;
  absl::string_view help;
  AttributeType type = AttributeType::kBool;
  std::optional<AttributeValue> default_value;
  bool required = false;
  std::vector<absl::string_view> choices;  // For a choice.
  std::vector<DType> dtypes;               // For a dtype. Empty allows any.
};

struct OutputSchema {
  absl::string_view name;
  absl::string_view help;
};

// An input, attribute or choice that torch_npu has and Quantd lacks. It is refused by name.
struct NotOffered {
  absl::string_view name;
  absl::string_view instead;
};

struct OpSchema {
  absl::string_view name;
  absl::string_view summary;
  std::vector<InputSchema> inputs;
  std::vector<AttributeSchema> attributes;
  std::vector<OutputSchema> outputs;
  std::vector<NotOffered> not_offered;
};

}  // namespace quantd
