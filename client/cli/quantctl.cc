#include "client/cli/quantctl.h"

#include <new>
#include <utility>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/table.h"
#include "base/text.h"
#include "client/cli/command.h"
#include "client/cli/op_schema.h"

namespace quantd::cli {

// The list comes from CMakeLists.txt.
namespace commands {
extern const Command QUANTCTL_COMMANDS;

std::vector<Command> All() { return {QUANTCTL_COMMANDS}; }
}  // namespace commands

namespace {

constexpr Flag kJson = {"--json", "", "Print the result as JSON"};
constexpr Flag kVersion = {"--version", "", "Print the version"};
constexpr Flag kHelp = {"--help", "", "Print this help", "-h"};
constexpr Flag kModelFlags[] = {
    {"--device", "KIND", "Run the model on cpu, cuda, or one such as cuda:1"}};

constexpr char kPythonHelp[] =
    "It needs `pip install 'quantd[calibrate]'`, in the Python that $QUANTD_PYTHON names, or else\n"
    "in the python3 beside quantctl, or else in the one on the PATH.\n";

// `where` are those that say where the work is done.
std::vector<Flag> CommonFlags(absl::Span<const Flag> where = Connection::Flags()) {
  std::vector<Flag> flags(where.begin(), where.end());
  flags.insert(flags.end(), {kJson, kVersion, kHelp});
  return flags;
}

std::string FlagTable(absl::Span<const Flag> flags) {
  Table table;
  for (const Flag& flag : flags) {
    const absl::string_view comma = flag.short_name.empty() ? "" : ", ";
    table.Add({absl::StrCat(flag.short_name, comma, flag.name, " ", flag.value), flag.help});
  }
  return table.ToHelp();
}

std::string Overview() {
  Table table;
  for (const Command& command : commands::All()) table.Add({command.name, command.summary});
  return absl::StrCat(
      "Usage: quantctl COMMAND [FLAG]...\n\n"
      "Quantizes tensors, in this process or on a quantd server.\n\nCommands:\n",
      table.ToHelp(), "\nFlags:\n", FlagTable(CommonFlags()),
      "\n`quantctl COMMAND --help` says more.\n");
}

absl::Status PrintHelp(const Command& command, absl::Span<const Flag> flags,
                       absl::Span<const std::string> words, Connection& connection,
                       const Console& console) {
  std::string about = absl::StrCat(command.summary, ".\n");
  if (command.calls_op && !words.empty() && !words.front().starts_with('-')) {
    QUANTD_ASSIGN_OR_RETURN(const v1::OpSchema op, FetchOp(connection, words.front()));
    about = DescribeOp(op);
  }
  console.out << "Usage: quantctl " << command.name << (command.usage.empty() ? "" : " ")
              << command.usage << "\n\n"
              << about << "\nFlags:\n"
              << FlagTable(flags) << (command.choices ? "\n" + command.choices() : "")
              << (command.details.empty() ? "" : "\n") << command.details
              << (command.runs_a_model ? kPythonHelp : "");
  return absl::OkStatus();
}

absl::StatusOr<Command> FindCommand(absl::string_view name) {
  std::vector<absl::string_view> names;
  for (const Command& command : commands::All()) {
    if (command.name == name) return command;
    names.push_back(command.name);
  }
  return Invalid("%s is not a command; %s", Quote(name), SuggestName(name, names));
}

absl::Status Invoke(const Command& command, std::vector<std::string> words, FlagValues flags,
                    Connection& connection, const Console& console) {
  std::vector<Flag> known(command.flags.begin(), command.flags.end());
  QUANTD_RETURN_IF_ERROR(flags.Take(known, words));
  for (const Flag& flag : command.runs_a_model ? CommonFlags(kModelFlags) : CommonFlags())
    known.push_back(flag);
  if (flags.Has(kHelp)) return PrintHelp(command, known, words, connection, console);

  QUANTD_ASSIGN_OR_RETURN(FreeWords free, ParseFreeWords(words, command.calls_op, known));
  const std::string usage = absl::StrCat("the usage is quantctl ", command.name,
                                         command.usage.empty() ? "" : " ", command.usage);
  if (free.operands.size() < command.min_operands) return Invalid("too few arguments; %s", usage);
  if (free.operands.size() > command.max_operands) {
    return Invalid("%s is one argument too many; %s", Quote(free.operands[command.max_operands]),
                   usage);
  }
  const bool json = flags.Has(kJson);
  Invocation invocation{
      console, connection, std::move(flags), std::move(free.operands), std::move(free.attributes),
      json};
  return command.run(invocation);
}

absl::Status Dispatch(std::vector<std::string> words, const Console& console) {
  FlagValues flags;
  QUANTD_RETURN_IF_ERROR(flags.Take(CommonFlags(), words));
  if (flags.Has(kVersion)) {
    console.out << "quantctl " QUANTCTL_VERSION "\n";
    return absl::OkStatus();
  }
  if (words.empty()) {
    (flags.Has(kHelp) ? console.out : console.err) << Overview();
    return flags.Has(kHelp) ? absl::OkStatus()
                            : Invalid("no command is given; name one of those above");
  }
  QUANTD_ASSIGN_OR_RETURN(const Command command, FindCommand(words.front()));
  words.erase(words.begin());
  QUANTD_ASSIGN_OR_RETURN(const auto connection, Connection::FromFlags(flags));
  return Invoke(command, std::move(words), std::move(flags), *connection, console);
}

bool BlamesTheRequest(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsNotFound(status) ||
         absl::IsOutOfRange(status) || absl::IsFailedPrecondition(status) ||
         absl::IsAlreadyExists(status);
}

}  // namespace

int RunQuantctl(std::vector<std::string> words, const Console& console) {
  absl::Status status;
  try {
    status = Dispatch(std::move(words), console);
  } catch (const std::bad_alloc&) {
    status = absl::ResourceExhaustedError("out of memory; raise the process's limit");
  }
  if (!console.out.flush()) status.Update(absl::InternalError("cannot write to standard output"));
  if (status.ok()) return kExitDone;
  console.Say(status.message());
  return BlamesTheRequest(status) ? kExitBadRequest : kExitFailed;
}

}  // namespace quantd::cli
