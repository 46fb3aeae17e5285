// Each is defined in the file of its name, and listed in Registry::Builtin.
#pragma once

#include "ops/op.h"

namespace quantd {

Op QuantizeOp();
Op DTypeCastOp();
Op DTypeCastBackwardOp();
Op TransQuantParamOp();
Op FlatQuantOp();
Op DynamicQuantOp();
Op DynamicBlockQuantOp();
Op DynamicMxQuantOp();
Op DequantizeOp();

}  // namespace quantd
