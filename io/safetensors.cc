#include "io/safetensors.h"

#include <algorithm>
#include <bit>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "tensor/buffer.h"
#include "tensor/parse_dtype.h"

namespace quantd {
namespace {

static_assert(std::endian::native == std::endian::little);

using nlohmann::json;

constexpr int64_t kLengthSize = sizeof(uint64_t);
constexpr uint64_t kLongestHeader = 100'000'000;
// A header needs three levels, but a tensor's entry may have fields that mean nothing here.
constexpr int kDeepest = 16;
// As in NumPy.
constexpr size_t kMostDimensions = 64;
// Of tensors, and of metadata entries.
constexpr size_t kMostEntries = 1'000'000;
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

absl::Status TooManyEntries() {
  return Invalid("the header has over %d tensors or metadata entries; use more and smaller files",
                 kMostEntries);
}

// The fields of a tensor's entry. Each is unset if it is missing or of the wrong kind.
struct Entry {
  std::optional<std::string> dtype;
  std::optional<Shape> shape;
  std::optional<Shape> span;
};

absl::StatusOr<StoredTensor> ParseTensor(const Entry& entry, int64_t data_offset) {
  const auto& [dtype, shape, span] = entry;
  if (!dtype) return Damaged("its dtype is not a string");
  if (!shape) return Damaged("its shape is not a list of sizes");
  if (!span || span->size() != 2 || span->front() > span->back()) {
    return Damaged("its data_offsets are not a beginning and an end");
  }

  StoredTensor tensor{.stored_dtype = *dtype,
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

// Takes a header's values as the parser meets them, and stops at the first that is out of place. As
// a tree, a header could take a hundred times its size before anything was checked.
class HeaderParser final : public json::json_sax_t {
 public:
  static absl::StatusOr<FileHeader> Parse(const std::string& text, int64_t data_offset) {
    HeaderParser parser(data_offset);
    if (!json::sax_parse(text, &parser)) return parser.failure_;
    FileHeader header = {.metadata = std::move(parser.metadata_)};
    header.tensors.reserve(parser.tensors_.size());
    while (!parser.tensors_.empty()) {
      auto entry = parser.tensors_.extract(parser.tensors_.begin());
      header.tensors.emplace_back(std::move(entry.mapped())).name = std::move(entry.key());
    }
    return header;
  }

  bool null() override { return (depth_ == kInHeader && name_ == kMetadataKey) || Unexpected(); }
  bool boolean(bool /*value*/) override { return Unexpected(); }
  bool number_integer(int64_t /*value*/) override { return Unexpected(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return Unexpected(); }
  bool binary(binary_t& /*value*/) override { return Unexpected(); }

  bool number_unsigned(uint64_t value) override {
    std::optional<Shape>* const sizes = depth_ == kInField ? SizesField() : nullptr;
    if (sizes == nullptr || !*sizes || value > INT64_MAX / 2) return Unexpected();
    (*sizes)->push_back(static_cast<int64_t>(value));
    return (*sizes)->size() <= kMostDimensions ||
           FailInTensor(
               Damaged(absl::StrFormat("its %s has over %d numbers", field_, kMostDimensions)));
  }

  bool string(std::string& value) override {
    if (depth_ != kInEntry) return Unexpected();
    if (name_ == kMetadataKey) {
      metadata_[field_] = std::move(value);
      return metadata_.size() <= kMostEntries || Fail(TooManyEntries());
    }
    if (field_ != "dtype") return Unexpected();
    entry_.dtype = std::move(value);
    return true;
  }

  bool key(std::string& name) override {
    if (depth_ == kInHeader)
      name_ = std::move(name);
    else if (depth_ == kInEntry)
      field_ = std::move(name);
    return true;
  }

  bool start_object(size_t /*size*/) override {
    if (depth_ == kInHeader) entry_ = {};
    return (depth_ < kInEntry || Unexpected()) && Descend();
  }

  bool end_object() override {
    return --depth_ != kInHeader || name_ == kMetadataKey || AddTensor();
  }

  bool start_array(size_t /*size*/) override {
    if (!Unexpected()) return false;
    if (depth_ == kInEntry && SizesField() != nullptr) SizesField()->emplace();
    return Descend();
  }

  bool end_array() override {
    --depth_;
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const json::exception& /*error*/) override {
    return Fail(NoObject());
  }

 private:
  static constexpr int kInHeader = 1;
  static constexpr int kInEntry = 2;
  static constexpr int kInField = 3;

  explicit HeaderParser(int64_t data_offset) : data_offset_(data_offset) {}

  static absl::Status NoObject() { return Damaged("the safetensors header is not a JSON object"); }

  bool Fail(absl::Status failure) {
    failure_ = std::move(failure);
    return false;
  }

  bool FailInTensor(const absl::Status& failure) {
    return Fail(WithContext("tensor " + Quote(name_), failure));
  }

  std::optional<Shape>* SizesField() {
    return field_ == "shape" ? &entry_.shape : field_ == "data_offsets" ? &entry_.span : nullptr;
  }

  bool Descend() {
    return ++depth_ <= kDeepest ||
           Fail(Damaged(absl::StrFormat("the header nests more than %d levels", kDeepest)));
  }

  // Takes a value that the format has no use for at this place. Within a tensor's entry, it only
  // voids the field that it is in.
  bool Unexpected() {
    if (depth_ < kInHeader) return Fail(NoObject());
    if (name_ == kMetadataKey) {
      if (depth_ == kInHeader) return Fail(Damaged("__metadata__ is not a JSON object"));
      return Fail(Invalid("__metadata__ entry %s is not a string; save every value as text",
                          Quote(field_)));
    }
    if (depth_ == kInHeader) return FailInTensor(Damaged("its entry is not a JSON object"));
    if (field_ == "dtype") entry_.dtype.reset();
    if (SizesField() != nullptr) SizesField()->reset();
    return true;
  }

  bool AddTensor() {
    absl::StatusOr<StoredTensor> tensor = ParseTensor(entry_, data_offset_);
    if (!tensor.ok()) return FailInTensor(tensor.status());
    tensors_[name_] = *std::move(tensor);
    return tensors_.size() <= kMostEntries || Fail(TooManyEntries());
  }

  const int64_t data_offset_;
  int depth_ = 0;
  std::string name_;   // The latest key of the header.
  std::string field_;  // The latest key of that entry.
  Entry entry_;
  std::map<std::string, StoredTensor> tensors_;
  Metadata metadata_;
  absl::Status failure_;
};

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
  QUANTD_ASSIGN_OR_RETURN(FileHeader header, HeaderParser::Parse(text, data_offset));
  QUANTD_RETURN_IF_ERROR(CheckTiling(header.tensors, data_offset, file.size()));
  for (StoredTensor& tensor : header.tensors) ApplyNote(header.metadata, tensor);
  return header;
}

absl::StatusOr<std::unique_ptr<SafetensorsWriter>> SafetensorsWriter::Create(
    const std::string& path, absl::Span<const NamedSpec> tensors, Metadata metadata) {
  return Create([&path](int64_t size) { return OutputFile::Create(path, size); }, tensors,
                std::move(metadata));
}

absl::StatusOr<std::unique_ptr<SafetensorsWriter>> SafetensorsWriter::Create(
    const Opener& open, absl::Span<const NamedSpec> tensors, Metadata metadata) {
  if (tensors.size() > kMostEntries) return TooManyEntries();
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
  if (metadata.size() > kMostEntries) return TooManyEntries();
  header[kMetadataKey] = metadata;

  writer->header_ = Serialize(header);
  if (const size_t length = writer->header_.size() - kLengthSize; length > kLongestHeader) {
    return Invalid(
        "the header would have %d bytes, over the format's limit of %d; use more and smaller "
        "files, or less metadata",
        length, kLongestHeader);
  }
  QUANTD_ASSIGN_OR_RETURN(writer->file_, open(std::ssize(writer->header_) + data_size));
  return writer;
}

absl::Status SafetensorsWriter::Write(size_t tensor, int64_t offset, const absl::Cord& bytes) {
  Region& region = regions_.at(tensor);
  const auto size = static_cast<int64_t>(bytes.size());
  if (offset < 0 || offset > region.size - size) {
    return absl::InternalError(absl::StrFormat("%d bytes at %d lie outside the %d of tensor %s",
                                               size, offset, region.size, Quote(region.name)));
  }
  QUANTD_RETURN_IF_ERROR(file_->WriteAt(std::ssize(header_) + region.offset + offset, bytes));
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
  QUANTD_RETURN_IF_ERROR(file_->WriteAt(0, Borrow(header_.data(), std::ssize(header_))));
  return file_->Commit();
}

}  // namespace quantd
