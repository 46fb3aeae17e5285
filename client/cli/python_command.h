// Commands that must run a model. quantctl checks their arguments, and then hands them to the
// Python package, as git does to its plug-ins.
#pragma once

#include <initializer_list>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "client/cli/arguments.h"
#include "client/cli/command.h"

namespace quantd::cli {

inline constexpr Flag kText = {"--text", "FILE",
                               "Plain text, or JSON Lines of text or of chat messages. May be "
                               "repeated (default: a mixed text that comes with the package)",
                               "", true};
inline constexpr Flag kLength = {"--length", "N", "The tokens in each window (default: 512)"};
inline constexpr Flag kTrustRemoteCode = {"--trust-remote-code", "",
                                          "Run the Python code that comes with a model"};

// Checks the flags above, --device and --server, and `samples`, whose help differs by command.
absl::Status CheckModelFlags(const Invocation& invocation, const Flag& samples);

// Replaces this process with the module quantd._models, and so returns only an error. Its arguments
// are `command`, and then NAME=VALUE for each operand and for each value of each flag that is
// given. NAME is the flag's with underscores, and a flag without a value has the value 1.
absl::Status HandToPython(const Invocation& invocation, absl::string_view command,
                          std::initializer_list<absl::string_view> operand_names,
                          absl::Span<const Flag> flags);

}  // namespace quantd::cli
