#include "server/oip/infer_messages.h"

#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/oip/datatypes.h"
#include "server/oip/models.h"
#include "tensor/parse_dtype.h"
#include "transport/wire.h"

namespace quantd::oip {
namespace {

using inference::InferParameter;
using inference::InferTensor;
using inference::ModelInferRequest;
using inference::ModelInferResponse;
using Parameters = google::protobuf::Map<std::string, InferParameter>;

constexpr size_t kMostInputs = 64;
// Each element of typed contents that are not packed is a field.
constexpr int kMostFields = 65536;

// Clients add these for schedulers and encodings that Quantd does not have. None changes a result.
constexpr absl::string_view kIgnoredParameters[] = {
    "binary_data",      "binary_data_output",
    "binary_data_size", "content_type",
    "priority",         "sequence_end",
    "sequence_id",      "sequence_start",
    "timeout",          "triton_enable_empty_final_response",
};

// Takes one request apart, within limits on all that is not tensor bytes.
class Splitter {
 public:
  // Removes the fields that have `tag` from `message`, and returns their contents.
  absl::StatusOr<std::vector<absl::Cord>> Extract(absl::Cord& message, uint64_t tag) {
    std::vector<absl::Cord> extracted;
    absl::Cord rest;
    for (FieldReader reader(message); !reader.done();) {
      QUANTD_ASSIGN_OR_RETURN(const FieldReader::Field field, Next(reader));
      if (field.tag == tag) {
        extracted.push_back(reader.ContentsOf(field));
      } else {
        rest.Append(message.Subcord(field.begin, field.end - field.begin));
      }
    }
    message = std::move(rest);
    return extracted;
  }

  absl::Status Parse(const absl::Cord& bytes, google::protobuf::MessageLite& message) {
    parsed_bytes_ += bytes.size();
    if (parsed_bytes_ > kLargestHead) {
      return Invalid("the request has more than %s beside its tensors; shorten its parameters",
                     FormatBytes(kLargestHead));
    }
    return message.ParseFromString(std::string(bytes)) ? absl::OkStatus() : Malformed();
  }

  // Returns the elements in an input's `contents` end to end, as a packed field has them.
  absl::StatusOr<absl::Cord> Elements(const std::vector<absl::Cord>& contents,
                                      const Datatype& datatype, WireType type) {
    absl::Cord elements;
    for (const absl::Cord& part : contents) {
      for (FieldReader reader(part); !reader.done();) {
        QUANTD_ASSIGN_OR_RETURN(const FieldReader::Field field, Next(reader));
        if (datatype.contents_field == 0 || (field.tag != DelimitedTag(datatype.contents_field) &&
                                             field.tag != TagOf(datatype.contents_field, type))) {
          return WrongField(datatype);
        }
        elements.Append(reader.ContentsOf(field));
      }
    }
    return elements;
  }

 private:
  absl::StatusOr<FieldReader::Field> Next(FieldReader& reader) {
    if (++fields_ <= kMostFields) return reader.Next();
    return Invalid("the request has more than %d fields; send its tensors in raw_input_contents",
                   kMostFields);
  }

  static absl::Status WrongField(const Datatype& datatype) {
    const google::protobuf::FieldDescriptor* field =
        inference::InferTensorContents::descriptor()->FindFieldByNumber(datatype.contents_field);
    return Invalid("its contents have a field that is not for %s; send it in %s", datatype.name,
                   field ? std::string(field->name()) : "raw_input_contents");
  }

  int fields_ = 0;
  size_t parsed_bytes_ = 0;
};

absl::StatusOr<AttributeValue> ValueOf(const std::string& name, const InferParameter& parameter) {
  switch (parameter.parameter_choice_case()) {
    case InferParameter::kBoolParam:
      return AttributeValue(parameter.bool_param());
    case InferParameter::kInt64Param:
      return AttributeValue(parameter.int64_param());
    case InferParameter::kDoubleParam:
      return AttributeValue(parameter.double_param());
    case InferParameter::kStringParam:
      return AttributeValue(parameter.string_param());
    case InferParameter::kUint64Param:  // Text is parsed to the attribute's type, if it fits.
      return AttributeValue(absl::StrCat(parameter.uint64_param()));
    case InferParameter::PARAMETER_CHOICE_NOT_SET:
      break;
  }
  return Invalid("the parameter %s has no value; set one, or leave it out", Quote(name));
}

absl::StatusOr<Attributes> ValuesOf(const Parameters& parameters) {
  Attributes values;
  for (const auto& [name, parameter] : parameters) {
    if (absl::c_linear_search(kIgnoredParameters, name)) continue;
    QUANTD_ASSIGN_OR_RETURN(values[name], ValueOf(name, parameter));
  }
  return values;
}

// Removes a parameter that is not an attribute. If there is none, it returns `otherwise`.
absl::StatusOr<std::string> TakeText(Attributes& parameters, const std::string& name,
                                     const std::string& otherwise = "") {
  auto entry = parameters.extract(name);
  if (entry.empty()) return otherwise;
  if (auto* text = std::get_if<std::string>(&entry.mapped())) return std::move(*text);
  return Invalid("the parameter %s is not a string; give it as one", Quote(name));
}

absl::Status CheckNoneLeft(const std::string& tensor, const Attributes& parameters) {
  if (parameters.empty()) return absl::OkStatus();
  return Invalid("%s has the parameter %s, which Quantd does not offer; leave it out",
                 Quote(tensor), Quote(parameters.begin()->first));
}

// Some clients can set parameters only on the request, so there "x.dtype" stands for x's own.
absl::StatusOr<DType> LogicalDType(const InferTensor& tensor, DType carrier,
                                   Attributes& request_parameters) {
  QUANTD_ASSIGN_OR_RETURN(Attributes parameters, ValuesOf(tensor.parameters()));
  QUANTD_ASSIGN_OR_RETURN(std::string name,
                          TakeText(request_parameters, tensor.name() + "." + kDTypeParameter));
  QUANTD_ASSIGN_OR_RETURN(name, TakeText(parameters, kDTypeParameter, name));
  QUANTD_RETURN_IF_ERROR(CheckNoneLeft(tensor.name(), parameters));
  return name.empty() ? carrier : ParseDType(name);
}

WireType ElementWireType(DType dtype) {
  if (InfoOf(dtype).kind != NumberKind::kFloat) return kVarint;
  return BitsOf(dtype) == 64 ? kFixed64 : kFixed32;
}

// `raw` is the input's entry in raw_input_contents, or null.
absl::Status AddInput(absl::Cord message, const absl::Cord* raw, Splitter& splitter,
                      InferRequest& request) {
  QUANTD_ASSIGN_OR_RETURN(
      const std::vector<absl::Cord> contents,
      splitter.Extract(message, DelimitedTag(InferTensor::kContentsFieldNumber)));
  InferTensor tensor;
  QUANTD_RETURN_IF_ERROR(splitter.Parse(message, tensor));
  const std::string name = Quote(tensor.name());
  const absl::StatusOr<Datatype> datatype = ParseDatatype(tensor.datatype());
  QUANTD_RETURN_IF_ERROR(WithContext(name, datatype.status()));
  const TensorSpec carrier = {datatype->dtype, Shape(tensor.shape().begin(), tensor.shape().end())};
  QUANTD_ASSIGN_OR_RETURN(const DType dtype,
                          LogicalDType(tensor, carrier.dtype, request.call.attributes));
  QUANTD_ASSIGN_OR_RETURN(TensorSpec spec, FromCarrier(name, carrier, dtype));

  const WireType type = ElementWireType(carrier.dtype);
  const absl::StatusOr<absl::Cord> typed = splitter.Elements(contents, *datatype, type);
  QUANTD_RETURN_IF_ERROR(WithContext(name, typed.status()));
  if (raw && !typed->empty())
    return Invalid("%s has both contents and raw_input_contents; send one or the other", name);
  // Packed floats are their raw bytes.
  using enum InputSource::Encoding;
  QUANTD_ASSIGN_OR_RETURN(
      InputSource source,
      InputSource::Create({name, carrier}, raw || type != kVarint ? kRaw : kVarints,
                          raw ? *raw : *typed));
  request.call.inputs.push_back({tensor.name(), std::move(spec)});
  request.sources.push_back(std::move(source));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<InferRequest> DecodeInferRequest(const grpc::ByteBuffer& message) {
  absl::Cord bytes = ToCord(message);
  Splitter splitter;
  QUANTD_ASSIGN_OR_RETURN(
      const std::vector<absl::Cord> raw,
      splitter.Extract(bytes, DelimitedTag(ModelInferRequest::kRawInputContentsFieldNumber)));
  QUANTD_ASSIGN_OR_RETURN(
      const std::vector<absl::Cord> inputs,
      splitter.Extract(bytes, DelimitedTag(ModelInferRequest::kInputsFieldNumber)));
  ModelInferRequest head;
  QUANTD_RETURN_IF_ERROR(splitter.Parse(bytes, head));
  if (inputs.size() > kMostInputs)
    return Invalid("the request has %d inputs; send only the model's own", inputs.size());
  if (!raw.empty() && raw.size() != inputs.size()) {
    return Invalid("the request has %d inputs, but %d raw_input_contents; send one for each",
                   inputs.size(), raw.size());
  }

  InferRequest request = {
      .call = {.op = head.model_name()}, .version = head.model_version(), .id = head.id()};
  QUANTD_ASSIGN_OR_RETURN(request.call.attributes, ValuesOf(head.parameters()));
  QUANTD_ASSIGN_OR_RETURN(request.device, TakeText(request.call.attributes, "device"));
  for (size_t i = 0; i < inputs.size(); ++i)
    QUANTD_RETURN_IF_ERROR(AddInput(inputs[i], raw.empty() ? nullptr : &raw[i], splitter, request));
  for (const ModelInferRequest::RequestedOutput& output : head.outputs()) {
    QUANTD_ASSIGN_OR_RETURN(const Attributes parameters, ValuesOf(output.parameters()));
    QUANTD_RETURN_IF_ERROR(CheckNoneLeft(output.name(), parameters));
    request.outputs.push_back(output.name());
  }
  return request;
}

grpc::ByteBuffer EncodeInferResponse(const InferRequest& request, const CallRecord& record,
                                     const std::vector<InferOutput>& outputs) {
  ModelInferResponse head;
  head.set_model_name(request.call.op);
  head.set_model_version(kModelVersion);
  head.set_id(request.id);
  (*head.mutable_parameters())["devices"].set_string_param(absl::StrJoin(record.devices, ","));
  (*head.mutable_parameters())["request_id"].set_string_param(record.id);
  for (const InferOutput& output : outputs) {
    const auto& [name, spec] = output.declared;
    const Shape shape = ToCarrier(spec).shape;
    InferTensor& tensor = *head.add_outputs();
    tensor.set_name(name);
    tensor.set_datatype(CarrierOf(spec.dtype).name);
    tensor.mutable_shape()->Add(shape.begin(), shape.end());
    (*tensor.mutable_parameters())[kDTypeParameter].set_string_param(NameOf(spec.dtype));
  }
  MessageBuilder message;
  message.Copy(head.SerializeAsString());
  for (const InferOutput& output : outputs) {
    message.Copy(
        FieldPrefix(ModelInferResponse::kRawOutputContentsFieldNumber, output.bytes.size()));
    message.Share(output.bytes);
  }
  return std::move(message).Build();
}

}  // namespace quantd::oip
