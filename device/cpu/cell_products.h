// The products of codes that no library does well: with so few rows that reading the weight is most
// of the work, and of int8 values on a processor without VNNI.
//
// They work on 32-bit cells. A cell is a float32, or two int16 values that are neighbours in depth,
// whose sums are int32.
#pragma once

#include <cstdint>

#include "tensor/formats.h"

namespace quantd::cpu {

// A row of cells is padded with zeros to a multiple of this.
inline constexpr int64_t kCellMultiple = 32;

// So many rows of a are multiplied at once. Two sums for each leave four of sixteen registers.
inline constexpr int64_t kMostRows = 6;

// Memory to fetch during a product, for the next one.
struct Upcoming {
  const uint8_t* first = nullptr;
  int64_t rows = 0;
  int64_t row_bytes = 0;
  int64_t stride = 0;
};

// c += a @ b. Each stride is in bytes.
struct CellProduct {
  const uint8_t* a = nullptr;
  int64_t a_stride = 0;
  const uint8_t* b = nullptr;
  int64_t b_stride = 0;
  uint8_t* c = nullptr;
  int64_t c_stride = 0;
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  Upcoming upcoming;
  // For dots of float codes: cell k in row i of b is multiplied by scales[i][k >> scale_shift].
  const float* const* scales = nullptr;
  int scale_shift = 0;
};

struct CellLoops {
  // b is [columns, depth], with an even number of columns, and a padded depth.
  void (*dots)(const CellProduct& product);
  // b is [depth, columns], with padded columns.
  void (*panels)(const CellProduct& product);
};
using DirectFormats = FormatList<Int8, Int4, Float8E4M3, Float8E5M2, Float4E2M1>;

// b is float32 or int16 cells, or else those codes, which are decoded as they are read. Integer
// codes make integer cells. Codes have no padding, so they must fill it, and `a` then has at most
// kMostRows.
CellLoops LoopsFor(DType b);

// These make the cells of `count` int8 or int4 codes.
struct Widening {
  // From a row that runs in depth.
  void (*along)(const uint8_t* codes, int64_t count, int16_t* cells);
  // From two rows that are neighbours in depth.
  void (*across)(const uint8_t* first, const uint8_t* second, int64_t count, int16_t* cells);
};
Widening WideningOf(DType dtype);

}  // namespace quantd::cpu
