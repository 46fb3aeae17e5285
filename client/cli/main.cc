#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "base/tuning.h"
#include "client/cli/quantctl.h"

namespace {

int TerminalColumns() {
  constexpr int kUsualColumns = 80;
  winsize size = {};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : kUsualColumns;
}

}  // namespace

int main(int argc, char** argv) {
  quantd::TuneProcess();
  // A limit on file size then gives an error with a message, as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  return quantd::cli::RunQuantctl({argv + 1, argv + argc},
                                  {std::cout, std::cerr, TerminalColumns()});
}
