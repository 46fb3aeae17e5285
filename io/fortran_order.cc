// The tensor is cut into tiles that have long runs in both orders. If a tile spans whole rows, it
// is a band of the result and is served as it is. If not, all tiles go to a scratch file first: the
// alternative, a pass over the file for each band, takes quadratic time.
#include "io/fortran_order.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/functional/function_ref.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace quantd {
namespace {

struct Tile {
  Shape origin;
  Shape extent;
};

Shape Reversed(const Shape& shape) { return {shape.rbegin(), shape.rend()}; }

// Steps `index` to the next in row-major order. Returns false after the last.
bool Advance(Shape& index, absl::Span<const int64_t> limits) {
  for (size_t d = limits.size(); d-- > 0;) {
    if (++index[d] < limits[d]) return true;
    index[d] = 0;
  }
  return false;
}

// Visits, in order, each contiguous run of `tile` within a row-major array of `shape`. Positions
// and lengths count elements.
absl::Status ForEachRun(
    const Shape& shape, const Tile& tile,
    absl::FunctionRef<absl::Status(int64_t in_array, int64_t in_tile, int64_t length)> visit) {
  size_t outer = shape.size() - 1;
  while (outer > 0 && tile.extent[outer] == shape[outer]) --outer;
  const auto extent = absl::MakeConstSpan(tile.extent);
  const int64_t length = NumElements(extent.subspan(outer));
  Shape index(shape.size());
  int64_t in_tile = 0;
  do {
    int64_t in_array = 0;
    for (size_t d = 0; d < shape.size(); ++d) {
      in_array = in_array * shape[d] + tile.origin[d] + index[d];
    }
    QUANTD_RETURN_IF_ERROR(visit(in_array, in_tile, length));
    in_tile += length;
  } while (Advance(index, extent.first(outer)));
  return absl::OkStatus();
}

// Copies an array of rank 2 or more from Fortran order to row-major order.
template <class Word>
void Transpose(const Shape& extent, const uint8_t* from, uint8_t* to) {
  // Few enough lines that they stay in one cache set, as they must when strides are powers of two.
  constexpr int64_t kBlockColumns = 8;
  constexpr int64_t kBlockRows = 8;
  constexpr int64_t kPanelColumns = 256;
  const int64_t rows = extent.front();
  const int64_t columns = extent.back();
  const auto middle = absl::MakeConstSpan(extent).subspan(1, extent.size() - 2);
  const int64_t planes = NumElements(middle);
  Shape index(middle.size());
  for (int64_t plane = 0; plane < planes; ++plane, Advance(index, middle)) {
    int64_t in_plane = 0;
    for (size_t d = middle.size(); d-- > 0;) in_plane = in_plane * middle[d] + index[d];
    const Word* in = reinterpret_cast<const Word*>(from) + in_plane * rows;
    Word* out = reinterpret_cast<Word*>(to) + plane * columns;
    const auto copy_block = [&](int64_t row, int64_t column) {
      for (int64_t r = row; r < std::min(row + kBlockRows, rows); ++r) {
        for (int64_t c = column; c < std::min(column + kBlockColumns, columns); ++c) {
          out[r * planes * columns + c] = in[c * planes * rows + r];
        }
      }
    };
    for (int64_t panel = 0; panel < columns; panel += kPanelColumns) {
      const int64_t end = std::min(panel + kPanelColumns, columns);
      for (int64_t row = 0; row < rows; row += kBlockRows) {
        for (int64_t column = panel; column < end; column += kBlockColumns) copy_block(row, column);
      }
    }
  }
}

// Grows the leading dimensions until the file's runs are long, then the trailing ones to the limit.
Shape ChooseTileExtent(const Shape& shape, int64_t run_elements, int64_t tile_elements) {
  Shape extent(shape.size(), 1);
  for (size_t d = 0; d < shape.size(); ++d) {
    extent[d] = std::min(shape[d], CeilDiv(run_elements, NumElements(extent)));
  }
  for (size_t d = shape.size(); d-- > 0;) {
    const int64_t others = NumElements(extent) / extent[d];
    extent[d] = std::clamp(tile_elements / others, extent[d], shape[d]);
  }
  return extent;
}

class Reorderer {
 public:
  Reorderer(std::shared_ptr<const File> file, const StoredTensor& tensor, Shape shape,
            const ReorderOptions& options)
      : file_(std::move(file)),
        start_(tensor.offset),
        width_(tensor.bits / 8),
        shape_(std::move(shape)),
        options_(options),
        extent_(ChooseTileExtent(shape_, CeilDiv(options.run_bytes, width_),
                                 options.tile_bytes / width_)) {}

  absl::StatusOr<Buffer> Read(int64_t offset, int64_t size) {
    if (std::equal(shape_.begin() + 1, shape_.end(), extent_.begin() + 1)) {
      return ReadFromBands(offset, size);
    }
    if (!scratch_) {
      QUANTD_ASSIGN_OR_RETURN(scratch_, CopyToScratch());
    }
    return scratch_(offset, size);
  }

 private:
  Tile TileAt(const Shape& index) const {
    Tile tile;
    for (size_t d = 0; d < shape_.size(); ++d) {
      tile.origin.push_back(index[d] * extent_[d]);
      tile.extent.push_back(std::min(extent_[d], shape_[d] - tile.origin[d]));
    }
    return tile;
  }

  // Leaves the tile's row-major bytes at the start of `tile_`. Both buffers are reused, because
  // fresh pages cost more than the copy out of them.
  absl::Status Load(const Tile& tile) {
    if (tile_.size() == 0) {
      stored_ = Buffer::Allocate(NumElements(extent_) * width_);
      tile_ = Buffer::Allocate(stored_.size());
    }
    QUANTD_RETURN_IF_ERROR(
        ForEachRun(Reversed(shape_), {Reversed(tile.origin), Reversed(tile.extent)},
                   [&](int64_t in_file, int64_t in_tile, int64_t length) {
                     return file_->ReadAt(start_ + in_file * width_, length * width_,
                                          stored_.data() + in_tile * width_);
                   }));
    const auto transpose = width_ == 1   ? Transpose<uint8_t>
                           : width_ == 2 ? Transpose<uint16_t>
                           : width_ == 4 ? Transpose<uint32_t>
                                         : Transpose<uint64_t>;
    transpose(tile.extent, stored_.data(), tile_.data());
    return absl::OkStatus();
  }

  absl::StatusOr<Buffer> ReadFromBands(int64_t offset, int64_t size) {
    const int64_t band_size = NumElements(extent_) * width_;
    Buffer result = Buffer::Allocate(size);
    for (int64_t done = 0; done < size;) {
      const int64_t band = (offset + done) / band_size;
      const int64_t within = (offset + done) % band_size;
      if (band != loaded_band_) {
        Shape index(shape_.size());
        index[0] = band;
        QUANTD_RETURN_IF_ERROR(Load(TileAt(index)));
        loaded_band_ = band;
      }
      const int64_t count = std::min(size - done, band_size - within);
      std::memcpy(result.data() + done, tile_.data() + within, count);
      done += count;
    }
    return result;
  }

  absl::StatusOr<ByteSource> CopyToScratch() {
    QUANTD_ASSIGN_OR_RETURN(std::shared_ptr<const File> scratch,
                            File::CreateScratch(options_.scratch_directory));
    Shape counts;
    for (size_t d = 0; d < shape_.size(); ++d) counts.push_back(CeilDiv(shape_[d], extent_[d]));
    Shape index(shape_.size());
    const int64_t total = NumElements(shape_) * width_;
    int64_t done = 0;
    do {
      const Tile tile = TileAt(index);
      QUANTD_RETURN_IF_ERROR(Load(tile));
      const absl::Status written =
          ForEachRun(shape_, tile, [&](int64_t in_file, int64_t in_tile, int64_t length) {
            return scratch->WriteAt(in_file * width_,
                                    Borrow(tile_.data() + in_tile * width_, length * width_));
          });
      QUANTD_RETURN_IF_ERROR(WithContext(
          absl::StrCat("undoing Fortran order takes ", FormatBytes(total), " of scratch space"),
          written));
      done += NumElements(tile.extent) * width_;
      if (options_.on_progress) options_.on_progress(done, total);
    } while (Advance(index, counts));
    stored_ = tile_ = Buffer();
    return FileBytes(std::move(scratch), 0);
  }

  const std::shared_ptr<const File> file_;
  const int64_t start_;
  const int64_t width_;
  const Shape shape_;
  const ReorderOptions options_;
  const Shape extent_;

  Buffer stored_;
  Buffer tile_;
  int64_t loaded_band_ = -1;
  ByteSource scratch_;
};

}  // namespace

ByteSource FromFortranOrder(std::shared_ptr<const File> file, const StoredTensor& tensor,
                            const ReorderOptions& options) {
  Shape shape;
  for (const int64_t extent : tensor.shape) {
    if (extent != 1) shape.push_back(extent);
  }
  if (shape.size() < 2 || tensor.size == 0) return FileBytes(std::move(file), tensor.offset);
  auto reorderer = std::make_shared<Reorderer>(std::move(file), tensor, std::move(shape), options);
  return [reorderer](int64_t offset, int64_t size) { return reorderer->Read(offset, size); };
}

}  // namespace quantd
