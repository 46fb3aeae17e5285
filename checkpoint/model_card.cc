#include "checkpoint/model_card.h"

#include <re2/re2.h>

#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/text.h"

namespace quantd {
namespace {

constexpr char kNoteStart[] = "<!-- quantd -->";
constexpr char kNoteEnd[] = "<!-- /quantd -->";

// A card need not be valid UTF-8.
const LazyRE2 kMetadata = {R"((?s)\A\s*---[ \t]*\r?\n((?:.*?\n)??)---[ \t]*(?:\r?\n|\z))",
                           RE2::Latin1};
// With the indented lines or the list that may follow it.
const LazyRE2 kBaseModelKey = {R"((?m)^base_model(_relation)?:.*\n([ \t-].*\n)*)", RE2::Latin1};

struct BaseModel {
  std::string name;
  bool is_on_hub = false;
};

// Only the folder's own name is given away, since the card will be published.
BaseModel BaseModelOf(const std::string& folder) {
  static const LazyRE2 cached = {R"(/models--([\w.-]+?)--([\w.-]+)/snapshots/[^/]+$)"};
  std::error_code ignored;
  const std::filesystem::path path = std::filesystem::canonical(folder, ignored);
  if (std::string owner, name; RE2::PartialMatch(path.string(), *cached, &owner, &name))
    return {absl::StrCat(owner, "/", name), true};
  return {absl::StrReplaceAll(Printable(path.filename().string()), {{"`", "'"}})};
}

std::string Note(const BaseModel& base, const CheckpointPlan& plan) {
  if (!plan.scheme.quantizes())
    return absl::StrFormat("This is `%s`, decoded to bfloat16 by Quantd.", base.name);
  const auto describe = [](std::string* text, const Scheme* scheme) {
    text->append(Describe(*scheme));
  };
  return absl::StrFormat(
      "This is `%s`, quantized by Quantd for %s, %s. %.0f%% of its weights are stored as %s.%s",
      base.name, NamesOf(plan.loaders),
      plan.is_calibrated ? "with calibration" : "by rounding to nearest and without calibration",
      100 * plan.changed_share(), absl::StrJoin(plan.schemes, " or ", describe),
      plan.has_fp8_cache ? " It has scales for a KV cache in FP8." : "");
}

// What follows the first sentences of a quantized model's note.
std::string RestOfNote(absl::string_view passage, bool has_original) {
  constexpr char kOriginal[] = "The rest of this card is the original's.";
  passage = absl::StripAsciiWhitespace(passage);
  if (passage.empty()) return has_original ? absl::StrCat(" ", kOriginal) : "";
  // A later run must find the note's real end.
  return absl::StrCat("\n\n", absl::StrReplaceAll(passage, {{kNoteEnd, ""}}),
                      has_original ? absl::StrCat("\n\n", kOriginal) : "");
}

}  // namespace

std::string RewriteCard(absl::string_view card, const std::string& folder,
                        const CheckpointPlan& plan, absl::string_view passage) {
  // In UTF-16, which the Hub does not read either, our text would spoil the rest.
  if (absl::StrContains(card, '\0')) return std::string(card);
  std::string body(absl::StripPrefix(card, "\xEF\xBB\xBF"));
  std::string metadata;
  if (RE2::PartialMatch(body, *kMetadata, &metadata)) RE2::Replace(&body, *kMetadata, "");
  const size_t start = body.find(kNoteStart);
  if (const size_t end = body.find(kNoteEnd, start); end != std::string::npos)
    body.erase(start, body.find_first_not_of("\r\n", end + sizeof(kNoteEnd) - 1) - start);

  const BaseModel base = BaseModelOf(folder);
  if (base.is_on_hub) {
    RE2::GlobalReplace(&metadata, *kBaseModelKey, "");
    absl::StrAppend(&metadata, "base_model: ", base.name, "\n",
                    plan.scheme.quantizes() ? "base_model_relation: quantized\n" : "");
  }
  std::string note = Note(base, plan);
  if (plan.scheme.quantizes()) note += RestOfNote(passage, !plan.is_calibrated || !body.empty());
  return absl::StrCat(metadata.empty() ? "" : absl::StrCat("---\n", metadata, "---\n"), kNoteStart,
                      "\n", note, "\n", kNoteEnd, "\n\n", body);
}

}  // namespace quantd
