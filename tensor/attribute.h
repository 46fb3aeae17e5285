#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <variant>

namespace quantd {

// An operator's attribute as a caller gives it. Text is parsed to the attribute's type.
using AttributeValue = std::variant<bool, int64_t, double, std::string>;
using Attributes = std::map<std::string, AttributeValue, std::less<>>;

}  // namespace quantd
