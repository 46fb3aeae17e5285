#include "device/ascend/batch.h"

#include <cstring>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "device/computation.h"

namespace quantd::ascend {
namespace {

// The room that aclrtMalloc would give a tensor: kernels move whole 32-byte blocks and may touch
// one more, and copies start on 64 bytes.
int64_t PaddedSize(const TensorSpec& spec) {
  return RoundUp(RoundUp(spec.num_bytes(), 32) + 32, 64);
}

// Shapes and strides count elements, also those of four bits.
AclTensor* Describe(const Cann& cann, const TensorSpec& spec, int64_t nz_width, void* address) {
  const Shape& shape = spec.shape;
  Shape strides(shape.size(), 1);
  for (size_t i = shape.size() - 1; i > 0; --i) strides[i - 1] = strides[i] * shape[i];
  Shape storage = shape;
  if (nz_width > 0) {
    storage = {shape[0], shape[2] / nz_width, shape[1] / NzShape::kTileRows, NzShape::kTileRows,
               nz_width};
  }
  return cann.create_tensor.call(shape.data(), shape.size(), AclTypeOf(spec.dtype), strides.data(),
                                 /*offset=*/0,
                                 nz_width > 0 ? AclFormat::kFractalNz : AclFormat::kNd,
                                 storage.data(), storage.size(), address);
}

// Only a launch frees an executor, unless it is made repeatable first.
void Discard(const Cann& cann, AclExecutor* executor) {
  if (!cann.keep_executor || !cann.destroy_executor) return;
  cann.Call(cann.keep_executor, executor).IgnoreError();
  cann.Call(cann.destroy_executor, executor).IgnoreError();
}

}  // namespace

absl::Status Batch::Enqueue(const std::vector<Call>& calls, AclStream stream) {
  LayOut(calls);
  QUANTD_ASSIGN_OR_RETURN(device_, device_memory_.Take(total_bytes_));
  QUANTD_ASSIGN_OR_RETURN(pinned_, pinned_memory_.Take(total_bytes_));
  for (size_t i = 0; i < calls.size(); ++i) {
    for (size_t j = 0; j < calls[i].inputs.size(); ++j) {
      const auto& input = calls[i].inputs[j];
      if (!input.is_weight) {
        CopyTo(input.bytes, pinned_.get() + offsets_[i].inputs[j]);
      } else if (weight_ == nullptr) {
        QUANTD_RETURN_IF_ERROR(UploadWeight(input, stream));
      }
    }
  }
  QUANTD_RETURN_IF_ERROR(cann_.Call(cann_.copy, device_.get(), input_bytes_, pinned_.get(),
                                    input_bytes_, AclCopy::kToDevice, stream));
  for (size_t i = 0; i < calls.size(); ++i) {
    QUANTD_RETURN_IF_ERROR(Launch(calls[i], offsets_[i], stream));
  }
  const int64_t output_bytes = total_bytes_ - input_bytes_;
  return cann_.Call(cann_.copy, pinned_.get() + input_bytes_, output_bytes,
                    device_.get() + input_bytes_, output_bytes, AclCopy::kToHost, stream);
}

absl::Status Batch::Collect(const std::vector<Call>& calls) const {
  for (size_t i = 0; i < calls.size(); ++i) {
    const Call& call = calls[i];
    StagedBytes staged;
    for (size_t j = 0; j < call.inputs.size(); ++j) {
      if (!call.inputs[j].is_weight) staged.in[j] = pinned_.get() + offsets_[i].inputs[j];
    }
    for (size_t j = 0; j < call.outputs.size(); ++j) {
      staged.out[j] = pinned_.get() + offsets_[i].outputs[j];
    }
    if (call.check) QUANTD_RETURN_IF_ERROR(call.check(staged));
    for (size_t j = 0; j < call.outputs.size(); ++j) {
      const Buffer& output = call.outputs[j].bytes;
      std::memcpy(output.data(), staged.out[j], output.size());
    }
  }
  return absl::OkStatus();
}

void Batch::LayOut(const std::vector<Call>& calls) {
  const auto place = [this](const auto& operands, std::vector<int64_t>& offsets) {
    for (const auto& operand : operands) {
      offsets.push_back(total_bytes_);
      if (!operand.is_weight) total_bytes_ += PaddedSize(operand.spec);
    }
  };
  offsets_.resize(calls.size());
  for (size_t i = 0; i < calls.size(); ++i) place(calls[i].inputs, offsets_[i].inputs);
  input_bytes_ = total_bytes_;
  for (size_t i = 0; i < calls.size(); ++i) place(calls[i].outputs, offsets_[i].outputs);
}

absl::Status Batch::UploadWeight(const Call::Operand<absl::Cord>& weight, AclStream stream) {
  const int64_t size = PaddedSize(weight.spec);
  QUANTD_ASSIGN_OR_RETURN(weight_, device_memory_.Take(size));
  QUANTD_ASSIGN_OR_RETURN(pinned_weight_, pinned_memory_.Take(size));
  CopyTo(weight.bytes, pinned_weight_.get());
  return cann_.Call(cann_.copy, weight_.get(), size, pinned_weight_.get(), size, AclCopy::kToDevice,
                    stream);
}

absl::Status Batch::Launch(const Call& call, const Offsets& offsets, AclStream stream) {
  std::vector<AclTensor*> tensors;
  const absl::Cleanup destroy_tensors = [&] {
    for (const AclTensor* tensor : tensors) cann_.Call(cann_.destroy_tensor, tensor).IgnoreError();
  };
  const auto describe = [&](const auto& operands, const std::vector<int64_t>& at, auto& slots) {
    for (size_t i = 0; i < operands.size(); ++i) {
      const TensorSpec& spec = operands[i].spec;
      uint8_t* address = operands[i].is_weight ? weight_.get() : device_.get() + at[i];
      AclTensor* tensor = Describe(cann_, spec, operands[i].nz_width, address);
      if (tensor == nullptr) {
        return absl::UnimplementedError(absl::StrCat("aclCreateTensor refused ", ToString(spec)));
      }
      slots[i] = tensors.emplace_back(tensor);
    }
    return absl::OkStatus();
  };
  Descriptors descriptors;
  QUANTD_RETURN_IF_ERROR(describe(call.inputs, offsets.inputs, descriptors.in));
  QUANTD_RETURN_IF_ERROR(describe(call.outputs, offsets.outputs, descriptors.out));

  const Planned planned = call.plan(descriptors);
  QUANTD_RETURN_IF_ERROR(cann_.Check(planned.launch.name, planned.code));
  const absl::StatusOr<void*> workspace = Workspace(static_cast<int64_t>(planned.workspace_bytes));
  if (!workspace.ok()) {
    Discard(cann_, planned.executor);
    return workspace.status();
  }
  return cann_.Call(planned.launch, *workspace, planned.workspace_bytes, planned.executor, stream);
}

// A stream runs one kernel at a time, so they can share a workspace.
absl::StatusOr<void*> Batch::Workspace(int64_t size) {
  if (size == 0) return nullptr;
  if (workspaces_.empty() || workspaces_.back().get_deleter().size < size) {
    QUANTD_ASSIGN_OR_RETURN(MemoryPool::Block block, device_memory_.Take(size));
    workspaces_.push_back(std::move(block));
  }
  return workspaces_.back().get();
}

}  // namespace quantd::ascend
