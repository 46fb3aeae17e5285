#include "checkpoint/compare/comparand.h"

#include <filesystem>
#include <mutex>
#include <utility>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "checkpoint/decoding.h"
#include "checkpoint/experts.h"
#include "checkpoint/model.h"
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
    side.emplace(stored.name, std::move(tensor));
  }
  return side;
}

absl::StatusOr<Side> OpenFolder(const std::string& folder) {
  QUANTD_ASSIGN_OR_RETURN(const Model model, Model::Open(folder));
  absl::StatusOr<SourceTensors> tensors = DecodedTensors(model, DType::kFloat32);
  if (absl::IsInvalidArgument(tensors.status()))
    return Invalid("%s, or compare single files", tensors.status().message());
  QUANTD_RETURN_IF_ERROR(tensors.status());
  for (SplitExperts& experts : SplitStacks(*tensors)) {
    for (const std::string& stack : experts.stacks) tensors->erase(stack);
    tensors->merge(experts.weights);
  }
  Side side;
  for (auto& [name, tensor] : *tensors) side.emplace(name, std::move(tensor));
  return side;
}

}  // namespace

std::string Comparand::kind() const {
  return is_quantized() ? of_model_->encoding()->name : NameOf(spec().dtype);
}

const Scheme* Comparand::scheme() const {
  if (!is_quantized() || of_model_->is_transposed() || spec().rank() != 2) return nullptr;
  const Scheme& scheme = of_model_->encoding()->scheme;
  return scheme.block.rows == Block::kAllRows ? nullptr : &scheme;
}

absl::StatusOr<Tensor> Comparand::ReadValues(const Operators& operators, int64_t first,
                                             int64_t count) const {
  if (of_model_) return of_model_->Read(operators, first, count);
  const TensorSpec piece = {spec().dtype, {count}};
  QUANTD_ASSIGN_OR_RETURN(const Buffer bytes,
                          of_file_.read(BytesOf(piece.dtype, first), piece.num_bytes()));
  return Tensor{piece, bytes.Share()};
}

absl::StatusOr<Tensor> Comparand::ReadCodes(int64_t first, int64_t count) const {
  return of_model_->ReadStored(first, count);
}

absl::StatusOr<Side> OpenSide(const std::string& operand) {
  std::error_code ignored;
  if (std::filesystem::is_directory(operand, ignored)) return OpenFolder(operand);
  return OpenFile(SplitTensorPath(operand));
}

}  // namespace quantd
