// Dense linear algebra on the calling thread, from oneDNN and Eigen.
#pragma once

#include "absl/status/status.h"
#include "device/solver/algebra.h"

namespace quantd::cpu {

// Computes all of c.
absl::Status Multiply(const solver::Product& product);

// These two are for tiles that fit the cache. The first is as Algebra::Factor.
bool FactorTile(const solver::Matrix& m);
// Fills all of `inverse`, for the lower triangle of `factor`.
void InvertTile(const solver::Matrix& factor, const solver::Matrix& inverse);

}  // namespace quantd::cpu
