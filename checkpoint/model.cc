#include "checkpoint/model.h"

#include <re2/re2.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "checkpoint/downloads.h"
#include "io/byte_source.h"
#include "io/tensor_file.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

// Planning looks at every run of a name's parts, which is quadratic in their number.
constexpr int kMostNameParts = 32;

absl::string_view StemOf(Layout layout) {
  return layout == Layout::kModelSlim ? "quant_model_weights" : "model";
}

// A link that leads nowhere counts, so that opening it gives the error.
bool Contains(const std::string& folder, const std::string& name) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(fs::path(folder) / name, ignored));
}

// A name from a config or an index must not lead out of the model's folder.
bool StaysInFolder(absl::string_view name) {
  for (const absl::string_view part : absl::StrSplit(name, '/')) {
    if (part.empty() || part == ".." || absl::StrContains(part, '\0')) return false;
  }
  return true;
}

// Some indexes list a weight that no shard holds, because it is the embedding under another name.
bool MayBeTied(const std::string& tensor, const JsonObject& config) {
  static const LazyRE2 tied = {R"((.*\.)?(lm_head(\.decoder)?|predictions\.decoder|proj_out)"
                               R"(|embed_out|(en|de)coder\.embed_tokens)\.weight)"};
  return RE2::FullMatch(tensor, *tied) && config.BoolAt("/tie_word_embeddings").value_or(true);
}

absl::Status AddShard(const std::string& name, Model& model) {
  QUANTD_ASSIGN_OR_RETURN(TensorFile shard, TensorFile::Open(fs::path(model.folder) / name));
  if (shard.format != "safetensors") {
    return Invalid("%s is no safetensors file; download it again", Quote(shard.file->path()));
  }
  shard.file = shard.file->Closed();
  for (const StoredTensor& stored : shard.tensors) {
    if (!stored.dtype) {
      return Invalid("tensor %s is %s, a dtype that Quantd lacks; start from the unquantized model",
                     Quote(stored.name), Quote(stored.stored_dtype));
    }
    if (std::ranges::count(stored.name, '.') >= kMostNameParts) {
      return Invalid("the tensor name %s has over %d parts; shorten it", Quote(stored.name),
                     kMostNameParts);
    }
    const ModelTensor tensor = {
        {*stored.dtype, stored.shape}, shard.file, stored.offset, model.shards.size()};
    QUANTD_RETURN_IF_ERROR(CheckSpec(Quote(stored.name), tensor.spec));
    if (const auto [other, is_new] = model.tensors.emplace(stored.name, tensor); !is_new) {
      return Invalid("tensor %s is in both %s and %s; download the shards again, from one revision",
                     Quote(stored.name), Quote(other->second.file->path()),
                     Quote(shard.file->path()));
    }
  }
  model.shards.push_back({name, shard.file, std::move(shard.metadata)});
  return absl::OkStatus();
}

absl::Status AddIndexedShards(const std::string& index_name, Model& model) {
  const std::string path = fs::path(model.folder) / index_name;
  QUANTD_ASSIGN_OR_RETURN(model.index, JsonObject::Read(path));
  const auto weight_map = model.index.StringsAt("/weight_map");
  if (!weight_map || weight_map->empty()) {
    return Invalid("%s has no weight_map from tensor names to file names; download it again",
                   Quote(path));
  }
  std::set<std::string> files;
  for (const auto& [tensor, file] : *weight_map) {
    if (!StaysInFolder(file)) {
      return Invalid("%s names the shard %s; a shard must lie beside its index, or below it",
                     Quote(path), Quote(file));
    }
    files.insert(fs::path(file).lexically_normal());
  }
  for (const std::string& file : files) {
    if (!Contains(model.folder, file)) {
      return Invalid("the shard %s is missing from %s; download it", Quote(file),
                     Quote(model.folder));
    }
    QUANTD_RETURN_IF_ERROR(AddShard(file, model));
  }
  for (const auto& [tensor, file] : *weight_map) {
    if (model.tensors.contains(tensor) || MayBeTied(tensor, model.config)) continue;
    return Invalid("the index puts tensor %s in %s, which lacks it; download both again",
                   Quote(tensor), Quote(file));
  }
  return absl::OkStatus();
}

absl::Status AddShards(Model& model) {
  // In the order in which transformers looks for them.
  for (const std::string& name : {model.config.StringAt("/transformers_weights"),
                                  ShardFileName(model.layout, 0, 1), IndexFileName(model.layout)}) {
    if (!StaysInFolder(name) || !Contains(model.folder, name)) continue;
    return name.ends_with(".json") ? AddIndexedShards(name, model) : AddShard(name, model);
  }
  QUANTD_RETURN_IF_ERROR(CheckIsNoOtherDownload(model.folder));
  return Invalid(
      "%s has neither %s nor %s; download the weights, with their index if they are in "
      "shards",
      Quote(model.folder), ShardFileName(model.layout, 0, 1), IndexFileName(model.layout));
}

}  // namespace

std::string ShardFileName(Layout layout, size_t index, size_t count) {
  if (count == 1) return absl::StrCat(StemOf(layout), ".safetensors");
  return absl::StrFormat("%s-%05d-of-%05d.safetensors", StemOf(layout), index + 1, count);
}

std::string IndexFileName(Layout layout) {
  return absl::StrCat(StemOf(layout), ".safetensors.index.json");
}

absl::StatusOr<Tensor> ModelTensor::ReadElements(int64_t first, int64_t count) const {
  QUANTD_ASSIGN_OR_RETURN(const Buffer bytes, FileBytes(file, offset)(BytesOf(spec.dtype, first),
                                                                      BytesOf(spec.dtype, count)));
  return Tensor{{spec.dtype, {count}}, bytes.Share()};
}

absl::StatusOr<Tensor> ModelTensor::ReadWindow(int64_t matrix, Span rows, Span columns) const {
  const TensorSpec window = {spec.dtype, {rows.count, columns.count}};
  const int64_t first = (matrix * RowsOf(spec) + rows.first) * ColumnsOf(spec) + columns.first;
  const Buffer bytes = Buffer::Allocate(window.num_bytes());
  QUANTD_RETURN_IF_ERROR(
      file->ReadRuns(offset + BytesOf(spec.dtype, first), BytesOf(spec.dtype, columns.count),
                     BytesOf(spec.dtype, ColumnsOf(spec)), rows.count, bytes.data()));
  return Tensor{window, bytes.Share()};
}

std::vector<std::string> Model::ShardNames() const {
  std::vector<std::string> names;
  names.reserve(shards.size());
  for (const Shard& shard : shards) names.push_back(shard.name);
  return names;
}

absl::Status Model::CheckUnchanged() const {
  for (const Shard& shard : shards) QUANTD_RETURN_IF_ERROR(shard.file->CheckUnchanged());
  return absl::OkStatus();
}

absl::StatusOr<Model> Model::Open(const std::string& folder) {
  if (std::error_code ignored; !fs::is_directory(folder, ignored)) {
    return Invalid(
        "%s is not a folder; name the one that holds the model's config.json (`hf download NAME` "
        "fetches one and prints its path)",
        Quote(folder));
  }
  if (!Contains(folder, kConfigFile)) {
    QUANTD_RETURN_IF_ERROR(CheckIsNoOtherDownload(folder));
    return Invalid("%s has no %s; name the folder that holds it%s", Quote(folder), kConfigFile,
                   Contains(folder, "snapshots") ? ", which is under snapshots/" : "");
  }
  Model model = {.folder = folder};
  if (Contains(folder, kModelSlimDescriptionFile)) model.layout = Layout::kModelSlim;
  QUANTD_ASSIGN_OR_RETURN(model.config, JsonObject::Read(fs::path(folder) / kConfigFile));
  QUANTD_RETURN_IF_ERROR(AddShards(model));
  return model;
}

}  // namespace quantd
