#include "client/cli/checkpoint/model_files.h"

#include <re2/re2.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <set>
#include <utility>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "client/cli/checkpoint/folders.h"
#include "client/cli/files/file.h"

namespace quantd::cli {
namespace {

namespace fs = std::filesystem;
using enum fs::file_type;

struct NameRule {
  LazyRE2 pattern;
  Role role;
};

// The names are spelled out: a pattern such as *_config.json would take a user's aws_config.json.
const NameRule kNames[] = {
    {{R"((model|quant_model_weights)(-\d+-of-\d+)?\.safetensors(\.index\.json)?)"
      R"(|pytorch_model(-\d+-of-\d+)?\.bin(\.index\.json)?|quant_model_description\.json)"},
     Role::kWeights},
    {{R"(((generation|tokenizer|audio_tokenizer|(video_)?(pre)?processor|image_processor|router)"
      R"(|sentence_\w+)_)?config\.json|config_sentence_transformers\.json|modules\.json)"},
     Role::kLoaded},
    {{R"((tokenizer|tekken|special_tokens_map|added_tokens|(entity_|target_)?vocab|vocab-(src|tgt))"
      R"(|normalizer|emoji|byte_maps|word_(shape|pronunciation))\.json|(vocab|merges|dict)\.txt)"
      R"(|(tokenizer|tiktoken|spiece|spm|spm_char|sentencepiece(\.bpe)?)\.model(\.v\w+)?)"
      R"(|(source|target)\.spm|bpe\.codes|prophetnet\.tokenizer|chat_template\.(jinja|json))"},
     Role::kLoaded},
    {{R"((?i)((model|code|third_party)[-_])?(licen[cs]e|notices?|copying|use_policy|readme))"
      R"(([-_](model|code|weights|mit|apache(-2\.0)?|[a-z]{2}(-[a-z]{2})?))?(\.(md|txt|rst|pdf))?)"
      R"(|model_?card\.(md|json)|configuration\.json)"},
     Role::kCompanion},
    {{R"((modeling|configuration|tokenization|(image_|video_)?processing|feature_extraction))"
      R"((_\w+)?\.py|.*\.(jinja|tiktoken))"},
     Role::kCompanion},
};

// The files of these folders. The modules of sentence-transformers have their own weights.
std::optional<Role> RoleInFolder(const std::string& folder, const std::string& name,
                                 const std::set<std::string>& modules) {
  static const LazyRE2 numbered_module = {R"(\d+_[A-Z]\w*)"};
  const std::optional<Role> role = RoleOfName(name);
  if (modules.contains(folder)) return role == Role::kWeights ? Role::kLoaded : role;
  if (role && RE2::FullMatch(folder, *numbered_module)) return Role::kCompanion;
  if (name.ends_with(".jinja") && folder == "additional_chat_templates") return Role::kLoaded;
  if (name.ends_with(".jinja") && folder.ends_with("templates")) return Role::kCompanion;
  if (folder == "custom_generate" && (name == "generate.py" || name == "requirements.txt"))
    return Role::kLoaded;
  return std::nullopt;
}

// What the first group of `pattern` takes, at each match in `text`.
std::vector<std::string> Captures(const LazyRE2& pattern, const std::string& text) {
  std::vector<std::string> captures;
  re2::StringPiece rest = text;
  for (std::string capture; RE2::FindAndConsume(&rest, *pattern, &capture);)
    captures.push_back(capture);
  return captures;
}

// The files that a config or a Python module makes a loader read, from the same folder on.
std::vector<std::string> NamedFiles(const std::string& name, const std::string& text) {
  // As in "auto_map": {"AutoModel": "modeling_x.XModel"}.
  static const LazyRE2 named_class = {R"re("(\w+)\.[a-z]*[A-Z]\w*")re"};
  static const LazyRE2 from_module = {R"((?m)^[ \t]*(?:from|import)[ \t]+\.(\w[\w.]*))"};
  static const LazyRE2 from_package = {R"((?m)^[ \t]*from[ \t]+\.[ \t]+import(\s*\([^)]*|.*))"};
  // As in VOCAB_FILES_NAMES = {"vocab_file": "words.txt"}.
  static const LazyRE2 vocabulary = {R"((?:vocab|merges)_file["']\s*:\s*["'](\w[\w.-]*)["'])"};
  const bool is_code = name.ends_with(".py");
  std::vector<std::string> modules = Captures(is_code ? from_module : named_class, text);
  if (is_code) {
    for (const std::string& list : Captures(from_package, text)) {
      for (const absl::string_view word :
           absl::StrSplit(list, absl::ByAnyChar(" \t\r\n,(./"), absl::SkipEmpty()))
        modules.emplace_back(word);
    }
  }
  std::vector<std::string> files =
      is_code ? Captures(vocabulary, text) : std::vector<std::string>();
  for (const std::string& module : modules) {
    const std::string path = absl::StrReplaceAll(module, {{".", "/"}});
    files.insert(files.end(), {path + ".py", path + "/__init__.py"});
  }
  return files;
}

class Survey {
 public:
  explicit Survey(fs::path folder) : folder_(std::move(folder)) {}

  absl::StatusOr<FolderContents> Run() && {
    static const LazyRE2 module_path = {R"re("path"\s*:\s*"([^"/]+)")re"};
    QUANTD_ASSIGN_OR_RETURN(const std::string module_list, TextOf("modules.json"));
    const std::vector<std::string> listed = Captures(module_path, module_list);
    const std::set<std::string> modules(listed.begin(), listed.end());

    QUANTD_ASSIGN_OR_RETURN(const std::vector<fs::path> entries, VisibleEntries(folder_));
    for (const fs::path& entry : entries) {
      const std::string name = entry.filename();
      if (const std::optional<Role> role = RoleOfName(name))
        QUANTD_RETURN_IF_ERROR(Add(name, *role));
      QUANTD_RETURN_IF_ERROR(AddFolder(name, modules));
    }
    while (!unread_.empty()) {
      const std::string name = std::move(unread_.extract(unread_.begin()).value());
      QUANTD_ASSIGN_OR_RETURN(const std::string text, TextOf(name));
      for (const std::string& file : NamedFiles(name, text)) {
        QUANTD_RETURN_IF_ERROR(
            Add(fs::path(name).parent_path() / file, contents_.model_files.at(name)));
      }
    }
    QUANTD_RETURN_IF_ERROR(AddOthers(""));
    return std::move(contents_);
  }

 private:
  // Configs and code are far smaller.
  static constexpr int64_t kLongestText = 16 * kMiB;

  // Empty unless there is such a file.
  absl::StatusOr<std::string> TextOf(const std::string& name) const {
    QUANTD_ASSIGN_OR_RETURN(const fs::file_type type, TypeBehind(folder_ / name));
    if (type != regular) return "";
    QUANTD_ASSIGN_OR_RETURN(const auto file, File::OpenForReading(folder_ / name));
    return file->ReadText(0, std::min(file->size(), kLongestText));
  }

  // Takes a file, or a link that leads nowhere, so that copying it gives the error.
  absl::Status Add(const std::string& name, Role role) {
    const auto known = contents_.model_files.find(name);
    if (known != contents_.model_files.end() && known->second <= role) return absl::OkStatus();
    if (name.size() > NAME_MAX) return absl::OkStatus();
    QUANTD_ASSIGN_OR_RETURN(const fs::file_type own, TypeAt(folder_ / name));
    QUANTD_ASSIGN_OR_RETURN(const fs::file_type behind, TypeBehind(folder_ / name));
    if (own == not_found || (behind != regular && behind != not_found)) return absl::OkStatus();
    contents_.model_files[name] = role;
    if (name.ends_with(".py") || name.ends_with("config.json") || name == "modules.json")
      unread_.insert(name);
    return absl::OkStatus();
  }

  absl::Status AddFolder(const std::string& name, const std::set<std::string>& modules) {
    // Other folders are not even listed: they may be huge, or another user's.
    const bool may_have_files = RoleInFolder(name, "chat_template.jinja", modules) ||
                                RoleInFolder(name, "generate.py", modules);
    if (!may_have_files) return absl::OkStatus();
    QUANTD_ASSIGN_OR_RETURN(const fs::file_type type, TypeBehind(folder_ / name));
    if (type != directory) return absl::OkStatus();
    QUANTD_ASSIGN_OR_RETURN(const std::vector<fs::path> entries, VisibleEntries(folder_ / name));
    for (const fs::path& entry : entries) {
      if (const std::optional<Role> role = RoleInFolder(name, entry.filename(), modules))
        QUANTD_RETURN_IF_ERROR(Add(name / entry.filename(), *role));
    }
    return absl::OkStatus();
  }

  absl::Status AddOthers(const fs::path& within) {
    const std::map<std::string, Role>& files = contents_.model_files;
    QUANTD_ASSIGN_OR_RETURN(const std::vector<fs::path> entries, VisibleEntries(folder_ / within));
    for (const fs::path& entry : entries) {
      const std::string name = within / entry.filename();
      const auto next = files.lower_bound(name + "/");
      if (next != files.end() && next->first.starts_with(name + "/")) {
        QUANTD_RETURN_IF_ERROR(AddOthers(name));
      } else if (!files.contains(name)) {
        contents_.others.push_back(name);
      }
    }
    return absl::OkStatus();
  }

  const fs::path folder_;
  FolderContents contents_;
  std::set<std::string> unread_;  // Model files that may name further ones.
};

}  // namespace

std::optional<Role> RoleOfName(const std::string& name) {
  for (const auto& [pattern, role] : kNames) {
    if (RE2::FullMatch(name, *pattern)) return role;
  }
  return std::nullopt;
}

absl::StatusOr<FolderContents> SurveyFolder(const std::string& folder) {
  return Survey(folder).Run();
}

}  // namespace quantd::cli
