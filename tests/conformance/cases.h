// The calls of the conformance suite. Each function returns the same ones every time.
#pragma once

#include <cstdint>
#include <vector>

#include "tests/conformance/inputs.h"
#include "tests/support/run_op.h"

namespace quantd::test {

using Calls = std::vector<OpCall>;

inline constexpr DType kFloatInputs[] = {DType::kFloat32, DType::kFloat16, DType::kBFloat16};
inline constexpr DType kHalves[] = {DType::kFloat16, DType::kBFloat16};
inline constexpr DType kZeroPointTypes[] = {DType::kFloat32, DType::kFloat16, DType::kBFloat16,
                                            DType::kInt8,    DType::kUint8,   DType::kInt32};
inline constexpr DType kQuantizeOutputs[] = {
    DType::kInt8,   DType::kUint8,    DType::kInt32,      DType::kInt4,
    DType::kInt4x8, DType::kHiFloat8, DType::kFloat8E4M3, DType::kFloat8E5M2};
inline constexpr DType kDynamicOutputs[] = {DType::kInt8,       DType::kInt4,
                                            DType::kInt4x8,     DType::kHiFloat8,
                                            DType::kFloat8E4M3, DType::kFloat8E5M2};
inline constexpr DType kMxOutputs[] = {DType::kFloat4E2M1, DType::kFloat4E1M2, DType::kFloat8E4M3,
                                       DType::kFloat8E5M2};

// Returns `call` with these inputs and attributes added or replaced.
inline OpCall With(OpCall call, const Tensors& inputs, const Attributes& attributes = {}) {
  for (const auto& [name, tensor] : inputs) call.inputs[name] = tensor;
  for (const auto& [name, value] : attributes) call.attributes[name] = value;
  return call;
}

struct KnownAnswer {
  OpCall call;
  Tensors outputs;  // Those that the definition states.
};
// Each lies both in whole vectors and in a tail.
std::vector<KnownAnswer> KnownAnswers();

Calls QuantizeEvery16BitInput();
Calls QuantizeTies();
Calls QuantizeExtremes();
Calls QuantizeScaleLayouts();
Calls QuantizeOperandTypes();
Calls QuantizeNz();
Calls TransQuantParam();
Calls UncheckedScales();

// With every code of the dtypes of up to 16 bits, and the edge values of the wider ones.
Calls CastEveryPair();
Calls CastTies();
Calls CastCarriers();

Calls DynamicQuantRows();
Calls DynamicQuantBlocks();
Calls DynamicQuantExtremes();
Calls DynamicQuantTies();
// And dequantize of their results.
Calls AsymmetricBlocks();
Calls GloballyScaledBlocks();
Calls FloatZeroPoints();
Calls MxLayouts();
Calls MxRoundings();
Calls ColumnsGroupsAndCeilings();
Calls Amax();
Calls MxQuantTails();
Calls MxQuantExtremes();
Calls DequantizeEveryCode();
Calls DequantizeScaleLayouts();

// In these, every sum is exact in float32, so its order cannot matter.
OpCall FlatQuantOfSmallIntegers(Draw& draw, const TensorSpec& x, DType y);
Calls FlatQuantExactSums();
Calls FlatQuantExtremes();
Calls FlatQuantGroupLists();
// In these it does.
Calls FlatQuantManySizes();
Calls FlatQuantMillionElements();

// Every sum is exact in these too.
Calls MatmulOfIntegers();
Calls MatmulOfFloats();
Calls MatmulOfEveryCode();

// Every operator: around the sizes of vectors and tiles, with nothing in it, big enough for all
// cores, and with random shapes and attributes.
Calls Lengths();
Calls EmptyAndScalarTensors();
Calls LargeTensors();
Calls RandomCalls(uint64_t seed);

}  // namespace quantd::test
