// Layers to calibrate, and what the reference makes of a call of calibrated_quant.
#pragma once

#include <cstdint>
#include <vector>

#include "tests/conformance/cases.h"
#include "tests/reference/calibration.h"

namespace quantd::test {

// A layer's inputs, as in a real model: the channels differ in size, and move together. Draws with
// the same `columns` come from one distribution.
reference::Matrix Activations(Draw& draw, int64_t tokens, int64_t columns);

// The attributes of each kind of format that calibrated_quant writes. The first is int4 in groups.
std::vector<Attributes> WeightFormats();

// A call with no statistics. It leaves nothing to the defaults, which may be tuned.
OpCall Calibrating(const Tensor& weights, const Attributes& format);

// A call of each operator with each of its inputs, and calls with nothing in them.
Calls CalibrationCalls();

// A call with 32 MiB of input that takes more than this much processor time.
inline constexpr int kEndlessSolveCpuSeconds = 8;
OpCall EndlessSolve();

// The values that the outputs of `call` stand for.
reference::Matrix Decoded(const OpCall& call, const Tensors& outputs);
// The weights of `call` as the dynamic operator of the same format rounds them.
reference::Matrix Nearest(const OpCall& call);
// The same as GPTQ rounds them, with that operator's scales.
reference::Matrix ByGptq(const OpCall& call);

}  // namespace quantd::test
