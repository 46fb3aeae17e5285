#include "client/cli/files/safetensors.h"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "tensor/parse_dtype.h"

namespace quantd::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

using nlohmann::json;

constexpr int64_t kLengthSize = sizeof(uint64_t);
constexpr uint64_t kLongestHeader = 100'000'000;
constexpr char kMetadataKey[] = "__metadata__";
constexpr char kNotePrefix[] = "quantd.dtype.";

constexpr std::pair<absl::string_view, DType> kNamedTypes[] = {
    {"BOOL", DType::kBool},          {"I8", DType::kInt8},
    {"U8", DType::kUint8},           {"I16", DType::kInt16},
    {"U16", DType::kUint16},         {"I32", DType::kInt32},
    {"U32", DType::kUint32},         {"I64", DType::kInt64},
    {"U64", DType::kUint64},         {"F4", DType::kFloat4E2M1},
    {"F8_E4M3", DType::kFloat8E4M3}, {"F8_E5M2", DType::kFloat8E5M2},
    {"F8_E8M0", DType::kFloat8E8M0}, {"F16", DType::kFloat16},
    {"BF16", DType::kBFloat16},      {"F32", DType::kFloat32},
    {"F64", DType::kFloat64},        {"C64", DType::kComplex64},
};

// The widths of the types that Quantd lacks.
constexpr std::pair<absl::string_view, int> kForeignTypes[] = {
    {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}};

// Empty if the format has none.
absl::string_view StoredName(DType dtype) {
  for (const auto& [name, named] : kNamedTypes) {
    if (named == dtype) return name;
  }
  return {};
}

DType CarrierOf(DType dtype) {
  if (!StoredName(dtype).empty()) return dtype;
  return dtype == DType::kInt4x8 ? DType::kInt32 : DType::kUint8;
}

int ElementsPerCarrier(DType dtype) { return BitsOf(CarrierOf(dtype)) / BitsOf(dtype); }

absl::Status Damaged(absl::string_view fault) { return Invalid("%s; the file is damaged", fault); }

// Returns entry[key] if it is a list of integers that are not negative.
std::optional<Shape> SizesAt(const json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  Shape sizes;
  for (const json& size : *list) {
    if (!size.is_number_unsigned() || size.get<uint64_t>() > INT64_MAX / 2) return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

absl::StatusOr<StoredTensor> ParseTensor(const std::string& name, const json& entry,
                                         int64_t data_offset) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) return Damaged("its dtype is not a string");
  const std::optional<Shape> shape = SizesAt(entry, "shape");
  if (!shape) return Damaged("its shape is not a list of sizes");
  const std::optional<Shape> span = SizesAt(entry, "data_offsets");
  if (!span || span->size() != 2 || span->front() > span->back()) {
    return Damaged("its data_offsets are not a beginning and an end");
  }

  StoredTensor tensor{.name = name,
                      .stored_dtype = dtype->get<std::string>(),
                      .shape = *shape,
                      .offset = data_offset + span->front(),
                      .size = span->back() - span->front()};
  for (const auto& [spelling, named] : kNamedTypes) {
    if (tensor.stored_dtype != spelling) continue;
    tensor.dtype = named;
    tensor.bits = BitsOf(named);
  }
  for (const auto& [spelling, bits] : kForeignTypes) {
    if (tensor.stored_dtype == spelling) tensor.bits = bits;
  }
  QUANTD_ASSIGN_OR_RETURN(const int64_t size, StoredSize(tensor.shape, tensor.bits));
  if (tensor.bits != 0 && size != tensor.size) {
    return Damaged(absl::StrFormat("%s of shape %s takes %d bytes, but its data_offsets span %d",
                                   tensor.stored_dtype, Quote(ToString(*shape)), size,
                                   tensor.size));
  }
  return tensor;
}

absl::StatusOr<Metadata> ParseMetadata(const json& entry) {
  Metadata metadata;
  if (entry.is_null()) return metadata;
  if (!entry.is_object()) return Damaged("__metadata__ is not a JSON object");
  for (const auto& [key, value] : entry.get_ref<const json::object_t&>()) {
    if (!value.is_string()) {
      return Invalid("__metadata__ entry %s is not a string; save every value as text", Quote(key));
    }
    metadata[key] = value.get<std::string>();
  }
  return metadata;
}

// Other tools copy metadata blindly, so a note counts only while its tensor is still the carrier.
void ApplyNote(Metadata& metadata, StoredTensor& tensor) {
  const auto note = metadata.find(kNotePrefix + tensor.name);
  if (note == metadata.end()) return;
  const absl::StatusOr<DType> dtype = ParseDType(note->second);
  if (!dtype.ok() || tensor.dtype != CarrierOf(*dtype)) return;
  if (const int elements = ElementsPerCarrier(*dtype); elements > 1) {
    if (tensor.shape.empty()) return;
    tensor.shape.back() *= elements;
  }
  tensor.dtype = *dtype;
  tensor.bits = BitsOf(*dtype);
  metadata.erase(note);
}

absl::Status CheckTiling(absl::Span<const StoredTensor> tensors, int64_t data_offset,
                         int64_t file_size) {
  std::vector<const StoredTensor*> by_offset;
  for (const StoredTensor& tensor : tensors) by_offset.push_back(&tensor);
  std::ranges::sort(by_offset, {}, [](auto* t) { return std::pair(t->offset, t->size); });
  int64_t end = data_offset;
  for (const StoredTensor* tensor : by_offset) {
    if (tensor->offset != end) {
      return Damaged(
          absl::StrFormat("tensor %s starts at offset %d, but the data before ends at %d",
                          Quote(tensor->name), tensor->offset - data_offset, end - data_offset));
    }
    end += tensor->size;
  }
  return end == file_size ? absl::OkStatus() : WrongFileSize(file_size, end);
}

json EntryFor(const TensorSpec& spec, int64_t offset) {
  std::vector<int64_t> shape(spec.shape.begin(), spec.shape.end());
  if (!shape.empty()) shape.back() /= ElementsPerCarrier(spec.dtype);
  json entry;
  entry["dtype"] = std::string(StoredName(CarrierOf(spec.dtype)));
  entry["shape"] = shape;
  entry["data_offsets"] = std::vector{offset, offset + spec.num_bytes()};
  return entry;
}

// Returns the length and the text, padded so that the data starts aligned.
std::string Serialize(const json& header) {
  std::string text = header.dump(-1, ' ', false, json::error_handler_t::replace);
  text.resize(RoundUp(text.size(), kLengthSize), ' ');
  const uint64_t length = text.size();
  return text.insert(0, reinterpret_cast<const char*>(&length), kLengthSize);
}

}  // namespace

absl::StatusOr<FileHeader> ReadSafetensorsHeader(const File& file) {
  if (file.size() < kLengthSize) return WrongFileSize(file.size(), kLengthSize);
  uint64_t length = 0;
  QUANTD_RETURN_IF_ERROR(file.ReadAt(0, kLengthSize, &length));
  if (length > kLongestHeader) {
    return Damaged(absl::StrFormat("the header claims %d bytes, over the format's limit of %d",
                                   length, kLongestHeader));
  }
  const int64_t data_offset = kLengthSize + length;
  if (data_offset > file.size()) return WrongFileSize(file.size(), data_offset);
  QUANTD_ASSIGN_OR_RETURN(const std::string text, file.ReadText(kLengthSize, length));
  const json root = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!root.is_object()) return Damaged("the safetensors header is not a JSON object");

  FileHeader header;
  for (const auto& [name, entry] : root.get_ref<const json::object_t&>()) {
    if (name == kMetadataKey) {
      QUANTD_ASSIGN_OR_RETURN(header.metadata, ParseMetadata(entry));
      continue;
    }
    absl::StatusOr<StoredTensor> tensor = ParseTensor(name, entry, data_offset);
    if (!tensor.ok()) return WithContext("tensor " + Quote(name), tensor.status());
    header.tensors.push_back(*std::move(tensor));
  }
  QUANTD_RETURN_IF_ERROR(CheckTiling(header.tensors, data_offset, file.size()));
  for (StoredTensor& tensor : header.tensors) ApplyNote(header.metadata, tensor);
  return header;
}

absl::StatusOr<std::unique_ptr<SafetensorsWriter>> SafetensorsWriter::Create(
    const std::string& path, absl::Span<const NamedSpec> tensors, Metadata metadata) {
  // The widest come first, which aligns them all without the gaps that the format forbids.
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(
      order, {}, [&](size_t i) { return std::pair(-BitsOf(CarrierOf(tensors[i].spec.dtype)), i); });

  std::unique_ptr<SafetensorsWriter> writer(new SafetensorsWriter(tensors.size()));
  json header = json::object();
  int64_t data_size = 0;
  for (const size_t i : order) {
    const auto& [name, spec] = tensors[i];
    QUANTD_RETURN_IF_ERROR(CheckSpec(Quote(name), spec));
    if (name == kMetadataKey || header.contains(name)) {
      return Invalid("the tensor name %s is taken; give each tensor its own", Quote(name));
    }
    header[name] = EntryFor(spec, data_size);
    metadata.erase(kNotePrefix + name);
    if (CarrierOf(spec.dtype) != spec.dtype) metadata[kNotePrefix + name] = NameOf(spec.dtype);
    Region& region = writer->regions_[i];
    region.name = name;
    region.offset = data_size;
    region.size = spec.num_bytes();
    data_size += region.size;
  }
  metadata.emplace("format", "pt");
  header[kMetadataKey] = metadata;

  const absl::Cord start(Serialize(header));
  writer->header_size_ = start.size();
  QUANTD_ASSIGN_OR_RETURN(writer->file_, OutputFile::Create(path, start.size() + data_size));
  QUANTD_RETURN_IF_ERROR(writer->file_->WriteAt(0, start));
  return writer;
}

absl::Status SafetensorsWriter::Write(size_t tensor, int64_t offset, const absl::Cord& bytes) {
  Region& region = regions_.at(tensor);
  const auto size = static_cast<int64_t>(bytes.size());
  if (offset < 0 || offset > region.size - size) {
    return absl::InternalError(absl::StrFormat("%d bytes at %d lie outside the %d of tensor %s",
                                               size, offset, region.size, Quote(region.name)));
  }
  QUANTD_RETURN_IF_ERROR(file_->WriteAt(header_size_ + region.offset + offset, bytes));
  region.written += size;
  return absl::OkStatus();
}

absl::Status SafetensorsWriter::Commit() {
  for (const Region& region : regions_) {
    if (region.written == region.size) continue;
    return absl::InternalError(absl::StrFormat("tensor %s got %d of its %d bytes",
                                               Quote(region.name), region.written.load(),
                                               region.size));
  }
  return file_->Commit();
}

}  // namespace quantd::cli
