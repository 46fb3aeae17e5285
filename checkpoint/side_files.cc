#include "checkpoint/side_files.h"

#include <re2/re2.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "base/status_macros.h"
#include "io/folders.h"
#include "io/output_file.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

// Whether the bytes behind a model's file are that file's, and not those of a key, say, that a link
// of that name leads to.
absl::StatusOr<bool> IsWhatItsNameSays(const fs::path& folder, const std::string& name) {
  // The caches of Hugging Face, DVC and git-annex name each file by its hash.
  static const LazyRE2 hashed = {R"([0-9a-f]{30,64}|[A-Z0-9]+-s\d+--[0-9a-f]+(\..*)?)"};
  const fs::path link = folder / name;
  std::error_code error;
  const fs::path real = fs::canonical(link, error);
  QUANTD_RETURN_IF_ERROR(FolderStatus("open", link, error));
  const std::string real_name = real.filename();
  if (RE2::FullMatch(real_name, *hashed)) return true;
  if (real.parent_path().filename() == "blobs")
    return IsWithin(folder, real.parent_path().parent_path());

  // Such as tokenizer_v2.json for tokenizer.json.
  const bool is_variant =
      real.extension() == link.extension() && real_name.starts_with(link.stem().string());
  if (!is_variant && !RoleOfName(real_name)) return false;
  QUANTD_ASSIGN_OR_RETURN(const bool is_inside, IsWithin(real, folder));
  // People put a model together from links to another's files, which are no secret.
  QUANTD_ASSIGN_OR_RETURN(const Readers readers, Readers::Of(folder, name));
  return is_inside || readers.others_may;
}

}  // namespace

absl::StatusOr<SideFiles> FindSideFiles(const Model& model) {
  std::set<std::string> rewritten = {kConfigFile, IndexFileName(model.layout),
                                     kModelSlimDescriptionFile};
  for (const Shard& shard : model.shards) rewritten.insert(shard.name);
  QUANTD_ASSIGN_OR_RETURN(FolderContents contents, SurveyFolder(model.folder, model.ShardNames()));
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

}  // namespace quantd
