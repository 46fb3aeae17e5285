// A new command is a file in commands/ and its name in CMakeLists.txt.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cli/arguments.h"
#include "client/cli/connection.h"
#include "client/cli/console.h"
#include "io/json.h"
#include "tensor/attribute.h"

namespace quantd::cli {

// What a command is given.
struct Invocation {
  const Console& console;
  Connection& connection;
  FlagValues flags;
  std::vector<std::string> operands;
  Attributes attributes;
  bool json = false;

  // Prints the result in the form that was asked for.
  void Print(const Json& for_scripts, const std::string& for_people) const {
    console.out << (json ? for_scripts.text() + "\n" : for_people);
  }
};

struct Command {
  absl::string_view name;
  absl::string_view usage;  // What follows the name.
  absl::string_view summary;
  std::span<const Flag> flags;
  size_t min_operands = 0;
  size_t max_operands = 0;
  // The first operand is an operator: other flags are its attributes, and --help describes it.
  bool calls_op = false;
  // It does so in Python, on this machine, and has no use for the flags of a connection.
  bool runs_a_model = false;
  std::string (*choices)() = nullptr;  // Help that comes from a table. Follows the flags.
  absl::string_view details;           // Ends the help.

  // InvalidArgument, and the other codes that blame the request, give exit status 2.
  absl::Status (*run)(Invocation& invocation) = nullptr;
};

}  // namespace quantd::cli
