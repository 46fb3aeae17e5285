#include "checkpoint/model_reader.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "checkpoint/band_codec.h"
#include "checkpoint/decoding.h"
#include "checkpoint/downloads.h"
#include "checkpoint/experts.h"
#include "checkpoint/layer_rules.h"
#include "checkpoint/names.h"
#include "checkpoint/tasks.h"
#include "tensor/buffer.h"

namespace quantd {

absl::StatusOr<ModelReader> ModelReader::Open(const std::string& folder) {
  QUANTD_ASSIGN_OR_RETURN(Model model, Model::Open(folder));
  QUANTD_RETURN_IF_ERROR(CheckIsWholeModel(model));
  QUANTD_ASSIGN_OR_RETURN(SourceTensors tensors, DecodedTensors(model, FloatDType(model)));
  ModelReader reader(std::move(model));
  for (const SplitExperts& experts : SplitStacks(tensors)) {
    for (const auto& [name, weight] : experts.weights) {
      const std::string& stack = experts.stacks[IsDownProjection(ParentOf(name)) ? 1 : 0];
      // A quantized stack may itself read as the transpose of what is stored.
      const bool is_transposed = weight.is_transposed() != tensors.at(stack).is_transposed();
      reader.entries_.emplace(name, Entry{weight, Stack{stack, is_transposed}});
    }
    for (const std::string& stack : experts.stacks) tensors.erase(stack);
  }
  for (const auto& [name, tensor] : tensors) reader.entries_.emplace(name, Entry{tensor});
  return reader;
}

Json ModelReader::ListTensors() const {
  return Json::ArrayOf(entries_, [](const auto& named) {
    const auto& [tensor, stack] = named.second;
    return Json::Object({{"name", named.first},
                         {"dtype", NameOf(tensor.spec().dtype)},
                         {"shape", Json::ArrayOf(tensor.spec().shape)},
                         {"quantized", tensor.encoding() != nullptr},
                         {"stack", stack ? Json::Object({{"name", stack->name},
                                                         {"matrix", tensor.first_matrix()},
                                                         {"first_row", tensor.first_row()},
                                                         {"transposed", stack->is_transposed}})
                                         : Json()}});
  });
}

absl::StatusOr<Json> ModelReader::ActivationScales() const {
  Json::Members scales;
  for (const auto& [name, tensor] : model_.tensors) {
    if (!IsForActivations(name)) continue;
    const DType dtype = tensor.spec.dtype;
    if (BitsOf(dtype) > 32 || dtype == DType::kUint32) {
      return Invalid("tensor %s in %s is %s, which no scale is; quantize the model again",
                     Quote(name), Quote(model_.folder), NameOf(dtype));
    }
    QUANTD_ASSIGN_OR_RETURN(const Tensor values,
                            tensor.ReadElements(0, tensor.spec.num_elements()));
    scales.emplace_back(name, Json::ArrayOf(ToFloats(values)));
  }
  return Json::Object(scales);
}

absl::Status ModelReader::Read(const Operators& operators, absl::string_view name,
                               void* destination) const {
  const auto found = entries_.find(name);
  if (found == entries_.end())
    return Invalid("%s has no tensor %s; name one that it lists", Quote(model_.folder),
                   Quote(name));
  const SourceTensor& tensor = found->second.tensor;
  const int64_t elements = tensor.spec().num_elements();
  const int64_t stride = BandRows({}, tensor.unit(), kTaskElements) * tensor.unit();
  std::vector<Task> tasks;
  for (int64_t first = 0; first < elements; first += stride) {
    tasks.push_back({.run = [&, first]() -> absl::Status {
      QUANTD_ASSIGN_OR_RETURN(const Tensor piece,
                              tensor.Read(operators, first, std::min(stride, elements - first)));
      CopyTo(piece.bytes, static_cast<char*>(destination) + BytesOf(piece.spec.dtype, first));
      return absl::OkStatus();
    }});
  }
  const auto go_on = [](int64_t /*done*/, int64_t /*total*/) { return absl::OkStatus(); };
  return WithContext("tensor " + Quote(name), RunTasks(tasks, go_on));
}

}  // namespace quantd
