// Matrix products, each part of a batch as one call of aclnnQuantMatmulV5 on two matrices.
#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>

#include "base/status_macros.h"
#include "device/ascend/recipes/call_building.h"
#include "device/scalar_rules.h"

namespace quantd::ascend {
namespace {

using enum DType;
using enum Work;

constexpr int64_t kBlock = 128;

// The kernels apply the two sides' scales in an order of their own. Within these limits no order
// overflows or underflows on the scales alone.
constexpr float kLeastScale = 0x1p-50F;
constexpr float kLargestScale = 0x1p50F;

// The matrix unit saturates a value at 9 bits before it adds the offset. With an offset up to this,
// the sum saturates as well.
constexpr float kLargestOffset = 127;

template <class T>
Tensor TensorOf(DType dtype, const Shape& shape, const std::vector<T>& elements) {
  return {{dtype, shape},
          absl::Cord(absl::string_view(reinterpret_cast<const char*>(elements.data()),
                                       elements.size() * sizeof(T)))};
}

// The part of `whole` in `shape` that starts at element `first`.
Call::Operand<absl::Cord> PartOf(const Tensor& whole, const Shape& shape, int64_t first) {
  const TensorSpec spec = {whole.spec.dtype, shape};
  return {spec, whole.bytes.Subcord(BytesOf(spec.dtype, first), spec.num_bytes())};
}

absl::Status CheckScale(float scale) {
  if (scale == 0 || (kLeastScale <= std::abs(scale) && std::abs(scale) <= kLargestScale))
    return absl::OkStatus();
  return Decline("a scale is %g, and the kernel is right only from %g to %g", scale, kLeastScale,
                 kLargestScale);
}

absl::StatusOr<std::vector<float>> CheckedScales(const std::optional<Tensor>& given) {
  std::vector<float> scales = given ? ToFloats(*given) : std::vector{1.0F};
  for (const float scale : scales) QUANTD_RETURN_IF_ERROR(CheckScale(scale));
  return scales;
}

// Code 0 is that of a block of zeros, or of an empty one.
absl::Status CheckMxScales(const uint8_t* codes, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    if (codes[i] != 0) QUANTD_RETURN_IF_ERROR(CheckScale(scalar::Decode(Float8E8M0{}, codes[i])));
  }
  return absl::OkStatus();
}

// No document says whether the matrix unit saturates or overflows.
absl::Status CheckResults(DType dtype, const uint8_t* y, int64_t count) {
  if (!IsFloatInput(dtype)) return absl::OkStatus();
  return WithFormat(FloatInputFormats{}, dtype, [&]<class Format>(Format format) {
    for (int64_t i = 0; i < count; ++i) {
      const float value = scalar::Decode(format, scalar::CodeAt<Format::kBits>(y, i));
      if (!(std::abs(value) < Format::kMax))
        return Decline("a result is %g, where the kernel may have saturated", value);
    }
    return absl::OkStatus();
  });
}

// The words anew, since the matrix unit reads modes from bits that the definition ignores.
absl::StatusOr<Tensor> Repacked(const QuantMatmul& c) {
  std::vector<uint32_t> halves(2 * c.scale->spec.num_elements());
  CopyTo(c.scale->bytes, halves.data());
  for (size_t i = 0; i < halves.size(); i += 2) {
    const float scale = scalar::UnpackScale(halves[i]);
    const float offset = c.y == kInt8 ? scalar::UnpackOffset(halves[i + 1]) : 0;
    QUANTD_RETURN_IF_ERROR(CheckScale(scale));
    if (std::abs(offset) > kLargestOffset)
      return Decline("an offset is %g, and the kernel is right only within %g of 0", offset,
                     kLargestOffset);
    const auto [low, high] = scalar::PackScale<false>(scale, offset);
    halves[i] = low;
    halves[i + 1] = high;
  }
  return TensorOf(kUint64, {c.scale->spec.num_elements()}, halves);
}

absl::StatusOr<Work> WorkOf(const QuantMatmul& c) {
  if (c.y == kInt32) return kMatmulUnscaled;
  if (c.x1_blocks || c.x2_blocks) {
    if (!c.x1_blocks || !c.x2_blocks || c.x1_blocks->is_mx() != c.x2_blocks->is_mx())
      return Decline("the kernel takes blocks only if both factors have them, of one kind");
    return c.x1_blocks->is_mx() ? kMatmulMx : kMatmulBlocks;
  }
  if (!c.has_packed_scale()) return kMatmulByToken;
  if (c.pertoken_scale) return Decline("the kernel takes no pertoken_scale beside packed scales");
  return kMatmulPacked;
}

absl::Status CheckFactors(const QuantMatmul& c, const Chip& chip) {
  constexpr DTypeSet kMixable = {kFloat8E4M3, kFloat8E5M2};
  const DType x2 = c.x2.spec.dtype;
  if (FormatDType(c.x1) != FormatDType(x2) && !(kMixable.Has(c.x1) && kMixable.Has(x2)))
    return Decline("there is no recipe for %s by %s", NameOf(c.x1), NameOf(x2));
  if (c.depth == 0) return Decline("the kernel takes no empty matrices");
  if (const int64_t row = std::max(c.depth, c.x2.spec.shape.back());
      row > chip.longest_matmul_row) {
    return Decline("the %s multiplies rows of up to %d codes, not %d", chip.family,
                   chip.longest_matmul_row, row);
  }
  return absl::OkStatus();
}

absl::Status CheckBlocks(const QuantMatmul& c) {
  const BlockGrid& x1 = c.x1_blocks->grid;
  const BlockGrid& x2 = c.x2_blocks->grid;
  if (x1.block_columns != std::min(kBlock, x1.columns) ||
      x2.block_rows != std::min(kBlock, x2.rows) ||
      x2.block_columns != std::min(kBlock, x2.columns)) {
    return Decline("the kernel takes blocks with a group_n and a group_k of %d", kBlock);
  }
  return c.bias ? Decline("the kernel takes no bias with blocks") : absl::OkStatus();
}

absl::Status CheckMxBlocks(const QuantMatmul& c, Target target) {
  if (!c.x1_blocks->is_standard_mx())
    return Decline("the kernel takes MX blocks with a group_k of %d", kMxBlock);
  if (c.x1 != kFloat4E2M1) return absl::OkStatus();
  if (c.depth <= 2) return Decline("the kernel takes a K of more than 2, not %d", c.depth);
  if (c.transpose_x2 && CeilDiv(c.depth, kMxBlock) % 2 == 0) return absl::OkStatus();
  return Require(target, Release::k9_1,
                 "takes MXFP4 without transpose_x2, or an odd number of blocks");
}

// A launch's resident inputs, in the dtypes and shapes that the kernel takes.
class Product {
 public:
  Product(const QuantMatmul& c, const Cann& cann, Work work) : c_(c), cann_(cann), work_(work) {}

  absl::Status Prepare();
  std::vector<Call> CallsFor(const Slab& slab) const;

 private:
  bool has_x1_scales() const { return work_ != kMatmulUnscaled && work_ != kMatmulPacked; }

  // `first_row` counts through all batches.
  Call::Operand<absl::Cord> X1Scales(int64_t first_row, int64_t rows) const;
  Call::Operand<absl::Cord> X2Scales(int64_t matrix) const;
  Call NextRows(int64_t batch, int64_t top, int64_t rows, SlabCursor& cursor) const;
  Planned Plan(const Descriptors& t) const;

  const QuantMatmul& c_;
  const Cann& cann_;
  const Work work_;
  std::vector<float> x1_scales_;  // Not for MX.
  Tensor x2_scales_;
  Tensor bias_;
};

absl::Status Product::Prepare() {
  if (c_.bias) {
    bias_ = c_.bias->spec.dtype == kInt32
                ? *c_.bias
                : TensorOf(kFloat32, c_.bias->spec.shape, ToFloats(*c_.bias));
  }
  if (work_ == kMatmulMx) {
    x2_scales_ = *c_.scale;
    return absl::OkStatus();
  }
  if (work_ == kMatmulPacked) {
    QUANTD_ASSIGN_OR_RETURN(x2_scales_, Repacked(c_));
    return absl::OkStatus();
  }
  // The kernel wants scales even where it ignores them.
  QUANTD_ASSIGN_OR_RETURN(x1_scales_, CheckedScales(c_.pertoken_scale));
  QUANTD_ASSIGN_OR_RETURN(std::vector<float> scales, CheckedScales(c_.scale));
  if (work_ == kMatmulBlocks) {
    x2_scales_ = TensorOf(kFloat32, c_.scale->spec.shape, scales);
    return absl::OkStatus();
  }
  // The 950 cuts a scale for the whole tensor to 19 bits, so each row and column gets its own.
  if (work_ == kMatmulByToken && c_.columns == 1)
    return Decline("the kernel may cut the scale of a single column to 19 bits");
  if (scales.size() == 1) scales.resize(c_.columns, float{scales.front()});
  x2_scales_ = TensorOf(kFloat32, {c_.columns}, scales);
  return absl::OkStatus();
}

Call::Operand<absl::Cord> Product::X1Scales(int64_t first_row, int64_t rows) const {
  if (work_ == kMatmulMx) {
    const int64_t pairs = CeilDiv(c_.depth, kMxPair);
    return PartOf(*c_.pertoken_scale, {rows, pairs, 2}, first_row * pairs * 2);
  }
  std::vector<float> scales;
  Shape shape = {rows};
  if (c_.x1_blocks) shape.push_back(c_.x1_blocks->grid.blocks_per_band);
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    if (!c_.x1_blocks) {
      scales.push_back(x1_scales_[row % x1_scales_.size()]);
      continue;
    }
    // Each row gets a copy of its band's, so that a call can start anywhere in a band.
    const BlockGrid& grid = c_.x1_blocks->grid;
    const int64_t band =
        row / grid.rows * grid.bands_per_batch() + row % grid.rows / grid.block_rows;
    scales.append_range(
        absl::MakeSpan(x1_scales_).subspan(band * grid.blocks_per_band, grid.blocks_per_band));
  }
  return PartOf(TensorOf(kFloat32, shape, scales), shape, 0);
}

Call::Operand<absl::Cord> Product::X2Scales(int64_t matrix) const {
  Shape shape = x2_scales_.spec.shape;
  if (!c_.x2_blocks) return PartOf(x2_scales_, shape, 0);
  shape.erase(shape.begin(), shape.begin() + c_.x2.spec.rank() - 2);
  return PartOf(x2_scales_, shape, matrix * NumElements(shape));
}

Planned Product::Plan(const Descriptors& t) const {
  // The block's rows of x1, columns of y and depth, in 16 bits each.
  int64_t block = 0;
  if (work_ == kMatmulBlocks) block = int64_t{1} << 32 | kBlock << 16 | kBlock;
  if (work_ == kMatmulMx) block = int64_t{1} << 32 | int64_t{1} << 16 | kMxBlock;
  const AclTensor* x1_scales = has_x1_scales() ? t.in[3] : nullptr;
  const AclTensor* bias = t.in[has_x1_scales() ? 4 : 3];
  return cann_.quant_matmul.Plan(t.in[0], t.in[1], x1_scales, t.in[2], nullptr, nullptr, nullptr,
                                 nullptr, bias, /*transpose x1*/ false, c_.transpose_x2, block,
                                 t.out[0]);
}

Call Product::NextRows(int64_t batch, int64_t top, int64_t rows, SlabCursor& cursor) const {
  const int64_t matrix = c_.has_x2_for_each_batch() ? batch : 0;
  const Shape weight(c_.x2.spec.shape.end() - 2, c_.x2.spec.shape.end());
  Call call = {.inputs = {cursor.Read(0, {c_.x1, {rows, c_.depth}}),
                          PartOf(c_.x2, weight, matrix * NumElements(weight)), X2Scales(matrix)},
               .outputs = {cursor.Write(0, {c_.y, {rows, c_.columns}})},
               .plan = [this](const Descriptors& t) { return Plan(t); }};
  call.inputs[1].is_weight = !c_.has_x2_for_each_batch();
  if (has_x1_scales()) call.inputs.push_back(X1Scales(batch * c_.rows + top, rows));
  if (c_.bias)
    call.inputs.push_back(
        PartOf(bias_, {c_.columns}, bias_.spec.rank() > 1 ? batch * c_.columns : 0));

  call.check = [this, rows](const StagedBytes& staged) {
    // A weight has too many of these to look at on the network's threads.
    if (work_ == kMatmulMx) {
      const int64_t blocks = 2 * CeilDiv(c_.depth, kMxPair);
      QUANTD_RETURN_IF_ERROR(CheckMxScales(staged.in[2], c_.columns * blocks));
      QUANTD_RETURN_IF_ERROR(CheckMxScales(staged.in[3], rows * blocks));
    }
    return CheckResults(c_.y, staged.out[0], rows * c_.columns);
  };
  return call;
}

std::vector<Call> Product::CallsFor(const Slab& slab) const {
  SlabCursor cursor(slab);
  std::vector<Call> calls;
  const int64_t end = slab.first_unit + slab.num_units;
  for (int64_t unit = slab.first_unit; unit < end;) {
    const int64_t band = unit % c_.bands_per_batch();
    const int64_t bands = std::min(c_.bands_per_batch() - band, end - unit);
    const int64_t top = band * QuantMatmul::kBandRows;
    calls.push_back(NextRows(unit / c_.bands_per_batch(), top,
                             std::min(bands * QuantMatmul::kBandRows, c_.rows - top), cursor));
    unit += bands;
  }
  return calls;
}

}  // namespace

absl::StatusOr<Recipe> MakeRecipe(const QuantMatmul& c, Target target) {
  QUANTD_ASSIGN_OR_RETURN(const Work work, WorkOf(c));
  QUANTD_RETURN_IF_ERROR(Require(target, work, c.x1, c.y));
  QUANTD_RETURN_IF_ERROR(Require(target.cann.quant_matmul));
  QUANTD_RETURN_IF_ERROR(CheckFactors(c, target.chip));
  if (work == kMatmulBlocks) QUANTD_RETURN_IF_ERROR(CheckBlocks(c));
  if (work == kMatmulMx) QUANTD_RETURN_IF_ERROR(CheckMxBlocks(c, target));
  const auto product = std::make_shared<Product>(c, target.cann, work);
  QUANTD_RETURN_IF_ERROR(product->Prepare());
  return [product](const Slab& slab) { return product->CallsFor(slab); };
}

}  // namespace quantd::ascend
