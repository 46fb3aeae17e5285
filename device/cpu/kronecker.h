#pragma once

#include <cstdint>
#include <optional>

#include "device/computation.h"
#include "device/cpu/matmul.h"
#include "device/cpu/pipeline.h"
#include "tensor/buffer.h"

namespace quantd::cpu {

// FlatQuant's two products, with the matrices laid out for this processor. Thread-safe.
class KroneckerTransform {
 public:
  // The memory that one thread transforms tokens in.
  struct Scratch {
    Buffer first;
    Buffer second;
  };

  // `flat_quant` must outlive it.
  explicit KroneckerTransform(const FlatQuant& flat_quant);

  Scratch MakeScratch() const;

  // Returns left @ T(x @ right) for one token, as float32 values within `scratch`.
  const uint8_t* Apply(const uint8_t* x, Scratch& scratch) const;

 private:
  // The matrices as bfloat16 pairs.
  struct Paired {
    BFloat16Matmul matmul;
    Buffer left;
    Buffer right;
    // Inputs of at least this magnitude give no subnormal on the way.
    float least_input = 0;
  };

  std::optional<Paired> Pair(const FlatQuant& flat_quant) const;

  bool TryPaired(const uint8_t* x, Scratch& scratch) const;

  int64_t rows_;
  int64_t columns_;
  bool has_right_;
  Pipeline widen_;
  Pipeline round_;
  MatmulFn matmul_ = Float32Matmul();
  const uint8_t* left_;
  Buffer right_;
  std::optional<Paired> paired_;
};

}  // namespace quantd::cpu
