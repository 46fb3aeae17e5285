#include "io/json.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace quantd {
namespace {

std::string Dump(const nlohmann::json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
}

}  // namespace

Json::Json(bool value) : text_(Dump(value)) {}
Json::Json(int64_t value) : text_(Dump(value)) {}
Json::Json(double value) : text_(Dump(value)) {}
Json::Json(const std::string& value) : text_(Dump(value)) {}

Json Json::Object(const Members& members) {
  const auto append = [](std::string* text, const Members::value_type& member) {
    absl::StrAppend(text, Dump(member.first), ":", member.second.text_);
  };
  Json object;
  object.text_ = absl::StrCat("{", absl::StrJoin(members, ",", append), "}");
  return object;
}

Json Json::Array(const std::vector<Json>& items) {
  const auto append = [](std::string* text, const Json& item) { *text += item.text_; };
  Json array;
  array.text_ = absl::StrCat("[", absl::StrJoin(items, ",", append), "]");
  return array;
}

Json TensorJson(const NamedSpec& tensor) {
  return Json::Object({{"name", tensor.name},
                       {"dtype", NameOf(tensor.spec.dtype)},
                       {"shape", Json::ArrayOf(tensor.spec.shape)},
                       {"bytes", tensor.spec.num_bytes()}});
}

}  // namespace quantd
