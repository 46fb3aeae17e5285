#include "checkpoint/model_files.h"

#include <re2/re2.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "io/file.h"
#include "io/folders.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;
using enum fs::file_type;

struct NameRule {
  LazyRE2 pattern;
  Role role;
};

// The names are spelled out: a pattern such as *_config.json would take a user's aws_config.json.
const NameRule kNames[] = {
    {{R"((model|quant_model_weights|consolidated)(-\d+-of-\d+)?\.safetensors(\.index\.json)?)"
      R"(|pytorch_model(-\d+-of-\d+)?\.bin(\.index\.json)?)"
      R"(|(quant_model_description|(hf_quant|quant|quantize|quantization)_config)\.json)"},
     Role::kWeights},
    {{R"(((generation|tokenizer|audio_tokenizer|(video_)?(pre)?processor|image_processor|router)"
      R"(|sentence_(\w*bert|(xlm-)?roberta|xlnet))_)?config\.json)"
      R"(|config_sentence_transformers\.json|modules\.json)"},
     Role::kLoaded},
    {{R"((tokenizer|tekken|special_tokens_map|added_tokens|(entity_|target_)?vocab|vocab-(src|tgt))"
      R"(|normalizer|byte_maps|word_(shape|pronunciation))\.json|(vocab|merges)\.txt)"
      R"(|(tokenizer|tiktoken|spiece|spm|spm_char|sentencepiece(\.bpe)?)\.model(\.v\w+)?)"
      R"(|(source|target)\.spm|bpe\.codes|prophetnet\.tokenizer|chat_template\.(jinja|json))"},
     Role::kLoaded},
    {{R"((?i:((model|code)[-_])?(licen[cs]e|notices?|copying|use_policy|readme))"
      R"(([-_][a-z]{2}(-[a-z]{2})?)?(\.(md|txt|rst|pdf))?|model_?card\.(md|json)))"
      R"(|([A-Z_]+_)?(LICEN[CS]ES?|NOTICES?|COPYING|USE_POLICY)([-_.][\w.-]+)?)"},
     Role::kCompanion},
    {{R"((modeling|configuration|tokenization)_\w+\.py|\w*chat_template\w*\.jinja|\w+\.tiktoken)"
      R"(|configuration\.json|emoji\.json|dict\.txt)"},
     Role::kCompanion},
};

// The files of these folders. The modules of sentence-transformers have their own weights.
std::optional<Role> RoleInFolder(const std::string& folder, const std::string& name,
                                 const std::set<std::string>& modules) {
  static const LazyRE2 numbered_module = {R"(\d_(Pooling|Dense|Normalize|LayerNorm))"};
  const std::optional<Role> role = RoleOfName(name);
  if (modules.contains(folder)) return role == Role::kWeights ? Role::kLoaded : role;
  if (role && RE2::FullMatch(folder, *numbered_module)) return Role::kCompanion;
  if (name.ends_with(".jinja") && folder == "additional_chat_templates") return Role::kLoaded;
  if (name.ends_with(".jinja") && (folder == "templates" || folder == "chat_templates"))
    return Role::kCompanion;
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

// The modules whose classes a config names, as in "auto_map": {"AutoModel": "modeling_x.XModel"}.
std::vector<std::string> ModulesOfConfig(const std::string& name, const std::string& text) {
  static const LazyRE2 in_config = {
      R"re("(?:auto_map|impl|types)"\s*:\s*(\{[^}]*|\[[^\]]*|"[^"]*"))re"};
  static const LazyRE2 in_module_list = {R"re("type"\s*:\s*("[^"]*"))re"};
  static const LazyRE2 named_class = {R"re("([\w-]+)\.\w+")re"};
  const std::vector<std::string> values =
      Captures(name == "modules.json" ? in_module_list : in_config, text);
  return Captures(named_class, absl::StrJoin(values, " "));
}

// The modules that Python code imports relative to itself, without the first of their dots.
std::vector<std::string> ModulesOfCode(const std::string& text) {
  static const LazyRE2 from_module = {R"((?m)^[ \t]*(?:from|import)[ \t]+\.(\.*\w[\w.]*))"};
  static const LazyRE2 from_package = {R"((?m)^[ \t]*from[ \t]+\.[ \t]+import(\s*\([^)]*|.*))"};
  std::vector<std::string> modules = Captures(from_module, text);
  for (const std::string& list : Captures(from_package, text)) {
    for (const absl::string_view word :
         absl::StrSplit(list, absl::ByAnyChar(" \t\r\n,(./"), absl::SkipEmpty()))
      modules.emplace_back(word);
  }
  return modules;
}

// The files, if they exist, that the config or the code in the file `name` makes a loader read.
std::vector<fs::path> NamedFiles(const std::string& name, const std::string& text) {
  // As in VOCAB_FILES_NAMES = {"vocab_file": "words.txt"}.
  static const LazyRE2 vocabulary = {R"((?:vocab|merges)_file["']\s*:\s*["'](\w[\w.-]*)["'])"};
  const bool is_code = name.ends_with(".py");
  const fs::path folder = fs::path(name).parent_path();
  std::vector<fs::path> files;
  for (const std::string& file : Captures(vocabulary, is_code ? text : ""))
    files.push_back(folder / file);
  for (const std::string& module : is_code ? ModulesOfCode(text) : ModulesOfConfig(name, text)) {
    // Each further dot goes up a folder, but never out of the model's.
    fs::path path = folder;
    for (const absl::string_view part : absl::StrSplit(module, '.')) {
      path = part.empty() ? path.parent_path() : path / std::string(part);
      if (!part.empty()) files.push_back(path / "__init__.py");
    }
    files.push_back(path += ".py");
  }
  return files;
}

class Survey {
 public:
  explicit Survey(fs::path folder) : folder_(std::move(folder)) {}

  absl::StatusOr<FolderContents> Run(const std::vector<std::string>& shards) && {
    for (const std::string& shard : shards) contents_.model_files[shard] = Role::kWeights;
    QUANTD_ASSIGN_OR_RETURN(const std::set<std::string> modules, ModuleFolders());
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
      for (const fs::path& file : NamedFiles(name, text))
        QUANTD_RETURN_IF_ERROR(Add(file, contents_.model_files.at(name)));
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

  // The folders that sentence-transformers is told to read, by its list or by a router in that
  // list.
  absl::StatusOr<std::set<std::string>> ModuleFolders() const {
    static const LazyRE2 listed = {R"re("path"\s*:\s*"([^"/]+)")re"};
    static const LazyRE2 routed = {R"re("(\w+_\d+_\w+)"\s*:)re"};
    QUANTD_ASSIGN_OR_RETURN(const std::string list, TextOf("modules.json"));
    QUANTD_ASSIGN_OR_RETURN(const std::string router, TextOf("router_config.json"));
    std::set<std::string> folders;
    for (const auto& names : {Captures(listed, list), Captures(routed, router)})
      folders.insert(names.begin(), names.end());
    return folders;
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
  // Such as LICENSE_KEY.txt.
  if (absl::StrContains(absl::AsciiStrToLower(name), "key")) return std::nullopt;
  for (const auto& [pattern, role] : kNames) {
    if (RE2::FullMatch(name, *pattern)) return role;
  }
  return std::nullopt;
}

absl::StatusOr<FolderContents> SurveyFolder(const std::string& folder,
                                            const std::vector<std::string>& shards) {
  return Survey(folder).Run(shards);
}

}  // namespace quantd
