#include "device/cuda/matmul.h"

#include <algorithm>
#include <memory>
#include <optional>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "device/cuda/dense.h"
#include "device/cuda/gpu.h"
#include "device/cuda/idle.h"
#include "device/cuda/matmul_kernels.h"

namespace quantd::cuda {
namespace {

// cuBLAS multiplies int8 only where the depth is last in both factors, and the depth and the
// columns are multiples of 4. Its fast kernels also want each row to start on 16 bytes.
constexpr int64_t kSideMultiple = 16;

// A slab takes several passes, rather than hold more of x1's values and of the sums than this.
constexpr int64_t kPassElements = 64 * kMiB;

// bfloat16 holds every code, and its product with a power of two.
DType FactorType(const QuantMatmul& c) {
  if (c.has_integer_sums()) return DType::kInt8;
  const auto fits = [](const auto& blocks) { return !blocks || blocks->is_mx(); };
  return fits(c.x1_blocks) && fits(c.x2_blocks) ? DType::kBFloat16 : DType::kFloat32;
}

// The matrices that cuBLAS is given.
struct Padded {
  explicit Padded(const QuantMatmul& c)
      : dtype(FactorType(c)),
        depth(RoundUp(std::max<int64_t>(c.depth, 1), kSideMultiple)),
        columns(RoundUp(c.columns, kSideMultiple)),
        pass_rows(std::max<int64_t>(kPassElements / (depth + columns), 1)) {}

  int64_t BytesOfLines(int64_t lines) const { return BytesOf(dtype, lines * depth); }

  DType dtype;
  int64_t depth;
  int64_t columns;
  int64_t pass_rows;
};

int64_t WeightCount(const QuantMatmul& c) { return c.has_x2_for_each_batch() ? c.batches : 1; }

bool IsX1Ready(const QuantMatmul& c, const Padded& padded) {
  return c.x1 == padded.dtype && c.depth == padded.depth;
}

Factor WithScales(Factor factor, const std::optional<BlockScales>& blocks, uint8_t* scales,
                  int64_t first_row) {
  if (!blocks) return factor;
  factor.scales = {scales, blocks->dtype};
  factor.blocks = BlockMap(blocks->grid, 0);
  factor.order = ScaleOrder(blocks->grid);
  factor.first_row = first_row;
  return factor;
}

// Where the parts of a slab's scratch memory start, from its first address on kDenseAlignment.
// cuBLAS's workspace comes first.
struct Scratch {
  Scratch(const QuantMatmul& c, int64_t num_units) {
    const Padded padded(c);
    const int64_t rows = std::min({num_units * QuantMatmul::kBandRows, c.rows, padded.pass_rows});
    x1 = sums + RoundUp(BytesOf(DType::kInt32, rows * padded.columns), kDenseAlignment);
    end = x1 + (IsX1Ready(c, padded) ? 0 : padded.BytesOfLines(rows));
  }

  int64_t sums = Multiplier::kWorkspaceBytes;
  int64_t x1;
  int64_t end;
};

// Enqueues one slab. Rows count through all batches.
class Passes {
 public:
  Passes(const QuantMatmul& c, const DeviceSlab& slab, cudaStream_t stream)
      : c_(c),
        slab_(slab),
        stream_(stream),
        padded_(c),
        scratch_(c, slab.num_units),
        room_(AlignedForDense(slab.scratch)),
        first_row_(FirstRowOf(slab.first_unit)) {}

  absl::Status Enqueue(Multiplier& multiplier) const {
    QUANTD_RETURN_IF_ERROR(multiplier.Use(stream_, room_));
    const int64_t end = FirstRowOf(slab_.first_unit + slab_.num_units);
    for (int64_t row = first_row_, rows = 0; row < end; row += rows) {
      rows = std::min({end - row, c_.rows - row % c_.rows, padded_.pass_rows});
      QUANTD_RETURN_IF_ERROR(EnqueuePass(multiplier, row, rows));
    }
    return absl::OkStatus();
  }

 private:
  int64_t FirstRowOf(int64_t unit) const {
    return unit / c_.bands_per_batch() * c_.rows +
           unit % c_.bands_per_batch() * QuantMatmul::kBandRows;
  }

  absl::Status EnqueuePass(Multiplier& multiplier, int64_t row, int64_t rows) const {
    uint8_t* x1 = slab_.inputs[0] + BytesOf(c_.x1, (row - first_row_) * c_.depth);
    if (!IsX1Ready(c_, padded_)) {
      const Factor codes = {.codes = {x1, c_.x1},
                            .lines = static_cast<uint32_t>(rows),
                            .depth = static_cast<uint32_t>(c_.depth)};
      x1 = room_ + scratch_.x1;
      QUANTD_RETURN_IF_ERROR(
          Check(DecodeFactor(WithScales(codes, c_.x1_blocks, slab_.residents[kPertokenScale], row),
                             {x1, padded_.dtype}, rows, padded_.depth, stream_),
                "decoding x1"));
    }
    const int64_t weight = c_.has_x2_for_each_batch() ? row / c_.rows : 0;
    const uint8_t* const x2 = slab_.residents[kX2] + padded_.BytesOfLines(weight * padded_.columns);
    QUANTD_RETURN_IF_ERROR(multiplier.Multiply(
        solver::View(x1, padded_.dtype, rows, padded_.depth),
        solver::View(x2, padded_.dtype, padded_.columns, padded_.depth).Transposed(),
        room_ + scratch_.sums, padded_.columns));
    return Check(FinishSums(FinishingOf(row, rows), stream_), "scaling the sums");
  }

  Entries EntriesOf(const std::optional<Tensor>& tensor, MatmulResident place,
                    int64_t first = 0) const {
    if (!tensor) return {};
    const int64_t count = tensor->spec.num_elements();
    return {{slab_.residents[place], tensor->spec.dtype},
            Divisor(count),
            static_cast<uint32_t>(first % count)};
  }

  Finishing FinishingOf(int64_t row, int64_t rows) const {
    return {
        .sums = {room_ + scratch_.sums, c_.has_integer_sums() ? DType::kInt32 : DType::kFloat32},
        .stride = static_cast<uint32_t>(padded_.columns),
        .y = {slab_.outputs[0] + BytesOf(c_.y, (row - first_row_) * c_.columns), c_.y},
        .rows = static_cast<uint32_t>(rows),
        .columns = static_cast<uint32_t>(c_.columns),
        .scales = c_.x2_blocks ? Entries() : EntriesOf(c_.scale, kScale),
        .token_scales =
            c_.x1_blocks ? Entries() : EntriesOf(c_.pertoken_scale, kPertokenScale, row),
        .biases = EntriesOf(c_.bias, kBias, row / c_.rows * c_.columns),
        .offsets = EntriesOf(c_.offset, kOffset),
        .has_early_bias = c_.has_early_bias()};
  }

  const QuantMatmul& c_;
  const DeviceSlab& slab_;
  cudaStream_t stream_;
  const Padded padded_;
  const Scratch scratch_;
  uint8_t* const room_;
  const int64_t first_row_;
};

}  // namespace

absl::Status ClaimMatmul(const QuantMatmul& c) {
  const Padded padded(c);
  const auto fits = [](int64_t a, int64_t b) { return b == 0 || a <= kMaxSlabElements / b; };
  const auto is_small = [](const std::optional<Tensor>& tensor) {
    return !tensor || tensor->spec.num_elements() <= kMaxSlabElements;
  };
  if (fits(padded.depth, padded.columns) && fits(c.batches, c.rows) &&
      fits(WeightCount(c), padded.depth * padded.columns) && is_small(c.pertoken_scale) &&
      is_small(c.bias)) {
    return FindBlas().status();
  }
  return absl::UnimplementedError(absl::StrCat("CUDA takes at most ", kMaxSlabElements,
                                               " rows of x1, and as many elements of any other "
                                               "input"));
}

int64_t DecodedWeightBytes(const QuantMatmul& c, const DeviceArrays& residents) {
  const Padded padded(c);
  const bool is_ready = c.transpose_x2 && c.x2.spec.dtype == padded.dtype &&
                        c.depth == padded.depth && c.columns == padded.columns &&
                        reinterpret_cast<uintptr_t>(residents[kX2]) % kSideMultiple == 0;
  return is_ready ? 0 : padded.BytesOfLines(WeightCount(c) * padded.columns);
}

cudaError_t DecodeWeight(const QuantMatmul& c, uint8_t* room, DeviceArrays& residents,
                         cudaStream_t stream) {
  const Padded padded(c);
  const DType dtype = c.x2.spec.dtype;
  for (int64_t i = 0; i < WeightCount(c); ++i) {
    const Factor codes = {
        .codes = {residents[kX2] + BytesOf(dtype, i * c.depth * c.columns), dtype},
        .lines = static_cast<uint32_t>(c.columns),
        .depth = static_cast<uint32_t>(c.depth),
        .depth_is_last = c.transpose_x2};
    const int64_t first_row = i * (c.transpose_x2 ? c.columns : c.depth);
    QUANTD_CUDA_TRY(DecodeFactor(WithScales(codes, c.x2_blocks, residents[kScale], first_row),
                                 {room + padded.BytesOfLines(i * padded.columns), padded.dtype},
                                 padded.columns, padded.depth, stream));
  }
  residents[kX2] = room;
  return cudaSuccess;
}

int64_t MatmulScratchBytes(const QuantMatmul& c, int64_t num_units) {
  return kDenseAlignment + Scratch(c, num_units).end;
}

absl::Status EnqueueMatmul(const QuantMatmul& c, const DeviceSlab& slab, cudaStream_t stream) {
  // Each slab has its own workspace, so another may use the handle once this one is enqueued.
  QUANTD_ASSIGN_OR_RETURN(const std::shared_ptr<Multiplier> multiplier, Idle<Multiplier>::Borrow());
  return Passes(c, slab, stream).Enqueue(*multiplier);
}

}  // namespace quantd::cuda
