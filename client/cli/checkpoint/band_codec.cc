#include "client/cli/checkpoint/band_codec.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/math.h"
#include "base/status_macros.h"
#include "client/cli/checkpoint/bytes.h"

namespace quantd::cli {
namespace {

// Loaders divide by scales, so that of a zero block must not be zero, in any dtype they cast it to.
constexpr double kScaleFloor = 0x1p-23;

Attributes BlockSizes(const Block& block, int64_t columns) {
  return {{"row_block_size", block.rows},
          {"col_block_size", block.columns == Block::kWholeRow ? columns : block.columns}};
}

}  // namespace

int64_t BandRows(const Block& block, int64_t columns, int64_t elements) {
  return std::max<int64_t>(elements / columns / block.rows, 1) * block.rows;
}

absl::StatusOr<StoredBand> EncodeBand(const Operators& operators, const Scheme& scheme,
                                      const Tensor& rows) {
  const bool is_mx = scheme.scale == ScaleKind::kExponent;
  const bool widens = scheme.scale == ScaleKind::kWidenedBFloat16;
  Attributes attributes = {{"dtype", std::string(NameOf(scheme.codes))},
                           {"dst_type_max", scheme.dst_type_max}};
  if (!is_mx) {
    attributes.merge(BlockSizes(scheme.block, rows.spec.shape[1]));
    attributes["scale_dtype"] = std::string(NameOf(widens ? DType::kBFloat16 : rows.spec.dtype));
    attributes["scale_floor"] = kScaleFloor;
  }
  QUANTD_ASSIGN_OR_RETURN(Operators::Tensors outputs,
                          operators.Run(is_mx ? "dynamic_mx_quant" : "dynamic_block_quant",
                                        {{"x", rows}}, std::move(attributes)));
  StoredBand band = {std::move(outputs["y"]), std::move(outputs["scale"])};

  if (scheme.offset_nibbles) band.codes.bytes = FlipNibbleSigns(band.codes.bytes);
  if (widens) {
    QUANTD_ASSIGN_OR_RETURN(band.scales, operators.Cast(band.scales, DType::kFloat32));
  }
  if (is_mx) {  // The operator pads each row's scales to pairs, and the files do not.
    const int64_t blocks = CeilDiv(rows.spec.shape[1], scheme.block.columns);
    band.scales.bytes = ResizeRows(band.scales.bytes, RoundUp(blocks, 2), blocks);
    band.scales.spec.shape = {rows.spec.shape[0], blocks};
  }
  return band;
}

absl::StatusOr<Tensor> DecodeBand(const Operators& operators, const Scheme& scheme,
                                  StoredBand band) {
  if (scheme.offset_nibbles) band.codes.bytes = FlipNibbleSigns(band.codes.bytes);
  if (scheme.scale == ScaleKind::kExponent) {
    const int64_t blocks = band.scales.spec.shape[1];
    band.scales.bytes = ResizeRows(band.scales.bytes, blocks, RoundUp(blocks, 2));
    band.scales.spec.shape = {band.scales.spec.shape[0], CeilDiv(blocks, 2), 2};
  }
  QUANTD_ASSIGN_OR_RETURN(Operators::Tensors outputs,
                          operators.Run("dequantize", {{"x", band.codes}, {"scales", band.scales}},
                                        BlockSizes(scheme.block, band.codes.spec.shape[1])));
  return std::move(outputs["y"]);
}

}  // namespace quantd::cli
