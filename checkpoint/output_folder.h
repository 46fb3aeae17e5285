#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "base/descriptor.h"
#include "io/output_file.h"

namespace quantd {

// A model's folder in the making. New files gather in a hidden folder within it, which also works
// where it is a mount point, and then all take the place of the old ones at one moment. Whenever
// the process ends, the folder reads as it did before or as it should afterwards. Thread-safe.
class OutputFolder {
 public:
  // Makes and locks the folder, and tidies up after a run that was killed.
  static absl::StatusOr<std::unique_ptr<OutputFolder>> Open(const std::string& path);

  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder() { Abandon(); }

  // `name` is relative to the folder. The file must be committed before Publish. It is no more
  // readable than the one that it replaces, or than the old config.
  absl::StatusOr<std::unique_ptr<OutputFile>> Stage(const std::string& name, int64_t size,
                                                    Readers readers);

  // Puts the staged files in place and removes the `replaced` ones. It touches no other file, and
  // fails if one is in the way.
  absl::Status Publish(const std::set<std::string>& replaced);

  // Removes whatever was not published, and makes further calls fail.
  void Abandon();

 private:
  explicit OutputFolder(const std::string& path);

  absl::Status PrepareSwap();
  absl::Status Swap(const std::set<std::string>& replaced);
  absl::Status SetAside(const std::string& name) const;
  absl::Status ShowAsBefore(const std::string& name) const;
  absl::Status Redirect(const std::string& name) const;
  absl::StatusOr<bool> IsRedirected(const std::string& name) const;
  absl::Status Settle() const;

  const std::filesystem::path path_;
  const std::filesystem::path staging_;
  const std::filesystem::path swap_;
  bool made_path_ = false;
  bool has_links_ = false;  // Whether the file system has symbolic ones.
  std::mutex mutex_;
  Descriptor lock_;  // The folder itself, while this object may write to it.
};

}  // namespace quantd
