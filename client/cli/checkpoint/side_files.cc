#include "client/cli/checkpoint/side_files.h"

#include <re2/re2.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/math.h"
#include "base/status_macros.h"
#include "client/cli/checkpoint/folders.h"

namespace quantd::cli {
namespace {

namespace fs = std::filesystem;

// Several times the largest tokenizers.
constexpr int64_t kLargestCarried = 128 * kMiB;

bool HoldsWeights(const fs::path& path) {
  static const RE2 weights(
      R"(\.(safetensors|bin|pt|pth|ckpt|h5|msgpack|ot|gguf|onnx|onnx_data|tflite|nemo|mlmodel))"
      R"((\.index\.json)?$)");
  return RE2::PartialMatch(path.filename().string(), weights);
}

// Adds `entry` of the model's folder, or the files in it.
absl::Status Add(const fs::path& folder, const fs::path& entry, SideFiles& files) {
  std::error_code ignored;
  std::vector<fs::path> paths = {entry};
  if (fs::is_directory(entry, ignored)) {
    QUANTD_ASSIGN_OR_RETURN(paths, VisibleEntries(entry));
  }
  if (std::ranges::any_of(paths, HoldsWeights)) {
    files.left_behind.push_back(entry.filename());
    return absl::OkStatus();
  }
  for (const fs::path& path : paths) {
    const std::string name = path.lexically_relative(folder);
    if (fs::is_directory(path, ignored) || fs::is_other(path, ignored)) {
      files.left_behind.push_back(name);
      continue;
    }
    QUANTD_ASSIGN_OR_RETURN(const auto file, File::OpenForReading(path));
    const bool is_small = file->size() <= kLargestCarried;
    (is_small ? files.carried : files.left_behind).push_back(name);
    if (is_small) files.carried_bytes += file->size();
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SideFiles> FindSideFiles(const Model& model) {
  std::set<fs::path> rewritten = {kConfigFile, IndexFileName(model.layout)};
  for (const Shard& shard : model.shards) rewritten.insert(fs::path(shard.file->path()).filename());
  SideFiles files;
  QUANTD_ASSIGN_OR_RETURN(const std::vector<fs::path> entries, VisibleEntries(model.folder));
  for (const fs::path& entry : entries) {
    if (rewritten.contains(entry.filename())) continue;
    QUANTD_RETURN_IF_ERROR(Add(model.folder, entry, files));
  }
  return files;
}

}  // namespace quantd::cli
