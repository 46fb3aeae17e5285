#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "device/solver/steps.h"

namespace quantd::solver {

// c = (c if `adds`) + factor * a @ b. a and b have one dtype, and the sums are float32.
struct Product {
  View a;
  View b;
  Matrix c;
  float factor = 1;
  bool adds = false;
  bool is_lower_enough = false;  // What lies above c's diagonal may then be anything.
};

// What the solver needs of a device, for one call. Its steps take effect in order, and give the
// same bytes each time. After a failure, the later ones do nothing.
class Algebra {
 public:
  virtual ~Algebra() = default;

  // The first failure so far. It may not know of steps that still run.
  virtual absl::Status status() const = 0;

  // Zeros, which last as long as this object.
  virtual void* Allocate(int64_t bytes) = 0;
  // Either may be the host's memory, which is no longer used on return.
  virtual void Copy(void* to, const void* from, int64_t bytes) = 0;

  virtual void Run(const Product& step) = 0;
  virtual void Run(const Gather& step) = 0;
  virtual void Run(const PackCodes& step) = 0;
  virtual void Run(const ScaleSearch& step) = 0;
  virtual void Run(const PanelRounding& step) = 0;

  // Replaces the lower triangle of `m` with L, where m = L Lᵀ, and spoils the rest. Returns false
  // if m is not positive definite.
  virtual bool Factor(const Matrix& m) = 0;
  // m = m L⁻¹, or m L⁻ᵀ, for the lower triangle L of `factor`.
  virtual void Divide(const Matrix& m, const Matrix& factor, bool transposed) = 0;
};

}  // namespace quantd::solver
