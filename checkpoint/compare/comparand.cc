#include "checkpoint/compare/comparand.h"

#include <filesystem>
#include <mutex>
#include <utility>

#include "absl/strings/match.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "checkpoint/experts.h"
#include "checkpoint/model.h"
#include "checkpoint/names.h"
#include "io/tensor_file.h"

namespace quantd {
namespace {

ByteSource OneReadAtATime(ByteSource read) {
  return [read = std::move(read), mutex = std::make_shared<std::mutex>()](int64_t offset,
                                                                          int64_t size) {
    const std::lock_guard lock(*mutex);
    return read(offset, size);
  };
}

absl::StatusOr<Side> OpenFile(const TensorPath& path) {
  QUANTD_ASSIGN_OR_RETURN(TensorFile file, TensorFile::Open(path.file));
  if (path.tensor) {
    QUANTD_ASSIGN_OR_RETURN(StoredTensor tensor, file.Find(path.tensor));
    file.tensors = {std::move(tensor)};
  }
  std::error_code ignored;
  const ReorderOptions reorder = {.scratch_directory =
                                      std::filesystem::temp_directory_path(ignored)};
  Side side;
  for (const StoredTensor& stored : file.tensors) {
    QUANTD_ASSIGN_OR_RETURN(TensorSource tensor, OpenTensor(file, stored, std::nullopt, reorder));
    QUANTD_RETURN_IF_ERROR(CheckSpec(Quote(stored.name), tensor.spec));
    if (stored.fortran_order) tensor.read = OneReadAtATime(std::move(tensor.read));
    side[stored.name] = {std::move(tensor)};
  }
  return side;
}

TensorSource SourceOf(const ModelTensor& tensor) {
  return {tensor.spec, FileBytes(tensor.file, tensor.offset)};
}

// Returns `module`'s weight, if its tensors are exactly those that `scheme` stores.
std::optional<Comparand> ReadAs(const Scheme& scheme, const ModelTensors& tensors,
                                const std::string& module) {
  const auto codes = tensors.find(absl::StrCat(module, ".", scheme.codes_name));
  const ModelTensor& scales = tensors.at(module + ".weight_scale");
  if (codes == tensors.end() || codes->second.spec.rank() != 2) return std::nullopt;
  Shape shape = codes->second.spec.shape;
  shape[1] *= BitsOf(scheme.carrier) / BitsOf(scheme.codes);
  const bool is_mx = scheme.scale == ScaleKind::kExponent;
  if (NumElements(shape) == 0 || (!is_mx && !IsFloatInput(scales.spec.dtype))) return std::nullopt;

  // The range of the names that start with MODULE.weight.
  ModelTensors own(tensors.lower_bound(module + ".weight"),
                   tensors.lower_bound(module + ".weight~"));
  for (const auto& [name, spec] : StoredTensors(scheme, module, {scales.spec.dtype, shape})) {
    const auto stored = own.extract(name);
    if (stored.empty() || stored.mapped().spec != spec) return std::nullopt;
  }
  if (!own.empty()) return std::nullopt;  // Such as zero points, which change what codes mean.

  Comparand weight = {SourceOf(codes->second), &scheme, SourceOf(scales)};
  weight.elements.spec = {scheme.codes, shape};
  if (is_mx) weight.scales.spec.dtype = DType::kFloat8E8M0;
  return weight;
}

absl::Status CheckNoOffsets(const ModelTensors& tensors, const std::string& module) {
  const auto offsets = tensors.find(module + ".weight_offset");
  if (offsets == tensors.end()) return absl::OkStatus();
  QUANTD_ASSIGN_OR_RETURN(const Tensor values,
                          offsets->second.ReadElements(0, offsets->second.spec.num_elements()));
  for (const float value : ToFloats(values)) {
    if (value == 0) continue;
    return Invalid("%s is not zero, and asymmetric layers cannot be decoded; compare single files",
                   Quote(offsets->first));
  }
  return absl::OkStatus();
}

absl::Status Undecodable(const Model& model, const std::string& module) {
  return Invalid(
      "%s in %s is stored in none of the schemes of `quantctl checkpoint`, so it cannot be "
      "decoded; compare single files instead",
      Quote(module), Quote(model.folder));
}

absl::StatusOr<Comparand> ReadQuantized(const Model& model, const std::string& module) {
  for (const Scheme& scheme : Schemes()) {
    if (scheme.layout != model.layout) continue;
    if (std::optional<Comparand> weight = ReadAs(scheme, model.tensors, module)) {
      QUANTD_RETURN_IF_ERROR(CheckNoOffsets(model.tensors, module));
      return *std::move(weight);
    }
  }
  return Undecodable(model, module);
}

absl::StatusOr<Side> OpenFolder(const std::string& folder) {
  QUANTD_ASSIGN_OR_RETURN(const Model model, Model::Open(folder));
  ModelTensors plain = model.tensors;
  Side side;
  for (const auto& [name, tensor] : model.tensors) {
    const std::string module(ParentOf(name));
    if (IsExpertStack(name, tensor.spec)) {
      absl::StatusOr<ModelTensors> split = SplitExperts(plain, module);
      if (split.ok()) ReplaceStacks(plain, module, *std::move(split));
    }
    if (LeafOf(name) == "weight_scale_inv" || LeafOf(name) == "qweight") {
      return Undecodable(model, module);
    }
    if (!absl::EndsWith(name, ".weight_scale")) continue;
    QUANTD_ASSIGN_OR_RETURN(Comparand weight, ReadQuantized(model, module));
    for (const NamedSpec& stored : StoredTensors(*weight.scheme, module, weight.elements.spec)) {
      plain.erase(stored.name);
    }
    side[module + ".weight"] = std::move(weight);
  }
  for (const auto& [name, tensor] : plain) side[name] = {SourceOf(tensor)};
  return side;
}

}  // namespace

absl::StatusOr<Side> OpenSide(const std::string& operand) {
  std::error_code ignored;
  if (std::filesystem::is_directory(operand, ignored)) return OpenFolder(operand);
  return OpenFile(SplitTensorPath(operand));
}

}  // namespace quantd
