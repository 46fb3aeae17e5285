#include "checkpoint/scheme.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/errors.h"
#include "base/math.h"
#include "base/text.h"
#include "checkpoint/layer_rules.h"

namespace quantd {
namespace {

constexpr Block kMxBlocks = {1, 32};
// Tools move to the next exponent when a scaled block reaches 1.75 times a power of two.
constexpr double kJustBelow7 = 0x1.BFFFFEp2;
constexpr double kJustBelow448 = 0x1.BFFFFEp8;

constexpr Scheme kSchemes[] = {
    {.name = "FP8_DYNAMIC",
     .layout = Layout::kCompressedTensors,
     .summary = "FP8 by row, FP8 activations",
     .runs_on = "Turing; Ada",
     .perplexity_rise = 2.5,
     .codes = DType::kFloat8E4M3,
     .carrier = DType::kFloat8E4M3,
     .format = "float-quantized",
     .activations = DType::kFloat8E4M3},
    {.name = "FP8_BLOCK",
     .layout = Layout::kCompressedTensors,
     .summary = "FP8 by 128 x 128 tile, FP8 activations",
     .runs_on = "Turing; Ada",
     .codes = DType::kFloat8E4M3,
     .block = {128, 128},
     .carrier = DType::kFloat8E4M3,
     .format = "float-quantized",
     .activations = DType::kFloat8E4M3},
    {.name = "MXFP8",
     .layout = Layout::kCompressedTensors,
     .summary = "MXFP8 weights and activations",
     .runs_on = "Turing; Blackwell",
     .perplexity_rise = 3.4,
     .codes = DType::kFloat8E4M3,
     .block = kMxBlocks,
     .dst_type_max = kJustBelow448,
     .scale = ScaleKind::kExponent,
     .carrier = DType::kFloat8E4M3,
     .format = "mxfp8-quantized",
     .activations = DType::kFloat8E4M3,
     .decodes_only_to_bfloat16 = true},
    {.name = "W8A8",
     .layout = Layout::kCompressedTensors,
     .summary = "int8 by row, int8 activations",
     .runs_on = "Turing",
     .perplexity_rise = 3.7,
     .codes = DType::kInt8,
     .dst_type_max = 127.5,
     .carrier = DType::kInt8,
     .format = "int-quantized",
     .activations = DType::kInt8},
    {.name = "W8A16",
     .layout = Layout::kCompressedTensors,
     .summary = "int8 in groups",
     .runs_on = "Turing",
     .perplexity_rise = 0.4,
     .codes = DType::kInt8,
     .block = {1, 128},
     .takes_any_group_size = true,
     .dst_type_max = 127.5,
     .codes_name = "weight_packed",
     .carrier = DType::kInt32,
     .offsets_codes = true,
     .extras = {Extra::kShape},
     .format = "pack-quantized"},
    {.name = "W4A16",
     .layout = Layout::kCompressedTensors,
     .summary = "int4 in groups",
     .runs_on = "Turing",
     .perplexity_rise = 34,
     .codes = DType::kInt4,
     .block = {1, 128},
     .takes_any_group_size = true,
     .dst_type_max = 7.5,
     .codes_name = "weight_packed",
     .carrier = DType::kInt32,
     .offsets_codes = true,
     .extras = {Extra::kShape},
     .format = "pack-quantized"},
    {.name = "W4A16_ASYM",
     .layout = Layout::kCompressedTensors,
     .summary = "int4 in groups, with zero points",
     .runs_on = "Turing",
     .perplexity_rise = 22,
     .codes = DType::kInt4,
     .block = {1, 128},
     .takes_any_group_size = true,
     .codes_name = "weight_packed",
     .carrier = DType::kInt32,
     .offsets_codes = true,
     .extras = {Extra::kShape, Extra::kZeroPoints},
     .format = "pack-quantized"},
    {.name = "W4AFP8",
     .layout = Layout::kCompressedTensors,
     .summary = "int4 in groups, FP8 activations",
     .runs_on = "Hopper only",
     .perplexity_rise = 36,
     .codes = DType::kInt4,
     .block = {1, 128},
     .takes_any_group_size = true,
     .dst_type_max = 7.5,
     .codes_name = "weight_packed",
     .carrier = DType::kInt32,
     .offsets_codes = true,
     .extras = {Extra::kShape},
     .format = "pack-quantized",
     .activations = DType::kFloat8E4M3,
     .decodes_only_to_bfloat16 = true},
    {.name = "NVFP4A16",
     .layout = Layout::kCompressedTensors,
     .summary = "FP4 in groups of 16, FP8 scales",
     .runs_on = "Turing",
     .perplexity_rise = 18,
     .codes = DType::kFloat4E2M1,
     .block = {1, 16},
     .scale = ScaleKind::kFloat8,
     .codes_name = "weight_packed",
     .carrier = DType::kUint8,
     .extras = {Extra::kGlobalScale},
     .format = "nvfp4-pack-quantized",
     .decodes_only_to_bfloat16 = true},
    {.name = "MXFP4A16",
     .layout = Layout::kCompressedTensors,
     .summary = "MXFP4 weights",
     .runs_on = "Ampere",
     .perplexity_rise = 33,
     .codes = DType::kFloat4E2M1,
     .block = kMxBlocks,
     .dst_type_max = kJustBelow7,
     .scale = ScaleKind::kExponent,
     .codes_name = "weight_packed",
     .carrier = DType::kUint8,
     .format = "mxfp4-pack-quantized",
     .decodes_only_to_bfloat16 = true},
    {.name = "MXFP4",
     .layout = Layout::kCompressedTensors,
     .summary = "MXFP4 weights and activations",
     .runs_on = "Ampere; Blackwell",
     .perplexity_rise = 140,
     .codes = DType::kFloat4E2M1,
     .block = kMxBlocks,
     .dst_type_max = kJustBelow7,
     .scale = ScaleKind::kExponent,
     .codes_name = "weight_packed",
     .carrier = DType::kUint8,
     .format = "mxfp4-pack-quantized",
     .activations = DType::kFloat4E2M1,
     .decodes_only_to_bfloat16 = true},
    {.name = "W8A8_DYNAMIC",
     .layout = Layout::kModelSlim,
     .summary = "int8 by row, int8 activations",
     .runs_on = "Atlas A2",
     .codes = DType::kInt8,
     .scale = ScaleKind::kWidenedBFloat16,
     .carrier = DType::kInt8,
     .extras = {Extra::kZeroOffsets},
     .activations = DType::kInt8},
    {.name = "W4A8_DYNAMIC",
     .layout = Layout::kModelSlim,
     .summary = "int4 experts by row, int8 activations",
     .runs_on = "Atlas A2",
     .codes = DType::kInt4,
     .dst_type_max = 7.5,
     .scale = ScaleKind::kFloat32,
     .carrier = DType::kInt8,
     .pairs_rows = true,
     .extras = {Extra::kZeroOffsets, Extra::kScaleBias},
     .activations = DType::kInt8},
    {.name = "W8A8_MXFP8",
     .layout = Layout::kModelSlim,
     .summary = "MXFP8 weights and activations",
     .runs_on = "Ascend 950",
     .codes = DType::kFloat8E4M3,
     .block = kMxBlocks,
     .scale = ScaleKind::kExponent,
     .carrier = DType::kFloat8E4M3,
     .activations = DType::kFloat8E4M3},
    {.name = "W4A4_MXFP4",
     .layout = Layout::kModelSlim,
     .summary = "MXFP4 weights and activations",
     .runs_on = "Ascend 950",
     .codes = DType::kFloat4E2M1,
     .block = kMxBlocks,
     .dst_type_max = kJustBelow7,
     .scale = ScaleKind::kExponent,
     .carrier = DType::kUint8,
     .activations = DType::kFloat4E2M1},

    // Those that need data come last.
    {.name = "FP8",
     .layout = Layout::kCompressedTensors,
     .summary = "FP8 by row, FP8 activations with a fixed scale",
     .runs_on = "Turing; Ada",
     .codes = DType::kFloat8E4M3,
     .carrier = DType::kFloat8E4M3,
     .extras = {Extra::kInputScale},
     .format = "float-quantized",
     .activations = DType::kFloat8E4M3},
    {.name = "NVFP4",
     .layout = Layout::kCompressedTensors,
     .summary = "NVFP4 weights and activations",
     .runs_on = "Turing; Blackwell",
     .codes = DType::kFloat4E2M1,
     .block = {1, 16},
     .scale = ScaleKind::kFloat8,
     .codes_name = "weight_packed",
     .carrier = DType::kUint8,
     .extras = {Extra::kGlobalScale, Extra::kInputGlobalScale},
     .format = "nvfp4-pack-quantized",
     .activations = DType::kFloat4E2M1,
     .decodes_only_to_bfloat16 = true},
};

constexpr Scheme kFloatScheme = {.name = "BF16",
                                 .layout = Layout::kFloat,
                                 .summary = "floats again, from a quantized model",
                                 .codes = DType::kBFloat16,
                                 .carrier = DType::kBFloat16};

DType StoredScaleDType(const Scheme& scheme, DType weight) {
  if (scheme.scale == ScaleKind::kWidenedBFloat16) return DType::kFloat32;
  return scheme.scale == ScaleKind::kExponent ? DType::kUint8 : scheme.scale_dtype(weight);
}

TensorSpec SpecOf(Extra extra, absl::string_view module, const TensorSpec& scales) {
  const int64_t rows = scales.shape[0];
  switch (extra) {
    case Extra::kShape:
      return {DType::kInt64, {2}};
    case Extra::kZeroPoints:
      return {DType::kInt32, {CeilDiv(rows, 8), scales.shape[1]}};
    case Extra::kGlobalScale:
    case Extra::kInputGlobalScale:
      return {DType::kFloat32, {1}};
    case Extra::kInputScale:
      return {scales.dtype, {1}};
    case Extra::kScaleBias:
      return {DType::kFloat32, {rows, IsDownProjection(module) ? kScaleBiasParts : 1}};
    default:
      return scales;
  }
}

}  // namespace

absl::string_view NameOf(Layout layout) {
  constexpr absl::string_view kNames[] = {"compressed-tensors", "modelslim", "float"};
  return kNames[static_cast<int>(layout)];
}

absl::string_view NameOf(Extra extra) {
  constexpr absl::string_view kNames[] = {
      "",           "weight_shape", "weight_offset",     "weight_zero_point", "weight_global_scale",
      "scale_bias", "input_scale",  "input_global_scale"};
  return kNames[static_cast<int>(extra)];
}

DType Scheme::scale_dtype(DType weight) const {
  switch (scale) {
    case ScaleKind::kFloat32:
      return DType::kFloat32;
    case ScaleKind::kWidenedBFloat16:
      return DType::kBFloat16;
    case ScaleKind::kFloat8:
      return DType::kFloat8E4M3;
    case ScaleKind::kExponent:
      return DType::kFloat8E8M0;
    case ScaleKind::kLikeWeight:
      break;
  }
  return weight;
}

double Scheme::bits_per_weight() const {
  if (block.is_whole_row()) return BitsOf(codes);
  const int block_bits = BitsOf(StoredScaleDType(*this, DType::kBFloat16)) +
                         (has(Extra::kZeroPoints) ? BitsOf(codes) : 0);
  return BitsOf(codes) + static_cast<double>(block_bits) / (block.rows * block.columns);
}

const Scheme& WithGroupSize(const Scheme& scheme, int64_t size) {
  static const auto* const variants = [] {
    auto* const all = new std::map<std::pair<absl::string_view, int64_t>, Scheme>;
    for (const Scheme& usual : kSchemes) {
      for (const int64_t each : kGroupSizes)
        all->emplace(std::pair(usual.name, each), usual).first->second.block.columns = each;
    }
    return all;
  }();
  return scheme.takes_any_group_size ? variants->at({scheme.name, size}) : scheme;
}

std::string Describe(const Scheme& scheme) {
  if (!scheme.takes_any_group_size) return std::string(scheme.name);
  return absl::StrCat(scheme.name, " in groups of ", scheme.block.columns);
}

absl::Span<const Scheme> Schemes() {
  return AllSchemes().first(std::ranges::find_if(kSchemes, &Scheme::needs_data) - kSchemes);
}

absl::Span<const Scheme> AllSchemes() { return kSchemes; }

const Scheme& FloatScheme() { return kFloatScheme; }

absl::StatusOr<const Scheme*> FindScheme(absl::string_view name, absl::string_view layout,
                                         absl::string_view argument) {
  const std::string wanted = absl::AsciiStrToUpper(name);
  std::vector<absl::string_view> names;
  for (size_t i = 0; i <= std::size(kSchemes); ++i) {
    const Scheme& scheme = i < std::size(kSchemes) ? kSchemes[i] : kFloatScheme;
    names.push_back(scheme.name);
    if (scheme.name != wanted) continue;
    if (layout.empty() || layout == NameOf(scheme.layout)) return &scheme;
    return Invalid(
        "--layout is %s, but %s belongs to %s; leave --layout out, or take another scheme from "
        "--help",
        Quote(layout), scheme.name, NameOf(scheme.layout));
  }
  return Invalid("%s is %s, which is not a scheme; %s", argument, Quote(name),
                 SuggestName(wanted, names));
}

std::optional<std::string> WhyNotFit(const Scheme& scheme, const Shape& shape, bool fused) {
  const auto [rows, columns] = scheme.block;
  if (NumElements(shape) == 0) return "empty";
  if (columns != Block::kWholeRow && shape[1] % columns != 0) {
    return absl::StrFormat("its %d columns are no multiple of %d", shape[1], columns);
  }
  if (scheme.pairs_rows && (shape[0] % 8 != 0 || shape[1] % kScaleBiasParts != 0)) {
    return absl::StrFormat("its %d x %d weights are no multiple of 8 x %d", shape[0], shape[1],
                           kScaleBiasParts);
  }
  // Words of zero points would lie across two layers of a stack.
  if (fused && scheme.has(Extra::kZeroPoints) && shape[0] % scheme.band_rows() != 0)
    return absl::StrFormat("its %d rows are no multiple of %d", shape[0], scheme.band_rows());
  // A short last tile would lie across two layers of a stack. And up to version 0.18,
  // compressed-tensors decodes tiles of equal height whenever the rows divide evenly among them.
  const int64_t tiles = CeilDiv(shape[0], rows);
  if (shape[0] % rows != 0 && (fused || (tiles > 1 && shape[0] % tiles == 0))) {
    return absl::StrFormat("its %d rows are no multiple of %d", shape[0], rows);
  }
  return std::nullopt;
}

Shape BlockCounts(const Block& block, const Shape& shape) {
  return {CeilDiv(shape[0], block.rows),
          block.is_whole_row() ? 1 : CeilDiv(shape[1], block.columns)};
}

std::vector<NamedSpec> StoredTensors(const Scheme& scheme, absl::string_view module,
                                     const TensorSpec& weight) {
  TensorSpec codes = {scheme.carrier, weight.shape};
  codes.shape[scheme.pairs_rows ? 0 : 1] /= BitsOf(scheme.carrier) / BitsOf(scheme.codes);
  const TensorSpec scales = {StoredScaleDType(scheme, weight.dtype),
                             BlockCounts(scheme.block, weight.shape)};
  const auto name = [&](absl::string_view leaf) { return absl::StrCat(module, ".", leaf); };
  std::vector<NamedSpec> tensors = {{name(scheme.codes_name), codes},
                                    {name("weight_scale"), scales}};
  for (const Extra extra : scheme.extras) {
    if (extra != Extra::kNone)
      tensors.push_back({name(NameOf(extra)), SpecOf(extra, module, scales)});
  }
  return tensors;
}

}  // namespace quantd
