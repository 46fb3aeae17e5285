#include "transport/convert.h"

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "tensor/parse_dtype.h"

namespace quantd {
namespace {

// A status travels in a trailer, with three bytes for each that is not ASCII, and a client drops
// trailers of over 8 KiB.
constexpr size_t kLongestMessage = 2000;

}  // namespace

v1::TensorSpec ToProto(const NamedSpec& tensor) {
  v1::TensorSpec message;
  message.set_name(Printable(tensor.name));  // Protobuf's strings must be UTF-8.
  message.set_dtype(NameOf(tensor.spec.dtype));
  message.mutable_shape()->Add(tensor.spec.shape.begin(), tensor.spec.shape.end());
  return message;
}

absl::StatusOr<std::vector<NamedSpec>> FromProto(
    const google::protobuf::RepeatedPtrField<v1::TensorSpec>& tensors) {
  std::vector<NamedSpec> specs;
  specs.reserve(tensors.size());
  for (const v1::TensorSpec& tensor : tensors) {
    QUANTD_ASSIGN_OR_RETURN(specs.emplace_back(),
                            ParseSpec(tensor.name(), tensor.dtype(), tensor.shape()));
  }
  return specs;
}

v1::AttributeValue ToProto(const AttributeValue& value) {
  v1::AttributeValue message;
  if (const auto* flag = std::get_if<bool>(&value)) message.set_bool_value(*flag);
  if (const auto* whole = std::get_if<int64_t>(&value)) message.set_int_value(*whole);
  if (const auto* real = std::get_if<double>(&value)) message.set_float_value(*real);
  if (const auto* text = std::get_if<std::string>(&value))
    message.set_string_value(Printable(*text));
  return message;
}

absl::StatusOr<AttributeValue> FromProto(const v1::AttributeValue& value) {
  if (value.has_bool_value()) return AttributeValue(value.bool_value());
  if (value.has_int_value()) return AttributeValue(value.int_value());
  if (value.has_float_value()) return AttributeValue(value.float_value());
  if (value.has_string_value()) return AttributeValue(value.string_value());
  return Invalid("it has no value; set one, or leave it out");
}

v1::SharedRange ToProto(const SharedRange& range) {
  v1::SharedRange message;
  message.set_region(range.region);
  message.set_offset(range.offset);
  message.set_size(range.size);
  return message;
}

SharedRange FromProto(const v1::SharedRange& range) {
  return {range.region(), range.offset(), range.size()};
}

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          Printable(status.message().substr(0, kLongestMessage))};
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), Printable(status.error_message())};
}

}  // namespace quantd
