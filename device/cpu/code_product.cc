#include "device/cpu/code_product.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <mutex>

#include "base/status_macros.h"
#include "device/cpu/cell_products.h"
#include "device/cpu/dense.h"
#include "tensor/buffer.h"

namespace quantd::cpu {
namespace {

using solver::View;

constexpr int64_t kCellBytes = 4;
// With more rows than this, it pays a library to rearrange each tile.
constexpr int64_t kFewRows = 32;
// A tile stays in the L2 cache.
constexpr int64_t kTileCells = 32 * kKiB;
constexpr int64_t kUsualStrip = 256;
// Where b's rows run across the strips, memory is quick only if a strip reads much of each.
constexpr int64_t kWidestStrip = 2048;
// So many of b's rows are read side by side. They may all fall in one set of the L1 cache.
constexpr int64_t kDirectRows = 8;
constexpr int64_t kLibraryDepth = 1024;
constexpr int64_t kRowsDecodedTogether = 32;
// Fewer multiply-adds are done by the time that another thread has woken.
constexpr int64_t kLeastSharedWork = 2 * kMiB;

// What the operands are decoded to, and who multiplies them.
enum class Method : uint8_t { kIntegerCells, kFloatCells, kLibraryIntegers, kLibraryFloats };

Method MethodFor(const CodeProduct& p) {
  const bool has_few_rows = p.a.rows <= kFewRows;
  if (!p.has_integer_sums) return has_few_rows ? Method::kFloatCells : Method::kLibraryFloats;
  const bool is_exact = HasExactInt8Products() || BitsOf(p.a.dtype) + BitsOf(p.b.dtype) == 8;
  return is_exact && !has_few_rows ? Method::kLibraryIntegers : Method::kIntegerCells;
}

// Rows of cells, which start as zeros. Their stride is no power of two, which would crowd them into
// a few of the cache's sets.
class Cells {
 public:
  Cells(int64_t rows, int64_t columns)
      : stride_((RoundUp(columns, kCellMultiple) + kCellMultiple / 2) * kCellBytes),
        bytes_(Buffer::Allocate(rows * stride_)) {
    std::memset(bytes_.data(), 0, bytes_.size());
  }

  int64_t stride() const { return stride_; }
  template <class T = uint8_t>
  T* Row(int64_t row) const {
    return reinterpret_cast<T*>(bytes_.data() + row * stride_);
  }
  View ViewAs(DType dtype, int64_t rows, int64_t columns) const {
    View view(bytes_.data(), dtype, rows, columns);
    view.row_step = stride_ / BytesOf(dtype, 1);
    return view;
  }

 private:
  int64_t stride_;  // In bytes.
  Buffer bytes_;
};

// A part of a matrix, as it is stored.
struct Part {
  int64_t row = 0;
  int64_t rows = 0;
  int64_t column = 0;
  int64_t columns = 0;
};

class Multiplier {
 public:
  Multiplier(const CodeProduct& product, const Team& team)
      : p_(product),
        team_(team),
        method_(MethodFor(product)),
        loops_(LoopsFor(p_.has_integer_sums ? DType::kInt16 : DType::kFloat32)),
        rows_(p_.a.rows),
        depth_(p_.a.columns),
        columns_(p_.transpose_b ? p_.b.rows : p_.b.columns),
        a_(rows_, CellsOf(depth_)) {}

  absl::Status Run(absl::FunctionRef<void(const Strip&)> receive) const {
    ForEach(CeilDiv(rows_, kRowsDecodedTogether), [&](int64_t i) {
      const int64_t row = i * kRowsDecodedTogether;
      RowDecoder decoder(p_.a);
      Decode(p_.a, decoder, {row, std::min(kRowsDecodedTogether, rows_ - row), 0, depth_}, a_, row);
    });
    const int64_t width = StripWidth();
    std::mutex mutex;
    absl::Status outcome;
    ForEach(CeilDiv(columns_, width), [&](int64_t i) {
      const int64_t columns = std::min(width, columns_ - i * width);
      const Cells sums(rows_, columns);
      const Strip strip = {i * width, columns, sums.Row(0), sums.stride()};
      const absl::Status status = Sum(strip);
      if (status.ok()) return receive(strip);
      const std::lock_guard lock(mutex);
      outcome.Update(status);
    });
    return outcome;
  }

 private:
  bool uses_library() const {
    return method_ == Method::kLibraryIntegers || method_ == Method::kLibraryFloats;
  }

  int64_t ValuesPerCell() const {
    if (!p_.has_integer_sums) return 1;
    return method_ == Method::kIntegerCells ? 2 : 4;
  }
  int64_t CellsOf(int64_t values) const { return CeilDiv(values, ValuesPerCell()); }

  void ForEach(int64_t count, absl::FunctionRef<void(int64_t)> run) const {
    if (count > 1 && depth_ * columns_ > kLeastSharedWork / rows_) return team_.ForEach(count, run);
    for (int64_t i = 0; i < count; ++i) run(i);
  }

  int64_t StripWidth() const {
    if (p_.transpose_b || rows_ > kFewRows) return kUsualStrip;
    const int64_t strips = RoundUp(CeilDiv(columns_, kWidestStrip), team_.size());
    return RoundUp(CeilDiv(columns_, strips), kUsualStrip);
  }

  // Fills the cells from `first_row` on. Their rows run as the matrix's do.
  void Decode(const CodeMatrix& matrix, RowDecoder& decoder, Part part, const Cells& cells,
              int64_t first_row = 0) const {
    for (int64_t i = 0; i < part.rows; ++i) {
      const uint8_t* codes = matrix.At(part.row + i, part.column);
      if (!p_.has_integer_sums) {
        decoder.Decode(part.row + i, part.column, part.columns, cells.Row<float>(first_row + i));
      } else if (method_ == Method::kIntegerCells) {
        WideningOf(matrix.dtype).along(codes, part.columns, cells.Row<int16_t>(first_row + i));
      } else if (matrix.dtype == DType::kInt8) {
        std::memcpy(cells.Row(first_row + i), codes, part.columns);
      } else {
        Pipeline::Casting(matrix.dtype, DType::kInt8)
            .Run(codes, part.columns, cells.Row(first_row + i));
      }
    }
  }

  Upcoming Within(Part part) const {
    if (part.row >= p_.b.rows) return {};
    return {p_.b.At(part.row, part.column), std::min(part.rows, p_.b.rows - part.row),
            BytesOf(p_.b.dtype, part.columns), BytesOf(p_.b.dtype, p_.b.columns)};
  }

  absl::Status Sum(const Strip& strip) const {
    if (depth_ == 0) return absl::OkStatus();
    if (uses_library()) return SumInLibrary(strip);
    if (ReadsCodesDirectly()) {
      p_.transpose_b ? SumDirectDots(strip) : SumDirectPanels(strip);
    } else {
      p_.transpose_b ? SumDots(strip) : SumPanels(strip);
    }
    return absl::OkStatus();
  }

  // Where a code is used only once, a tile of its values would only be in the way.
  bool ReadsCodesDirectly() const {
    const DType dtype = p_.b.dtype;
    if (rows_ > kMostRows || !Includes(DirectFormats{}, dtype)) return false;
    if (IsInteger(dtype) != p_.has_integer_sums) return false;
    if (!p_.transpose_b)
      return !p_.b.blocks && depth_ % ValuesPerCell() == 0 && columns_ % kCellMultiple == 0;
    const auto block =
        static_cast<uint64_t>(p_.b.blocks ? p_.b.blocks->grid.block_columns : kCellMultiple);
    return depth_ % (kCellMultiple * ValuesPerCell()) == 0 && columns_ % 2 == 0 &&
           block >= kCellMultiple && std::has_single_bit(block);
  }

  void SumDirectDots(const Strip& strip) const {
    constexpr float kOne = 1;
    constexpr int kOneScale = 62;
    const auto dots = LoopsFor(p_.b.dtype).dots;
    const int64_t block = p_.b.blocks ? p_.b.blocks->grid.block_columns : 0;
    RowDecoder decoders[] = {RowDecoder(p_.b), RowDecoder(p_.b)};
    const float* scales[] = {&kOne, &kOne};
    for (int64_t i = 0; i < strip.columns; i += 2) {
      const int64_t row = strip.first_column + i;
      for (int j = 0; block > 0 && j < 2; ++j)
        scales[j] = decoders[j].ScalesOf(row + j, 0, CeilDiv(depth_, block));
      dots({a_.Row(0),
            a_.stride(),
            p_.b.At(row, 0),
            BytesOf(p_.b.dtype, depth_),
            strip.sums + i * kCellBytes,
            strip.stride,
            rows_,
            CellsOf(depth_),
            2,
            {},
            scales,
            block > 0 ? std::countr_zero(static_cast<uint64_t>(block)) : kOneScale});
    }
  }

  void SumDirectPanels(const Strip& strip) const {
    const auto panels = LoopsFor(p_.b.dtype).panels;
    for (int64_t k = 0; k < depth_; k += kDirectRows) {
      panels({a_.Row(0) + CellsOf(k) * kCellBytes, a_.stride(), p_.b.At(k, strip.first_column),
              BytesOf(p_.b.dtype, columns_), strip.sums, strip.stride, rows_,
              CellsOf(std::min(kDirectRows, depth_ - k)), strip.columns,
              Within({k + kDirectRows, kDirectRows, strip.first_column, strip.columns})});
    }
  }

  // A tile is a few of b's whole rows, so it lies in one piece of memory.
  void SumDots(const Strip& strip) const {
    const int64_t depth = RoundUp(CellsOf(depth_), kCellMultiple);
    const int64_t height = RoundUp(std::min(CeilDiv(kTileCells, depth), strip.columns), 2);
    const Cells tile(height, depth);
    RowDecoder decoder(p_.b);
    for (int64_t i = 0; i < strip.columns; i += height) {
      const Part part = {strip.first_column + i, std::min(height, strip.columns - i), 0, depth_};
      Decode(p_.b, decoder, part, tile);
      loops_.dots({a_.Row(0), a_.stride(), tile.Row(0), tile.stride(), strip.sums + i * kCellBytes,
                   strip.stride, rows_, depth, RoundUp(part.rows, 2),
                   Within({part.row + height, height, 0, depth_})});
    }
  }

  void SumPanels(const Strip& strip) const {
    const int64_t columns = RoundUp(strip.columns, kCellMultiple);
    const int64_t height = std::min(kTileCells / columns, CellsOf(depth_)) * ValuesPerCell();
    const Cells tile(CellsOf(height), columns);
    RowDecoder decoder(p_.b);
    for (int64_t k = 0; k < depth_; k += height) {
      const Part part = {k, std::min(height, depth_ - k), strip.first_column, strip.columns};
      p_.has_integer_sums ? PairRows(part, tile) : Decode(p_.b, decoder, part, tile);
      loops_.panels({a_.Row(0) + CellsOf(k) * kCellBytes, a_.stride(), tile.Row(0), tile.stride(),
                     strip.sums, strip.stride, rows_, CellsOf(part.rows), columns,
                     Within({k + height, height, part.column, part.columns})});
    }
  }

  // A last row on its own is paired with itself, and meets the zeros that pad a.
  void PairRows(Part part, const Cells& tile) const {
    const Widening widen = WideningOf(p_.b.dtype);
    for (int64_t i = 0; i < part.rows; i += 2) {
      widen.across(p_.b.At(part.row + i, part.column),
                   p_.b.At(part.row + std::min(i + 1, part.rows - 1), part.column), part.columns,
                   tile.Row<int16_t>(i / 2));
    }
  }

  absl::Status SumInLibrary(const Strip& strip) const {
    const DType dtype = p_.has_integer_sums ? DType::kInt8 : DType::kFloat32;
    const int64_t step = std::min(kLibraryDepth * ValuesPerCell(), depth_);
    const auto part_at = [&](int64_t k) {
      const int64_t depth = std::min(step, depth_ - k);
      return p_.transpose_b ? Part{strip.first_column, strip.columns, k, depth}
                            : Part{k, depth, strip.first_column, strip.columns};
    };
    const Cells tile(part_at(0).rows, CellsOf(part_at(0).columns));
    RowDecoder decoder(p_.b);
    for (int64_t k = 0; k < depth_; k += step) {
      const Part part = part_at(k);
      Decode(p_.b, decoder, part, tile);
      const View stored = tile.ViewAs(dtype, part.rows, part.columns);
      const View b = p_.transpose_b ? stored.Transposed() : stored;
      const View a = a_.ViewAs(dtype, rows_, depth_).Part(0, k, rows_, b.rows);
      if (p_.has_integer_sums) {
        QUANTD_RETURN_IF_ERROR(AddIntegerProduct(a, b, reinterpret_cast<int32_t*>(strip.sums),
                                                 strip.stride / kCellBytes));
      } else {
        const solver::Matrix c = {reinterpret_cast<float*>(strip.sums), rows_, strip.columns,
                                  strip.stride / kCellBytes};
        QUANTD_RETURN_IF_ERROR(Multiply({.a = a, .b = b, .c = c, .adds = true}));
      }
    }
    return absl::OkStatus();
  }

  const CodeProduct& p_;
  const Team& team_;
  const Method method_;
  const CellLoops loops_;
  const int64_t rows_;
  const int64_t depth_;
  const int64_t columns_;
  const Cells a_;
};

}  // namespace

absl::Status Multiply(const CodeProduct& product, const Team& team,
                      absl::FunctionRef<void(const Strip&)> receive) {
  return Multiplier(product, team).Run(receive);
}

}  // namespace quantd::cpu
