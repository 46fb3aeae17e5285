#include "client/cli/checkpoint/side_files.h"

#include <re2/re2.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "base/status_macros.h"
#include "client/cli/checkpoint/folders.h"

namespace quantd::cli {
namespace {

namespace fs = std::filesystem;

// Whether the bytes behind a model's file are that file's, and not those of a key, say, that a link
// of that name leads to.
absl::StatusOr<bool> IsWhatItsNameSays(const fs::path& folder, const std::string& name) {
  // The caches of Hugging Face, git-annex and DVC name each file by its hash.
  static const LazyRE2 hashed = {R"((/blobs/[^/]+|/[^/]*[0-9a-f]{30}[^/]*)$)"};
  std::error_code error;
  const fs::path real = fs::canonical(folder / name, error);
  QUANTD_RETURN_IF_ERROR(FolderStatus("open", folder / name, error));
  if (RE2::PartialMatch(real.string(), *hashed)) return true;
  const bool is_same_kind = real.has_extension() && real.extension() == fs::path(name).extension();
  if (!is_same_kind && real.filename() != fs::path(name).filename() && !RoleOfName(real.filename()))
    return false;
  QUANTD_ASSIGN_OR_RETURN(const bool is_inside, IsWithin(real, folder));
  if (is_inside) return true;
  // People put a model together from links to another's files, which are no secret.
  const fs::perms permissions = fs::status(real, error).permissions();
  QUANTD_RETURN_IF_ERROR(FolderStatus("open", folder / name, error));
  return (permissions & fs::perms::others_read) != fs::perms::none;
}

}  // namespace

absl::StatusOr<SideFiles> FindSideFiles(const Model& model) {
  std::set<std::string> rewritten = {kConfigFile, IndexFileName(model.layout)};
  for (const Shard& shard : model.shards) rewritten.insert(fs::path(shard.file->path()).filename());
  QUANTD_ASSIGN_OR_RETURN(FolderContents contents, SurveyFolder(model.folder));
  SideFiles files = {.left_behind = std::move(contents.others)};
  for (const auto& [name, role] : contents.model_files) {
    if (role == Role::kWeights || rewritten.contains(name)) {
      files.left_behind.push_back(name);
      continue;
    }
    QUANTD_ASSIGN_OR_RETURN(const bool is_genuine, IsWhatItsNameSays(model.folder, name));
    if (!is_genuine) {
      files.left_behind.push_back(name);
      files.stray_links.push_back(name);
      continue;
    }
    QUANTD_ASSIGN_OR_RETURN(const auto file, File::OpenForReading(fs::path(model.folder) / name));
    files.carried[name] = role;
    files.carried_bytes += file->size();
  }
  std::erase_if(files.left_behind,
                [&](const std::string& name) { return rewritten.contains(name); });
  std::ranges::sort(files.left_behind);
  return files;
}

}  // namespace quantd::cli
