#include "io/json_object.h"

#include <re2/re2.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/errors.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "io/file.h"

namespace quantd {
namespace {

using Value = nlohmann::ordered_json;

constexpr int64_t kLargestFile = 256 * kMiB;
constexpr int64_t kMostValues = 2'000'000;
constexpr int kDeepest = 100;
constexpr int kIndent = 2;

// While they are in the tree, NaN and the infinities are strings that start with this noncharacter.
constexpr absl::string_view kDisguise = "\uFDD0";

absl::StatusOr<std::string> DisguiseNonFinite(const std::string& text) {
  static const RE2 token(R"(("(?:[^"\\]|\\.)*"?|NaN|-?Infinity|[][{}]))", RE2::Latin1);
  std::string result;
  const char* copied = text.data();
  int depth = 0;
  for (re2::StringPiece rest = text, found;
       token.Match(rest, 0, rest.size(), RE2::UNANCHORED, &found, 1);
       rest.remove_prefix(found.end() - rest.begin())) {
    if (found[0] == '"') continue;
    if (found.size() == 1) {
      depth += found[0] == '[' || found[0] == '{' ? 1 : -1;
      if (depth > kDeepest) return Invalid("it nests more than %d levels; flatten it", kDeepest);
      continue;
    }
    result.append(copied, found.data());
    absl::StrAppend(&result, "\"", kDisguise, std::string(found), "\"");
    copied = found.data() + found.size();
  }
  return result.append(copied, text.data() + text.size());
}

absl::Status TooManyValues() {
  return Invalid("it has over %d values, the limit for JSON; check that it is the right file",
                 kMostValues);
}

// Gathers an object's members apart from it. In ordered_json's own parser, each new key is searched
// for and makes the earlier values be copied, and an index has up to a few hundred thousand.
class Builder final : public Value::json_sax_t {
 public:
  Value& root() { return root_; }
  const absl::Status& failure() const { return failure_; }

  bool null() override { return Put(nullptr); }
  bool boolean(bool value) override { return Put(value); }
  bool number_integer(int64_t value) override { return Put(value); }
  bool number_unsigned(uint64_t value) override { return Put(value); }
  bool number_float(double value, const std::string& /*text*/) override { return Put(value); }
  bool string(std::string& value) override { return Put(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return Open(Value::object()); }
  bool start_array(size_t /*size*/) override { return Open(Value::array()); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }

  // As in Python, a repeated key keeps its first place and takes its last value.
  bool key(std::string& name) override {
    Container& object = open_.back();
    object.latest = object.places.emplace(name, object.members.size()).first->second;
    if (object.latest == object.members.size()) object.members.emplace_back(name, nullptr);
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Value::exception& error) override {
    const absl::string_view what = error.what();
    failure_ = Invalid("it is not JSON in UTF-8 (%s); mend it, or download it again",
                       Printable(what.substr(what.find(' ') + 1, 200)));  // Without its number.
    return false;
  }

 private:
  struct Container {
    Value value;
    // For an object.
    std::vector<std::pair<std::string, Value>> members;
    std::map<std::string, size_t> places;
    size_t latest = 0;
  };

  bool Put(Value value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (Container& parent = open_.back(); parent.value.is_array()) {
      parent.value.push_back(std::move(value));
    } else {
      parent.members[parent.latest].second = std::move(value);
    }
    if (++values_ <= kMostValues) return true;
    failure_ = TooManyValues();
    return false;
  }

  bool Open(Value container) {
    open_.push_back({std::move(container)});
    return true;
  }

  bool Close() {
    Container closed = std::move(open_.back());
    open_.pop_back();
    if (closed.value.is_object()) {
      Value::object_t::Container& members = closed.value.get_ref<Value::object_t&>();
      members.reserve(closed.members.size());
      for (auto& [name, value] : closed.members)
        members.emplace_back(std::move(name), std::move(value));
    }
    return Put(std::move(closed.value));
  }

  Value root_;
  std::vector<Container> open_;
  int64_t values_ = 0;
  absl::Status failure_;
};

absl::Status Parse(const std::string& text, Value& value) {
  Builder builder;
  if (!Value::sax_parse(text, &builder)) return builder.failure();
  value = std::move(builder.root());
  return absl::OkStatus();
}

struct Extent {
  int64_t values = 0;
  int64_t indentation = 0;  // The bytes of it, with a value on each line.
};

void Measure(const Value& value, int depth, Extent& extent) {
  ++extent.values;
  extent.indentation += (value.is_structured() ? 2 : 1) * depth * kIndent;
  if (!value.is_structured()) return;
  for (const Value& member : value) Measure(member, depth + 1, extent);
}

std::vector<std::string> Keys(const std::string& path) {
  return absl::StrSplit(path, '/', absl::SkipEmpty());
}

const Value& Find(const Value& root, const std::string& path) {
  static const Value null;
  const Value* value = &root;
  for (const std::string& key : Keys(path)) {
    const auto member = value->find(key);
    if (member == value->end()) return null;
    value = &*member;
  }
  return *value;
}

}  // namespace

struct JsonObject::Tree {
  Value root = Value::object();
};

JsonObject::JsonObject() : tree_(std::make_unique<Tree>()) {}
JsonObject::JsonObject(const JsonObject& other) : tree_(std::make_unique<Tree>(*other.tree_)) {}
JsonObject::~JsonObject() = default;

JsonObject& JsonObject::operator=(const JsonObject& other) {
  if (this != &other) *tree_ = *other.tree_;
  return *this;
}

absl::StatusOr<JsonObject> JsonObject::Read(const std::string& file) {
  QUANTD_ASSIGN_OR_RETURN(const auto opened, File::OpenForReading(file));
  if (opened->size() > kLargestFile) {
    return Invalid("%s has %s, over the limit of %s for JSON; check that it is the right file",
                   Quote(file), FormatBytes(opened->size()), FormatBytes(kLargestFile));
  }
  QUANTD_ASSIGN_OR_RETURN(const std::string text, opened->ReadText(0, opened->size()));
  const absl::StatusOr<std::string> strict = DisguiseNonFinite(text);
  JsonObject object;
  QUANTD_RETURN_IF_ERROR(
      WithContext(Quote(file), strict.ok() ? Parse(*strict, object.tree_->root) : strict.status()));
  if (object.tree_->root.is_object()) return object;
  return Invalid("%s holds no JSON object; download it again", Quote(file));
}

bool JsonObject::Has(const std::string& path) const { return !Find(tree_->root, path).is_null(); }

std::optional<bool> JsonObject::BoolAt(const std::string& path) const {
  const Value& value = Find(tree_->root, path);
  return value.is_boolean() ? std::optional(value.get<bool>()) : std::nullopt;
}

std::vector<int64_t> JsonObject::IntegersAt(const std::string& path) const {
  const Value& array = Find(tree_->root, path);
  if (!array.is_array()) return {};
  std::vector<int64_t> integers;
  for (const Value& item : array) {
    if (!item.is_number_integer()) return {};
    integers.push_back(item.get<int64_t>());
  }
  return integers;
}

std::string JsonObject::StringAt(const std::string& path) const {
  const Value& value = Find(tree_->root, path);
  return value.is_string() ? value.get_ref<const std::string&>() : "";
}

std::optional<std::map<std::string, std::string>> JsonObject::StringsAt(
    const std::string& path) const {
  const Value& object = Find(tree_->root, path);
  if (!object.is_object()) return std::nullopt;
  std::map<std::string, std::string> strings;
  for (const auto& [key, value] : object.get_ref<const Value::object_t&>()) {
    if (!value.is_string()) return std::nullopt;
    strings[key] = value.get_ref<const std::string&>();
  }
  return strings;
}

absl::Status JsonObject::Set(const std::string& path, const Json& value) {
  Value* slot = &tree_->root;
  for (const std::string& key : Keys(path)) {
    if (!slot->is_object()) *slot = Value::object();
    slot = &(*slot)[key];
  }
  return Parse(value.text(), *slot);
}

void JsonObject::Erase(const std::string& path) {
  const std::vector<std::string> keys = Keys(path);
  Value* object = &tree_->root;
  for (const std::string& key : keys) {
    const auto member = object->find(key);
    if (member == object->end()) return;
    if (&key == &keys.back()) {
      object->erase(key);
    } else {
      object = &*member;
    }
  }
}

absl::StatusOr<std::string> JsonObject::ToString() const {
  Extent extent;
  Measure(tree_->root, 0, extent);
  if (extent.values > kMostValues) return TooManyValues();
  std::string text = tree_->root.dump(-1, ' ', /*ensure_ascii=*/true);
  // Many small values deep down would be dwarfed by their indentation.
  if (extent.indentation <= 2 * std::ssize(text) + kKiB)
    text = tree_->root.dump(kIndent, ' ', /*ensure_ascii=*/true);
  if (std::ssize(text) >= kLargestFile) {
    return Invalid("it would have %s, over the limit of %s for JSON; shorten its names",
                   FormatBytes(std::ssize(text)), FormatBytes(kLargestFile));
  }
  std::vector<std::pair<std::string, std::string>> disguises;
  for (const char* word : {"NaN", "Infinity", "-Infinity"}) {
    disguises.emplace_back(absl::StrCat("\"\\ufdd0", word, "\""), word);
  }
  return absl::StrReplaceAll(text, disguises) + "\n";
}

}  // namespace quantd
