// Takes the place of device/cuda/libraries.cc, with cuBLAS and cuSOLVER as plain loops that run in
// the order of their stream. Matrices go by columns.
#include "device/cuda/libraries.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <memory>
#include <numeric>

#include "device/solver/steps.h"
#include "tests/device/cuda/stand_in/control.h"
#include "tests/device/cuda/stand_in/memory.h"

namespace quantd::cuda {

struct Context {
  cudaStream_t stream = nullptr;
};
struct SolverContext : Context {};

namespace {

using cuda_stand_in::Misuse;
using solver::View;

constexpr size_t kFactoringBytes = 100;

bool are_hidden = false;

template <class Library>
Library::Result ResultOf(cudaError_t error) {
  constexpr int kInternalError = 14;
  if (error == cudaSuccess) return Library::kDone;
  return error == cudaErrorMemoryAllocation ? Library::kNoMemory
                                            : static_cast<Library::Result>(kInternalError);
}

template <class Library>
Library::Result Enqueue(const Context* context, std::function<void()> work) {
  return ResultOf<Library>(cuda_stand_in::EnqueueWork(context->stream, std::move(work)));
}

// op(A), which has so many rows and columns.
View ViewOf(const void* data, Blas::Type type, Blas::Operation operation, int rows, int columns,
            int stride) {
  const DType dtype = type == Blas::kFloat32   ? DType::kFloat32
                      : type == Blas::kFloat16 ? DType::kFloat16
                                               : DType::kBFloat16;
  const bool is_transposed = operation == Blas::kTransposed;
  if (stride < std::max(1, is_transposed ? columns : rows))
    Misuse("a matrix's stride is less than its rows");
  View view(data, dtype, rows, columns);
  (is_transposed ? view.row_step : view.column_step) = stride;
  (is_transposed ? view.column_step : view.row_step) = 1;
  return view;
}

// Takes only what cuBLAS multiplies on tensor cores, at the alignment that it prefers.
Blas::Result IntegerGemm(Blas::Handle handle, int rows, int columns, int depth, const int8_t* a,
                         int a_stride, const int8_t* b, int b_stride, int32_t* c, int c_stride) {
  const auto address = [](const void* data) { return reinterpret_cast<uintptr_t>(data); };
  if ((rows | depth | a_stride | b_stride | c_stride) % 4 != 0 ||
      (address(a) | address(b) | address(c)) % 16 != 0) {
    return Blas::kNotSupported;
  }
  if (std::min(a_stride, b_stride) < depth || c_stride < rows)
    Misuse("a matrix's stride is less than its rows");
  return Enqueue<Blas>(handle, [=] {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = 0; row < rows; ++row) {
        const int8_t* const line = a + row * a_stride;
        c[column * c_stride + row] =
            std::inner_product(line, line + depth, b + column * b_stride, 0);
      }
    }
  });
}

Blas::Result Gemm(Blas::Handle handle, Blas::Operation of_a, Blas::Operation of_b, int rows,
                  int columns, int depth, const void* factor, const void* a, Blas::Type a_type,
                  int a_stride, const void* b, Blas::Type b_type, int b_stride,
                  const void* c_factor, void* c, Blas::Type c_type, int c_stride, Blas::Sums sums,
                  Blas::Algorithm /*algorithm*/) {
  const bool is_integer = a_type == Blas::kInt8;
  if (a_type != b_type || c_type != (is_integer ? Blas::kInt32 : Blas::kFloat32) ||
      sums != (is_integer ? Blas::kInt32Sums : Blas::kFloat32Sums)) {
    Misuse("gemm is given other types");
  }
  if (is_integer) {
    if (*static_cast<const int32_t*>(factor) != 1 || *static_cast<const int32_t*>(c_factor) != 0)
      Misuse("an integer gemm is given other factors");
    if (of_a != Blas::kTransposed || of_b != Blas::kAsItIs) return Blas::kNotSupported;
    return IntegerGemm(handle, rows, columns, depth, static_cast<const int8_t*>(a), a_stride,
                       static_cast<const int8_t*>(b), b_stride, static_cast<int32_t*>(c), c_stride);
  }
  const View left = ViewOf(a, a_type, of_a, rows, depth, a_stride);
  const View right = ViewOf(b, b_type, of_b, depth, columns, b_stride);
  const View before = ViewOf(c, c_type, Blas::kAsItIs, rows, columns, c_stride);
  const float alpha = *static_cast<const float*>(factor);
  const float beta = *static_cast<const float*>(c_factor);
  return Enqueue<Blas>(handle, [=] {
    for (int column = 0; column < columns; ++column) {
      for (int row = 0; row < rows; ++row) {
        float sum = 0;
        for (int i = 0; i < depth; ++i) sum += left.At(row, i) * right.At(i, column);
        static_cast<float*>(c)[int64_t{column} * c_stride + row] =
            alpha * sum + (beta == 0 ? 0 : beta * before.At(row, column));
      }
    }
  });
}

Blas::Result Trsm(Blas::Handle handle, Blas::Side /*side*/, Blas::Triangle /*triangle*/,
                  Blas::Operation operation, Blas::Diagonal /*diagonal*/, int rows, int columns,
                  const float* factor, const float* a, int a_stride, float* b, int b_stride) {
  const View triangle = ViewOf(a, Blas::kFloat32, operation, rows, rows, a_stride);
  ViewOf(b, Blas::kFloat32, Blas::kAsItIs, rows, columns, b_stride);
  return Enqueue<Blas>(handle, [=, alpha = *factor] {
    const auto nth = [&](int i) { return operation == Blas::kTransposed ? i : rows - 1 - i; };
    for (int64_t column = 0; column < columns; ++column) {
      float* const x = b + column * b_stride;
      for (int i = 0; i < rows; ++i) {
        float rest = alpha * x[nth(i)];
        for (int j = 0; j < i; ++j) rest -= triangle.At(nth(i), nth(j)) * x[nth(j)];
        x[nth(i)] = rest / triangle.At(nth(i), nth(i));
      }
    }
  });
}

// Returns the first pivot that is not positive, from 1, or 0. A NaN passes, as it may in cuSOLVER.
int FactorUpper(float* a, int64_t size, int64_t stride) {
  for (int64_t column = 0; column < size; ++column) {
    float* const own = a + column * stride;
    for (int64_t row = 0; row <= column; ++row) {
      const float* const other = a + row * stride;
      float rest = own[row];
      for (int64_t i = 0; i < row; ++i) rest -= own[i] * other[i];
      if (row == column && rest <= 0) return static_cast<int>(column + 1);
      own[row] = row == column ? std::sqrt(rest) : rest / other[row];
    }
  }
  return 0;
}

Lapack::Result Potrf(Lapack::Handle handle, Lapack::Options /*options*/,
                     Blas::Triangle /*triangle*/, int64_t size, Blas::Type /*type*/, void* a,
                     int64_t stride, Blas::Type /*sums*/, void* gpu_room, size_t gpu_bytes,
                     void* /*host_room*/, size_t /*host_bytes*/, int* failed_pivot) {
  if (stride < size || gpu_bytes < kFactoringBytes * size) Misuse("potrf is given too little");
  return Enqueue<Lapack>(handle, [=] {
    cuda_stand_in::Poison(gpu_room, gpu_bytes);
    *failed_pivot = FactorUpper(static_cast<float*>(a), size, stride);
  });
}

template <class Library>
Library WithHandles() {
  using Handle = Library::Handle;
  return {.create =
              [](Handle* handle) {
                int ordinal = 0;
                const cudaError_t error = cudaGetDevice(&ordinal);
                if (error == cudaSuccess) *handle = new std::remove_pointer_t<Handle>;
                return ResultOf<Library>(error);
              },
          .destroy =
              [](Handle handle) {
                delete handle;
                return Library::kDone;
              },
          .set_stream =
              [](Handle handle, cudaStream_t stream) {
                handle->stream = stream;
                return Library::kDone;
              }};
}

Blas MakeBlas() {
  auto blas = WithHandles<Blas>();
  blas.set_workspace = [](Blas::Handle /*handle*/, void* start, size_t /*bytes*/) {
    if (reinterpret_cast<uintptr_t>(start) % 256 != 0) Misuse("cuBLAS's workspace is misaligned");
    return Blas::kDone;
  };
  blas.gemm = Gemm;
  blas.trsm = Trsm;
  return blas;
}

Lapack MakeLapack() {
  auto lapack = WithHandles<Lapack>();
  lapack.create_options = [](Lapack::Options* /*options*/) { return Lapack::kDone; };
  lapack.potrf_bytes = [](auto, auto, auto, int64_t size, auto, auto, auto, auto, size_t* on_gpu,
                          size_t* on_host) {
    *on_gpu = kFactoringBytes * size;
    *on_host = 0;
    return Lapack::kDone;
  };
  lapack.potrf = Potrf;
  return lapack;
}

template <class Library, Library (*kMake)()>
const absl::StatusOr<Library>& Find() {
  static const absl::StatusOr<Library> found = kMake();
  static const absl::StatusOr<Library> hidden = absl::UnimplementedError("cuBLAS is hidden");
  return are_hidden ? hidden : found;
}

}  // namespace

const absl::StatusOr<Blas>& FindBlas() { return Find<Blas, MakeBlas>(); }
const absl::StatusOr<Lapack>& FindLapack() { return Find<Lapack, MakeLapack>(); }

}  // namespace quantd::cuda

void quantd::cuda_stand_in::HideLibraries(bool hidden) { cuda::are_hidden = hidden; }
