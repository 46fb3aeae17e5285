#include "tests/io/sample_files.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/status_macros.h"

namespace quantd {

TempDirectory::TempDirectory() : path_(std::filesystem::temp_directory_path() / "quantctl-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) std::abort();
}

TempDirectory::~TempDirectory() { std::filesystem::remove_all(path_); }

std::string TempDirectory::Write(const std::string& name, const std::string& bytes) const {
  std::ofstream(*this / name, std::ios::binary) << bytes;
  return *this / name;
}

std::string TempDirectory::Read(const std::string& name) const {
  std::ifstream file(*this / name, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::vector<std::string> TempDirectory::List() const {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(path_)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::string NpyWithHeader(absl::string_view header, absl::string_view data, int version) {
  return absl::StrCat("\x93NUMPY", Bytes<char>({static_cast<char>(version), 0}),
                      Bytes<size_t>({header.size()}).substr(0, version == 1 ? 2 : 4), header, data);
}

std::string Npy(absl::string_view descr, absl::string_view shape, absl::string_view data,
                bool fortran_order) {
  return NpyWithHeader(
      absl::StrCat("{'descr': '", descr, "', 'fortran_order': ", fortran_order ? "True" : "False",
                   ", 'shape': (", shape, "), } \n"),
      data);
}

std::string Safetensors(absl::string_view header, absl::string_view data) {
  return absl::StrCat(Bytes<uint64_t>({header.size()}), absl::StrReplaceAll(header, {{"'", "\""}}),
                      data);
}

absl::StatusOr<std::string> ReadAll(const ByteSource& source, int64_t size, int64_t step) {
  std::string bytes;
  for (int64_t offset = 0; offset < size; offset += step) {
    QUANTD_ASSIGN_OR_RETURN(const Buffer piece, source(offset, std::min(step, size - offset)));
    bytes.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  }
  return bytes;
}

}  // namespace quantd
