// The libraries see a matrix that goes by rows as its transpose. So each product has its factors
// swapped, and a lower triangle is an upper one to them.
#include "device/cuda/dense.h"

#include <algorithm>
#include <concepts>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"

namespace quantd::cuda {
namespace {

using solver::Matrix;
using solver::View;

template <class Result>
absl::Status Outcome(Result result, absl::string_view function) {
  if (result == Result::kDone) return absl::OkStatus();
  // A release that does not suit this GPU, its driver or this shape says nothing against the GPU.
  const bool is_unsuited = result == Result::kNotInitialized || result == Result::kWrongChip ||
                           result == Result::kNotSupported;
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
          : view.dtype == DType::kInt8    ? Blas::kInt8
                                          : Blas::kBFloat16,
          static_cast<int>(is_transposed ? view.column_step : view.row_step)};
}

}  // namespace

Multiplier::~Multiplier() {
  if (blas_handle_ != nullptr) blas_.destroy(blas_handle_);
}

absl::Status Multiplier::Use(cudaStream_t stream, void* workspace) {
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

template <class Sum>
absl::Status Multiplier::Gemm(Sum factor, const View& a, const View& b, Sum c_factor, void* c,
                              int64_t stride) {
  constexpr bool kIsInteger = std::same_as<Sum, int32_t>;
  const Operand of_a = OperandOf(a);
  const Operand of_b = OperandOf(b);
  return Outcome(
      blas_.gemm(blas_handle_, of_b.operation, of_a.operation, b.columns, a.rows, a.columns,
                 &factor, b.data, of_b.type, of_b.stride, a.data, of_a.type, of_a.stride, &c_factor,
                 c, kIsInteger ? Blas::kInt32 : Blas::kFloat32, stride,
                 kIsInteger ? Blas::kInt32Sums : Blas::kFloat32Sums, Blas::kAnyAlgorithm),
      "cublasGemmEx");
}

absl::Status Multiplier::Multiply(const solver::Product& product) {
  return Gemm<float>(product.factor, product.a, product.b, product.adds ? 1 : 0, product.c.data,
                     product.c.stride);
}

absl::Status Multiplier::Multiply(const View& a, const View& b, void* sums, int64_t stride) {
  return a.dtype == DType::kInt8 ? Gemm<int32_t>(1, a, b, 0, sums, stride)
                                 : Gemm<float>(1, a, b, 0, sums, stride);
}

Dense::~Dense() {
  if (options_ != nullptr) lapack_.destroy_options(options_);
  if (lapack_handle_ != nullptr) lapack_.destroy(lapack_handle_);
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
