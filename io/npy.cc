#include "io/npy.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/errors.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace quantd {
namespace {

constexpr int64_t kLongestHeader = kMiB;

constexpr std::pair<absl::string_view, DType> kNumPyTypes[] = {
    {"b1", DType::kBool},      {"i1", DType::kInt8},       {"u1", DType::kUint8},
    {"i2", DType::kInt16},     {"u2", DType::kUint16},     {"i4", DType::kInt32},
    {"u4", DType::kUint32},    {"i8", DType::kInt64},      {"u8", DType::kUint64},
    {"f2", DType::kFloat16},   {"f4", DType::kFloat32},    {"f8", DType::kFloat64},
    {"c8", DType::kComplex64}, {"f1", DType::kFloat8E5M2},  // As ml_dtypes saves it.
};

// Reads the few kinds of Python literal that a header holds. Each method skips leading spaces.
class LiteralReader {
 public:
  explicit LiteralReader(absl::string_view text) : rest_(text) {}

  bool Take(absl::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  bool AtEnd() const { return absl::StripLeadingAsciiWhitespace(rest_).empty(); }

  std::optional<absl::string_view> String() {
    const char quote = Take("'") ? '\'' : Take("\"") ? '"' : '\0';
    const size_t end = rest_.find(quote);
    if (quote == '\0' || end == absl::string_view::npos) return std::nullopt;
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  std::optional<bool> Bool() {
    if (Take("True")) return true;
    if (Take("False")) return false;
    return std::nullopt;
  }

  std::optional<Shape> Tuple() {
    if (!Take("(")) return std::nullopt;
    Shape shape;
    while (!Take(")")) {
      const size_t end = std::min(rest_.find_first_not_of("0123456789"), rest_.size());
      if (!absl::SimpleAtoi(rest_.substr(0, end), &shape.emplace_back())) return std::nullopt;
      rest_.remove_prefix(end);
      Take("L");  // Python 2's long integers.
      if (!Take(",") && !absl::StartsWith(rest_, ")")) return std::nullopt;
    }
    return shape;
  }

 private:
  absl::string_view rest_;
};

absl::Status ParseDescr(absl::string_view descr, StoredTensor& array) {
  array.stored_dtype = std::string(descr);
  absl::string_view type = descr;
  if (!type.empty() && absl::StrContains("<>|=", type[0])) type.remove_prefix(1);
  if (absl::StartsWith(type, "O")) {
    return Invalid(
        "the array holds pickled Python objects; save numbers, as in np.save(path, "
        "np.asarray(a, np.float32))");
  }
  int bytes = 0;
  if (type.empty() || !absl::StrContains("biufcV", type[0]) ||
      !absl::SimpleAtoi(type.substr(1), &bytes) || bytes < 1 || bytes > 32) {
    return Invalid("the array's type %s is not a number; save a.astype(np.float32)", Quote(descr));
  }
  array.bits = bytes * 8;
  array.untyped = type[0] == 'V';
  array.big_endian = descr[0] == '>' && bytes > 1;
  for (const auto& [spelling, dtype] : kNumPyTypes) {
    if (type == spelling) array.dtype = dtype;
  }
  return absl::OkStatus();
}

absl::StatusOr<StoredTensor> ParseDictionary(absl::string_view text) {
  const auto malformed = [&] {
    return Invalid("the .npy header %s is malformed; save the array again with np.save",
                   Quote(absl::StripAsciiWhitespace(text)));
  };
  std::optional<absl::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
  LiteralReader reader(text);
  if (!reader.Take("{")) return malformed();
  while (!reader.Take("}")) {
    const std::optional<absl::string_view> key = reader.String();
    if (!key || !reader.Take(":")) return malformed();
    if (key == "descr" && !descr) {
      if (reader.Take("[")) {
        return Invalid("the array has named fields; save one, as in np.save(path, a['field'])");
      }
      descr = reader.String();
    } else if (key == "fortran_order" && !fortran_order) {
      fortran_order = reader.Bool();
    } else if (key == "shape" && !shape) {
      shape = reader.Tuple();
    } else {
      return malformed();
    }
    reader.Take(",");
  }
  if (!descr || !fortran_order || !shape || !reader.AtEnd()) return malformed();
  StoredTensor array{.shape = *std::move(shape), .fortran_order = *fortran_order};
  QUANTD_RETURN_IF_ERROR(ParseDescr(*descr, array));
  return array;
}

}  // namespace

absl::StatusOr<FileHeader> ReadNpyHeader(const File& file) {
  struct {
    char magic[kNpyMagic.size()];
    uint8_t major;
    uint8_t minor;
    uint32_t length;  // Version 1.0 has only its low half.
  } start = {};
  if (std::cmp_less(file.size(), sizeof(start))) return WrongFileSize(file.size(), sizeof(start));
  QUANTD_RETURN_IF_ERROR(file.ReadAt(0, sizeof(start), &start));
  if (start.major < 1 || start.major > 3 || start.minor != 0) {
    return Invalid(".npy version %d.%d is unknown; save the array as version 1.0, 2.0 or 3.0",
                   start.major, start.minor);
  }
  const int64_t text_offset = sizeof(start) - (start.major == 1 ? 2 : 0);
  const int64_t length = start.major == 1 ? start.length & 0xFFFF : start.length;
  if (length > kLongestHeader) {
    return Invalid("the .npy header has %d bytes, over the limit of %d; save a plain array", length,
                   kLongestHeader);
  }
  const int64_t data_offset = text_offset + length;
  if (data_offset > file.size()) return WrongFileSize(file.size(), data_offset);

  QUANTD_ASSIGN_OR_RETURN(const std::string text, file.ReadText(text_offset, length));
  QUANTD_ASSIGN_OR_RETURN(StoredTensor array, ParseDictionary(text));
  array.offset = data_offset;
  QUANTD_ASSIGN_OR_RETURN(array.size, StoredSize(array.shape, array.bits));
  const int64_t end = array.offset + array.size;
  if (end != file.size()) return WrongFileSize(file.size(), end);
  return FileHeader{.tensors = {std::move(array)}};
}

}  // namespace quantd
