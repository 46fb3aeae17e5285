// Dense linear algebra on the calling thread, from oneDNN and Eigen.
#pragma once

#include "absl/status/status.h"
#include "device/solver/algebra.h"

namespace quantd::cpu {

// Computes all of c.
absl::Status Multiply(const solver::Product& product);

// Whether AddIntegerProduct is exact for any int8 values. Without VNNI, oneDNN adds each two
// products in 16 bits, which only values of four bits always fit.
bool HasExactInt8Products();

// c += a @ b, for views of int8.
absl::Status AddIntegerProduct(const solver::View& a, const solver::View& b, int32_t* c,
                               int64_t c_stride);

// These two are for tiles that fit the cache. The first is as Algebra::Factor.
bool FactorTile(const solver::Matrix& m);
// Fills all of `inverse`, for the lower triangle of `factor`.
void InvertTile(const solver::Matrix& factor, const solver::Matrix& inverse);

}  // namespace quantd::cpu
