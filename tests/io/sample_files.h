// Builds tensor files byte by byte, without the code under test.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "io/byte_source.h"

namespace quantd {

// A fresh directory that is removed with its contents.
class TempDirectory {
 public:
  TempDirectory();
  TempDirectory(const TempDirectory&) = delete;
  TempDirectory& operator=(const TempDirectory&) = delete;
  ~TempDirectory();

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

  // Returns the file's path.
  std::string Write(const std::string& name, const std::string& bytes) const;
  std::string Read(const std::string& name) const;
  // The names in it, sorted.
  std::vector<std::string> List() const;

 private:
  std::string path_;
};

template <class T>
std::string Bytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string NpyWithHeader(absl::string_view header, absl::string_view data, int version = 1);
// `shape` is what stands between the tuple's parentheses.
std::string Npy(absl::string_view descr, absl::string_view shape, absl::string_view data,
                bool fortran_order = false);
// Single quotes in `header` stand for double ones.
std::string Safetensors(absl::string_view header, absl::string_view data);

// Reads `size` bytes, `step` at a time.
absl::StatusOr<std::string> ReadAll(const ByteSource& source, int64_t size, int64_t step = 3);

}  // namespace quantd
