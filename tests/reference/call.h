// The reference behind the operators' own names, inputs and attributes.
#pragma once

#include "tests/reference/operators.h"
#include "tests/support/run_op.h"

namespace quantd::reference {

// Returns the outputs of a call that the service accepts. Numbers and booleans must come as such,
// not as text. Throws std::exception for an unknown operator or a missing argument.
test::Tensors Run(const test::OpCall& call, const Deviation& deviation = {});

// The call's `x`, `grad` or `scale`, as the dtype that the operator reads it as.
Tensor MainInput(const test::OpCall& call);

}  // namespace quantd::reference
