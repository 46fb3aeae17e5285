#include "base/errors.h"
#include "base/status_macros.h"
#include "ops/blocks.h"
#include "ops/common.h"

namespace quantd {
namespace {

std::vector<DType> QuantizedDTypes() {
  std::vector<DType> dtypes = SymmetricDTypes();
  dtypes.insert(dtypes.end(),
                {DType::kUint8, DType::kInt32, DType::kFloat4E2M1, DType::kFloat4E1M2});
  return dtypes;
}

// The tensors as the dtype attributes name them.
struct Operands {
  TensorSpec x;
  TensorSpec scales;
  const TensorSpec* zero_points = nullptr;
  DType y = DType::kFloat32;
  float global_scale = 1;
};

absl::Status CheckScaleShape(const Operands& operands, const Shape& wanted,
                             absl::string_view layout) {
  if (operands.scales.shape == wanted) return absl::OkStatus();
  return Invalid("scales.shape is %s, but x.shape is %s; for %s, give %s",
                 ToString(operands.scales.shape), ToString(operands.x.shape), layout,
                 ToString(wanted));
}

Plan PlanBlocks(const Operands& operands, const BlockGrid& grid) {
  BlockScales scales = {
      .grid = grid, .dtype = operands.scales.dtype, .global_scale = operands.global_scale};
  std::vector<std::string> sliced = {"x", "scales"};
  if (operands.zero_points) {
    scales.zero_points = operands.zero_points->dtype;
    sliced.emplace_back("zero_points");
  }
  return {{{operands.y, operands.x.shape}},
          sliced,
          MakeLaunch(BlockDequantize{operands.x.dtype, operands.y, scales})};
}

absl::StatusOr<Plan> PlanMx(const Operands& operands, const Arguments& arguments) {
  if (operands.zero_points)
    return Invalid("zero_points is given, but MX blocks have none; leave it out");
  const MxLayout layout = {.axis = arguments.Find<int64_t>("axis").value_or(-1),
                           .size = arguments.Find<int64_t>("col_block_size").value_or(kMxBlock),
                           .rows = arguments.Find<int64_t>("row_block_size").value_or(1)};
  QUANTD_ASSIGN_OR_RETURN(const Blocks blocks,
                          MxBlocks(operands.x.shape, layout, "col_block_size"));
  QUANTD_RETURN_IF_ERROR(CheckScaleShape(operands, blocks.scale_shape, "MX blocks"));
  return PlanBlocks(operands, blocks.grid);
}

Plan PlanChannels(const Operands& operands, int64_t inner) {
  const TensorSpec& x = operands.x;
  const ChannelDequantize dequantize = {x.dtype, operands.y, x.num_elements(), {.inner = inner}};
  const auto bind = [](const Residents& residents, Computation& computation) {
    // Unchecked: a scale that shows an overflow must decode too.
    ChannelScales& channels = computation.As<ChannelDequantize>().channels;
    channels.scales = ToFloats(residents.at("scales"));
    if (residents.contains("zero_points"))
      channels.zero_points = ToFloats(residents.at("zero_points"));
    return absl::OkStatus();
  };
  return {{{operands.y, x.shape}}, {"x"}, MakeLaunch(dequantize), bind};
}

absl::StatusOr<Plan> PlanRows(const Operands& operands) {
  const Shape& x = operands.x.shape;
  const absl::StatusOr<Blocks> rows = RowBlocks(x);
  if (!rows.ok() || operands.scales.shape != rows->scale_shape) {
    return Invalid(
        "scales.shape is %s, which is neither one element nor x.shape %s without its last "
        "dimension; "
        "say how the scales apply with axis, or with row_block_size and col_block_size",
        ToString(operands.scales.shape), ToString(x));
  }
  if (x.size() == 2 && x[0] == x[1]) {
    return Invalid(
        "scales.shape is %s and x.shape is %s, so the scales could be for rows or for columns; set "
        "axis "
        "to 0 for rows, as from dynamic_quant, or to 1 for columns",
        ToString(operands.scales.shape), ToString(x));
  }
  return PlanBlocks(operands, rows->grid);
}

absl::StatusOr<Plan> PlanDequantize(const Arguments& arguments) {
  Operands operands = {.zero_points = arguments.FindInput("zero_points"),
                       .y = arguments.Get<DType>("dtype")};
  QUANTD_ASSIGN_OR_RETURN(operands.x, Reinterpreted(arguments, "x", "input_dtype"));
  QUANTD_ASSIGN_OR_RETURN(operands.scales, Reinterpreted(arguments, "scales", "scales_dtype"));
  if (operands.scales.dtype == DType::kUint8) {
    return Invalid("scales.dtype is uint8; if they are MX scales, set scales_dtype to float8_e8m0");
  }
  QUANTD_ASSIGN_OR_RETURN(operands.global_scale, GlobalScale(arguments));

  const bool is_mx = operands.scales.dtype == DType::kFloat8E8M0;
  const auto axis = arguments.Find<int64_t>("axis");
  const bool by_blocks =
      !is_mx && !axis &&
      (arguments.Find<int64_t>("row_block_size") || arguments.Find<int64_t>("col_block_size"));
  if (!by_blocks && (operands.scales.dtype == DType::kFloat8E4M3 || operands.global_scale != 1)) {
    return Invalid(
        "scales.dtype is %s and global_scale is %g, which only dynamic_block_quant gives; pass its "
        "scales with its col_block_size, and no axis",
        NameOf(operands.scales.dtype), operands.global_scale);
  }
  if (is_mx) return PlanMx(operands, arguments);
  const bool one_scale = operands.scales.num_elements() == 1;
  if (axis && !one_scale) {
    QUANTD_ASSIGN_OR_RETURN(const int64_t inner, InnerExtent(arguments, operands.x.shape, *axis));
    return PlanChannels(operands, inner);
  }
  if (by_blocks) {
    QUANTD_ASSIGN_OR_RETURN(const Blocks blocks, TileBlocks(operands.x.shape, arguments));
    QUANTD_RETURN_IF_ERROR(CheckScaleShape(operands, blocks.scale_shape, "blocks of that size"));
    QUANTD_RETURN_IF_ERROR(CheckZeroPoints(arguments));
    return PlanBlocks(operands, blocks.grid);
  }
  Shape by_rows = operands.scales.shape;
  by_rows.push_back(1);
  QUANTD_RETURN_IF_ERROR(CheckZeroPoints(arguments, by_rows));
  return one_scale ? PlanChannels(operands, 1) : PlanRows(operands);
}

Op DequantizeOp() {
  std::vector<DType> scales = FloatInputDTypes();
  scales.insert(scales.end(), {DType::kFloat8E8M0, DType::kFloat8E4M3, DType::kUint8});
  OpSchema schema = {
      .name = "dequantize",
      .summary = "Turns codes back into floats: y = (x - zero_points) * scales",
      .inputs = {{"x", "the codes", QuantizedDTypes()},
                 {"scales", "one scale, or those of an axis, of rows, of blocks or of MX blocks",
                  scales},
                 {.name = "zero_points",
                  .help = "one for each scale",
                  .dtypes = ZeroPointDTypes(),
                  .optional = true}},
      .attributes = {{.name = "dtype",
                      .help = "y's dtype",
                      .type = AttributeType::kDType,
                      .default_value = "float32",
                      .dtypes = FloatInputDTypes()},
                     {.name = "input_dtype",
                      .help = "what x's uint8 bytes or int32 words really hold",
                      .type = AttributeType::kDType,
                      .dtypes = QuantizedDTypes()},
                     {.name = "scales_dtype",
                      .help = "float8_e8m0 reads uint8 scales as MX scales",
                      .type = AttributeType::kDType,
                      .dtypes = scales},
                     {"axis", "the axis that scales runs along", AttributeType::kInt},
                     {"row_block_size", "the rows in a block; 1 if only col_block_size is given",
                      AttributeType::kInt},
                     {"col_block_size",
                      "the columns in a block; 128 if only row_block_size is given, and for MX 32",
                      AttributeType::kInt},
                     {"global_scale", "what the scales of blocks are first divided by",
                      AttributeType::kFloat, 1.0}},
      .outputs = {{"y", "the values, in x's logical shape"}},
  };
  return {std::move(schema), PlanDequantize};
}

}  // namespace

namespace builtin {
std::vector<Op> dequantize() { return {DequantizeOp()}; }
}  // namespace builtin

}  // namespace quantd
