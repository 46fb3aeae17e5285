#include "runtime/self_test/calibration.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "device/solver/steps.h"
#include "runtime/self_test/run_launch.h"
#include "runtime/self_test/samples.h"

namespace quantd {
namespace {

using Buffers = std::vector<Buffer>;
using Cross = CalibratedQuantize::Cross;
using solver::View;

// A whole panel and a part of one.
constexpr int64_t kColumns = 160;
constexpr int64_t kRows = 24;

// Of the sum of the terms' magnitudes. TF32 would miss this by far.
constexpr double kProductError = 0x1p-18;
// Two results that share no rounding error differ by a few percent in loss. Without feedback it
// would more than double.
constexpr double kMostLossRatio = 1.3;
// The cross matrices ask for the weights times this.
constexpr double kGain = 1.25;

// ---- Inputs

Buffer Tabulate(int64_t rows, int64_t columns, absl::FunctionRef<double(int64_t, int64_t)> entry) {
  Buffer matrix = Buffer::Allocate(BytesOf(DType::kFloat32, rows * columns));
  auto* next = reinterpret_cast<float*>(matrix.data());
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column)
      *next++ = static_cast<float>(entry(row, column));
  }
  return matrix;
}

View FloatsIn(const Buffer& matrix, int64_t columns) {
  return {matrix.data(), DType::kFloat32, matrix.size() / BytesOf(DType::kFloat32, columns),
          columns};
}

double MeanOfDiagonal(const View& square) {
  double sum = 0;
  for (int64_t i = 0; i < square.rows; ++i) sum += square.At(i, i);
  return sum / static_cast<double>(square.rows);
}

// Neighbours are much alike, so that feedback pays, and their sizes differ, so that order does.
double Likeness(int64_t i, int64_t j) {
  const auto size = [](int64_t k) { return 1 + static_cast<double>(k * 7 % 11) / 16; };
  return size(i) * size(j) * std::exp(static_cast<double>(std::abs(i - j)) / -16);
}

class InputMaker {
 public:
  InputMaker(Device& cpu, uint32_t seed) : cpu_(cpu), random_(seed) {}

  Buffers operator()(const TokenProduct& c) {
    Buffers inputs = {Random(c.x, c.tokens, c.x_columns)};
    if (c.y_columns) inputs.push_back(Random(c.x, c.tokens, *c.y_columns));
    if (c.has_total) inputs.push_back(Tabulate(c.rows(), c.x_columns, Likeness));
    return inputs;
  }

  Buffers operator()(const CalibratedQuantize& c) {
    Buffers inputs = {Random(c.format.x, c.rows(), c.columns())};
    if (c.has_gram) inputs.push_back(Tabulate(c.columns(), c.columns(), Likeness));
    if (c.cross != Cross::kNone) inputs.push_back(CrossFor(c, inputs[0], inputs[1]));
    if (c.coupled_rows > 0) {
      inputs.push_back(Tabulate(c.rows(), c.coupled_rows, [&](int64_t row, int64_t column) {
        return Likeness(row % c.coupled_rows, column);
      }));
    }
    return inputs;
  }

 private:
  // In [-1, 1).
  Buffer Random(DType dtype, int64_t rows, int64_t columns) {
    const Buffer values = Tabulate(rows, columns, [&](int64_t /*row*/, int64_t /*column*/) {
      return static_cast<double>(random_()) * 0x1p-31 - 1;
    });
    return ConvertOn(cpu_, values, DType::kFloat32, dtype, rows * columns);
  }

  // The one whose damped regression multiplies the weights by kGain.
  static Buffer CrossFor(const CalibratedQuantize& c, const Buffer& x, const Buffer& gram_bytes) {
    const View gram = FloatsIn(gram_bytes, c.columns());
    const double ridge = c.cross_damping * MeanOfDiagonal(gram);
    const auto of_inputs = [&](int64_t i, int64_t j) {
      return kGain * gram.At(i, j) + (i == j ? (kGain - 1) * ridge : 0);
    };
    if (c.cross == Cross::kOfInputs) return Tabulate(c.columns(), c.columns(), of_inputs);
    const View weights(x.data(), c.format.x, c.rows(), c.columns());
    return Tabulate(c.rows(), c.columns(), [&](int64_t row, int64_t column) {
      double sum = 0;
      for (int64_t i = 0; i < c.columns(); ++i) sum += weights.At(row, i) * of_inputs(i, column);
      return sum;
    });
  }

  Device& cpu_;
  std::mt19937 random_;
};

// ---- Judging

Finding Assess(Device& /*cpu*/, const TokenProduct& c, const Buffers& inputs,
               const Buffers& outputs) {
  const View x(inputs[0].data(), c.x, c.tokens, c.x_columns);
  const View y = c.y_columns ? View(inputs[1].data(), c.x, c.tokens, *c.y_columns) : x;
  const View got = FloatsIn(outputs[0], c.x_columns);
  Finding finding = {.elements = got.rows * got.columns};
  for (int64_t i = 0; i < finding.elements && finding.verdict.ok(); ++i) {
    const int64_t row = i / got.columns;
    const int64_t column = i % got.columns;
    double sum = c.has_total ? FloatsIn(inputs.back(), c.x_columns).At(row, column) : 0;
    double magnitudes = std::abs(sum);
    for (int64_t token = 0; token < c.tokens; ++token) {
      const double term = double{y.At(token, row)} * x.At(token, column);
      sum += term;
      magnitudes += std::abs(term);
    }
    if (std::abs(got.At(row, column) - sum) <= kProductError * magnitudes) continue;
    finding.verdict = absl::DataLossError(absl::StrFormat(
        "element %d of y is %.9g, but the sum is %.9g", i, got.At(row, column), sum));
  }
  return finding;
}

// tr(F E H Eᵀ), for the errors E and the damped statistics H and F.
double LossOf(Device& cpu, const CalibratedQuantize& c, const Buffers& inputs,
              const Buffers& outputs) {
  const Launch undo = MakeLaunch(BlockDequantize{c.format.y, DType::kFloat32, c.format.scales});
  const Buffer restored = RunLaunch(cpu, undo, outputs).value().front();
  const View values = FloatsIn(restored, c.columns());
  const View weights(inputs[0].data(), c.format.x, c.rows(), c.columns());
  const double gain = c.cross == Cross::kNone ? 1 : kGain;
  const Buffer error_bytes = Tabulate(c.rows(), c.columns(), [&](int64_t row, int64_t column) {
    return gain * weights.At(row, column) - values.At(row, column);
  });
  const View errors = FloatsIn(error_bytes, c.columns());

  const View gram = c.has_gram ? FloatsIn(inputs[1], c.columns()) : View();
  const double ridge = c.has_gram ? c.damping * MeanOfDiagonal(gram) : 1;
  const int64_t run = std::max<int64_t>(c.coupled_rows, 1);
  double loss = 0;
  for (int64_t row = 0; row < c.rows(); ++row) {
    const int64_t top = row - row % run;
    for (int64_t column = 0; column < c.columns(); ++column) {
      const double own = errors.At(row, column);
      double along_row = ridge * own;
      for (int64_t i = 0; i < gram.rows; ++i) along_row += errors.At(row, i) * gram.At(column, i);
      double along_column = run > 1 ? c.output_damping * Likeness(row - top, row - top) * own : own;
      for (int64_t i = top; run > 1 && i < std::min(top + run, c.rows()); ++i)
        along_column += FloatsIn(inputs.back(), run).At(row, i - top) * errors.At(i, column);
      loss += along_row * along_column;
    }
  }
  return loss;
}

Finding Assess(Device& cpu, const CalibratedQuantize& c, const Buffers& inputs,
               const Buffers& outputs) {
  Finding finding = {.elements = c.rows() * c.columns()};
  const double got = LossOf(cpu, c, inputs, outputs);
  const double wanted = LossOf(cpu, c, inputs, RunLaunch(cpu, MakeLaunch(c), inputs).value());
  if (!(got <= kMostLossRatio * wanted)) {
    finding.verdict = absl::DataLossError(
        absl::StrFormat("its codes have the loss %.4g, but the CPU's have %.4g", got, wanted));
  }
  return finding;
}

}  // namespace

std::vector<Computation> CalibrationSamples(int64_t size) {
  std::vector<Computation> samples;
  for (const DType x : DTypesOf(FloatInputFormats{})) {
    samples.emplace_back(TokenProduct{.x = x, .tokens = 19, .x_columns = 9 * size});
    samples.emplace_back(TokenProduct{x, 32, 16 * size, /*y_columns=*/24, /*has_total=*/true});
  }
  const int64_t rows = kRows * size;
  for (const DType y : DTypesOf(solver::CodeFormats{})) {
    // Blocks that are panels, with all statistics, and then blocks that are searched beforehand.
    CalibratedQuantize c = {
        .format = {DType::kBFloat16, y, {{1, rows, kColumns, 1, 128, 2}}, LargestValue(y)},
        .candidates = 32,
        .has_gram = true,
        .cross = Cross::kOfInputs,
        .coupled_rows = 16,
        .damping = 0.02F,
        .cross_damping = 0.25F,
        .output_damping = 1};
    samples.emplace_back(c);
    c.format.scales.grid = {1, rows, kColumns, 10, kColumns, 1};
    c.cross = Cross::kNone;
    c.coupled_rows = 0;
    samples.emplace_back(c);
  }
  return samples;
}

std::vector<Buffer> CalibrationInputs(Device& cpu, const Launch& launch, uint32_t seed) {
  return SampledCalibrations::Visit(launch.computation, InputMaker(cpu, seed));
}

Finding JudgeCalibration(Device& cpu, const Launch& launch, const std::vector<Buffer>& inputs,
                         const std::vector<Buffer>& outputs) {
  return SampledCalibrations::Visit(launch.computation,
                                    [&](const auto& c) { return Assess(cpu, c, inputs, outputs); });
}

}  // namespace quantd
