#include "tests/reference/call.h"

#include <cmath>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>

#include "tensor/parse_dtype.h"
#include "tests/reference/quant_matmul.h"
#include "tests/reference/tensors.h"

namespace quantd::reference {
namespace {

using test::OpCall;
using test::Tensors;

std::optional<Tensor> OptionalInput(const OpCall& call, const char* name) {
  const auto found = call.inputs.find(name);
  if (found == call.inputs.end()) return std::nullopt;
  return found->second;
}

template <typename T>
std::optional<T> Find(const OpCall& call, const char* name) {
  const auto found = call.attributes.find(name);
  if (found == call.attributes.end()) return std::nullopt;
  return std::get<T>(found->second);
}

float FloatOr(const OpCall& call, const char* name, float fallback) {
  const auto found = call.attributes.find(name);
  if (found == call.attributes.end()) return fallback;
  if (const auto* whole = std::get_if<int64_t>(&found->second)) return static_cast<float>(*whole);
  return static_cast<float>(std::get<double>(found->second));
}

DType RequiredDType(const OpCall& call, const char* name) {
  return ParseDType(std::get<std::string>(call.attributes.at(name))).value();
}

DType DTypeOr(const OpCall& call, const char* name, DType fallback) {
  return call.attributes.contains(name) ? RequiredDType(call, name) : fallback;
}

Tensor ReadAs(const OpCall& call, const char* input, const char* attribute) {
  const Tensor& tensor = call.inputs.at(input);
  return Reinterpret(tensor, DTypeOr(call, attribute, tensor.spec.dtype));
}

DType Int32AsPacked(DType dtype) { return dtype == DType::kInt32 ? DType::kInt4x8 : dtype; }

std::optional<BlockSize> BlockSizeOf(const OpCall& call) {
  const auto rows = Find<int64_t>(call, "row_block_size");
  const auto columns = Find<int64_t>(call, "col_block_size");
  if (!rows && !columns) return std::nullopt;
  return BlockSize{rows.value_or(BlockSize().rows), columns.value_or(BlockSize().columns)};
}

QuantizeOptions QuantizeOptionsOf(const OpCall& call) {
  static const std::map<std::string, RoundMode> modes = {{"round", RoundMode::kNearest},
                                                         {"floor", RoundMode::kFloor},
                                                         {"ceil", RoundMode::kCeil},
                                                         {"trunc", RoundMode::kTrunc}};
  const DType dtype = RequiredDType(call, "dtype");
  const bool div_mode = Find<bool>(call, "div_mode").value_or(true);
  return {.dtype = div_mode ? dtype : Int32AsPacked(dtype),
          .axis = Find<int64_t>(call, "axis"),
          .div_mode = div_mode,
          .sqrt_mode = Find<bool>(call, "sqrt_mode").value_or(false),
          .round_mode = modes.at(Find<std::string>(call, "round_mode").value_or("round")),
          .nz = Find<std::string>(call, "format") == "nz"};
}

FlatQuantOptions FlatQuantOptionsOf(const OpCall& call) {
  return {.dtype = Int32AsPacked(DTypeOr(call, "dtype", DType::kInt4)),
          .clip_ratio = FloatOr(call, "clip_ratio", 1),
          .dst_type_max = FloatOr(call, "dst_type_max", 0),
          .group_list = OptionalInput(call, "group_list"),
          .group_list_type = Find<int64_t>(call, "group_list_type").value_or(0)};
}

DynamicOptions DynamicOptionsOf(const OpCall& call) {
  return {.dtype = DTypeOr(call, "dtype", DType::kInt8),
          .dst_type_max = FloatOr(call, "dst_type_max", 0),
          .scale_dtype = DTypeOr(call, "scale_dtype", DType::kFloat32),
          .scale_floor = FloatOr(call, "scale_floor", 0),
          .global_scale = FloatOr(call, "global_scale", 1),
          .scale_ceiling = FloatOr(call, "scale_ceiling", INFINITY),
          .group_index = OptionalInput(call, "group_index"),
          .zero_point_dtype = DTypeOr(call, "zero_point_dtype", DType::kInt8)};
}

MxBlock MxBlockOf(const OpCall& call, const char* size) {
  return {Find<int64_t>(call, "axis").value_or(-1), Find<int64_t>(call, size).value_or(32),
          Find<int64_t>(call, "row_block_size").value_or(1)};
}

MxOptions MxOptionsOf(const OpCall& call) {
  static const std::map<std::string, RoundMode> modes = {
      {"rint", RoundMode::kNearest}, {"round", RoundMode::kTiesAway}, {"floor", RoundMode::kFloor}};
  return {MxBlockOf(call, "block_size"),
          modes.at(Find<std::string>(call, "round_mode").value_or("rint")),
          FloatOr(call, "max_low_bound", 0)};
}

MatmulArguments MatmulArgumentsOf(const OpCall& call) {
  return {.x1 = MainInput(call),
          .x2 = ReadAs(call, "x2", "x2_dtype"),
          .scale = OptionalInput(call, "scale"),
          .offset = OptionalInput(call, "offset"),
          .pertoken_scale = OptionalInput(call, "pertoken_scale"),
          .bias = OptionalInput(call, "bias"),
          .dtype = DTypeOr(call, "dtype", DType::kFloat32),
          .transpose_x2 = Find<bool>(call, "transpose_x2").value_or(false),
          .group_m = Find<int64_t>(call, "group_m").value_or(0),
          .group_n = Find<int64_t>(call, "group_n").value_or(0),
          .group_k = Find<int64_t>(call, "group_k").value_or(0)};
}

Tensors Named(const Tensor& y) { return {{"y", y}}; }
Tensors Named(const Quantized& result) { return {{"y", result.y}, {"scale", result.scale}}; }

}  // namespace

Tensor MainInput(const OpCall& call) {
  if (call.op == "trans_quant_param") return call.inputs.at("scale");
  if (call.op == "dtype_cast_backward") return ReadAs(call, "grad", "grad_dtype");
  if (call.op == "quant_matmul") return ReadAs(call, "x1", "x1_dtype");
  return ReadAs(call, "x", "input_dtype");
}

Tensors Run(const OpCall& call, const Deviation& deviation) {
  const Tensor x = MainInput(call);
  if (call.op == "amax") return Named(WholeAmax(x));
  if (call.op == "quant_matmul") return Named(QuantMatmul(MatmulArgumentsOf(call)));
  if (call.op == "quantize") {
    return Named(Quantize(x, call.inputs.at("scales"), OptionalInput(call, "zero_points"),
                          QuantizeOptionsOf(call), deviation));
  }
  if (call.op == "dtype_cast") {
    const bool saturate = Find<bool>(call, "saturate").value_or(false);
    return Named(DTypeCast(x, RequiredDType(call, "dtype"), saturate, deviation));
  }
  if (call.op == "dtype_cast_backward") {
    const DType dtype = DTypeOr(call, "input_dtype", RequiredDType(call, "dtype"));
    return Named(DTypeCast(x, dtype, /*saturate=*/false, deviation));
  }
  if (call.op == "trans_quant_param") {
    return Named(TransQuantParam(x, OptionalInput(call, "offset"),
                                 Find<int64_t>(call, "round_mode").value_or(0)));
  }
  if (call.op == "flat_quant") {
    return Named(FlatQuant(x, call.inputs.at("kronecker_p1"), call.inputs.at("kronecker_p2"),
                           FlatQuantOptionsOf(call), deviation));
  }
  if (call.op == "dynamic_quant") {
    return Named(
        DynamicQuant(x, OptionalInput(call, "smooth_scales"), DynamicOptionsOf(call), deviation));
  }
  if (call.op == "dynamic_block_quant") {
    return Named(DynamicBlockQuant(x, BlockSizeOf(call).value_or(BlockSize()),
                                   DynamicOptionsOf(call), deviation));
  }
  if (call.op == "dynamic_asymmetric_quant") {
    const auto [y, scale, zero_point] =
        DynamicAsymmetricQuant(x, BlockSizeOf(call).value_or(BlockSize()), DynamicOptionsOf(call));
    return {{"y", y}, {"scale", scale}, {"zero_point", zero_point}};
  }
  if (call.op == "dynamic_mx_quant") {
    return Named(DynamicMxQuant(x, DTypeOr(call, "dtype", DType::kFloat4E2M1),
                                FloatOr(call, "dst_type_max", 0), MxOptionsOf(call)));
  }
  if (call.op == "dequantize") {
    return Named(Dequantize(x, ReadAs(call, "scales", "scales_dtype"),
                            OptionalInput(call, "zero_points"),
                            {.dtype = DTypeOr(call, "dtype", DType::kFloat32),
                             .axis = Find<int64_t>(call, "axis"),
                             .block = BlockSizeOf(call),
                             .global_scale = FloatOr(call, "global_scale", 1),
                             .mx = MxBlockOf(call, "col_block_size")}));
  }
  throw std::invalid_argument("the reference has no operator " + call.op);
}

}  // namespace quantd::reference
