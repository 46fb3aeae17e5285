#include "tests/conformance/calibration_cases.h"

#include <cmath>
#include <string>
#include <variant>

#include "base/math.h"
#include "tests/reference/call.h"
#include "tests/reference/tensors.h"

namespace quantd::test {
namespace {

using enum DType;
using reference::Matrix;

template <class T>
T AttributeOr(const OpCall& call, const char* name, const T& fallback) {
  const auto found = call.attributes.find(name);
  return found == call.attributes.end() ? fallback : std::get<T>(found->second);
}

bool IsMx(const OpCall& call) {
  return AttributeOr<std::string>(call, "scale_dtype", "") == "float8_e8m0";
}

// The reference passes over the arguments that an operator lacks.
Tensors RoundToNearest(OpCall call) {
  call.op = IsMx(call)                                ? "dynamic_mx_quant"
            : AttributeOr(call, "zero_points", false) ? "dynamic_asymmetric_quant"
                                                      : "dynamic_block_quant";
  return reference::Run(call);
}

// The values that each weight can take under the scales among some outputs.
class Grid {
 public:
  Grid(const OpCall& call, const Tensors& outputs)
      : dtype_(outputs.at("y").spec.dtype),
        block_rows_(AttributeOr<int64_t>(call, "row_block_size", 1)),
        block_columns_(AttributeOr<int64_t>(call, "col_block_size", IsMx(call) ? 32 : 128)),
        global_scale_(AttributeOr(call, "global_scale", 1.0)),
        scales_(reference::FloatsOf(outputs.at("scale"))),
        zero_points_(outputs.contains("zero_point") ? reference::FloatsOf(outputs.at("zero_point"))
                                                    : std::vector<float>(scales_.size())),
        across_(std::ssize(scales_) / outputs.at("scale").spec.shape[0]) {}

  int64_t block_columns() const { return block_columns_; }

  double Decode(int64_t row, int64_t column, double code) const {
    const int64_t block = BlockOf(row, column);
    return (code - zero_points_[block]) * scales_[block] / global_scale_;
  }

  double Round(int64_t row, int64_t column, double value) const {
    const int64_t block = BlockOf(row, column);
    const reference::Code code =
        reference::Encode(dtype_, value * global_scale_ / scales_[block] + zero_points_[block]);
    return Decode(row, column, static_cast<double>(reference::Decode(dtype_, code)));
  }

 private:
  int64_t BlockOf(int64_t row, int64_t column) const {
    return row / block_rows_ * across_ + column / block_columns_;
  }

  DType dtype_;
  int64_t block_rows_;
  int64_t block_columns_;
  double global_scale_;
  std::vector<float> scales_;
  std::vector<float> zero_points_;
  int64_t across_;
};

Attributes Blocks(const char* dtype, int64_t rows, int64_t columns, Attributes more = {}) {
  more.insert({{"dtype", dtype}, {"row_block_size", rows}, {"col_block_size", columns}});
  return more;
}

}  // namespace

Matrix Activations(Draw& draw, int64_t tokens, int64_t columns) {
  const int64_t causes = CeilDiv(columns, 4);
  Draw model(columns);
  const Matrix effects(model.Normal({kFloat32, {causes, columns}}, 1 / std::sqrt(1.0F * causes)));
  const Matrix sizes(model.Normal({kFloat32, {1, columns}}, 0.5));
  const Matrix noise(draw.Normal({kFloat32, {tokens, columns}}, 0.3));
  Matrix x = Matrix(draw.Normal({kFloat32, {tokens, causes}})) * effects + noise;
  for (int64_t token = 0; token < tokens; ++token) {
    for (int64_t column = 0; column < columns; ++column)
      x[token, column] *= std::exp(sizes[0, column]);
  }
  return x;
}

std::vector<Attributes> WeightFormats() {
  constexpr int64_t kWholeRow = int64_t{1} << 30;
  return {
      Blocks("int4", 1, 128),
      Blocks("int4", 1, 32, {{"scale_dtype", "bfloat16"}, {"dst_type_max", 7.5}}),
      Blocks("int4", 1, 64, {{"scale_dtype", "float16"}, {"negative_scales", true}}),
      Blocks("int4", 1, 64, {{"zero_points", true}, {"scale_floor", 0x1p-23}}),
      Blocks("int4x8", 1, 7),
      Blocks("int4", 1, 130, {{"negative_scales", true}}),
      Blocks("int4", 1, kWholeRow),
      Blocks("int4", 8, 48, {{"zero_points", true}}),
      Blocks("int8", 1, 128, {{"negative_scales", true}, {"dst_type_max", 127.5}}),
      Blocks("int8", 1, 32, {{"zero_points", true}}),
      Blocks("int8", 1, kWholeRow, {{"scale_dtype", "bfloat16"}}),
      Blocks("int8", 16, 64),
      Blocks("float8_e4m3fn", 1, kWholeRow),
      Blocks("float8_e4m3fn", 128, 128),
      Blocks("float8_e5m2", 1, 64),
      Blocks("hifloat8", 1, kWholeRow, {{"dst_type_max", 15.0}}),
      Blocks("float4_e2m1", 1, 16, {{"scale_dtype", "float8_e4m3fn"}, {"global_scale", 384.0}}),
      {{"dtype", "float4_e2m1"}, {"scale_dtype", "float8_e8m0"}},
      {{"dtype", "float4_e2m1"}, {"scale_dtype", "float8_e8m0"}, {"dst_type_max", 7.0}},
      {{"dtype", "float4_e1m2"}, {"scale_dtype", "float8_e8m0"}},
      {{"dtype", "float8_e4m3fn"}, {"scale_dtype", "float8_e8m0"}, {"dst_type_max", 448.0}},
  };
}

OpCall Calibrating(const Tensor& weights, const Attributes& format) {
  return With({"calibrated_quant",
               {{"x", weights}},
               {{"candidates", int64_t{24}},
                {"damping", 0.01},
                {"cross_damping", 0.1},
                {"diagonal_damping", 0.0},
                {"output_damping", 0.1}}},
              {}, format);
}

Calls CalibrationCalls() {
  Draw draw(50);
  const Tensor weights = draw.Normal({kBFloat16, {10, 136}});
  const Matrix x = Activations(draw, 300, 136);
  const Matrix gram = Cross(x, x);
  const Tensor wanted = draw.Normal({kBFloat16, {300, 10}});
  const Tensor no_tokens = {{kFloat16, {0, 5}}};
  const std::vector<Attributes> formats = WeightFormats();
  const Tensors statistics = {{"gram", gram.As(kFloat32)}};
  return {
      {"gram", {{"x", x.As(kBFloat16)}}},
      {"gram", {{"x", x.As(kFloat32)}, {"total", gram.As(kFloat32)}}},
      {"gram", {{"x", no_tokens}}},
      {"gram", {{"x", {{kFloat32, {3, 0}}}}}},
      {"cross", {{"x", x.As(kBFloat16)}, {"wanted", wanted}}},
      {"cross",
       {{"x", no_tokens}, {"wanted", no_tokens}, {"total", draw.Normal({kFloat32, {5, 5}})}}},
      Calibrating(weights, formats.back()),
      With(Calibrating(weights, formats[3]), statistics),
      With(With(Calibrating(weights, formats[0]), statistics),
           {{"cross", (Matrix(weights) * gram).As(kFloat32)},
            {"output_gram", Cross(Matrix(wanted), Matrix(wanted)).As(kFloat32)}}),
      With(With(Calibrating(weights, formats[6]), statistics),
           {{"input_cross", (1.1 * gram).As(kFloat32)}}, {{"tokens", int64_t{300}}}),
  };
}

OpCall EndlessSolve() {
  const Tensor row = Draw(49).Normal({kBFloat16, {1, 4096}});
  Tensor weights = {{kBFloat16, {4096, 4096}}};
  for (int64_t i = 0; i < weights.spec.shape[0]; ++i) weights.bytes.Append(row.bytes);
  return With(Calibrating(weights, WeightFormats()[0]), {}, {{"candidates", int64_t{1024}}});
}

Matrix Decoded(const OpCall& call, const Tensors& outputs) {
  const Grid grid(call, outputs);
  Matrix values(outputs.at("y"));
  for (int64_t row = 0; row < values.rows; ++row) {
    for (int64_t column = 0; column < values.columns; ++column)
      values[row, column] = grid.Decode(row, column, values[row, column]);
  }
  return values;
}

Matrix Nearest(const OpCall& call) { return Decoded(call, RoundToNearest(call)); }

Matrix ByGptq(const OpCall& call) {
  const Grid grid(call, RoundToNearest(call));
  return Gptq(Matrix(call.inputs.at("x")), Matrix(call.inputs.at("gram")),
              std::get<double>(call.attributes.at("damping")), grid.block_columns(),
              std::bind_front(&Grid::Round, grid));
}

}  // namespace quantd::test
