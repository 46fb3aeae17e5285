// The self-test of calibration. Each device's libraries add in their own order, and one code that
// moves changes all later ones. So a result is judged by its loss, and not by its bytes.
#pragma once

#include <cstdint>
#include <vector>

#include "device/calibration.h"
#include "device/device.h"
#include "runtime/self_test/findings.h"
#include "tensor/buffer.h"

namespace quantd {

using SampledCalibrations = ComputationTable<TokenProduct, CalibratedQuantize>;

// As SampleComputations and SampleInputs.
std::vector<Computation> CalibrationSamples(int64_t size);
std::vector<Buffer> CalibrationInputs(Device& cpu, const Launch& launch, uint32_t seed);

// For `inputs` from CalibrationInputs.
Finding JudgeCalibration(Device& cpu, const Launch& launch, const std::vector<Buffer>& inputs,
                         const std::vector<Buffer>& outputs);

}  // namespace quantd
