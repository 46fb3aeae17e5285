#include "client/cli/arguments.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "base/errors.h"
#include "base/text.h"

namespace quantd::cli {
namespace {

absl::Status UnknownFlag(absl::string_view name, absl::Span<const Flag> known) {
  std::vector<absl::string_view> names;
  for (const Flag& flag : known) names.push_back(flag.name);
  return Invalid("%s is not a flag of this command; %s", Quote(name), SuggestName(name, names));
}

// No attribute's value is a long flag or a NAME=INPUT.
bool IsAttributeValue(absl::string_view word) {
  return !absl::StartsWith(word, "--") && !absl::StrContains(word, '=');
}

}  // namespace

absl::Status FlagValues::Take(absl::Span<const Flag> flags, std::vector<std::string>& words) {
  CLI::App parser;
  parser.set_help_flag();
  parser.allow_extras();
  std::vector<const CLI::Option*> options;
  for (const Flag& flag : flags) {
    const std::string names =
        absl::StrCat(flag.short_name, flag.short_name.empty() ? "" : ",", flag.name);
    CLI::Option* option = flag.value.empty() ? parser.add_flag(names)->disable_flag_override()
                                             : parser.add_option(names);
    options.push_back(option->type_name(std::string(flag.value))->take_all());
  }
  try {
    parser.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::ParseError& error) {
    return Invalid("%s; see --help", error.what());
  }
  for (size_t i = 0; i < flags.size(); ++i) {
    const Flag& flag = flags[i];
    const std::vector<std::string>& values = values_[flag.name] = options[i]->results();
    if (flag.value.empty()) continue;
    if (values.size() > 1 && !flag.repeats) {
      return Invalid("%s is given %d times; give it once", flag.name, values.size());
    }
    for (const std::string& value : values) {
      if (absl::StartsWith(value, "--"))
        return Invalid("%s needs %s after it", flag.name, flag.value);
    }
  }
  words = parser.remaining();
  return absl::OkStatus();
}

absl::Span<const std::string> FlagValues::All(const Flag& flag) const {
  const auto found = values_.find(flag.name);
  if (found == values_.end()) return {};
  return found->second;
}

absl::StatusOr<FreeWords> ParseFreeWords(absl::Span<const std::string> words, bool takes_attributes,
                                         absl::Span<const Flag> known) {
  FreeWords result;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (word == "--") {
      result.operands.insert(result.operands.end(), words.begin() + i + 1, words.end());
      break;
    }
    if (word.size() < 2 || word[0] != '-') {
      result.operands.push_back(word);
      continue;
    }
    const size_t equals = word.find('=');
    const std::string flag = word.substr(0, equals);
    if (!takes_attributes || word[1] != '-') return UnknownFlag(flag, known);
    std::string value;
    if (equals != std::string::npos) {
      value = word.substr(equals + 1);
    } else if (i + 1 < words.size() && IsAttributeValue(words[i + 1])) {
      value = words[++i];
    } else {
      return Invalid("%s needs a value after it; a boolean takes true or false", Quote(flag));
    }
    const std::string name = absl::StrReplaceAll(flag.substr(2), {{"-", "_"}});
    if (!result.attributes.emplace(name, std::move(value)).second) {
      return Invalid("%s is given twice; give it once", Quote(flag));
    }
  }
  return result;
}

}  // namespace quantd::cli
