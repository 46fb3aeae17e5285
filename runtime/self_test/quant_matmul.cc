#include "runtime/self_test/quant_matmul.h"

#include <random>
#include <utility>

#include "device/cpu/cpu_device.h"
#include "runtime/self_test/run_launch.h"

namespace quantd {
namespace {

using enum DType;

constexpr int64_t kRows = 5;
constexpr int64_t kBlock = 128;
constexpr int64_t kDepth = 2 * kBlock;
constexpr int64_t kColumns = 32;

constexpr std::pair<DType, DType> kPairs[] = {{kInt8, kInt8},
                                              {kInt4, kInt4},
                                              {kInt8, kInt4},
                                              {kHiFloat8, kHiFloat8},
                                              {kFloat8E4M3, kFloat8E4M3},
                                              {kFloat8E4M3, kFloat8E5M2},
                                              {kFloat8E5M2, kFloat8E4M3},
                                              {kFloat8E5M2, kFloat8E5M2},
                                              {kFloat8E4M3, kFloat4E2M1},
                                              {kFloat4E2M1, kFloat4E2M1},
                                              {kFloat4E1M2, kFloat4E1M2}};

class Maker {
 public:
  Maker(Device& cpu, uint32_t seed) : cpu_(cpu), random_(seed) {}

  // Multiples of `step`, from `lowest` to `highest` steps.
  Buffer Steps(const TensorSpec& spec, int lowest, int highest, float step) {
    const Buffer values = Buffer::Allocate(BytesOf(kFloat32, spec.num_elements()));
    for (int64_t i = 0; i < spec.num_elements(); ++i) {
      const int steps = lowest + static_cast<int>(random_() % (highest - lowest + 1));
      reinterpret_cast<float*>(values.data())[i] = static_cast<float>(steps) * step;
    }
    return ConvertOn(cpu_, values, kFloat32, spec.dtype, spec.num_elements());
  }

  Buffer Codes(const TensorSpec& spec) {
    return Steps(spec, -3, 3, IsInteger(spec.dtype) ? 1 : 0.5F);
  }
  Tensor Scales(const Shape& shape) {
    return {{kFloat32, shape}, Steps({kFloat32, shape}, 1, 3, 0.25F).Share()};
  }
  Tensor Bias(DType dtype) {
    return {{dtype, {kColumns}}, Steps({dtype, {kColumns}}, -20, 20, 1).Share()};
  }
  Tensor MxScales(const Shape& shape) {
    return {{kFloat8E8M0, shape}, Steps({kUint8, shape}, 126, 128, 1).Share()};
  }
  Tensor PackedScales() {
    const Launch pack = MakeLaunch(PackScales{kColumns, false, ToFloats(Scales({kColumns}))});
    return {{kInt64, {kColumns}}, RunLaunch(cpu_, pack, {}).value().front().Share()};
  }

 private:
  Device& cpu_;
  std::mt19937 random_;
};

// Adds `c` with each kind of scales that suits its dtypes.
void AddScalings(const QuantMatmul& plain, Maker& make, std::vector<Computation>& samples) {
  const bool is_integer = plain.has_integer_sums();
  const auto with = [&](Tensor scale) {
    QuantMatmul c = plain;
    c.scale = std::move(scale);
    c.bias = make.Bias(is_integer ? kInt32 : kFloat32);
    return c;
  };
  samples.emplace_back(with(make.PackedScales()));
  QuantMatmul c = with(make.Scales({kColumns}));
  samples.emplace_back(c);
  if (c.y == kInt8) return;
  c.pertoken_scale = make.Scales({c.rows});
  c.bias = make.Bias(kFloat32);
  samples.emplace_back(c);

  if (!c.transpose_x2) return;
  c.bias.reset();
  c.x1_blocks = {{1, c.rows, kDepth, 1, kBlock, kDepth / kBlock}};
  c.x2_blocks = {{1, kColumns, kDepth, kColumns, kBlock, kDepth / kBlock}};
  c.pertoken_scale = make.Scales({c.rows, kDepth / kBlock});
  c.scale = make.Scales({1, kDepth / kBlock});
  samples.emplace_back(c);

  if (is_integer || c.x1 == kHiFloat8) return;
  c.x1_blocks = BlockScales::Mx(c.rows, kDepth);
  c.x2_blocks = BlockScales::Mx(kColumns, kDepth);
  c.pertoken_scale = make.MxScales({c.rows, kDepth / kMxPair, 2});
  c.scale = make.MxScales({kColumns, kDepth / kMxPair, 2});
  samples.emplace_back(c);
}

}  // namespace

std::vector<Computation> QuantMatmulSamples(int64_t size) {
  const std::unique_ptr<Device> cpu = MakeCpuDevice(1);
  Maker make(*cpu, 1);
  std::vector<Computation> samples;
  for (const auto& [x1, x2] : kPairs) {
    for (const DType y : {kBFloat16, kFloat16, kFloat32, kInt8, kInt32}) {
      for (const bool transposed : {true, false}) {
        // One dtype is enough for the other layout.
        if ((!transposed && y != kBFloat16) || (IsInteger(y) && !IsInteger(x1))) continue;
        const TensorSpec weight = {x2,
                                   transposed ? Shape{kColumns, kDepth} : Shape{kDepth, kColumns}};
        const QuantMatmul c = {.x1 = x1,
                               .y = y,
                               .rows = kRows * size,
                               .depth = kDepth,
                               .columns = kColumns,
                               .transpose_x2 = transposed,
                               .x2 = {weight, make.Codes(weight).Share()}};
        if (y == kInt32) {
          samples.emplace_back(c);
        } else {
          AddScalings(c, make, samples);
        }
      }
    }
  }
  return samples;
}

Buffer QuantMatmulInput(Device& cpu, const QuantMatmul& c, uint32_t seed) {
  return Maker(cpu, seed).Codes({c.x1, {c.batches, c.rows, c.depth}});
}

}  // namespace quantd
