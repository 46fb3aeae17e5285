#include "server/oip/models.h"

#include <string>
#include <vector>

#include "base/errors.h"
#include "base/text.h"
#include "server/oip/datatypes.h"

namespace quantd::oip {
namespace {

constexpr const char* kPlatform = "quantd";
constexpr int64_t kAnySize = -1;

// A model has one dtype and rank for each tensor, where an operator has many.
struct Signature {
  std::vector<NamedSpec> inputs;
  std::vector<NamedSpec> outputs;
};

DType UsualOf(const std::vector<DType>& dtypes) {
  return dtypes.empty() ? DType::kFloat32 : dtypes.front();
}

// The required arguments, with the usual dtypes. Each digit of `variant`, in base 3, picks a rank:
// 0 makes the first input a matrix and the others vectors.
Request SimpleCall(const OpSchema& schema, int64_t extent, int variant) {
  Request call = {.op = std::string(schema.name)};
  for (const InputSchema& input : schema.inputs) {
    if (input.optional) continue;
    const int rank = 1 + (variant + (call.inputs.empty() ? 1 : 0)) % 3;
    call.inputs.push_back({std::string(input.name), {UsualOf(input.dtypes), Shape(rank, extent)}});
    variant /= 3;
  }
  for (const AttributeSchema& attribute : schema.attributes) {
    if (attribute.required && attribute.type == AttributeType::kDType)
      call.attributes[std::string(attribute.name)] = NameOf(UsualOf(attribute.dtypes));
  }
  return call;
}

// Only planning tells which ranks an operator takes, and what it then returns.
Signature SimplestAccepted(const Registry& registry, const OpSchema& schema) {
  constexpr int kVariants = 3 * 3 * 3;
  for (const int64_t extent : {1, 2}) {
    for (int variant = 0; variant < kVariants; ++variant) {
      const Request call = SimpleCall(schema, extent, variant);
      const absl::StatusOr<PlannedRequest> planned = registry.PlanRequest(call);
      if (planned.ok()) return {call.inputs, planned->NamedOutputs()};
    }
  }
  return {SimpleCall(schema, 1, 0).inputs};
}

Signature SignatureOf(const Registry& registry, const OpSchema& schema) {
  Signature signature = SimplestAccepted(registry, schema);
  for (size_t i = 0; i < schema.inputs.size(); ++i) {
    const InputSchema& input = schema.inputs[i];
    if (!input.optional) continue;
    signature.inputs.insert(signature.inputs.begin() + static_cast<ptrdiff_t>(i),
                            {std::string(input.name), {UsualOf(input.dtypes), {1}}});
  }
  return signature;
}

void Describe(const NamedSpec& tensor, inference::ModelMetadataResponse::Tensor& entry) {
  entry.set_name(tensor.name);
  entry.set_datatype(CarrierOf(tensor.spec.dtype).name);
  for (int i = 0; i < tensor.spec.rank(); ++i) entry.add_shape(kAnySize);
}

template <class Entry>
Entry& Configure(const NamedSpec& tensor, Entry& entry) {
  entry.set_name(tensor.name);
  entry.set_data_type(CarrierOf(tensor.spec.dtype).in_config);
  for (int i = 0; i < tensor.spec.rank(); ++i) entry.add_dims(kAnySize);
  return entry;
}

}  // namespace

absl::StatusOr<const OpSchema*> FindModel(const Registry& registry, absl::string_view name,
                                          absl::string_view version) {
  std::vector<absl::string_view> names;
  for (const Op& op : registry.ops()) {
    names.push_back(op.schema.name);
    if (op.schema.name != name) continue;
    if (version.empty() || version == kModelVersion) return &op.schema;
    return absl::NotFoundError(absl::StrFormat("%s has no version %s; give %s, or none", name,
                                               Quote(version), kModelVersion));
  }
  return absl::NotFoundError(
      absl::StrFormat("there is no model %s; %s", Quote(name), SuggestName(name, names)));
}

inference::ModelMetadataResponse MetadataOf(const Registry& registry, const OpSchema& schema) {
  inference::ModelMetadataResponse metadata;
  metadata.set_name(std::string(schema.name));
  metadata.add_versions(kModelVersion);
  metadata.set_platform(kPlatform);
  const Signature signature = SignatureOf(registry, schema);
  for (const NamedSpec& input : signature.inputs) Describe(input, *metadata.add_inputs());
  for (const NamedSpec& output : signature.outputs) Describe(output, *metadata.add_outputs());
  auto& properties = *metadata.mutable_properties();
  properties["summary"] = std::string(schema.summary);
  for (const AttributeSchema& attribute : schema.attributes)
    properties[absl::StrCat("parameter.", attribute.name)] = std::string(attribute.help);
  return metadata;
}

inference::ModelConfigResponse ConfigOf(const Registry& registry, const OpSchema& schema) {
  inference::ModelConfigResponse response;
  auto& config = *response.mutable_config();
  config.set_name(std::string(schema.name));
  config.set_platform(kPlatform);
  const Signature signature = SignatureOf(registry, schema);
  for (size_t i = 0; i < schema.inputs.size(); ++i)
    Configure(signature.inputs[i], *config.add_input()).set_optional(schema.inputs[i].optional);
  for (const NamedSpec& output : signature.outputs) Configure(output, *config.add_output());
  return response;
}

}  // namespace quantd::oip
