#include "tests/soak/server_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <stdexcept>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/math.h"

namespace quantd::test {
namespace {

std::vector<char*> Pointers(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

}  // namespace

ServerProcess::ServerProcess(std::vector<std::string> arguments,
                             std::vector<std::string> variables) {
  arguments.insert(arguments.begin(), {QUANTD_PROGRAM, "--devices=cpu"});
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!absl::StartsWith(*variable, "QUANTD_")) variables.emplace_back(*variable);
  }
  const std::vector<char*> argv = Pointers(arguments);
  const std::vector<char*> envp = Pointers(variables);
  int ends[2];
  pid_ = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
  if (pid_ < 0) throw std::runtime_error("cannot start quantd");
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(ends[1], STDERR_FILENO);
    execve(argv[0], argv.data(), envp.data());
    _exit(EXIT_FAILURE);
  }
  close(ends[1]);
  reader_ = std::thread([this, pipe = ends[0]] { ReadLog(pipe); });
}

ServerProcess::~ServerProcess() {
  if (pid_ == 0) return;
  Signal(SIGKILL);
  Wait();
}

void ServerProcess::ReadLog(int pipe) {
  for (bool ended = false; !ended;) {
    char bytes[16 * kKiB];
    const ssize_t size = read(pipe, bytes, sizeof(bytes));
    const std::lock_guard lock(mutex_);
    log_ended_ = ended = size <= 0;
    if (!ended && log_.size() < kMiB) log_.append(bytes, size);
    log_grew_.notify_all();
  }
  close(pipe);
}

std::string ServerProcess::WordAfter(const std::string& marker) {
  std::unique_lock lock(mutex_);
  while (true) {
    if (const size_t found = log_.find(marker); found != std::string::npos) {
      const size_t start = found + marker.size();
      const size_t end = log_.find_first_of(" \"\n", start);
      if (end != std::string::npos) return log_.substr(start, end - start);
    }
    if (log_ended_) return "";
    log_grew_.wait(lock);
  }
}

void ServerProcess::Signal(int signal) const {
  if (pid_ > 0) kill(pid_, signal);
}

int ServerProcess::Wait() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  reader_.join();
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

int64_t ServerProcess::MemoryBytes(const std::string& field) const {
  std::ifstream status(absl::StrCat("/proc/", pid_, "/status"));
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == field + ":" && status >> kibibytes) return kibibytes * kKiB;
  }
  throw std::runtime_error("quantd is not running");
}

}  // namespace quantd::test
