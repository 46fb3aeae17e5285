#include "checkpoint/calibration_results.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "checkpoint/band_codec.h"
#include "checkpoint/layer_rules.h"
#include "checkpoint/names.h"
#include "io/tensor_file.h"

namespace quantd {
namespace {

std::string NameOf(const Step& step, absl::string_view part) {
  return absl::StrCat(step.name, ":", part);
}

// What the same projection of all the experts of a layer have in common. Gate and up count as one,
// since they must have the same scale. Empty for other layers.
std::string ProjectionOf(const Step& step) {
  const absl::string_view module = ParentOf(step.name);
  if (!IsExpert(module)) return "";
  return absl::StrCat(ParentOf(ParentOf(module)), IsDownProjection(module) ? ".down" : ".up");
}

absl::Status Unfit(absl::string_view name, absl::string_view fault) {
  return Invalid("%s among the results of calibration %s; remove them, and calibrate again",
                 Quote(name), fault);
}

absl::StatusOr<ModelTensors> ListTensors(absl::Span<const std::string> files) {
  ModelTensors tensors;
  for (const std::string& path : files) {
    QUANTD_ASSIGN_OR_RETURN(const TensorFile opened, TensorFile::Open(path));
    const std::shared_ptr<const File> file = opened.file->Closed();
    for (const StoredTensor& stored : opened.tensors) {
      if (!stored.dtype) return Unfit(stored.name, "is " + Quote(stored.stored_dtype));
      const auto [other, is_new] = tensors.emplace(
          stored.name, ModelTensor{{*stored.dtype, stored.shape}, file, stored.offset});
      if (is_new) continue;
      return Unfit(stored.name, absl::StrCat("is in both ", Quote(other->second.file->path()),
                                             " and ", Quote(path)));
    }
  }
  return tensors;
}

absl::StatusOr<ModelTensor> Take(const std::string& name, const TensorSpec& spec,
                                 ModelTensors& tensors) {
  auto entry = tensors.extract(name);
  if (entry.empty()) return Unfit(name, "is missing");
  if (entry.mapped().spec == spec) return std::move(entry.mapped());
  return Unfit(name, absl::StrCat("is ", ToString(entry.mapped().spec), ", not ", ToString(spec)));
}

absl::StatusOr<float> TakeNumber(const std::string& name, ModelTensors& tensors) {
  QUANTD_ASSIGN_OR_RETURN(const ModelTensor tensor, Take(name, {DType::kFloat32, {1}}, tensors));
  QUANTD_ASSIGN_OR_RETURN(const Tensor value, tensor.ReadElements(0, 1));
  return ToFloats(value)[0];
}

// 0 if there is none, or none that a scale could be made from.
absl::StatusOr<float> TakeAmax(const std::string& name, ModelTensors& tensors) {
  if (!tensors.contains(name)) return 0.0F;
  QUANTD_ASSIGN_OR_RETURN(const float amax, TakeNumber(name, tensors));
  return std::isfinite(amax) && amax > 0 ? amax : 0.0F;
}

template <class Numbers>
std::optional<float> PositiveAt(const Numbers& numbers, absl::string_view key) {
  const auto found = numbers.find(key);
  if (found == numbers.end() || found->second == 0) return std::nullopt;
  return found->second;
}

}  // namespace

absl::StatusOr<CalibrationResults> CalibrationResults::Open(absl::Span<const std::string> files,
                                                            const CheckpointPlan& plan) {
  CalibrationResults results;
  if (files.empty()) return results;
  QUANTD_ASSIGN_OR_RETURN(ModelTensors unclaimed, ListTensors(files));
  for (const Step& step : plan.steps) {
    QUANTD_RETURN_IF_ERROR(results.TakeFloats(step, unclaimed));
    QUANTD_RETURN_IF_ERROR(results.TakeCodes(step, unclaimed));
    QUANTD_RETURN_IF_ERROR(results.TakeInputAmax(step, unclaimed));
  }
  for (const CacheScale& scale : plan.cache_scales) {
    QUANTD_ASSIGN_OR_RETURN(results.cache_amaxes_[scale.amax_name],
                            TakeAmax(scale.amax_name, unclaimed));
  }
  if (!unclaimed.empty()) return Unfit(unclaimed.begin()->first, "has no place in this checkpoint");
  return results;
}

absl::Status CalibrationResults::TakeFloats(const Step& step, ModelTensors& unclaimed) {
  if (!unclaimed.contains(step.name)) return absl::OkStatus();
  QUANTD_ASSIGN_OR_RETURN(ModelTensor floats, Take(step.name, step.source.spec(), unclaimed));
  floats_.emplace(step.name, SourceTensor(std::move(floats)));
  return absl::OkStatus();
}

absl::Status CalibrationResults::TakeCodes(const Step& step, ModelTensors& unclaimed) {
  if (step.scheme == nullptr || !unclaimed.contains(NameOf(step, "y"))) return absl::OkStatus();
  for (const auto& [part, spec] : QuantizationOutputs(*step.scheme, step.source.spec())) {
    const std::string name = NameOf(step, part);
    QUANTD_ASSIGN_OR_RETURN(codes_[name],
                            Take(name, {DType::kUint8, {spec.num_bytes()}}, unclaimed));
    codes_[name].spec = spec;
  }
  return step.has_global_scale() ? TakeGlobalScale(step, unclaimed) : absl::OkStatus();
}

absl::Status CalibrationResults::TakeGlobalScale(const Step& step, ModelTensors& unclaimed) {
  const std::string name = NameOf(step, "global_scale");
  QUANTD_ASSIGN_OR_RETURN(const float scale, TakeNumber(name, unclaimed));
  if (!std::isnormal(scale) || scale < 0)
    return Unfit(name, absl::StrCat("is ", scale, ", not a finite number above 0"));
  const float shared = global_scales_.emplace(step.scale_group, scale).first->second;
  if (scale == shared) return absl::OkStatus();
  return Unfit(name, absl::StrFormat("is %.9g, but a layer that vLLM joins with it has %.9g", scale,
                                     shared));
}

absl::Status CalibrationResults::TakeInputAmax(const Step& step, ModelTensors& unclaimed) {
  QUANTD_ASSIGN_OR_RETURN(const float amax, TakeAmax(NameOf(step, "input_amax"), unclaimed));
  if (step.scheme == nullptr || !step.scheme->needs_data()) return absl::OkStatus();
  const auto raise = [amax](float& largest) { largest = std::max(largest, amax); };
  raise(input_amaxes_[step.scale_group]);
  if (const std::string projection = ProjectionOf(step); !projection.empty())
    raise(expert_amaxes_[projection]);
  return absl::OkStatus();
}

const SourceTensor& CalibrationResults::SourceOf(const Step& step) const {
  const auto found = floats_.find(step.name);
  return found != floats_.end() ? found->second : step.source;
}

bool CalibrationResults::HasCodes(const Step& step) const {
  return codes_.contains(NameOf(step, "y"));
}

absl::StatusOr<Operators::Tensors> CalibrationResults::ReadCodes(const Step& step,
                                                                 Span rows) const {
  const auto outputs_of = [&](int64_t count) {
    const TensorSpec& weight = step.source.spec();
    return QuantizationOutputs(*step.scheme, {weight.dtype, {count, ColumnsOf(weight)}});
  };
  const std::vector<NamedSpec> above = outputs_of(rows.first);
  const std::vector<NamedSpec> wanted = outputs_of(rows.count);
  Operators::Tensors outputs;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const auto& [part, spec] = wanted[i];
    const std::string name = NameOf(step, part);
    QUANTD_ASSIGN_OR_RETURN(
        const Tensor piece,
        codes_.at(name).ReadElements(above[i].spec.num_elements(), spec.num_elements()));
    if (FindNonFinite(piece)) return Unfit(name, "holds a NaN or an infinity");
    outputs[part] = {spec, piece.bytes};
  }
  return outputs;
}

std::optional<float> CalibrationResults::GlobalScaleOf(const Step& step) const {
  return PositiveAt(global_scales_, step.scale_group);
}

std::optional<float> CalibrationResults::InputAmaxOf(const Step& step) const {
  const std::optional<float> own = PositiveAt(input_amaxes_, step.scale_group);
  return own ? own : PositiveAt(expert_amaxes_, ProjectionOf(step));
}

std::optional<float> CalibrationResults::AmaxOf(const CacheScale& scale) const {
  return PositiveAt(cache_amaxes_, scale.amax_name);
}

}  // namespace quantd
