#include "client/cli/python_command.h"

#include <re2/re2.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "io/file.h"

namespace quantd::cli {
namespace {

namespace fs = std::filesystem;

// `python -m` would import from the current folder, which may be a model that brings code of its
// own, and Python 3.10 has no -P to prevent that.
constexpr char kLauncher[] = R"(import sys
sys.path[:] = [folder for folder in sys.path if folder]
import importlib.util, runpy
try:
    for name in ("quantd._models", "quantd_engine", "torch", "transformers"):
        if importlib.util.find_spec(name) is None:
            raise ImportError("No module named %r" % name)
except ImportError as error:
    print("quantctl: %s needs packages that %s lacks (%s); run `pip install 'quantd[calibrate]'`, "
          "or set QUANTD_PYTHON to a Python that has them" % (sys.argv[1], sys.executable, error),
          file=sys.stderr)
    sys.exit(2)
runpy.run_module("quantd._models", run_name="__main__", alter_sys=True)
)";

// A name without a slash is looked for on the PATH.
std::string FindPython() {
  const char* const chosen = std::getenv("QUANTD_PYTHON");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  // A wheel puts quantctl into its environment, which need not be active.
  std::error_code error;
  const fs::path beside = fs::read_symlink("/proc/self/exe", error).replace_filename("python3");
  return !error && access(beside.c_str(), X_OK) == 0 ? beside.string() : "python3";
}

absl::Status CheckCount(const FlagValues& flags, const Flag& flag, int32_t least) {
  int32_t count = 0;
  if (!flags.Has(flag) || (absl::SimpleAtoi(flags.Get(flag), &count) && count >= least))
    return absl::OkStatus();
  return Invalid("%s is %s; give a whole number from %d to %d", flag.name, Quote(flags.Get(flag)),
                 least, std::numeric_limits<int32_t>::max());
}

// It is not opened, since it may be a pipe.
absl::Status CheckText(const std::string& path) {
  if (access(path.c_str(), R_OK) != 0) return WithContext(kText.name, FileError("read", path));
  if (std::error_code ignored; !fs::is_directory(path, ignored)) return absl::OkStatus();
  return Invalid("--text is %s, which is a folder; give --text for each file", Quote(path));
}

}  // namespace

absl::Status CheckModelFlags(const Invocation& invocation, const Flag& samples) {
  const FlagValues& flags = invocation.flags;
  if (const std::string server = flags.Get(kServer); !server.empty()) {
    return Invalid(
        "--server is %s, but this command runs the model, which a server cannot do; leave it out",
        Quote(server));
  }
  static const LazyRE2 devices = {R"(|cpu|cuda(:(0|[1-9]\d{0,3}))?)"};
  if (const std::string& device = invocation.connection.device();
      !RE2::FullMatch(device, *devices)) {
    return Invalid("--device is %s; to run a model, give cpu, cuda, or one such as cuda:1",
                   Quote(device));
  }
  QUANTD_RETURN_IF_ERROR(CheckCount(flags, samples, 1));
  // One token predicts the next.
  QUANTD_RETURN_IF_ERROR(CheckCount(flags, kLength, 2));
  for (const std::string& path : flags.All(kText)) QUANTD_RETURN_IF_ERROR(CheckText(path));
  return absl::OkStatus();
}

absl::Status HandToPython(const Invocation& invocation, absl::string_view command,
                          std::initializer_list<absl::string_view> operand_names,
                          absl::Span<const Flag> flags) {
  std::vector<std::string> words = {FindPython(), "-c", kLauncher, std::string(command)};
  const auto add = [&](absl::string_view name, absl::string_view value) {
    words.push_back(absl::StrCat(name, "=", value));
  };
  auto operand = invocation.operands.begin();
  for (const absl::string_view name : operand_names) add(name, *operand++);
  for (const Flag& flag : flags) {
    const std::string name = absl::StrReplaceAll(flag.name.substr(2), {{"-", "_"}});
    if (!flag.value.empty()) {
      for (const std::string& value : invocation.flags.All(flag)) add(name, value);
    } else if (invocation.flags.Has(flag)) {
      add(name, "1");
    }
  }
  if (!invocation.connection.device().empty()) add("device", invocation.connection.device());
  if (invocation.json) add("json", "1");

  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  // Some later versions import a module before they run the launcher's first line.
  setenv("PYTHONSAFEPATH", "1", /*replace=*/1);
  execvp(arguments[0], arguments.data());
  const std::string cause = std::generic_category().message(errno);
  return absl::FailedPreconditionError(absl::StrFormat(
      "%s needs Python, but %s does not start (%s); install Python and run `pip install "
      "'quantd[calibrate]'`, or set QUANTD_PYTHON to a Python that has it",
      command, Quote(words[0]), cause));
}

}  // namespace quantd::cli
