// A safetensors file, which must survive being written and read again. An input that starts with a
// brace is a header, a zero byte and the data, so that a mutation need not mend the header's
// length. One that starts with a star is such an input with a part of it repeated many times.
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "io/safetensors.h"
#include "io/tensor_source.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/io/sample_files.h"

namespace quantd::test {
namespace {

const TempDirectory& Folder() {
  static const TempDirectory folder;
  return folder;
}

// Repeats what lies between the first two stars after the start, up to 8 MiB, which makes the large
// and deeply nested headers that mutation would never reach.
std::string Inflated(absl::string_view input) {
  const std::vector<absl::string_view> parts =
      absl::StrSplit(input.substr(2), absl::MaxSplits('*', 2));
  if (parts.size() < 3 || parts[1].empty()) return std::string(input.substr(2));
  std::string text(parts[0]);
  const size_t size = size_t{1} << static_cast<uint8_t>(input[1]) % 24;
  while (text.size() < size) absl::StrAppend(&text, parts[1]);
  return absl::StrCat(text, parts[2]);
}

std::string FileOf(absl::string_view given) {
  std::string input = given.size() > 2 && given[0] == '*' ? Inflated(given) : std::string(given);
  if (!absl::StartsWith(input, "{")) return input;
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(input, absl::MaxSplits('\0', 1));
  return Safetensors(parts.first, parts.second);
}

// The tensors that Quantd can compute on.
struct Contents {
  std::vector<NamedSpec> specs;
  std::vector<std::string> data;

  friend bool operator==(const Contents&, const Contents&) = default;
};

absl::StatusOr<Contents> Read(const TensorFile& file) {
  Contents contents;
  for (const StoredTensor& tensor : file.tensors) {
    const absl::StatusOr<TensorSource> source = OpenTensor(file, tensor);
    if (!source.ok()) QUANTD_RETURN_IF_ERROR(Refusal(source.status()).status());
    if (!source.ok() || !CheckSpec("it", source->spec).ok()) continue;
    QUANTD_REQUIRE(source->spec.num_bytes() == tensor.size);
    contents.specs.push_back({tensor.name, source->spec});
    QUANTD_ASSIGN_OR_RETURN(contents.data.emplace_back(), ReadAll(source->read, tensor.size, 61));
  }
  return contents;
}

absl::Status Write(const std::string& path, const Contents& contents, Metadata metadata) {
  QUANTD_ASSIGN_OR_RETURN(const auto writer,
                          SafetensorsWriter::Create(path, contents.specs, std::move(metadata)));
  for (size_t i = 0; i < contents.data.size(); ++i)
    QUANTD_RETURN_IF_ERROR(writer->Write(i, 0, absl::Cord(contents.data[i])));
  return writer->Commit();
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const DTypeInfo& type : kDTypes) {
    Contents contents = {
        .specs = {{"a.weight", {type.dtype, {2, 8}}}, {"b", {}}, {"c", {type.dtype, {3, 0}}}}};
    for (const auto& [name, spec] : contents.specs)
      contents.data.emplace_back(spec.num_bytes(), name.front());
    if (!Write(Folder() / "seed", contents, {{"note", "caf\u00E9"}}).ok()) std::abort();
    std::string file = Folder().Read("seed");
    seeds.push_back(file);
    seeds.push_back(file.insert(file.rfind('}') + 1, 1, '\0').substr(sizeof(uint64_t)));
    std::erase(seeds.back(), ' ');  // The header's padding.
  }
  const std::string entry = R"({"t":{"dtype":"U8","shape":[0],"data_offsets":[0,0],"x":)";
  seeds.push_back("*\x10" + entry + "[*0,*0]}}");
  seeds.push_back("*\x10" + entry + "[*[{}],*[]]}}");
  return seeds;
}

absl::StatusOr<Verdict> Try(absl::string_view input) {
  const std::string bytes = FileOf(input);
  const absl::StatusOr<TensorFile> file = TensorFile::Open(Folder().Write("in", bytes));
  if (!file.ok()) return Refusal(file.status());
  if (file->format != "safetensors") return Verdict::kRefused;
  for (const StoredTensor& tensor : file->tensors)
    QUANTD_REQUIRE(tensor.offset + tensor.size <= std::ssize(bytes));

  QUANTD_ASSIGN_OR_RETURN(const Contents contents, Read(*file));
  QUANTD_RETURN_IF_ERROR(Write(Folder() / "out", contents, file->metadata));
  QUANTD_ASSIGN_OR_RETURN(const TensorFile copy, TensorFile::Open(Folder() / "out"));
  QUANTD_ASSIGN_OR_RETURN(const Contents copied, Read(copy));
  QUANTD_REQUIRE(copied == contents);
  for (const auto& [key, value] : file->metadata) {
    QUANTD_REQUIRE(key.starts_with("quantd.dtype.") ||
                   (copy.metadata.contains(key) && copy.metadata.at(key) == value));
  }
  return Verdict::kAccepted;
}

}  // namespace quantd::test
