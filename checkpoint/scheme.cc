#include "checkpoint/scheme.h"

#include "absl/strings/ascii.h"
#include "base/errors.h"
#include "base/math.h"
#include "base/text.h"

namespace quantd {
namespace {

constexpr Block kMxBlock = {1, 32};
// Both layouts' own tools move to the next MXFP4 exponent when a scaled block reaches 7.
constexpr double kJustBelowSeven = 0x1.BFFFFEp2;

constexpr Scheme kSchemes[] = {
    {.name = "FP8_DYNAMIC",
     .layout = Layout::kCompressedTensors,
     .summary = "FP8 weights by row, FP8 activations",
     .codes = DType::kFloat8E4M3,
     .carrier = DType::kFloat8E4M3,
     .format = "float-quantized",
     .quantizes_activations = true},
    {.name = "FP8_BLOCK",
     .layout = Layout::kCompressedTensors,
     .summary = "FP8 weights by 128 x 128 tile, FP8 activations",
     .codes = DType::kFloat8E4M3,
     .block = {128, 128},
     .carrier = DType::kFloat8E4M3,
     .format = "float-quantized",
     .quantizes_activations = true},
    {.name = "W8A8",
     .layout = Layout::kCompressedTensors,
     .summary = "int8 weights by row, int8 activations",
     .codes = DType::kInt8,
     .dst_type_max = 127.5,
     .carrier = DType::kInt8,
     .format = "int-quantized",
     .quantizes_activations = true},
    {.name = "W4A16",
     .layout = Layout::kCompressedTensors,
     .summary = "int4 weights in groups of 128",
     .codes = DType::kInt4,
     .block = {1, 128},
     .dst_type_max = 7.5,
     .codes_name = "weight_packed",
     .carrier = DType::kInt32,
     .offset_nibbles = true,
     .extra = Extra::kShape,
     .format = "pack-quantized"},
    {.name = "MXFP4A16",
     .layout = Layout::kCompressedTensors,
     .summary = "MXFP4 weights",
     .codes = DType::kFloat4E2M1,
     .block = kMxBlock,
     .dst_type_max = kJustBelowSeven,
     .scale = ScaleKind::kExponent,
     .codes_name = "weight_packed",
     .carrier = DType::kUint8,
     .format = "mxfp4-pack-quantized",
     .decodes_only_to_bfloat16 = true},
    {.name = "W8A8_DYNAMIC",
     .layout = Layout::kModelSlim,
     .summary = "int8 weights by row, int8 activations",
     .codes = DType::kInt8,
     .scale = ScaleKind::kWidenedBFloat16,
     .carrier = DType::kInt8,
     .extra = Extra::kZeroOffsets},
    {.name = "W8A8_MXFP8",
     .layout = Layout::kModelSlim,
     .summary = "MXFP8 weights and activations",
     .codes = DType::kFloat8E4M3,
     .block = kMxBlock,
     .scale = ScaleKind::kExponent,
     .carrier = DType::kFloat8E4M3},
    {.name = "W4A4_MXFP4",
     .layout = Layout::kModelSlim,
     .summary = "MXFP4 weights and activations",
     .codes = DType::kFloat4E2M1,
     .block = kMxBlock,
     .dst_type_max = kJustBelowSeven,
     .scale = ScaleKind::kExponent,
     .carrier = DType::kUint8},
};

constexpr Scheme kFloatScheme = {.name = "BF16",
                                 .layout = Layout::kFloat,
                                 .summary = "bfloat16 weights, decoded from a quantized model",
                                 .codes = DType::kBFloat16,
                                 .carrier = DType::kBFloat16,
                                 .decodes_only_to_bfloat16 = true};

DType StoredScaleDType(ScaleKind kind, DType weight) {
  if (kind == ScaleKind::kLikeWeight) return weight;
  return kind == ScaleKind::kExponent ? DType::kUint8 : DType::kFloat32;
}

}  // namespace

absl::string_view NameOf(Layout layout) {
  constexpr absl::string_view kNames[] = {"compressed-tensors", "modelslim", "float"};
  return kNames[static_cast<int>(layout)];
}

absl::Span<const Scheme> Schemes() { return kSchemes; }

const Scheme& FloatScheme() { return kFloatScheme; }

absl::StatusOr<const Scheme*> FindScheme(absl::string_view name, absl::string_view layout) {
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
  return Invalid("--scheme is %s, which is not a scheme; %s", Quote(name),
                 SuggestName(wanted, names));
}

std::optional<std::string> WhyNotFit(const Scheme& scheme, const Shape& shape, bool fused) {
  const auto [rows, columns] = scheme.block;
  if (NumElements(shape) == 0) return "empty";
  if (columns != Block::kWholeRow && shape[1] % columns != 0) {
    return absl::StrFormat("its %d columns are no multiple of %d", shape[1], columns);
  }
  // A short last tile would lie across two layers of a stack. And up to version 0.18,
  // compressed-tensors decodes tiles of equal height whenever the rows divide evenly among them.
  const int64_t tiles = CeilDiv(shape[0], rows);
  if (shape[0] % rows != 0 && (fused || (tiles > 1 && shape[0] % tiles == 0))) {
    return absl::StrFormat("its %d rows are no multiple of %d", shape[0], rows);
  }
  return std::nullopt;
}

std::vector<NamedSpec> StoredTensors(const Scheme& scheme, absl::string_view module,
                                     const TensorSpec& weight) {
  const int64_t rows = weight.shape[0];
  const int64_t columns = weight.shape[1];
  const Block& block = scheme.block;
  const TensorSpec codes = {scheme.carrier,
                            {rows, columns * BitsOf(scheme.codes) / BitsOf(scheme.carrier)}};
  const TensorSpec scales = {
      StoredScaleDType(scheme.scale, weight.dtype),
      {CeilDiv(rows, block.rows),
       block.columns == Block::kWholeRow ? 1 : CeilDiv(columns, block.columns)}};
  const auto name = [&](absl::string_view leaf) { return absl::StrCat(module, ".", leaf); };
  std::vector<NamedSpec> tensors = {{name(scheme.codes_name), codes},
                                    {name("weight_scale"), scales}};
  if (scheme.extra == Extra::kShape) {
    tensors.push_back({name("weight_shape"), {DType::kInt64, {2}}});
  }
  if (scheme.extra == Extra::kZeroOffsets) tensors.push_back({name("weight_offset"), scales});
  return tensors;
}

}  // namespace quantd
