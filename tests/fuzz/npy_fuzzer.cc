// A .npy file, against a plain reading of its elements. An input that starts with a brace is a
// header, a zero byte and the data, so that a mutation need not mend the header's length.
#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "io/tensor_source.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/io/sample_files.h"

namespace quantd::test {
namespace {

std::string FileOf(absl::string_view input) {
  if (!absl::StartsWith(input, "{")) return std::string(input);
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(input, absl::MaxSplits('\0', 1));
  return NpyWithHeader(parts.first, parts.second);
}

// Where the element that has row-major index `index` is stored.
int64_t StoredIndex(const StoredTensor& array, int64_t index) {
  if (!array.fortran_order) return index;
  int64_t stored = 0;
  for (auto extent = array.shape.rbegin(); extent != array.shape.rend(); ++extent) {
    stored = stored * *extent + index % *extent;
    index /= *extent;
  }
  return stored;
}

std::string RowMajorLittleEndian(const StoredTensor& array, const std::string& data) {
  const int width = array.bits / 8;
  const int number_width = array.dtype == DType::kComplex64 ? width / 2 : width;
  std::string bytes;
  for (int64_t i = 0; i < NumElements(array.shape); ++i)
    bytes += data.substr(StoredIndex(array, i) * width, width);
  for (auto at = bytes.begin(); array.big_endian && at != bytes.end(); at += number_width)
    std::reverse(at, at + number_width);
  return bytes;
}

}  // namespace

std::vector<std::string> Seeds() {
  const std::pair<const char*, int> types[] = {{"|i1", 1}, {"<f2", 2}, {">f4", 4},
                                               {">c8", 8}, {"<V2", 2}, {"<f8", 8}};
  std::vector<std::string> seeds;
  for (const auto& [descr, width] : types) {
    for (const Shape& shape : {Shape{}, Shape{0, 3}, Shape{2, 3, 4}, Shape{5, 1, 19}}) {
      std::string data(NumElements(shape) * width, 0);
      for (size_t i = 0; i < data.size(); ++i) data[i] = static_cast<char>(i * 7 + 1);
      for (const char* fortran_order : {"False", "True"}) {
        const std::string header =
            absl::StrCat("{'descr': '", descr, "', 'fortran_order': ", fortran_order,
                         ", 'shape': (", absl::StrJoin(shape, ", "), ")}\n");
        seeds.push_back(absl::StrCat(header, std::string(1, '\0'), data));
        seeds.push_back(NpyWithHeader(header, data, 1 + seeds.size() % 3));
      }
    }
  }
  return seeds;
}

absl::StatusOr<Verdict> Try(absl::string_view input) {
  static const TempDirectory folder;
  const std::string bytes = FileOf(input);
  const absl::StatusOr<TensorFile> file = TensorFile::Open(folder.Write("in", bytes));
  if (!file.ok()) return Refusal(file.status());
  if (file->format != "npy") return Verdict::kRefused;
  QUANTD_ASSIGN_OR_RETURN(const StoredTensor array, file->Find(std::nullopt));
  const std::string data = bytes.substr(array.offset);
  QUANTD_REQUIRE(std::ssize(data) == array.size);
  QUANTD_REQUIRE(array.size == NumElements(array.shape) * (array.bits / 8));

  const std::optional<DType> as = array.untyped ? std::optional(DType::kBFloat16) : std::nullopt;
  // Tiles this small send a short array down the paths of a huge one.
  const ReorderOptions reorder = {
      .scratch_directory = folder.path(), .tile_bytes = 128, .run_bytes = 16};
  const absl::StatusOr<TensorSource> source = OpenTensor(*file, array, as, reorder);
  if (!source.ok()) return Refusal(source.status());
  QUANTD_REQUIRE(source->spec.shape == array.shape);
  QUANTD_ASSIGN_OR_RETURN(const std::string got, ReadAll(source->read, array.size, 61));
  QUANTD_REQUIRE(got == RowMajorLittleEndian(array, data));
  return Verdict::kAccepted;
}

}  // namespace quantd::test
