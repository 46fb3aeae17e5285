#include "device/quant_matmul.h"

#include <algorithm>
#include <optional>

#include "base/errors.h"
#include "base/status_macros.h"
#include "ops/blocks.h"
#include "ops/common.h"

namespace quantd {
namespace {

std::vector<DType> CodeDTypes() {
  std::vector<DType> dtypes = SymmetricDTypes();
  dtypes.insert(dtypes.end(), {DType::kFloat4E2M1, DType::kFloat4E1M2});
  return dtypes;
}

std::vector<DType> With(std::vector<DType> dtypes, std::initializer_list<DType> more) {
  dtypes.insert(dtypes.end(), more);
  return dtypes;
}

Shape BatchOf(const Shape& matrices) { return {matrices.begin(), matrices.end() - 2}; }

// One of the two factors, and the names of its arguments.
struct Side {
  const char* codes;
  const char* scales;
  const char* group;  // The attribute for a block's size across the depth.
  TensorSpec spec;
  bool depth_is_last = true;

  int64_t depth() const { return spec.shape[spec.rank() - (depth_is_last ? 1 : 2)]; }
  int64_t breadth() const { return spec.shape[spec.rank() - (depth_is_last ? 2 : 1)]; }
};

absl::StatusOr<TensorSpec> CodesOf(const Arguments& arguments, absl::string_view name) {
  const std::string attribute = absl::StrCat(name, "_dtype");
  QUANTD_ASSIGN_OR_RETURN(TensorSpec spec, Reinterpreted(arguments, name, attribute));
  if (spec.dtype == DType::kUint8 || spec.dtype == DType::kInt32) {
    return Invalid("%s is %s, which does not say what its codes are; set %s to their dtype", name,
                   NameOf(spec.dtype), attribute);
  }
  if (spec.rank() >= 2) return spec;
  return Invalid("%s.shape is %s; give a matrix, or a batch of them", name, ToString(spec.shape));
}

absl::StatusOr<std::optional<Tensor>> ScalesOf(const Arguments& arguments, const Side& side) {
  if (arguments.FindInput(side.scales) == nullptr) return std::nullopt;
  const std::string attribute = absl::StrCat(side.scales, "_dtype");
  QUANTD_ASSIGN_OR_RETURN(TensorSpec spec, Reinterpreted(arguments, side.scales, attribute));
  if (spec.dtype != DType::kUint8) return Tensor{spec};
  return Invalid("%s is uint8; if these are MX scales, set %s to float8_e8m0", side.scales,
                 attribute);
}

// The size of the `count` blocks that cut `extent`, if the attribute leaves that open.
absl::StatusOr<int64_t> GroupSize(const Arguments& arguments, absl::string_view name,
                                  const Side& side, int64_t extent, int64_t count) {
  const auto given = arguments.Get<int64_t>(name);
  if (given > 0 || extent == 0) return std::clamp<int64_t>(extent, 1, std::max<int64_t>(given, 1));
  if (count > 0 && extent % count == 0) return extent / count;
  return Invalid("%s has %d blocks for %d elements of %s, which leaves their size open; set %s",
                 side.scales, count, extent, side.codes, name);
}

absl::StatusOr<Blocks> MxBlocksOf(const Arguments& arguments, const Side& side) {
  if (const auto across = arguments.Get<int64_t>(side.group); across > 1)
    return Invalid("%s is %d, but an MX block runs along K alone; leave it out", side.group,
                   across);
  const auto size = arguments.Get<int64_t>("group_k");
  return MxBlocks(side.spec.shape, {side.depth_is_last ? -1 : -2, size > 0 ? size : kMxBlock},
                  "group_k");
}

absl::StatusOr<Blocks> TilesOf(const Arguments& arguments, const Side& side, const Shape& scales) {
  const Shape& codes = side.spec.shape;
  if (scales.size() != codes.size()) {
    return Invalid(
        "%s.shape is %s, but %s.shape is %s; give one scale, [%d] of them, or one for each block "
        "in a tensor of rank %d",
        side.scales, ToString(scales), side.codes, ToString(codes), side.breadth(), codes.size());
  }
  Blocks blocks = {.scale_shape = BatchOf(codes)};
  BlockGrid& grid = blocks.grid;
  grid = {
      .batches = NumElements(blocks.scale_shape), .rows = codes.end()[-2], .columns = codes.back()};
  QUANTD_ASSIGN_OR_RETURN(grid.block_rows,
                          GroupSize(arguments, side.depth_is_last ? side.group : "group_k", side,
                                    grid.rows, scales.end()[-2]));
  QUANTD_ASSIGN_OR_RETURN(grid.block_columns,
                          GroupSize(arguments, side.depth_is_last ? "group_k" : side.group, side,
                                    grid.columns, scales.back()));
  grid.blocks_per_band = CeilDiv(grid.columns, grid.block_columns);
  blocks.scale_shape.insert(blocks.scale_shape.end(),
                            {grid.bands_per_batch(), grid.blocks_per_band});
  return blocks;
}

// Returns nothing for scales that apply after the product: one, or those in an `outer` shape.
absl::StatusOr<std::optional<BlockScales>> BlocksOf(const Arguments& arguments, const Side& side,
                                                    const std::optional<Tensor>& given,
                                                    absl::Span<const Shape> outer) {
  if (!given) return std::nullopt;
  const auto& [dtype, shape] = given->spec;
  const bool is_mx = dtype == DType::kFloat8E8M0;
  if (!is_mx && (NumElements(shape) == 1 || std::ranges::contains(outer, shape)))
    return std::nullopt;
  if (dtype == DType::kInt64) {
    return Invalid(
        "scale is %s, but packed scales cannot be for blocks; give one or [%d] of them, or floats",
        ToString(given->spec), side.breadth());
  }
  QUANTD_ASSIGN_OR_RETURN(const Blocks blocks,
                          is_mx ? MxBlocksOf(arguments, side) : TilesOf(arguments, side, shape));
  if (shape == blocks.scale_shape) return BlockScales{blocks.grid, dtype};
  return Invalid("%s.shape is %s, but %s.shape is %s; for blocks of %d x %d, give %s", side.scales,
                 ToString(shape), side.codes, ToString(side.spec.shape), blocks.grid.block_rows,
                 blocks.grid.block_columns, ToString(blocks.scale_shape));
}

absl::Status PlanScales(const Arguments& arguments, const Side& x1, const Side& x2,
                        QuantMatmul& c) {
  for (const char* name : {"group_m", "group_n", "group_k"}) {
    if (const auto size = arguments.Get<int64_t>(name); size < 0)
      return Invalid("%s is %d; give 1 or more, or 0 to take it from the shapes", name, size);
  }
  QUANTD_ASSIGN_OR_RETURN(c.pertoken_scale, ScalesOf(arguments, x1));
  QUANTD_ASSIGN_OR_RETURN(c.scale, ScalesOf(arguments, x2));
  const Shape tokens(x1.spec.shape.begin(), x1.spec.shape.end() - 1);
  Shape as_column = tokens;
  as_column.push_back(1);
  QUANTD_ASSIGN_OR_RETURN(c.x1_blocks,
                          BlocksOf(arguments, x1, c.pertoken_scale,
                                   {tokens, as_column, {c.rows}, {NumElements(tokens)}}));
  const Shape channels = c.transpose_x2 ? Shape{c.columns, 1} : Shape{1, c.columns};
  QUANTD_ASSIGN_OR_RETURN(c.x2_blocks, BlocksOf(arguments, x2, c.scale, {channels, {c.columns}}));
  if (const auto size = arguments.Get<int64_t>("group_k");
      0 < size && size < c.depth && !c.x1_blocks && !c.x2_blocks) {
    return Invalid(
        "group_k is %d, but no scales are for blocks; give one for each block, or leave it out",
        size);
  }
  return absl::OkStatus();
}

absl::Status PlanAddends(const Arguments& arguments, const Shape& batch, QuantMatmul& c) {
  if (const TensorSpec* bias = arguments.FindInput("bias")) {
    Shape for_each_batch = batch;
    for_each_batch.insert(for_each_batch.end(), {1, c.columns});
    if (bias->shape != Shape{c.columns} && bias->shape != for_each_batch) {
      return Invalid("bias.shape is %s; give [%d] or %s", ToString(bias->shape), c.columns,
                     ToString(for_each_batch));
    }
    if (bias->dtype == DType::kInt32 && !c.has_integer_sums()) {
      return Invalid("bias is int32, which is for integer codes without blocks; give floats");
    }
    if (bias->dtype != DType::kInt32 && c.has_integer_sums() &&
        (c.has_packed_scale() || c.y == DType::kInt32)) {
      return Invalid(
          "bias is %s, but with packed scales or an int32 dtype it is added to the integer sums; "
          "give int32",
          NameOf(bias->dtype));
    }
    c.bias = {*bias};
  }
  const TensorSpec* offset = arguments.FindInput("offset");
  if (offset == nullptr) return absl::OkStatus();
  if (c.y != DType::kInt8) {
    return Invalid("offset is the zero point of an int8 result, but dtype is %s; add it to bias",
                   NameOf(c.y));
  }
  if (c.has_packed_scale())
    return Invalid(
        "offset is given, but packed scales hold their own; give it to trans_quant_param");
  if (offset->num_elements() != 1 && offset->shape != Shape{c.columns})
    return Invalid("offset.shape is %s; give one offset, or [%d]", ToString(offset->shape),
                   c.columns);
  c.offset = {*offset};
  return absl::OkStatus();
}

absl::Status CheckSums(const QuantMatmul& c) {
  if (c.has_integer_sums() && c.depth > QuantMatmul::kLongestIntegerDepth) {
    return Invalid("K is %d, so a sum might overflow an int32; split it into parts of at most %d",
                   c.depth, QuantMatmul::kLongestIntegerDepth);
  }
  if (c.y != DType::kInt32 || (c.has_integer_sums() && !c.scale && !c.pertoken_scale))
    return absl::OkStatus();
  return Invalid(
      "dtype is int32, which gives the plain sums of integer codes; leave out the scales, or take "
      "a float");
}

absl::Status Bind(const Residents& residents, Computation& computation) {
  auto& c = computation.As<QuantMatmul>();
  c.x2.bytes = residents.at("x2").bytes;
  for (const auto& [name, input] : {std::pair("scale", &c.scale),
                                    {"offset", &c.offset},
                                    {"pertoken_scale", &c.pertoken_scale},
                                    {"bias", &c.bias}}) {
    if (*input) (*input)->bytes = residents.at(name).bytes;
  }
  return absl::OkStatus();
}

absl::StatusOr<Plan> PlanQuantMatmul(const Arguments& arguments) {
  const bool transposed = arguments.Get<bool>("transpose_x2");
  Side x1 = {"x1", "pertoken_scale", "group_m"};
  Side x2 = {.codes = "x2", .scales = "scale", .group = "group_n", .depth_is_last = transposed};
  QUANTD_ASSIGN_OR_RETURN(x1.spec, CodesOf(arguments, x1.codes));
  QUANTD_ASSIGN_OR_RETURN(x2.spec, CodesOf(arguments, x2.codes));
  const Shape batch = BatchOf(x1.spec.shape);
  if (x1.depth() != x2.depth() || (x2.spec.rank() > 2 && BatchOf(x2.spec.shape) != batch)) {
    return Invalid(
        "x1.shape is %s, but x2.shape is %s and transpose_x2 is %s; give x2 as %s, alone or after "
        "x1's batch dimensions",
        ToString(x1.spec.shape), ToString(x2.spec.shape), transposed ? "true" : "false",
        absl::StrCat(transposed ? "[N, " : "[", x1.depth(), transposed ? "]" : ", N]"));
  }
  QuantMatmul c = {.x1 = x1.spec.dtype,
                   .y = arguments.Get<DType>("dtype"),
                   .batches = NumElements(batch),
                   .rows = x1.breadth(),
                   .depth = x1.depth(),
                   .columns = x2.breadth(),
                   .transpose_x2 = transposed,
                   .x2 = {x2.spec}};
  TensorSpec y = {c.y, x1.spec.shape};
  y.shape.back() = c.columns;
  QUANTD_RETURN_IF_ERROR(WithContext("output", CheckSpec("y", y)));
  QUANTD_RETURN_IF_ERROR(PlanScales(arguments, x1, x2, c));
  QUANTD_RETURN_IF_ERROR(CheckSums(c));
  QUANTD_RETURN_IF_ERROR(PlanAddends(arguments, batch, c));
  // Batches that share everything are one tall matrix, so that a band reads x2 once for many.
  if (!c.has_x2_for_each_batch() && (!c.bias || c.bias->spec.rank() == 1))
    c.rows *= std::exchange(c.batches, 1);
  return Plan{.outputs = {y},
              .sliced_inputs = {"x1"},
              .launch = MakeLaunch(c),
              .bind = Bind,
              .kept_inputs = {"x2"}};
}

AttributeSchema CarrierAttribute(absl::string_view name, absl::string_view help,
                                 std::vector<DType> dtypes) {
  return {.name = name, .help = help, .type = AttributeType::kDType, .dtypes = std::move(dtypes)};
}

AttributeSchema GroupAttribute(absl::string_view name, absl::string_view help) {
  return {name, help, AttributeType::kInt, int64_t{0}};
}

}  // namespace

namespace builtin {
std::vector<Op> quant_matmul() {
  constexpr bool kOptional = true;
  const std::vector<DType> codes = With(CodeDTypes(), {DType::kUint8, DType::kInt32});
  const std::vector<DType> scales = With(FloatInputDTypes(), {DType::kFloat8E8M0, DType::kUint8});
  OpSchema schema = {
      .name = "quant_matmul",
      .summary = "Multiplies quantized matrices: y = x1 @ x2 * scale * pertoken_scale + bias",
      .inputs = {{"x1", "the activations' codes, [..., M, K]", codes},
                 {"x2", "the weight's codes, [K, N] or one such matrix for each batch", codes},
                 {"scale", "x2's: one, [N], those of blocks, or trans_quant_param's words",
                  With(scales, {DType::kInt64}), kOptional},
                 {"offset",
                  "the zero point of an int8 result: one, or [N]",
                  {DType::kFloat32},
                  kOptional},
                 {"pertoken_scale", "x1's: one, one for each row, or those of blocks", scales,
                  kOptional},
                 {"bias", "[N]; an int32 one is added before the scales",
                  With(FloatInputDTypes(), {DType::kInt32}), kOptional}},
      .attributes =
          {{.name = "dtype",
            .help = "y's dtype; int32 gives the plain sums",
            .type = AttributeType::kDType,
            .default_value = "float32",
            .dtypes = With(FloatInputDTypes(),
                           {DType::kInt8, DType::kInt32, DType::kFloat8E4M3, DType::kHiFloat8})},
           {"transpose_x2", "x2 is [N, K], as a checkpoint has it, and so are its blocks' scales",
            AttributeType::kBool, false},
           GroupAttribute("group_m", "the rows of x1 in a block; 0 takes it from the shapes"),
           GroupAttribute("group_n", "the columns of y in a block of x2; likewise"),
           GroupAttribute("group_k", "a block's length along K; likewise, and for MX 32"),
           CarrierAttribute("x1_dtype", "what x1's uint8 bytes or int32 words really hold",
                            CodeDTypes()),
           CarrierAttribute("x2_dtype", "what x2's hold", CodeDTypes()),
           CarrierAttribute("scale_dtype", "float8_e8m0 reads uint8 as MX scales",
                            {DType::kFloat8E8M0}),
           CarrierAttribute("pertoken_scale_dtype", "likewise", {DType::kFloat8E8M0})},
      .outputs = {{"y", "[..., M, N]"}},
      .not_offered = {{"y_scale", "multiply scale by it"},
                      {"group_sizes", "give group_m, group_n and group_k"}},
  };
  return {{std::move(schema), PlanQuantMatmul}};
}
}  // namespace builtin

}  // namespace quantd
