#include "io/tensor_file.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "io/npy.h"
#include "io/safetensors.h"

namespace quantd {
namespace {

// Enough to hold the name of a zip file's first member.
constexpr int64_t kSniffedBytes = 256;

// A safetensors file has no magic number, but starts with a 64-bit length whose top half is zero.
bool MayBeSafetensors(absl::string_view start) {
  return start.size() >= 8 && start.find_first_not_of('\0', 4) >= 8;
}

// Says what a file that starts like this is, and what to do about it.
absl::string_view Diagnose(absl::string_view start) {
  const bool is_zip = absl::StartsWith(start, "PK\x03\x04");
  if (start.empty()) return "is empty; copy or download it again";
  if (absl::StartsWith(start, "version https://git-lfs")) {
    return "is a Git LFS pointer, not the data; run `git lfs pull` in its repository";
  }
  if (is_zip && absl::StrContains(start, ".npy")) {
    return "is a NumPy .npz archive; unzip it, and name one of the .npy files inside";
  }
  if ((is_zip && absl::StrContains(start, ".pkl")) || absl::StartsWith(start, "\x80\x02")) {
    return "is a PyTorch pickle; convert it with safetensors.torch.save_file(torch.load(path, "
           "weights_only=True), 'model.safetensors')";
  }
  if (is_zip || absl::StartsWith(start, "\x1f\x8b")) return "is an archive; unpack it first";
  if (absl::StartsWith(start, "GGUF")) return "is a GGUF file; use the model's safetensors files";
  if (absl::StartsWith(start, "{")) {
    return "is JSON; name a .safetensors file (an index's weight_map says which holds a tensor)";
  }
  if (absl::StartsWith(start, "<")) return "is a web page; download the raw file instead";
  return "is neither a safetensors nor a .npy file; save the tensor as one of those";
}

}  // namespace

absl::StatusOr<TensorFile> TensorFile::Open(const std::string& path) {
  QUANTD_ASSIGN_OR_RETURN(std::shared_ptr<const File> file, File::OpenForReading(path));
  QUANTD_ASSIGN_OR_RETURN(const std::string start,
                          file->ReadText(0, std::min(file->size(), kSniffedBytes)));
  const bool is_npy = absl::StartsWith(start, kNpyMagic);
  if (!is_npy && !MayBeSafetensors(start)) return Invalid("%s %s", Quote(path), Diagnose(start));
  absl::StatusOr<FileHeader> header = is_npy ? ReadNpyHeader(*file) : ReadSafetensorsHeader(*file);
  if (!header.ok()) return WithContext(Quote(path), header.status());
  return TensorFile{.file = std::move(file),
                    .format = is_npy ? "npy" : "safetensors",
                    .tensors = std::move(header->tensors),
                    .metadata = std::move(header->metadata)};
}

absl::StatusOr<StoredTensor> TensorFile::Find(const std::optional<std::string>& name) const {
  if (tensors.empty())
    return Invalid("%s holds no tensors; name another file", Quote(file->path()));
  if (!name) {
    if (tensors.size() == 1) return tensors.front();
    return Invalid("%s holds %d tensors; name one, as in %s (`quantctl inspect` lists them)",
                   Quote(file->path()), tensors.size(),
                   Quote(absl::StrCat(file->path(), ":", tensors.front().name)));
  }
  const auto found = std::ranges::lower_bound(tensors, *name, {}, &StoredTensor::name);
  if (found != tensors.end() && found->name == *name) return *found;
  if (format == "npy") {
    return Invalid("%s holds one array, which has no name; leave out %s", Quote(file->path()),
                   Quote(":" + *name));
  }
  std::vector<absl::string_view> names;
  names.reserve(tensors.size());
  for (const StoredTensor& tensor : tensors) names.emplace_back(tensor.name);
  return Invalid("%s has no tensor %s; %s", Quote(file->path()), Quote(*name),
                 SuggestName(*name, names));
}

TensorPath SplitTensorPath(const std::string& text) {
  for (size_t end = text.size(); end != 0 && end != std::string::npos;
       end = text.rfind(':', end - 1)) {
    std::string file = text.substr(0, end);
    if (access(file.c_str(), F_OK) != 0) continue;
    if (end == text.size()) break;
    return {std::move(file), text.substr(end + 1)};
  }
  return {text, std::nullopt};
}

}  // namespace quantd
