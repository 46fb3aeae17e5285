// Shape inference, and the message for each kind of bad request. The conformance suite has the
// values.
#include "ops/registry.h"

#include <cmath>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "device/cpu/cpu_device.h"
#include "gtest/gtest.h"
#include "tensor/parse_dtype.h"
#include "tests/reference/tensors.h"
#include "tests/support/run_op.h"
#include "tests/support/status_matchers.h"

namespace quantd::test {
namespace {

using enum absl::StatusCode;

// Reads "OP INPUT:DTYPE:D0xD1 ATTRIBUTE=VALUE ...".
Request Parse(absl::string_view text) {
  const std::vector<std::string> words = absl::StrSplit(text, ' ');
  Request request = {.op = words[0]};
  for (const std::string& word : absl::MakeConstSpan(words).subspan(1)) {
    const std::vector<std::string> parts = absl::StrSplit(word, absl::ByAnyChar(":="));
    if (parts.size() == 2) {
      request.attributes[parts[0]] = parts[1];
      continue;
    }
    TensorSpec& spec =
        request.inputs.emplace_back(parts[0], TensorSpec{ParseDType(parts[1]).value()}).spec;
    for (const absl::string_view extent : absl::StrSplit(parts[2], 'x', absl::SkipEmpty())) {
      spec.shape.push_back(std::stoll(std::string(extent)));
    }
  }
  return request;
}

absl::StatusOr<std::string> Infer(const Request& request) {
  static const Registry registry = Registry::Builtin();
  const absl::StatusOr<PlannedRequest> planned = registry.PlanRequest(request);
  if (!planned.ok()) return planned.status();
  return absl::StrJoin(planned->NamedOutputs(), " ", [](std::string* out, const NamedSpec& output) {
    absl::StrAppend(out, output.name, "=", ToString(output.spec));
  });
}

const std::string kFlat = "flat_quant x:bf16:5x6x16 kronecker_p1:bf16:6x6 kronecker_p2:bf16:16x16";
const std::string kProduct = "quant_matmul x1:int8:2x8 x2:int8:8x4";
const std::string kSolve = "calibrated_quant x:f32:4x8";
const std::string kQuantize = "quantize x:f32:4x6x8 dtype=int8";

TEST(Registry, InfersOutputs) {
  const std::pair<std::string, std::string> cases[] = {
      {kQuantize + " scales:f32:6", "y=int8[4, 6, 8]"},
      {kQuantize + " scales:f16:8 div_mode=false", "y=int8[4, 6, 8]"},
      {kQuantize + " scales:f16:8 div_mode=False axis=2", "y=int8[4, 6, 8]"},
      {kQuantize + " scales:bf16:4x1x1 zero_points:int8:4 axis=-3", "y=int8[4, 6, 8]"},
      {kQuantize + " scales:f32:6 zero_points:int8:1x6x1", "y=int8[4, 6, 8]"},
      {"dequantize x:int8:4x8 scales:f32:4 zero_points:int8:4x1", "y=float32[4, 8]"},
      {"dequantize x:int8:4x8 scales:f32:4x2 zero_points:int8:8 col_block_size=4",
       "y=float32[4, 8]"},
      {kQuantize + " scales:f32: axis=99", "y=int8[4, 6, 8]"},
      {kQuantize + " scales:f32:1 dtype=torch.qint32", "y=int32[4, 6, 8]"},
      {kQuantize + " scales:f32:1 dtype=int32 div_mode=false", "y=int4x8[4, 6, 8]"},
      {"quantize x:f32:2x8x3x16x16 scales:f32:48 dtype=int4 format=nz", "y=int4[2, 2, 3, 16, 64]"},
      {"quantize x:f32:0x3 scales:f32:0 axis=0 dtype=int8", "y=int8[0, 3]"},
      {"dtype_cast x:f64: dtype=bool", "y=bool[]"},
      {"dtype_cast x:uint8:2x3 input_dtype=float4_e2m1 dtype=half", "y=float16[2, 6]"},
      {"dtype_cast x:int32:2x3 input_dtype=int4x8 dtype=int8", "y=int8[2, 24]"},
      {"dtype_cast x:f16:3 input_dtype=f16 dtype=int8", "y=int8[3]"},
      {"dtype_cast_backward grad:uint8:3 grad_dtype=hifloat8 dtype=bf16", "y=bfloat16[3]"},
      {"dtype_cast_backward grad:f32:4 dtype=uint8 input_dtype=hifloat8", "y=hifloat8[4]"},
      {"trans_quant_param scale:f32:3x5", "y=int64[3, 5]"},
      {"trans_quant_param scale:f32:1 offset:f32:5", "y=int64[5]"},
      {"trans_quant_param scale:f32:1 offset:f32:1x5", "y=int64[1, 5]"},
      {"trans_quant_param scale:f32:5 offset:f32:1x5", "y=int64[5]"},
      {"trans_quant_param scale:f32:1x5 offset:f32:1", "y=int64[1, 5]"},
      {kFlat, "y=int4[5, 6, 16] scale=float32[5]"},
      {kFlat + " dtype=int32 group_list:int64:3x2 group_list_type=2",
       "y=int4x8[5, 6, 16] scale=float32[5]"},
      {"flat_quant x:f16:5x6x16 kronecker_p1:f16:6x6 kronecker_p2:f16:0x0 dtype=float4_e2m1",
       "y=float4_e2m1[5, 96] scale=float8_e8m0[5, 2, 2]"},
      {"dynamic_quant x:f16:2x3x4 scale_dtype=bf16", "y=int8[2, 3, 4] scale=bfloat16[2, 3]"},
      {"dynamic_block_quant x:f32:2x576x257 row_block_size=128",
       "y=int8[2, 576, 257] scale=float32[2, 5, 3]"},
      {"dynamic_block_quant x:f32:3x3 col_block_size=9223372036854775807",
       "y=int8[3, 3] scale=float32[3, 1]"},
      {"dynamic_asymmetric_quant x:f16:3x256 dtype=int4",
       "y=int4[3, 256] scale=float32[3, 2] zero_point=int8[3, 2]"},
      {"gram x:bf16:2x3x8 total:f32:8x8", "y=float32[8, 8]"},
      {"cross x:f16:5x8 wanted:f16:5x3", "y=float32[3, 8]"},
      {"calibrated_quant x:f16:3x130 gram:f32:130x130 cross:f32:3x130 output_gram:f32:3x2 "
       "dtype=int4 zero_points=true",
       "y=int4[3, 130] scale=float32[3, 2] zero_point=int8[3, 2]"},
      {"calibrated_quant x:f32:3x66 dtype=float4_e2m1 scale_dtype=float8_e8m0",
       "y=float4_e2m1[3, 66] scale=float8_e8m0[3, 2, 2]"},
      {"dynamic_mx_quant x:f32:3x66", "y=float4_e2m1[3, 66] scale=float8_e8m0[3, 2, 2]"},
      {"dequantize x:uint8:3x33 scales:uint8:3x2x2 input_dtype=float4_e2m1 "
       "scales_dtype=float8_e8m0",
       "y=float32[3, 66]"},
      {"dequantize x:int8:3x4 scales:f32:3 dtype=bf16", "y=bfloat16[3, 4]"},
      {"dequantize x:int8:1x4 scales:f32:1 axis=0 col_block_size=2", "y=float32[1, 4]"},
  };
  for (const auto& [request, outputs] : cases) {
    const absl::StatusOr<std::string> inferred = Infer(Parse(request));
    EXPECT_EQ(inferred.value_or(inferred.status().ToString()), outputs) << request;
  }
}

TEST(Registry, NamesTheArgumentItsValueAndTheFix) {
  const std::string one_scale = kQuantize + " scales:f32:1";
  const std::pair<std::string, std::string> cases[] = {
      {kQuantize, "quantize: the input scales is missing; add it"},
      {"quantize x:f32:2 scales:f32:1", "the attribute dtype is missing; give one of int8, uint8"},
      {kQuantize + " scale:f32:1", "there is no input 'scale'; did you mean 'scales'?"},
      {one_scale + " scales:f32:1", "the input scales is given twice"},
      {one_scale + " divmode=true", "there is no attribute 'divmode'; did you mean 'div_mode'?"},
      {one_scale + " dst_type=int8", "did you mean 'dtype'?"},
      {one_scale + " zero_points=3", "zero_points is an input; pass it as a tensor"},
      {one_scale + " axis:int64:1", "axis is an attribute, not a tensor"},
      {one_scale + " dtype=int9", "dtype: 'int9' is not a dtype; did you mean 'int4'?"},
      {one_scale + " dtype=int16", "dtype is int16; use one of int8, uint8, int32"},
      {one_scale + " div_mode=maybe", "div_mode is 'maybe'; give true or false"},
      {one_scale + " axis=1.5", "axis is '1.5'; give an integer"},
      {one_scale + " round_mode=up", "round_mode is 'up'; give one of round, floor, ceil, trunc"},
      {one_scale + " round_mode=hybrid", "round_mode: 'hybrid' is not offered yet; use round"},
      {one_scale + " round_mode=floor dtype=hifloat8",
       "round_mode is floor, which is for integer outputs"},
      {one_scale + " sqrt_mode=true", "sqrt_mode is true, but it is for multiply mode"},
      {one_scale + " zero_points:f32:2", "zero_points.shape is [2], but scales.shape is [1]"},
      {"dequantize x:int8:4x8 scales:f32:4x2 zero_points:int8:2x4 col_block_size=4",
       "zero_points.shape is [2, 4], but scales.shape is [4, 2]"},
      {"dequantize x:int8:2x3x8 scales:f32:2x3 zero_points:int8:3x2", "in the scales' shape"},
      {"dequantize x:int8:4x4 scales:f32:4 zero_points:int8:1x4 axis=0", "in the scales' shape"},
      {"quantize x:f32:4x4 scales:f32:1x4 zero_points:int8:4x1 dtype=int8", "in the scales' shape"},
      {kQuantize + " scales:f32:6 zero_points:int8:2x3", "in the scales' shape"},
      {one_scale + " format=nz", "format is nz, which is for 4-bit output, but dtype is int8"},
      {one_scale + " format=nz dtype=int4", "x.shape is [4, 6, 8], but format nz takes"},
      {"quantize x:f32:1x2x1x16x16 scales:f32:1 dtype=int4 format=nz", "with N a multiple of 64"},
      {kQuantize + " scales:f32:8", "axis is 1; give one scale or [6] of them, or set axis to -1"},
      {kQuantize + " scales:f32:6x1", "scales.shape is [6, 1], but x.shape is [4, 6, 8]"},
      {kQuantize + " scales:f32:8 axis=3",
       "axis is 3, but x.shape is [4, 6, 8]; use an axis from -3 to 2"},
      {kQuantize + " scales:f32:6 axis=1 div_mode=false",
       "write -2 for dimension 1, or -1 for the last"},
      {"quantize x:f32: scales:f32:2 dtype=int8", "but x is a scalar; give one scale"},
      {"quantize x:f64:2 scales:f32:1 dtype=int8",
       "x.dtype is float64; use one of float32, float16, bfloat16"},
      {"quantize x:f32:2x7 scales:f32:1 dtype=int4",
       "y.shape is [2, 7], but int4 packs its last dimension in groups of 2; pad that dimension to "
       "8"},
      {"dtype_cast x:f32:2x-1 dtype=int8",
       "x.shape is [2, -1], but a dimension cannot be negative"},
      {"dtype_cast x:f32:4294967296x4294967296 dtype=int8", "whose size overflows"},
      {"dtype_cast x:f32:0x4294967296x4294967296 dtype=int8", "whose size overflows"},
      {"dtype_cast x:f32:1x1x1x1x1x1x1x1x1 dtype=int8", "x has rank 9, but the limit is 8"},
      {"dtype_cast x:f32:2 dtype=float8_e8m0", "dtype is float8_e8m0, which holds only scales"},
      {"dtype_cast x:f32:2 dtype=complex128", "'complex128' is not offered yet"},
      {"dtype_cast x:int8:2 input_dtype=hifloat8 dtype=f32",
       "input_dtype is hifloat8, but x is int8"},
      {"dtype_cast x:uint8:3 input_dtype=int4x8 dtype=f32", "read as input_dtype: x.shape is [6]"},
      {"trans_quant_param scale:f32:2 round_mode=2", "round_mode is 2; use 0"},
      {"trans_quant_param scale:f32:", "scale.shape is []; give [1], [n] or [g, n]"},
      {"trans_quant_param scale:f32:2x2 offset:f32:1", "scale.shape is [2, 2], but with an offset"},
      {"trans_quant_param scale:f32:2 offset:f32:3", "scale.shape is [2] and offset.shape is [3]"},
      {"trans_quant_param scale:f32:1x1 offset:f32:3",
       "scale.shape is [1, 1] and offset.shape is [3]"},
      {"flat_quant x:bf16:5x96 kronecker_p1:bf16:6x6 kronecker_p2:bf16:16x16",
       "x.shape is [5, 96]; reshape it to [tokens, M, N]"},
      {"flat_quant x:bf16:1x257x2 kronecker_p1:bf16:257x257 kronecker_p2:bf16:2x2",
       "M and N from 1 to 256 and N even"},
      {"flat_quant x:bf16:1x2x3 kronecker_p1:bf16:2x2 kronecker_p2:bf16:3x3", "N even"},
      {"flat_quant x:bf16:1x2x4 kronecker_p1:f16:2x2 kronecker_p2:bf16:4x4",
       "kronecker_p1 is float16[2, 2], but x is bfloat16[1, 2, 4]; give bfloat16[2, 2]"},
      {"flat_quant x:bf16:1x2x4 kronecker_p1:bf16:2x2 kronecker_p2:bf16:0x0",
       "give bfloat16[4, 4]"},
      {"flat_quant x:bf16:1x2x4 kronecker_p1:bf16:2x2 kronecker_p2:bf16:4x4 dtype=int32",
       "groups of 8"},
      {kFlat + " clip_ratio=0 dtype=float4_e2m1",
       "clip_ratio is 0; give more than 0 and at most 1"},
      {kFlat + " clip_ratio=nan", "clip_ratio is 'nan'; give a finite number"},
      {kFlat + " dst_type_max=5", "dst_type_max is 5; give 0, or 6 to 12"},
      {kFlat + " group_list_type=3", "group_list_type is 3"},
      {kFlat + " group_list:int64:2x2",
       "group_list.shape is [2, 2], but group_list_type is 0; give [groups]"},
      {kFlat + " group_list:int64:1025", "group_list has 1025 groups; give at most 1024"},
      {"dynamic_quant x:f32:", "x.shape is [], but its blocks need rank 1 or more"},
      {"dynamic_quant x:f32:2x3 smooth_scales:f32:2",
       "smooth_scales.shape is [2], but x.shape is [2, 3]; give [3]"},
      {"dynamic_quant x:f32:2x3 group_index:int32:2", "which is left out; give it as [2, 3]"},
      {"dynamic_quant x:f32:2x3 group_index:int32:0", "group_index.shape is [0]"},
      {"dynamic_quant x:f32:2x3 group_index:int32:4 smooth_scales:f32:3", "give [4, 3]"},
      {"dynamic_block_quant x:f32:2x3 scale_ceiling=0", "scale_ceiling is 0; give more than 0"},
      {"dynamic_block_quant x:f32:2x3 scale_ceiling=1 scale_floor=2", "at least scale_floor"},
      {"dynamic_asymmetric_quant x:f32:2x3 dtype=hifloat8", "set zero_point_dtype to float32"},
      {"dynamic_quant x:f32:2x3 dst_type_max=-1", "dst_type_max is -1"},
      {"dynamic_quant x:f32:2x3 dst_type_max=1e-60", "dst_type_max is '1e-60'"},
      {"dynamic_block_quant x:f32:2x3 global_scale=0", "global_scale is 0; give a positive"},
      {"dequantize x:int8:2x3 scales:f32:2 global_scale=2", "with its col_block_size"},
      {"dequantize x:int8:2x3 scales:float8_e4m3fn:2 axis=0", "with its col_block_size"},
      {"dynamic_quant x:f32:2x3 scale_floor=-1", "scale_floor is -1; give 0 or more"},
      {"dynamic_block_quant x:f32:2x3 min_scale=1", "'min_scale' is not offered yet"},
      {"dynamic_block_quant x:f32:2x3 row_block_size=0", "row_block_size is 0; give 1 or more"},
      {"dynamic_mx_quant x:f32:2x64 axis=2", "use an axis from -2 to 1"},
      {"dynamic_mx_quant x:f32:2x64 block_size=48",
       "block_size is 48; for MX blocks give a multiple"},
      {"dynamic_mx_quant x:f32:2x64 axis=0 row_block_size=32", "tiles need the last axis"},
      {"dynamic_mx_quant x:f32:64 row_block_size=32", "need rank 2 or more"},
      {"dynamic_mx_quant x:f32:2x64 dtype=float8_e5m2 round_mode=floor", "for 4-bit codes"},
      {"dynamic_mx_quant x:f32:2x64 max_low_bound=-1", "max_low_bound is -1"},
      {"quant_matmul x1:int8:8 x2:int8:8x4", "x1.shape is [8]; give a matrix"},
      {"quant_matmul x1:int8:2x8 x2:int8:4x8", "transpose_x2 is false; give x2 as [8, N]"},
      {"quant_matmul x1:int8:3x2x8 x2:int8:2x8x4", "after x1's batch dimensions"},
      {"quant_matmul x1:uint8:2x8 x2:int8:8x4", "set x1_dtype to their dtype"},
      {"quant_matmul x1:int8:1x131072 x2:int8:131072x1", "might overflow an int32"},
      {kProduct + " scale:f32:8", "give one scale, [4] of them, or one for each block"},
      {kProduct + " scale:f32:3x4", "3 blocks for 8 elements of x2, which leaves their size open"},
      {kProduct + " scale:f32:2x4 group_k=2", "for blocks of 2 x 1, give [4, 4]"},
      {kProduct + " scale:f32:4 group_k=2", "no scales are for blocks"},
      {kProduct + " scale:int64:2x4", "packed scales cannot be for blocks"},
      {kProduct + " scale:uint8:1x4x2", "set scale_dtype to float8_e8m0"},
      {kProduct + " scale:float8_e8m0:4x1x2", "give [1, 4, 2]"},
      {kProduct + " scale:f32:4 dtype=int32", "leave out the scales"},
      {kProduct + " bias:f32:2", "bias.shape is [2]; give [4]"},
      {kProduct + " scale:int64:4 bias:f32:4", "give int32"},
      {kProduct + " scale:f32:2x4 bias:int32:4", "give floats"},
      {kProduct + " offset:f32:4", "offset is the zero point of an int8 result"},
      {kProduct + " scale:int64:4 offset:f32:4 dtype=int8", "packed scales hold their own"},
      {"dequantize x:int8:3x3 scales:f32:3", "could be for rows or for columns; set axis"},
      {"dequantize x:int8:3x4 scales:f32:4", "say how the scales apply with axis"},
      {"dequantize x:int8:3x4 scales:f32:3x1 col_block_size=2",
       "for blocks of that size, give [3, 2]"},
      {"dequantize x:int8:3x64 scales:uint8:3x1x2", "set scales_dtype to float8_e8m0"},
      {"dequantize x:int8:3x64 scales:float8_e8m0:3x2", "for MX blocks, give [3, 1, 2]"},
      {"dequantize x:int8:3x64 scales:float8_e8m0:3x1x2 axis=0", "for MX blocks, give [1, 64, 2]"},
      {"dequantize x:int8:3x64 scales:float8_e8m0:3x1x2 col_block_size=16", "col_block_size is 16"},
      {"gram x:f32:8", "x.shape is [8]; give [tokens, columns]"},
      {"gram x:f32:2x8 total:f32:8x2", "total.shape is [8, 2], but the product's is [8, 8]"},
      {"gram x:f32:0x4294967296", "whose size overflows"},
      {"cross x:f32:2x8 wanted:f32:3x8", "give both one dtype and the same tokens"},
      {"cross x:f32:2x8 wanted:f16:2x8", "give both one dtype and the same tokens"},
      {"calibrated_quant x:f32:2x2x8", "x.shape is [2, 2, 8]; give one matrix"},
      {"calibrated_quant x:f32:0x8", "x.shape is [0, 8]; give one matrix"},
      {"calibrated_quant x:f32:1x2147483648", "with sides from 1 to 2147483647"},
      {kSolve + " gram:f32:4x4", "gram.shape is [4, 4], but x.shape is [4, 8]; give [8, 8]"},
      {kSolve + " output_gram:f32:4x5", "output_gram.shape is [4, 5]"},
      {kSolve + " cross:f32:4x8", "a cross matrix is given without gram"},
      {kSolve + " gram:f32:8x8 cross:f32:4x8 input_cross:f32:8x8", "give one of them"},
      {kSolve + " candidates=0", "candidates is 0; give 1 to"},
      {kSolve + " damping=-1", "damping is -1; give 0 or more"},
      {kSolve + " tokens=-1", "tokens is -1; give 0 or more"},
      {kSolve + " dtype=hifloat8 zero_points=true", "zero_points is true, but dtype is hifloat8"},
      {kSolve + " zero_points=true negative_scales=true", "leave out dst_type_max and negative"},
      {kSolve + " scale_dtype=float8_e8m0", "dtype is int8, which MX blocks cannot hold"},
      {kSolve + " scale_dtype=float8_e8m0 dtype=float4_e2m1 col_block_size=16",
       "col_block_size is 16, but MX blocks are 1 x 32"},
  };
  for (const auto& [request, words] : cases) {
    EXPECT_TRUE(Fails(Infer(Parse(request)), kInvalidArgument, words)) << request;
  }
}

TEST(Registry, SuggestsTheNearestOperator) {
  EXPECT_TRUE(
      Fails(Infer({"quantise"}), kNotFound, "no operator 'quantise'; did you mean 'quantize'?"));
}

TEST(Registry, TakesTypedAttributesAndRefusesThoseOfAnotherType) {
  Request request = Parse(kFlat);
  request.attributes = {
      {"clip_ratio", 0.5}, {"dst_type_max", int64_t{6}}, {"group_list_type", int64_t{1}}};
  EXPECT_TRUE(IsOk(Infer(request)));
  request.attributes = {{"dtype", int64_t{29}}};
  EXPECT_TRUE(Fails(Infer(request), kInvalidArgument, "dtype is 29; give one of int4"));
  request.attributes = {{"clip_ratio", true}};
  EXPECT_TRUE(Fails(Infer(request), kInvalidArgument, "clip_ratio is true; give a finite number"));
}

TEST(Registry, RefusesANameTwice) {
  Registry registry;
  for (const Registry builtin = Registry::Builtin(); const Op& op : builtin.ops()) {
    EXPECT_TRUE(IsOk(registry.Add(op)));
    EXPECT_TRUE(Fails(registry.Add(op), kAlreadyExists, std::string(op.schema.name)));
  }
}

// Runs a request whose inputs are all ones, but for the one given.
absl::Status RunWith(const std::string& text, const std::string& name,
                     const std::vector<float>& values) {
  const Request request = Parse(text);
  OpCall call = {.op = request.op, .attributes = request.attributes};
  for (const auto& [input, spec] : request.inputs) {
    call.inputs[input] = reference::FromFloats(
        spec, input == name ? values : std::vector(spec.num_elements(), 1.0F));
  }
  return RunOp(*MakeCpuDevice(1), call).status();
}

TEST(Residents, AreCheckedByValue) {
  const std::string quantize = "quantize x:f32:1x2 scales:f16:2 zero_points:f32:2 dtype=int8";
  const std::string groups = kFlat + " group_list:int64:2";
  const std::string rows = "dynamic_quant x:f32:5x2 smooth_scales:f32:2x2 group_index:int32:2";
  const struct {
    std::string request;
    std::string input;
    std::vector<float> values;
    std::string words;
  } cases[] = {
      {quantize, "scales", {1, NAN}, "quantize: scales[1] is nan; give finite values"},
      {quantize, "zero_points", {-INFINITY, 0}, "zero_points[0] is -inf"},
      {"quantize x:f32:0 scales:f32:1 dtype=int8", "scales", {INFINITY}, "scales[0] is inf"},
      {"trans_quant_param scale:f32:1 offset:f32:1", "offset", {NAN}, "offset[0] is nan"},
      {rows,
       "group_index",
       {6, 5},
       "group_index[1] is 5; give the row after each group, so at least 6"},
      {rows, "group_index", {-1, 5}, "group_index[0] is -1"},
      {rows, "group_index", {2, 4}, "group_index ends in 4, but x has 5 rows"},
      {groups, "group_list", {3, 2}, "group_list[1] is 2 after 3, but running totals cannot fall"},
      {groups, "group_list", {-1, 2}, "group_list[0] is -1"},
      {groups, "group_list", {1, 6}, "group_list[1] is 6, which takes the total past x's 5 tokens"},
      {groups + " group_list_type=1", "group_list", {3, 3}, "past x's 5 tokens"},
      {groups + " group_list_type=1", "group_list", {1, 1e30F}, "past x's 5 tokens"},
  };
  for (const auto& [request, input, values, words] : cases) {
    EXPECT_TRUE(Fails(RunWith(request, input, values), kInvalidArgument, words)) << request;
  }
}

}  // namespace
}  // namespace quantd::test
