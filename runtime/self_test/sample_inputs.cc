#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "runtime/self_test/calibration.h"
#include "runtime/self_test/quant_matmul.h"
#include "runtime/self_test/run_launch.h"
#include "runtime/self_test/samples.h"

namespace quantd {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

class InputMaker {
 public:
  InputMaker(Device& cpu, const Partition& partition, uint32_t seed)
      : cpu_(cpu), partition_(partition), random_(seed) {}

  std::vector<Buffer> operator()(const Quantize& c) { return {Make(0, c.x, &InputMaker::Hostile)}; }
  std::vector<Buffer> operator()(const PackScales& /*c*/) { return {}; }
  std::vector<Buffer> operator()(const FlatQuant& c) { return {Make(0, c.x, &InputMaker::Plain)}; }
  std::vector<Buffer> operator()(const BlockQuantize& c) {
    const auto draw = c.rounding == Rounding::kNearest ? &InputMaker::Plain : &InputMaker::Coarse;
    const Buffer x = Make(0, c.x, draw);
    // An NPU declines the range of a block of zeros.
    if (!c.scales.zero_points) ZeroFirstBlock(c.x, c.scales.grid, x);
    return {x};
  }
  std::vector<Buffer> operator()(const ChannelDequantize& c) {
    return {Make(0, c.x, &InputMaker::Plain)};
  }

  std::vector<Buffer> operator()(const QuantMatmul& c) {
    return {QuantMatmulInput(cpu_, c, random_())};
  }

  std::vector<Buffer> operator()(const Convert& c) {
    if (c.x == DType::kFloat8E8M0) return {ScaleCodes(0)};
    return {Make(0, c.x, &InputMaker::Hostile)};
  }

  std::vector<Buffer> operator()(const BlockDequantize& c) {
    const BlockScales& scales = c.scales;
    std::vector<Buffer> inputs = {
        Make(0, c.x, &InputMaker::Plain),
        scales.is_mx() ? ScaleCodes(1) : Make(1, scales.dtype, &InputMaker::Plain)};
    if (scales.zero_points) inputs.push_back(Make(2, *scales.zero_points, &InputMaker::Plain));
    return inputs;
  }

 private:
  int64_t BytesIn(size_t input) const {
    return partition_.inputs[input].OffsetOf(partition_.units);
  }

  // In (-8, 8), and well clear of the subnormals.
  float Plain() { return (static_cast<float>(random_() % (1 << 23)) - 0x1p22F + 0.5F) * 0x1p-19F; }

  // With many ties between 4-bit codes.
  float Coarse() { return std::round(Plain() * 8) / 8; }

  // Values of every size that a narrow format has, with many ties and a few that are not finite.
  float Hostile() {
    constexpr float kEdges[] = {0.0F,   -0.0F,   kInfinity, -kInfinity, NAN,
                                127.5F, -128.5F, 464,       57344,      1e10F};
    const uint32_t pick = random_();
    const int exponent = static_cast<int>(pick >> 8) % 26 - 12;
    if (pick % 64 == 0) return kEdges[(pick >> 8) % std::size(kEdges)];
    if (pick % 4 == 0) return std::ldexp(std::round(Plain() * 4) + 0.5F, exponent / 3);
    return pick % 4 == 1 ? Plain() * 16
                         : std::ldexp(Plain() + std::copysign(1.0F, Plain()) * 8, exponent);
  }

  Buffer Make(size_t input, DType dtype, float (InputMaker::*draw)()) {
    const int64_t elements = BytesIn(input) * 8 / BitsOf(dtype);
    const Buffer values = Buffer::Allocate(BytesOf(DType::kFloat32, elements));
    std::generate_n(reinterpret_cast<float*>(values.data()), elements,
                    [&] { return (this->*draw)(); });
    return ConvertOn(cpu_, values, DType::kFloat32, dtype, elements);
  }

  static void ZeroFirstBlock(DType dtype, const BlockGrid& grid, const Buffer& x) {
    for (int64_t row = 0; row < std::min(grid.block_rows, grid.rows); ++row) {
      std::memset(x.data() + BytesOf(dtype, row * grid.columns), 0,
                  BytesOf(dtype, std::min(grid.block_columns, grid.columns)));
    }
  }

  Buffer ScaleCodes(size_t input) {
    Buffer codes = Buffer::Allocate(BytesIn(input));
    std::generate_n(codes.data(), codes.size(), [&] { return 120 + random_() % 14; });
    return codes;
  }

  Device& cpu_;
  const Partition& partition_;
  std::mt19937 random_;
};

}  // namespace

std::vector<Buffer> SampleInputs(Device& cpu, const Launch& launch, uint32_t seed) {
  if (SampledCalibrations::Has(launch.computation)) return CalibrationInputs(cpu, launch, seed);
  return SampledComputations::Visit(launch.computation, InputMaker(cpu, launch.partition, seed));
}

std::vector<Buffer> WithNaN(Device& cpu, const Launch& launch, const std::vector<Buffer>& inputs) {
  // These are the launches with two outputs. A calibration refuses a NaN.
  if (launch.partition.outputs.size() < 2 || SampledCalibrations::Has(launch.computation))
    return {};
  const DType dtype = SampledComputations::Visit(launch.computation, []<class C>(const C& c) {
    if constexpr (requires { c.x; }) return c.x;
    return DType::kFloat32;
  });
  const int64_t elements = inputs[0].size() / BytesOf(dtype, 1);
  const Buffer values = ConvertOn(cpu, inputs[0], dtype, DType::kFloat32, elements);
  reinterpret_cast<float*>(values.data())[elements / 2 + 5] = NAN;
  return {ConvertOn(cpu, values, DType::kFloat32, dtype, elements)};
}

}  // namespace quantd
