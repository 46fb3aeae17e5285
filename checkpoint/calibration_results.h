// What calibration has found for a plan. It leaves that in safetensors files, which for the step
// NAME may hold:
//
//   NAME:y, NAME:scale,  The bytes of QuantizationOutputs for the whole matrix, each as a uint8
//   NAME:zero_point      vector. A quantized step without them is rounded to nearest.
//   NAME:global_scale    With those, where the scheme has one.
//   NAME:input_amax      The largest activation that the layer should represent.
//   NAME                 Floats that take the place of the source's.
//
// For an attention module they may hold MODULE:k_amax and MODULE:v_amax. Each number is float32
// [1].
#pragma once

#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "checkpoint/model.h"
#include "checkpoint/operators.h"
#include "checkpoint/plan.h"
#include "checkpoint/source_tensor.h"

namespace quantd {

// Thread-safe.
class CalibrationResults {
 public:
  // Checks the files against `plan`, which outlives the result. A plain checkpoint has no files.
  static absl::StatusOr<CalibrationResults> Open(absl::Span<const std::string> files,
                                                 const CheckpointPlan& plan);

  // The step's own source, unless other floats take its place.
  const SourceTensor& SourceOf(const Step& step) const;

  bool HasCodes(const Step& step) const;
  // The QuantizationOutputs of some of its rows, which start with a block.
  absl::StatusOr<Operators::Tensors> ReadCodes(const Step& step, Span rows) const;

  // Unset unless some step of its scale group has codes.
  std::optional<float> GlobalScaleOf(const Step& step) const;

  // These two are finite and above 0, or unset if calibration saw nothing that is.
  //
  // The largest of the step's scale group. An expert that no token reached gets the largest of the
  // same projection among its layer's experts.
  std::optional<float> InputAmaxOf(const Step& step) const;
  std::optional<float> AmaxOf(const CacheScale& scale) const;

 private:
  using Numbers = std::map<std::string, float, std::less<>>;

  // Each moves what it knows out of `unclaimed`.
  absl::Status TakeFloats(const Step& step, ModelTensors& unclaimed);
  absl::Status TakeCodes(const Step& step, ModelTensors& unclaimed);
  absl::Status TakeGlobalScale(const Step& step, ModelTensors& unclaimed);
  absl::Status TakeInputAmax(const Step& step, ModelTensors& unclaimed);

  SourceTensors floats_;
  ModelTensors codes_;
  Numbers global_scales_;  // By scale group.
  Numbers input_amaxes_;   // By scale group.
  Numbers expert_amaxes_;  // By projection.
  Numbers cache_amaxes_;
};

}  // namespace quantd
