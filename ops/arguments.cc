#include "ops/arguments.h"

#include <cmath>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "tensor/parse_dtype.h"

namespace quantd {
namespace {

using Value = Arguments::Value;

template <class Named>
const Named* FindByName(const std::vector<Named>& all, absl::string_view name) {
  const auto found = absl::c_find_if(all, [&](const Named& one) { return one.name == name; });
  return found == all.end() ? nullptr : &*found;
}

absl::Status CheckOffered(const OpSchema& schema, absl::string_view name) {
  const NotOffered* missing = FindByName(schema.not_offered, name);
  if (missing == nullptr) return absl::OkStatus();
  return Invalid("%s is not offered yet; %s", Quote(name), missing->instead);
}

template <class Named>
absl::Status UnknownName(const OpSchema& schema, absl::string_view kind, absl::string_view name,
                         const std::vector<Named>& known) {
  QUANTD_RETURN_IF_ERROR(CheckOffered(schema, name));
  if (FindByName(schema.inputs, name)) return Invalid("%s is an input; pass it as a tensor", name);
  if (FindByName(schema.attributes, name))
    return Invalid("%s is an attribute, not a tensor; pass it as one", name);
  std::vector<absl::string_view> names;
  names.reserve(known.size());
  for (const Named& one : known) names.push_back(one.name);
  const bool is_torch_npu_dtype = name == "dst_type" || name == "dst_dtype";
  return Invalid("there is no %s %s; %s", kind, Quote(name),
                 SuggestName(is_torch_npu_dtype ? "dtype" : name, names));
}

std::string Describe(const AttributeValue& given) {
  if (const auto* text = std::get_if<std::string>(&given)) return Quote(*text);
  if (const auto* flag = std::get_if<bool>(&given)) return *flag ? "true" : "false";
  if (const auto* whole = std::get_if<int64_t>(&given)) return absl::StrCat(*whole);
  return absl::StrCat(std::get<double>(given));
}

std::string JoinNames(absl::Span<const DType> dtypes) {
  return absl::StrJoin(dtypes, ", ",
                       [](std::string* out, DType dtype) { out->append(NameOf(dtype)); });
}

// What an attribute takes, to finish the sentence "give ...".
std::string Expected(const AttributeSchema& attribute) {
  switch (attribute.type) {
    case AttributeType::kBool:
      return "true or false";
    case AttributeType::kInt:
      return "an integer";
    case AttributeType::kFloat:
      return "a finite number in float32's range";
    case AttributeType::kChoice:
      return "one of " + absl::StrJoin(attribute.choices, ", ");
    case AttributeType::kDType:
      break;
  }
  return attribute.dtypes.empty() ? "the name of a dtype" : "one of " + JoinNames(attribute.dtypes);
}

std::optional<Value> AsBool(const AttributeValue& given) {
  if (const auto* flag = std::get_if<bool>(&given)) return *flag;
  const auto* text = std::get_if<std::string>(&given);
  if (text && absl::EqualsIgnoreCase(*text, "true")) return true;
  if (text && absl::EqualsIgnoreCase(*text, "false")) return false;
  return std::nullopt;
}

std::optional<Value> AsInt(const AttributeValue& given) {
  if (const auto* whole = std::get_if<int64_t>(&given)) return *whole;
  const auto* text = std::get_if<std::string>(&given);
  if (int64_t whole = 0; text && absl::SimpleAtoi(*text, &whole)) return whole;
  return std::nullopt;
}

std::optional<Value> AsFloat(const AttributeValue& given) {
  double number = NAN;
  if (const auto* real = std::get_if<double>(&given)) number = *real;
  if (const auto* whole = std::get_if<int64_t>(&given)) number = static_cast<double>(*whole);
  const auto* text = std::get_if<std::string>(&given);
  if (text && !absl::SimpleAtod(*text, &number)) return std::nullopt;
  // Zero has a meaning of its own, so a tiny number must not turn into it.
  const auto single = static_cast<float>(number);
  if (!std::isfinite(single) || (single == 0 && number != 0)) return std::nullopt;
  return single == 0 ? 0.0F : single;
}

absl::StatusOr<Value> ResolveValue(const OpSchema& schema, const AttributeSchema& attribute,
                                   const AttributeValue& given) {
  const auto* text = std::get_if<std::string>(&given);
  std::optional<Value> value;
  if (attribute.type == AttributeType::kBool) value = AsBool(given);
  if (attribute.type == AttributeType::kInt) value = AsInt(given);
  if (attribute.type == AttributeType::kFloat) value = AsFloat(given);
  if (attribute.type == AttributeType::kChoice && text) {
    for (const absl::string_view choice : attribute.choices) {
      if (absl::EqualsIgnoreCase(choice, *text)) return choice;
    }
    QUANTD_RETURN_IF_ERROR(WithContext(attribute.name, CheckOffered(schema, *text)));
  }
  if (attribute.type == AttributeType::kDType && text) {
    const absl::StatusOr<DType> dtype = ParseDType(*text);
    if (!dtype.ok()) return WithContext(attribute.name, dtype.status());
    QUANTD_RETURN_IF_ERROR(CheckDType(attribute.name, *dtype, attribute.dtypes));
    value = *dtype;
  }
  if (value) return *value;
  return Invalid("%s is %s; give %s", attribute.name, Describe(given), Expected(attribute));
}

absl::Status CheckInputs(const OpSchema& schema, const std::vector<NamedSpec>& inputs) {
  for (const NamedSpec& input : inputs) {
    const InputSchema* declared = FindByName(schema.inputs, input.name);
    if (declared == nullptr) return UnknownName(schema, "input", input.name, schema.inputs);
    if (FindByName(inputs, input.name) != &input) {
      return Invalid("the input %s is given twice; give it once", input.name);
    }
    QUANTD_RETURN_IF_ERROR(CheckDType(input.name + ".dtype", input.spec.dtype, declared->dtypes));
    QUANTD_RETURN_IF_ERROR(CheckSpec(input.name, input.spec));
  }
  for (const InputSchema& declared : schema.inputs) {
    if (!declared.optional && FindByName(inputs, declared.name) == nullptr) {
      return Invalid("the input %s is missing; add it (%s)", declared.name, declared.help);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckDType(absl::string_view what, DType dtype, absl::Span<const DType> allowed) {
  if (allowed.empty() || absl::c_linear_search(allowed, dtype)) return absl::OkStatus();
  return Invalid("%s is %s; use one of %s", what, NameOf(dtype), JoinNames(allowed));
}

absl::StatusOr<Arguments> Arguments::Resolve(const OpSchema& schema, const Request& request) {
  for (const auto& [name, value] : request.attributes) {
    if (FindByName(schema.attributes, name) == nullptr) {
      return UnknownName(schema, "attribute", name, schema.attributes);
    }
  }
  QUANTD_RETURN_IF_ERROR(CheckInputs(schema, request.inputs));

  Arguments arguments(request);
  for (const AttributeSchema& attribute : schema.attributes) {
    const auto given = request.attributes.find(attribute.name);
    const bool is_given = given != request.attributes.end();
    if (is_given || attribute.default_value) {
      QUANTD_ASSIGN_OR_RETURN(
          const Value value,
          ResolveValue(schema, attribute, is_given ? given->second : *attribute.default_value));
      arguments.attributes_.emplace_back(attribute.name, value);
    } else if (attribute.required) {
      return Invalid("the attribute %s is missing; give %s", attribute.name, Expected(attribute));
    }
  }
  return arguments;
}

const TensorSpec* Arguments::FindInput(absl::string_view name) const {
  const NamedSpec* input = FindByName(request_->inputs, name);
  return input ? &input->spec : nullptr;
}

}  // namespace quantd
