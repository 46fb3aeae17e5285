// The libraries see a matrix that goes by rows as its transpose. So each product has its factors
// swapped, and a lower triangle is an upper one to them.
#include "device/cuda/dense.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"

namespace quantd::cuda {
namespace {

using solver::Matrix;
using solver::View;

template <class Result>
absl::Status Outcome(Result result, absl::string_view function) {
  if (result == Result::kDone) return absl::OkStatus();
  // A release that does not suit this GPU or driver says nothing against the GPU.
  const bool is_unsuited = result == Result::kNotInitialized || result == Result::kWrongChip;
  return {result == Result::kNoMemory ? absl::StatusCode::kResourceExhausted
          : is_unsuited               ? absl::StatusCode::kUnimplemented
                                      : absl::StatusCode::kInternal,
          absl::StrFormat("%s failed with status %d", function, static_cast<int>(result))};
}

struct Operand {
  Blas::Operation operation;
  Blas::Type type;
  int stride;
};

Operand OperandOf(const View& view) {
  // Both steps are 1 in a view of one row or one column.
  const bool is_transposed = view.column_step != 1 || view.row_step < view.columns;
  return {is_transposed ? Blas::kTransposed : Blas::kAsItIs,
          view.dtype == DType::kFloat32   ? Blas::kFloat32
          : view.dtype == DType::kFloat16 ? Blas::kFloat16
                                          : Blas::kBFloat16,
          static_cast<int>(is_transposed ? view.column_step : view.row_step)};
}

}  // namespace

Dense::~Dense() {
  if (options_ != nullptr) lapack_.destroy_options(options_);
  if (lapack_handle_ != nullptr) lapack_.destroy(lapack_handle_);
  if (blas_handle_ != nullptr) blas_.destroy(blas_handle_);
}

absl::Status Dense::Use(cudaStream_t stream, void* workspace) {
  if (blas_handle_ == nullptr) {
    Blas::Handle handle = nullptr;
    QUANTD_RETURN_IF_ERROR(Outcome(blas_.create(&handle), "cublasCreate"));
    blas_handle_ = handle;
  }
  stream_ = stream;
  QUANTD_RETURN_IF_ERROR(Outcome(blas_.set_stream(blas_handle_, stream), "cublasSetStream"));
  // With its own workspace, its choice of kernels would depend on the work of other streams.
  return Outcome(blas_.set_workspace(blas_handle_, workspace, kWorkspaceBytes),
                 "cublasSetWorkspace");
}

absl::Status Dense::Multiply(const solver::Product& product) {
  const Operand a = OperandOf(product.a);
  const Operand b = OperandOf(product.b);
  const Matrix& c = product.c;
  const float c_factor = product.adds ? 1 : 0;
  return Outcome(blas_.gemm(blas_handle_, b.operation, a.operation, c.columns, c.rows,
                            product.a.columns, &product.factor, product.b.data, b.type, b.stride,
                            product.a.data, a.type, a.stride, &c_factor, c.data, Blas::kFloat32,
                            c.stride, Blas::kFloat32Sums, Blas::kAnyAlgorithm),
                 "cublasGemmEx");
}

absl::Status Dense::Divide(const Matrix& m, const Matrix& factor, bool transposed) {
  const float one = 1;
  return Outcome(blas_.trsm(blas_handle_, Blas::kLeft, Blas::kUpper,
                            transposed ? Blas::kTransposed : Blas::kAsItIs, Blas::kStoredDiagonal,
                            m.columns, m.rows, &one, factor.data, factor.stride, m.data, m.stride),
                 "cublasStrsm");
}

absl::StatusOr<int64_t> Dense::PrepareToFactor(const Matrix& m) {
  if (lapack_handle_ == nullptr) {
    Lapack::Handle handle = nullptr;
    QUANTD_RETURN_IF_ERROR(Outcome(lapack_.create(&handle), "cusolverDnCreate"));
    lapack_handle_ = handle;
  }
  if (options_ == nullptr)
    QUANTD_RETURN_IF_ERROR(Outcome(lapack_.create_options(&options_), "cusolverDnCreateParams"));
  QUANTD_RETURN_IF_ERROR(
      Outcome(lapack_.set_stream(lapack_handle_, stream_), "cusolverDnSetStream"));
  size_t host_bytes = 0;
  QUANTD_RETURN_IF_ERROR(
      Outcome(lapack_.potrf_bytes(lapack_handle_, options_, Blas::kUpper, m.rows, Blas::kFloat32,
                                  m.data, m.stride, Blas::kFloat32, &room_bytes_, &host_bytes),
              "cusolverDnXpotrf_bufferSize"));
  host_room_.resize(std::max(host_room_.size(), host_bytes));
  return static_cast<int64_t>(room_bytes_);
}

absl::Status Dense::Factor(const Matrix& m, void* room, int32_t* failed) {
  return Outcome(lapack_.potrf(lapack_handle_, options_, Blas::kUpper, m.rows, Blas::kFloat32,
                               m.data, m.stride, Blas::kFloat32, room, room_bytes_,
                               host_room_.data(), host_room_.size(), failed),
                 "cusolverDnXpotrf");
}

}  // namespace quantd::cuda
