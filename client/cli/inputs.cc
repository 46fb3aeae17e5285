#include "client/cli/inputs.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "client/cli/literal.h"
#include "client/cli/operands.h"
#include "io/convert.h"
#include "io/tensor_file.h"
#include "io/tensor_source.h"
#include "tensor/parse_dtype.h"

namespace quantd::cli {
namespace {

// All that the command line and the schema say about one input.
struct InputRequest {
  std::string name;
  std::string source;
  std::vector<DType> accepted;  // Empty if any dtype is.
  std::optional<DType> as;
  std::optional<Shape> shape;
};

absl::StatusOr<std::vector<DType>> AcceptedDTypes(const v1::OpSchema& op, const std::string& name) {
  std::vector<absl::string_view> names;
  for (const v1::InputSchema& input : op.inputs()) {
    names.emplace_back(input.name());
    if (input.name() != name) continue;
    std::vector<DType> dtypes;
    for (const std::string& spelling : input.dtypes()) {
      // A newer server may list dtypes that this client has never heard of.
      if (const auto dtype = ParseDType(spelling); dtype.ok()) dtypes.push_back(*dtype);
    }
    return dtypes;
  }
  return Invalid("%s has no input %s; %s", op.name(), Quote(name), SuggestName(name, names));
}

// Stores each NAME=VALUE of a flag in `field` of the request with that name.
template <class Value>
absl::Status ApplyFlag(absl::Span<const std::string> words, absl::string_view flag,
                       absl::string_view example, absl::StatusOr<Value> (*parse)(absl::string_view),
                       std::optional<Value> InputRequest::* field,
                       std::vector<InputRequest>& requests) {
  const auto assignments = ParseAssignments(words, absl::StrCat(flag, " ", example));
  if (!assignments.ok()) return WithContext(flag, assignments.status());
  for (const auto& [name, text] : *assignments) {
    const auto request = std::ranges::find(requests, name, &InputRequest::name);
    if (request == requests.end()) {
      std::vector<absl::string_view> names;
      names.reserve(requests.size());
      for (const InputRequest& other : requests) names.emplace_back(other.name);
      return Invalid("%s names %s, which is not among the inputs given; %s", flag, Quote(name),
                     SuggestName(name, names));
    }
    absl::StatusOr<Value> value = parse(text);
    if (!value.ok()) return WithContext(absl::StrCat(flag, " ", name), value.status());
    (*request).*field = *std::move(value);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<InputRequest>> ParseRequests(const v1::OpSchema& op,
                                                        const InputWords& words) {
  QUANTD_ASSIGN_OR_RETURN(const std::vector<Assignment> inputs,
                          ParseAssignments(words.inputs, "x=weights.npy"));
  std::vector<InputRequest> requests;
  for (const auto& [name, source] : inputs) {
    QUANTD_ASSIGN_OR_RETURN(std::vector<DType> accepted, AcceptedDTypes(op, name));
    requests.push_back({name, source, std::move(accepted)});
  }
  QUANTD_RETURN_IF_ERROR(
      ApplyFlag(words.dtypes, "--as", "x=bfloat16", ParseDType, &InputRequest::as, requests));
  QUANTD_RETURN_IF_ERROR(ApplyFlag(words.shapes, "--shape", "x=768x48x64", ParseShape,
                                   &InputRequest::shape, requests));
  return requests;
}

absl::StatusOr<TensorSource> OpenSource(const InputRequest& request, const ReorderOptions& reorder,
                                        std::vector<std::shared_ptr<const File>>& files) {
  if (IsLiteral(request.source)) {
    const DType usual = request.accepted.empty() ? DType::kFloat32 : request.accepted.front();
    return ParseLiteral(request.source, request.as.value_or(usual));
  }
  const TensorPath path = SplitTensorPath(request.source);
  QUANTD_ASSIGN_OR_RETURN(const TensorFile file, TensorFile::Open(path.file));
  QUANTD_ASSIGN_OR_RETURN(const StoredTensor tensor, file.Find(path.tensor));
  if (tensor.untyped && !request.as) {
    return Invalid(
        "%s does not say what its %d-bit elements are (NumPy saves ml_dtypes arrays as %s); name "
        "their type, as in --as %s=%s",
        Quote(path.file), tensor.bits, Quote(tensor.stored_dtype), request.name,
        tensor.bits == 8 ? "float8_e4m3fn" : "bfloat16");
  }
  files.push_back(file.file);
  return OpenTensor(file, tensor, request.as, reorder);
}

absl::Status Reshape(const InputRequest& request, TensorSpec& spec) {
  const TensorSpec stored = spec;
  spec.shape = request.shape.value_or(stored.shape);
  QUANTD_RETURN_IF_ERROR(CheckSpec(request.name, spec));
  if (spec.num_elements() == stored.num_elements()) return absl::OkStatus();
  return Invalid(
      "--shape gives %s the shape %s, of %d elements, but it is %s; keep its %d elements",
      request.name, ToString(spec.shape), spec.num_elements(), ToString(stored),
      stored.num_elements());
}

bool IsPlainInteger(DType dtype) { return IsInteger(dtype) && BitsOf(dtype) >= 8; }

// Any other mismatch is left for the server to refuse: integers where floats belong are more likely
// the wrong tensor than the wrong type.
void ConvertToAccepted(const InputRequest& request, TensorSource& tensor, const Console& console) {
  const auto accepts = [&](DType dtype) { return std::ranges::count(request.accepted, dtype) > 0; };
  DType& dtype = tensor.spec.dtype;
  if (accepts(dtype)) return;
  if (dtype == DType::kFloat64 && accepts(DType::kFloat32)) {
    console.Say(absl::StrCat(request.name, " is float64; converting it to float32"));
    tensor.read = NarrowFloats(std::move(tensor.read));
    dtype = DType::kFloat32;
  }
  for (const DType wide : {DType::kInt64, DType::kInt32}) {
    if (!IsPlainInteger(dtype) || !accepts(wide)) continue;
    tensor.read = ConvertIntegers(std::move(tensor.read), dtype, wide);
    dtype = wide;
    return;
  }
}

Input ToInput(const std::string& name, TensorSource tensor) {
  return {name, std::move(tensor.spec),
          [name, read = std::move(tensor.read)](int64_t offset,
                                                int64_t size) -> absl::StatusOr<absl::Cord> {
            const absl::StatusOr<Buffer> bytes = read(offset, size);
            if (!bytes.ok()) return WithContext(name, bytes.status());
            return bytes->Share();
          }};
}

}  // namespace

absl::StatusOr<OpenInputs> OpenAllInputs(const v1::OpSchema& op, const InputWords& words,
                                         const ReorderOptions& reorder, const Console& console) {
  QUANTD_ASSIGN_OR_RETURN(const std::vector<InputRequest> requests, ParseRequests(op, words));
  OpenInputs result;
  for (const InputRequest& request : requests) {
    absl::StatusOr<TensorSource> tensor = OpenSource(request, reorder, result.files);
    if (!tensor.ok()) return WithContext(request.name, tensor.status());
    QUANTD_RETURN_IF_ERROR(Reshape(request, tensor->spec));
    ConvertToAccepted(request, *tensor, console);
    result.inputs.push_back(ToInput(request.name, *std::move(tensor)));
  }
  return result;
}

}  // namespace quantd::cli
