#include "client/cli/checkpoint/json_object.h"

#include <re2/re2.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/errors.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "client/cli/files/file.h"

namespace quantd::cli {
namespace {

using Value = nlohmann::ordered_json;

constexpr int64_t kLargestFile = 256 * kMiB;
constexpr int kDeepest = 100;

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

// Appends members without the search for each key that makes ordered_json's own parser quadratic,
// since an index has up to a few hundred thousand.
class Builder final : public Value::json_sax_t {
 public:
  explicit Builder(Value& root) : slot_(&root) {}

  const std::string& error() const { return error_; }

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
    Value::object_t::Container& members = open_.back().value->get_ref<Value::object_t&>();
    const auto [place, is_new] = open_.back().places.emplace(name, members.size());
    if (is_new) members.emplace_back(name, nullptr);
    slot_ = &members[place->second].second;
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Value::exception& error) override {
    const absl::string_view what = error.what();
    error_ = Printable(what.substr(what.find(' ') + 1, 200));  // Without the exception's number.
    return false;
  }

 private:
  struct Container {
    Value* value;
    std::map<std::string, size_t> places;
  };

  bool Put(Value value) {
    if (!open_.empty() && open_.back().value->is_array()) {
      slot_ = &open_.back().value->emplace_back();
    }
    *slot_ = std::move(value);
    return true;
  }

  bool Open(Value container) {
    Put(std::move(container));
    open_.push_back({slot_});
    return true;
  }

  bool Close() {
    open_.pop_back();
    return true;
  }

  Value* slot_;
  std::vector<Container> open_;
  std::string error_;
};

absl::Status Parse(const std::string& text, Value& value) {
  Builder builder(value);
  if (Value::sax_parse(text, &builder)) return absl::OkStatus();
  return Invalid("it is not JSON in UTF-8 (%s); mend it, or download it again", builder.error());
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

void JsonObject::Set(const std::string& path, const Json& value) {
  Value* slot = &tree_->root;
  for (const std::string& key : Keys(path)) {
    if (!slot->is_object()) *slot = Value::object();
    slot = &(*slot)[key];
  }
  Parse(value.text(), *slot).IgnoreError();  // A Json is well formed.
}

void JsonObject::Erase(const std::string& key) { tree_->root.erase(key); }

std::string JsonObject::ToString() const {
  std::vector<std::pair<std::string, std::string>> disguises;
  for (const char* word : {"NaN", "Infinity", "-Infinity"}) {
    disguises.emplace_back(absl::StrCat("\"\\ufdd0", word, "\""), word);
  }
  return absl::StrReplaceAll(tree_->root.dump(2, ' ', /*ensure_ascii=*/true), disguises) + "\n";
}

}  // namespace quantd::cli
