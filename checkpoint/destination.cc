#include "checkpoint/destination.h"

#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <vector>

#include "base/errors.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "checkpoint/model_files.h"
#include "io/folders.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;
using enum fs::file_type;

constexpr char kCopyAttribute[] = "user.quantd.copy";

// Changes whenever the file is written.
absl::StatusOr<std::string> VersionOf(const std::string& path) {
  struct stat file = {};
  if (lstat(path.c_str(), &file) != 0) return FileError("read", path);
  return absl::StrCat(file.st_size, " ", file.st_mtim.tv_sec, " ", file.st_mtim.tv_nsec);
}

// A file system without extended attributes marks no copies, so every file there is the user's.
bool MeansUnmarked(int error) {
  return error == ENODATA || error == ENOTSUP || error == ERANGE || error == EACCES ||
         error == EPERM;
}

absl::StatusOr<bool> IsUneditedCopy(const std::string& path) {
  char mark[64];
  const ssize_t size = lgetxattr(path.c_str(), kCopyAttribute, mark, sizeof(mark));
  if (size < 0) {
    if (MeansUnmarked(errno)) return false;
    return FileError("read", path);
  }
  QUANTD_ASSIGN_OR_RETURN(const std::string version, VersionOf(path));
  return absl::string_view(mark, size) == version;
}

absl::StatusOr<bool> HaveSameBytes(const fs::path& path, const fs::path& source) {
  QUANTD_ASSIGN_OR_RETURN(const fs::file_type type, TypeAt(path));
  if (type != regular) return false;
  QUANTD_ASSIGN_OR_RETURN(const auto a, File::OpenForReading(path));
  QUANTD_ASSIGN_OR_RETURN(const auto b, File::OpenForReading(source));
  if (a->size() != b->size()) return false;
  for (int64_t offset = 0; offset < a->size(); offset += kMiB) {
    const int64_t size = std::min(kMiB, a->size() - offset);
    QUANTD_ASSIGN_OR_RETURN(const std::string of_a, a->ReadText(offset, size));
    QUANTD_ASSIGN_OR_RETURN(const std::string of_b, b->ReadText(offset, size));
    if (of_a != of_b) return false;
  }
  return true;
}

// Whether `file`, or any link on the way to its bytes, lies in `folder`.
absl::StatusOr<bool> DependsOn(fs::path file, const fs::path& folder) {
  constexpr int kMostLinks = 40;  // As in Linux.
  for (int links = 0; links < kMostLinks; ++links) {
    QUANTD_ASSIGN_OR_RETURN(const bool is_within, IsWithin(file.parent_path(), folder));
    QUANTD_ASSIGN_OR_RETURN(const fs::file_type type, TypeAt(file));
    if (is_within || type != symlink) return is_within;
    std::error_code error;
    file = file.parent_path() / fs::read_symlink(file, error);
    QUANTD_RETURN_IF_ERROR(FolderStatus("look at", file, error));
  }
  return false;
}

// Whether a folder on the way from `folder` to its file `name` is a link, which leads elsewhere.
absl::StatusOr<bool> IsBehindALink(const fs::path& folder, const fs::path& name) {
  for (fs::path at = name.parent_path(); !at.empty(); at = at.parent_path()) {
    QUANTD_ASSIGN_OR_RETURN(const fs::file_type type, TypeAt(folder / at));
    if (type == symlink) return true;
  }
  return false;
}

// A damaged model may be replaced too. A PyTorch file is not opened, so the config must vouch.
absl::Status CheckHoldsADamagedModel(const std::string& path, const FolderContents& contents) {
  const absl::StatusOr<JsonObject> config = JsonObject::Read(fs::path(path) / kConfigFile);
  const bool is_vouched = config.ok() && config->Has("/model_type");
  for (const auto& [name, role] : contents.model_files) {
    if (role == Role::kWeights && (is_vouched || name.ends_with(".safetensors")))
      return absl::OkStatus();
  }
  return Invalid("%s holds files that are no model, such as %s; name a new or empty folder",
                 Quote(path),
                 Quote(contents.others.empty() ? contents.model_files.begin()->first
                                               : contents.others.front()));
}

// Finds a place for a file that the source has, or says what is in its way.
absl::Status MakeRoom(const std::string& path, const Model& source, const std::string& name,
                      Role role, Destination& destination) {
  if (destination.replaced.contains(name)) return absl::OkStatus();
  QUANTD_ASSIGN_OR_RETURN(const bool is_elsewhere, IsBehindALink(path, name));
  if (!is_elsewhere) {
    QUANTD_ASSIGN_OR_RETURN(const fs::file_type type, TypeAt(fs::path(path) / name));
    if (type == not_found) return absl::OkStatus();
    QUANTD_ASSIGN_OR_RETURN(const bool is_same,
                            HaveSameBytes(fs::path(path) / name, fs::path(source.folder) / name));
    if (is_same) {
      destination.kept.erase(name);
      destination.replaced.insert(name);
      return absl::OkStatus();
    }
  }
  destination.kept.insert(name);
  if (role == Role::kCompanion && !is_elsewhere) return absl::OkStatus();
  return Invalid("the new model needs %s, where %s has %s; move that away, or name a new folder",
                 Quote(name), Quote(path),
                 is_elsewhere ? "a link to another folder" : "a file that is not its model's");
}

}  // namespace

absl::Status CheckApart(const std::string& path, const Model& source, const SideFiles& side_files) {
  if (path.empty()) return Invalid("the destination is empty text; name a new folder");
  QUANTD_ASSIGN_OR_RETURN(const fs::file_type type, TypeBehind(path));
  if (type != directory && type != not_found)
    return Invalid("%s is a file; name a new folder for the checkpoint", Quote(path));
  if (type == directory) {
    std::vector<fs::path> files = {fs::path(source.folder) / kConfigFile};
    for (const Shard& shard : source.shards) files.emplace_back(shard.file->path());
    for (const auto& [name, role] : side_files.carried)
      files.push_back(source.folder / fs::path(name));
    for (const fs::path& file : files) {
      QUANTD_ASSIGN_OR_RETURN(const bool depends, DependsOn(file, path));
      if (!depends) continue;
      return Invalid("%s holds the source %s; name a new folder", Quote(path),
                     Quote(file.string()));
    }
  }
  QUANTD_ASSIGN_OR_RETURN(const bool is_inside, IsWithin(path, source.folder));
  if (!is_inside) return absl::OkStatus();
  return Invalid("%s lies inside the source %s; name a folder beside it", Quote(path),
                 Quote(source.folder));
}

absl::StatusOr<Destination> SurveyDestination(const std::string& path, const Model& source,
                                              const SideFiles& side_files, bool overwrite) {
  QUANTD_ASSIGN_OR_RETURN(const fs::file_type type, TypeBehind(path));
  if (type == not_found) return Destination();
  const absl::StatusOr<Model> model = Model::Open(path);
  QUANTD_ASSIGN_OR_RETURN(
      const FolderContents contents,
      SurveyFolder(path, model.ok() ? model->ShardNames() : std::vector<std::string>()));
  if (contents.model_files.empty() && contents.others.empty()) return Destination();
  if (!model.ok()) QUANTD_RETURN_IF_ERROR(CheckHoldsADamagedModel(path, contents));
  if (!overwrite) {
    return absl::AlreadyExistsError(absl::StrFormat(
        "%s holds a model already; name a new folder, or add --overwrite to replace its files",
        Quote(path)));
  }

  Destination destination = {.kept = {contents.others.begin(), contents.others.end()}};
  for (const auto& [name, role] : contents.model_files) {
    QUANTD_ASSIGN_OR_RETURN(const bool is_elsewhere, IsBehindALink(path, name));
    bool is_models = true;
    if (role == Role::kCompanion) {
      QUANTD_ASSIGN_OR_RETURN(is_models, IsUneditedCopy(fs::path(path) / name));
    }
    (is_models && !is_elsewhere ? destination.replaced : destination.kept).insert(name);
  }
  for (const auto& [name, role] : side_files.carried)
    QUANTD_RETURN_IF_ERROR(MakeRoom(path, source, name, role, destination));
  return destination;
}

void MarkAsCopy(const std::string& path) {
  if (const absl::StatusOr<std::string> version = VersionOf(path); version.ok()) {
    lsetxattr(path.c_str(), kCopyAttribute, version->data(), version->size(), 0);
  }
}

}  // namespace quantd
