#include "client/cli/op_schema.h"

#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/table.h"
#include "base/text.h"

namespace quantd::cli {
namespace {

// Such as "BOOL".
std::string TypeName(const v1::AttributeSchema& attribute) {
  return std::string(absl::StripPrefix(v1::AttributeSchema::Type_Name(attribute.type()), "TYPE_"));
}

std::string ValueText(const v1::AttributeValue& value) {
  if (value.has_bool_value()) return value.bool_value() ? "true" : "false";
  if (value.has_int_value()) return absl::StrCat(value.int_value());
  if (value.has_float_value()) return absl::StrCat(value.float_value());
  return value.string_value();
}

Json ValueJson(const v1::AttributeValue& value) {
  if (value.has_bool_value()) return value.bool_value();
  if (value.has_int_value()) return value.int_value();
  if (value.has_float_value()) return value.float_value();
  return value.has_string_value() ? value.string_value() : Json();
}

// Returns `help` followed by "[a, b, c; remark]", with whichever of those there are.
std::string Annotate(const std::string& help,
                     const google::protobuf::RepeatedPtrField<std::string>& choices,
                     const std::string& remark) {
  if (choices.empty() && remark.empty()) return help;
  return absl::StrCat(help, " [", absl::StrJoin(choices, ", "),
                      choices.empty() || remark.empty() ? "" : "; ", remark, "]");
}

void AddAttribute(const v1::AttributeSchema& attribute, Table& table) {
  const bool is_bool = attribute.type() == v1::AttributeSchema::TYPE_BOOL;
  std::string remark = attribute.required() ? "required" : "";
  if (attribute.has_default_value()) remark = "default " + ValueText(attribute.default_value());
  table.Add({absl::StrCat("--", absl::StrReplaceAll(attribute.name(), {{"_", "-"}}), " ",
                          is_bool ? "true|false" : TypeName(attribute)),
             Annotate(attribute.help(), attribute.choices(), remark)});
}

Json InputJson(const v1::InputSchema& input) {
  return Json::Object({{"name", input.name()},
                       {"help", input.help()},
                       {"dtypes", Json::ArrayOf(input.dtypes())},
                       {"optional", input.optional()}});
}

Json AttributeJson(const v1::AttributeSchema& attribute) {
  return Json::Object({{"name", attribute.name()},
                       {"help", attribute.help()},
                       {"type", absl::AsciiStrToLower(TypeName(attribute))},
                       {"choices", Json::ArrayOf(attribute.choices())},
                       {"default", ValueJson(attribute.default_value())},
                       {"required", attribute.required()}});
}

Json OutputJson(const v1::OutputSchema& output) {
  return Json::Object({{"name", output.name()}, {"help", output.help()}});
}

}  // namespace

absl::StatusOr<v1::OpSchema> FetchOp(Connection& connection, absl::string_view name) {
  QUANTD_ASSIGN_OR_RETURN(std::vector<v1::OpSchema> ops, connection.ListOps());
  std::vector<absl::string_view> names;
  for (v1::OpSchema& op : ops) {
    if (op.name() == name) return std::move(op);
    names.emplace_back(op.name());
  }
  return Invalid("%s is not an operator; %s", Quote(name), SuggestName(name, names));
}

std::string DescribeOp(const v1::OpSchema& op) {
  Table inputs;
  for (const v1::InputSchema& input : op.inputs()) {
    inputs.Add(
        {input.name(), Annotate(input.help(), input.dtypes(), input.optional() ? "optional" : "")});
  }
  Table attributes;
  for (const v1::AttributeSchema& attribute : op.attributes()) AddAttribute(attribute, attributes);
  Table outputs;
  for (const v1::OutputSchema& output : op.outputs()) outputs.Add({output.name(), output.help()});
  return absl::StrCat(Printable(op.name()), ": ", Printable(op.summary()), "\n\nInputs:\n",
                      inputs.ToHelp(), op.attributes().empty() ? "" : "\nAttributes:\n",
                      attributes.ToHelp(), "\nOutputs:\n", outputs.ToHelp());
}

Json OpJson(const v1::OpSchema& op) {
  return Json::Object({{"name", op.name()},
                       {"summary", op.summary()},
                       {"inputs", Json::ArrayOf(op.inputs(), InputJson)},
                       {"attributes", Json::ArrayOf(op.attributes(), AttributeJson)},
                       {"outputs", Json::ArrayOf(op.outputs(), OutputJson)}});
}

}  // namespace quantd::cli
