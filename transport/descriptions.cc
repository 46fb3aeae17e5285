#include "transport/descriptions.h"

#include <string>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "transport/convert.h"

namespace quantd {
namespace {

v1::AttributeSchema::Type TypeOf(AttributeType type) {
  switch (type) {
    case AttributeType::kBool:
      return v1::AttributeSchema::TYPE_BOOL;
    case AttributeType::kInt:
      return v1::AttributeSchema::TYPE_INT;
    case AttributeType::kFloat:
      return v1::AttributeSchema::TYPE_FLOAT;
    case AttributeType::kChoice:
      return v1::AttributeSchema::TYPE_CHOICE;
    case AttributeType::kDType:
      return v1::AttributeSchema::TYPE_DTYPE;
  }
  return v1::AttributeSchema::TYPE_UNSPECIFIED;
}

template <class Entry, class Message>
Message& Describe(const Entry& entry, Message* message) {
  message->set_name(std::string(entry.name));
  message->set_help(std::string(entry.help));
  return *message;
}

}  // namespace

absl::StatusOr<Request> FromProto(const v1::Call& call) {
  Request request = {.op = call.op()};
  QUANTD_ASSIGN_OR_RETURN(request.inputs, FromProto(call.inputs()));
  for (const auto& [name, message] : call.attributes()) {
    absl::StatusOr<AttributeValue> value = FromProto(message);
    if (!value.ok()) return WithContext("the attribute " + Quote(name), value.status());
    request.attributes[name] = *std::move(value);
  }
  return request;
}

v1::Plan ToProto(const PlannedRequest& planned) {
  v1::Plan message;
  for (const NamedSpec& output : planned.NamedOutputs()) *message.add_outputs() = ToProto(output);
  for (const std::string& name : planned.plan.sliced_inputs) message.add_sliced_inputs(name);
  const Partition& partition = planned.plan.launch.partition;
  if (partition.inputs.empty()) return message;
  // A reduced output shows nothing until all the input has come, so to a client that is one unit.
  const Slicing& first = partition.inputs[0];
  message.set_unit_bytes(planned.plan.IsReduced(0) ? first.OffsetOf(partition.units)
                                                   : first.unit_bytes);
  return message;
}

v1::OpSchema ToProto(const Op& op) {
  const OpSchema& schema = op.schema;
  v1::OpSchema message;
  message.set_name(std::string(schema.name));
  message.set_summary(std::string(schema.summary));
  for (const InputSchema& input : schema.inputs) {
    v1::InputSchema& entry = Describe(input, message.add_inputs());
    for (const DType dtype : input.dtypes) entry.add_dtypes(NameOf(dtype));
    entry.set_optional(input.optional);
  }
  for (const AttributeSchema& attribute : schema.attributes) {
    v1::AttributeSchema& entry = Describe(attribute, message.add_attributes());
    entry.set_type(TypeOf(attribute.type));
    for (const absl::string_view choice : attribute.choices) entry.add_choices(std::string(choice));
    for (const DType dtype : attribute.dtypes) entry.add_choices(NameOf(dtype));
    if (attribute.default_value) *entry.mutable_default_value() = ToProto(*attribute.default_value);
    entry.set_required(attribute.required);
  }
  for (const OutputSchema& output : schema.outputs) Describe(output, message.add_outputs());
  return message;
}

v1::DeviceStatus ToProto(const DeviceReport& report) {
  v1::DeviceStatus message;
  message.set_name(report.info.name);
  message.set_kind(report.info.kind);
  message.set_description(Printable(report.info.description));
  message.set_state(report.quarantined ? v1::DeviceStatus::STATE_QUARANTINED
                                       : v1::DeviceStatus::STATE_READY);
  message.set_slabs_in_flight(report.slabs_in_flight);
  message.set_slabs_done(report.slabs_done);
  message.set_memory_used_bytes(report.memory.used_bytes);
  message.set_memory_total_bytes(report.memory.total_bytes);
  for (const std::string& problem : report.problems) message.add_problems(Printable(problem));
  return message;
}

v1::DeviceSelfTest ToProto(const Examination& examination) {
  v1::DeviceSelfTest message;
  message.set_name(examination.device.name);
  message.set_description(Printable(examination.device.description));
  message.set_error(Printable(examination.findings.status().message()));
  for (const auto& [kind, finding] : examination.findings.value_or(Findings())) {
    v1::DeviceSelfTest::Finding& entry = *message.add_findings();
    entry.set_kind(kind);
    entry.set_elements(finding.elements);
    entry.set_near_ties(finding.near_ties);
    entry.set_failure(Printable(finding.verdict.message()));
  }
  return message;
}

}  // namespace quantd
