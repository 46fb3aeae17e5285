// The functions of cuBLAS and cuSOLVER that calibration and quant_matmul call. They are declared
// here and found at run time, so neither building nor anything else needs those libraries. Matrices
// go by columns.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"

namespace quantd::cuda {

struct Blas {
  using Handle = struct Context*;
  enum Result : int {
    kDone = 0,
    kNotInitialized = 1,
    kNoMemory = 3,
    kWrongChip = 8,
    kNotSupported = 15
  };
  enum Type : int { kFloat32 = 0, kFloat16 = 2, kInt8 = 3, kInt32 = 10, kBFloat16 = 14 };
  enum Operation : int { kAsItIs = 0, kTransposed = 1 };
  enum Side : int { kLeft = 0 };
  enum Triangle : int { kUpper = 1 };
  enum Diagonal : int { kStoredDiagonal = 0 };
  enum Sums : int { kFloat32Sums = 68, kInt32Sums = 72 };  // TF32 is another value.
  enum Algorithm : int { kAnyAlgorithm = -1 };

  Result (*create)(Handle*);
  Result (*destroy)(Handle);
  Result (*set_stream)(Handle, cudaStream_t);
  Result (*set_workspace)(Handle, void* start, size_t bytes);
  Result (*gemm)(Handle, Operation of_a, Operation of_b, int rows, int columns, int depth,
                 const void* factor, const void* a, Type, int a_stride, const void* b, Type,
                 int b_stride, const void* c_factor, void* c, Type, int c_stride, Sums, Algorithm);
  Result (*trsm)(Handle, Side, Triangle, Operation, Diagonal, int rows, int columns,
                 const float* factor, const float* a, int a_stride, float* b, int b_stride);
};

struct Lapack {
  using Handle = struct SolverContext*;
  using Options = struct SolverOptions*;
  enum Result : int {
    kDone = 0,
    kNotInitialized = 1,
    kNoMemory = 2,
    kWrongChip = 4,
    kNotSupported = 9
  };

  Result (*create)(Handle*);
  Result (*destroy)(Handle);
  Result (*create_options)(Options*);
  Result (*destroy_options)(Options);
  Result (*set_stream)(Handle, cudaStream_t);
  Result (*potrf_bytes)(Handle, Options, Blas::Triangle, int64_t size, Blas::Type, const void* a,
                        int64_t stride, Blas::Type sums, size_t* on_gpu, size_t* on_host);
  Result (*potrf)(Handle, Options, Blas::Triangle, int64_t size, Blas::Type, void* a,
                  int64_t stride, Blas::Type sums, void* gpu_room, size_t gpu_bytes,
                  void* host_room, size_t host_bytes, int* failed_pivot);
};

// Each loads its library at the first call, for the rest of the process. They return
// kUnimplemented, with the dynamic linker's reasons, where it is missing.
const absl::StatusOr<Blas>& FindBlas();
// Of the same release as cuBLAS, which it needs.
const absl::StatusOr<Lapack>& FindLapack();

}  // namespace quantd::cuda
