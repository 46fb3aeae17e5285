// gram, cross and calibrated_quant. Devices sum in different orders, and one changed code changes
// those after it, so these tests bound errors instead of comparing bytes.
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include "tests/conformance/calibration_cases.h"
#include "tests/conformance/compare.h"
#include "tests/conformance/conformance.h"
#include "tests/support/status_matchers.h"

namespace quantd::test {
namespace {

using enum DType;
using reference::Matrix;

// Neither is a multiple of a block, and the columns fill more than one tile of a factorization.
constexpr int64_t kRows = 19;
constexpr int64_t kColumns = 200;

// A layer, and the Gram matrix of the tokens that it was shown.
struct Layer {
  explicit Layer(uint64_t seed, int64_t tokens = 3 * kColumns)
      : draw(seed),
        weights(draw.Normal({kBFloat16, {kRows, kColumns}})),
        x(Activations(draw, tokens, kColumns)),
        gram(Cross(x, x)) {}

  OpCall Call(const Attributes& format = WeightFormats()[0]) const {
    return With(Calibrating(weights.As(kFloat32), format), {{"gram", gram.As(kFloat32)}});
  }

  double LossOf(const Matrix& rounded) const { return Loss(rounded - weights, gram); }
  // With every column counting alike.
  double PlainLossOf(const Matrix& rounded) const {
    return Loss(rounded - weights, Matrix::Identity(kColumns));
  }

  Draw draw;
  Matrix weights;
  Matrix x;
  Matrix gram;
};

// A format whose scales are chosen while it is rounded, one with zero points, and one whose scales
// are chosen before.
std::vector<Attributes> SomeFormats() {
  const std::vector<Attributes> formats = WeightFormats();
  return {formats[0], formats[3], formats[6]};
}

// Each sum must be within (tokens + 1) / 2^23 of the sum of its terms' magnitudes.
testing::AssertionResult IsWithinBound(const OpCall& call, const Tensor& got) {
  const Matrix x(call.inputs.at("x"));
  const Matrix wanted(call.inputs.at(call.op == "gram" ? "x" : "wanted"));
  const Matrix total = call.inputs.contains("total") ? Matrix(call.inputs.at("total"))
                                                     : Matrix(wanted.columns, x.columns);
  if (got.spec != TensorSpec{kFloat32, {total.rows, total.columns}})
    return testing::AssertionFailure() << Describe(call) << " gave " << ToString(got.spec);
  const Matrix errors = (total + Cross(x, wanted) - Matrix(got)).Magnitudes();
  const Matrix bounds = static_cast<double>(x.rows + 1) * 0x1p-23 *
                        (total.Magnitudes() + Cross(x.Magnitudes(), wanted.Magnitudes()));
  for (size_t i = 0; i < errors.values.size(); ++i) {
    if (errors.values[i] <= bounds.values[i]) continue;
    return testing::AssertionFailure() << Describe(call) << ": [" << i << "] is off by "
                                       << errors.values[i] << ", over " << bounds.values[i];
  }
  return testing::AssertionSuccess();
}

TEST_P(Conformance, TokenProductsAreWithinTheirBound) {
  Draw draw(51);
  // The last two fill more than one tile: along the tokens, and along each side of the sum.
  const std::pair<Shape, int64_t> sizes[] = {
      {{1, 1}, 1}, {{1, 5}, 3},     {{7, 1}, 4},    {{9, 6}, 1},     {{0, 5}, 2},
      {{4, 0}, 2}, {{2, 3, 33}, 7}, {{530, 17}, 9}, {{5, 200}, 195},
  };
  for (const auto& [shape, outputs] : sizes) {
    for (const DType dtype : kFloatInputs) {
      Shape wanted = shape;
      wanted.back() = outputs;
      const Tensor x = draw.Normal({dtype, shape});
      for (const OpCall& first :
           {OpCall{"gram", {{"x", x}}},
            OpCall{"cross", {{"x", x}, {"wanted", draw.Normal({dtype, wanted})}}}}) {
        const auto once = Run(first);
        if (!once) continue;
        EXPECT_TRUE(IsWithinBound(first, once->at("y")));
        const OpCall second = With(first, {{"total", once->at("y")}});
        const auto twice = Run(second);
        if (!twice) continue;
        EXPECT_TRUE(IsWithinBound(second, twice->at("y")));
        if (first.op != "gram") continue;
        const Matrix sum(twice->at("y"));
        EXPECT_TRUE(sum.values == sum.Transposed().values) << Describe(second);
      }
    }
  }
}

TEST_P(Conformance, OneCandidateWithoutStatisticsRoundsToNearest) {
  Draw draw(52);
  for (const Attributes& format : WeightFormats()) {
    for (const Shape& shape : {Shape{kRows, kColumns}, {1, 8}}) {
      const OpCall call = With(Calibrating(draw.Normal({draw.OneOf(kFloatInputs), shape}), format),
                               {}, {{"candidates", int64_t{1}}});
      if (const auto got = Run(call)) {
        EXPECT_TRUE(Decoded(call, *got).values == Nearest(call).values) << Describe(call);
      }
    }
  }
}

TEST_P(Conformance, SearchingAloneNeverLosesToNearest) {
  const Layer layer(53);
  for (const Attributes& format : WeightFormats()) {
    const OpCall call = Calibrating(layer.weights.As(kBFloat16), format);
    const auto got = Run(call);
    if (!got) continue;
    const double ratio = layer.PlainLossOf(Decoded(call, *got)) / layer.PlainLossOf(Nearest(call));
    const bool clipping_pays = std::get<std::string>(format.at("dtype")).starts_with("int4");
    EXPECT_LE(ratio, clipping_pays ? 0.97 : 1.0001) << Describe(call);
    if (format.contains("negative_scales")) continue;
    const Matrix scales(got->at("scale"));
    EXPECT_GE(std::ranges::min(scales.values), 0) << Describe(call);
  }
}

TEST_P(Conformance, EveryFormatBeatsNearestAndKeepsUpWithGptq) {
  const Layer layer(54);
  for (const Attributes& format : WeightFormats()) {
    const OpCall call = layer.Call(format);
    const auto got = Run(call);
    if (!got) continue;
    const double loss = layer.LossOf(Decoded(call, *got));
    EXPECT_LT(loss, 0.3 * layer.LossOf(Nearest(call))) << Describe(call);
    EXPECT_LT(loss, 1.1 * layer.LossOf(ByGptq(call))) << Describe(call);
  }
}

TEST_P(Conformance, OneCandidateForAWholeRowIsGptq) {
  const Layer layer(55);
  const OpCall call = With(layer.Call(WeightFormats()[6]), {}, {{"candidates", int64_t{1}}});
  const auto got = Run(call);
  if (!got) return;
  const Matrix difference = Decoded(call, *got) - ByGptq(call);
  // A near tie may fall the other way, and take the rest of its row along.
  EXPECT_GE(std::ranges::count(difference.values, 0), (kRows - 1) * kColumns);
}

TEST_P(Conformance, NegativeScalesHelp) {
  const Layer layer(56);
  const OpCall with = Calibrating(layer.weights.As(kBFloat16), WeightFormats()[2]);
  const OpCall without = With(with, {}, {{"negative_scales", false}});
  const auto signs = Run(with);
  const auto plain = Run(without);
  if (!signs || !plain) return;
  EXPECT_LT(std::ranges::min(Matrix(signs->at("scale")).values), 0);
  EXPECT_LT(layer.PlainLossOf(Decoded(with, *signs)), layer.PlainLossOf(Decoded(without, *plain)));
}

TEST_P(Conformance, ACrossMatrixMovesTheWeightsToTheRegression) {
  Layer layer(57);
  // The float model's inputs, of which the layer gets a distorted form.
  const Matrix distortion(layer.draw.Normal({kFloat32, {kColumns, kColumns}}, 0.02));
  const Matrix input_cross = Cross(layer.x, layer.x + layer.x * distortion);
  const Matrix cross = layer.weights * input_cross;
  const Matrix fitted = Regress(layer.weights, layer.gram, cross, 0.1);
  const OpCall plain = layer.Call(WeightFormats()[9]);
  for (const OpCall& call : {With(plain, {{"cross", cross.As(kFloat32)}}),
                             With(plain, {{"input_cross", input_cross.As(kFloat32)}})}) {
    const auto got = Run(call);
    if (!got) continue;
    const Matrix nearest = Nearest(With(plain, {{"x", fitted.As(kFloat32)}}));
    const double rounding_loss = Loss(nearest - fitted, layer.gram);
    ASSERT_GT(layer.LossOf(fitted), 100 * rounding_loss);
    EXPECT_LT(Loss(Decoded(call, *got) - fitted, layer.gram), rounding_loss) << Describe(call);
  }
}

TEST_P(Conformance, CoupledRowsMakeUpForEachOther) {
  Layer layer(58);
  const Matrix gradients = Activations(layer.draw, 100, kRows);
  const Matrix whole = Cross(gradients, gradients);
  for (const int64_t run : {int64_t{8}, kRows}) {
    Matrix squares(kRows, run);
    Matrix output_gram(kRows, kRows);
    for (int64_t row = 0; row < kRows; ++row) {
      const int64_t first = row - row % run;
      for (int64_t i = first; i < std::min(first + run, kRows); ++i)
        squares[row, i - first] = output_gram[row, i] = whole[row, i];
    }
    for (const Attributes& format : SomeFormats()) {
      const OpCall call = With(layer.Call(format), {{"output_gram", squares.As(kFloat32)}});
      const auto coupled = Run(call);
      const auto alone = Run(layer.Call(format));
      if (!coupled || !alone) continue;
      const auto loss_of = [&](const Tensors& outputs) {
        return Loss(Decoded(call, outputs) - layer.weights, layer.gram, output_gram);
      };
      EXPECT_LT(loss_of(*coupled), 0.9 * loss_of(*alone)) << Describe(call);
    }
  }
}

TEST_P(Conformance, FewTokensDoNoHarmOnOthers) {
  const Layer held_out(59);
  for (const int64_t tokens : {0, 1, 10, 100}) {
    const Layer layer(60, tokens);
    for (const Attributes& format : SomeFormats()) {
      const OpCall call = With(layer.Call(format), {}, {{"tokens", tokens}});
      const auto got = Run(call);
      if (!got) continue;
      EXPECT_LT(Loss(Decoded(call, *got) - layer.weights, held_out.gram),
                Loss(Nearest(call) - layer.weights, held_out.gram))
          << Describe(call);
    }
  }
}

TEST_P(Conformance, SingularStatisticsNeedNoDamping) {
  Layer dead(61);
  Layer alike(62);
  for (int64_t token = 0; token < dead.x.rows; ++token) {
    for (int64_t column = 0; column < kColumns; ++column) {
      if (column % 3 == 0 || column >= 128) dead.x[token, column] = 0;
      alike.x[token, column] = alike.x[token, column % 5];
    }
  }
  for (Layer layer : {dead, alike, Layer(63, /*tokens=*/3)}) {
    layer.gram = Cross(layer.x, layer.x);
    for (const Attributes& format : SomeFormats()) {
      const OpCall call =
          With(layer.Call(format), {{"cross", (layer.weights * layer.gram).As(kFloat32)}},
               {{"damping", 0.0}, {"cross_damping", 0.0}});
      const auto got = Run(call);
      if (!got) continue;
      const Matrix rounded = Decoded(call, *got);
      EXPECT_LT(layer.LossOf(rounded), layer.LossOf(Nearest(call))) << Describe(call);
      // Weights that no token tried must still be near their own values.
      EXPECT_LT(layer.PlainLossOf(rounded), 4 * layer.PlainLossOf(Nearest(call))) << Describe(call);
    }
  }
}

TEST_P(Conformance, StatisticsThatSayNothingAreIgnored) {
  const Layer layer(64);
  const OpCall bare = Calibrating(layer.weights.As(kFloat32), WeightFormats()[0]);
  const Tensor zeros = Matrix(kColumns, kColumns).As(kFloat32);
  const auto want = Run(bare);
  for (const Tensors& statistics : std::vector<Tensors>{
           {{"gram", zeros}},
           {{"gram", zeros}, {"input_cross", zeros}},
           {{"gram", (-1 * layer.gram).As(kFloat32)}},
           {{"output_gram", Matrix(kRows, 4).As(kFloat32)}},
       }) {
    const OpCall call = With(bare, statistics);
    const auto got = Run(call);
    if (want && got) {
      EXPECT_TRUE(IsOk(MatchBytes(call, *want, *got)));
    }
  }
}

TEST_P(Conformance, AnyFiniteMatrixServesAsStatistics) {
  Layer layer(65);
  for (const float deviation : {1.0F, 1e30F}) {
    Matrix noise(layer.draw.Normal({kFloat32, {kColumns, kColumns}}, deviation));
    for (int64_t i = 0; i < kColumns; ++i) noise[i, i] = 1;
    const OpCall call =
        With(layer.Call(), {{"gram", (noise + noise.Transposed()).As(kFloat32)},
                            {"output_gram", layer.draw.Normal({kFloat32, {kRows, 8}}, deviation)}});
    if (const auto got = Run(call)) {
      EXPECT_LT(layer.PlainLossOf(Decoded(call, *got)), 2 * layer.PlainLossOf(Nearest(call)));
    }
  }
}

TEST_P(Conformance, ZeroWeightsStayZero) {
  Layer layer(66);
  layer.weights = Matrix(2, kColumns);
  for (const Attributes& format : WeightFormats()) {
    const OpCall call = layer.Call(format);
    if (const auto got = Run(call)) {
      EXPECT_TRUE(Decoded(call, *got).values == layer.weights.values) << Describe(call);
    }
  }
}

TEST_P(Conformance, HugeAndTinyMagnitudesStillBeatNearest) {
  const Layer usual(67);
  // The factors on the weights and on gram. The largest of each is then near float32's.
  const std::pair<double, double> factors[] = {{0x1p125, 1},     {0x1p70, 1},  {0x1p-70, 1},
                                               {0x1p-130, 1},    {1, 0x1p112}, {1, 0x1p-120},
                                               {0x1p40, 0x1p100}};
  for (const auto& [on_weights, on_gram] : factors) {
    Layer layer = usual;
    layer.weights = on_weights * layer.weights;
    layer.gram = on_gram * layer.gram;
    std::vector<OpCall> calls = {layer.Call(), layer.Call(WeightFormats()[6])};
    calls.push_back(With(calls[0], {{"input_cross", layer.gram.As(kFloat32)}}));
    for (const OpCall& call : calls) {
      if (const auto got = Run(call)) {
        EXPECT_LT(layer.LossOf(Decoded(call, *got)), layer.LossOf(Nearest(call)))
            << Describe(call) << " with the factors " << on_weights << " and " << on_gram;
      }
    }
  }
}

TEST_P(Conformance, CalibrationNamesTheInputThatIsNotFinite) {
  for (const OpCall& call : CalibrationCalls()) {
    if (call.op != "calibrated_quant" || !Run(call)) continue;
    for (const auto& [name, tensor] : call.inputs) {
      for (const double value : {std::nan(""), -std::numeric_limits<double>::infinity()}) {
        Matrix spoiled(tensor);
        spoiled[1, spoiled.columns - 1] = value;
        ExpectRefusal(With(call, {{name, spoiled.As(tensor.spec.dtype)}}),
                      ": " + name + " has a NaN or an infinity");
      }
    }
  }
}

TEST_P(Conformance, CalibrationGivesTheSameBytesEachTime) {
  Draw draw(68);
  const Cutting cutting = {.next_chunk_bytes = [&] { return draw.Between(1, 5000); },
                           .slab_bytes = 100};
  for (const OpCall& call : CalibrationCalls()) {
    const auto whole = Run(call);
    const auto cut = Run(call, cutting);
    if (whole && cut) {
      EXPECT_TRUE(IsOk(MatchBytes(call, *whole, *cut)));
    }
  }
}

}  // namespace
}  // namespace quantd::test
