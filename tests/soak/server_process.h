#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace quantd::test {

// The quantd program, running on the CPU. It is killed with this object, or with this process.
class ServerProcess {
 public:
  // `variables` are NAME=VALUE, and replace any QUANTD_* of this process.
  explicit ServerProcess(std::vector<std::string> arguments,
                         std::vector<std::string> variables = {});
  ~ServerProcess();

  // Waits for `marker` in the log, and returns the word after it. Empty if the program ends first.
  std::string WordAfter(const std::string& marker);
  std::string address() { return WordAfter("listening on "); }

  void Signal(int signal) const;
  // Returns the exit status, or minus the signal that ended the program.
  int Wait();
  // Its first megabyte. Call it after Wait.
  const std::string& log() const { return log_; }

  // `field` is one of /proc/PID/status, such as "VmRSS".
  int64_t MemoryBytes(const std::string& field) const;

 private:
  void ReadLog(int pipe);

  pid_t pid_ = 0;
  std::mutex mutex_;
  std::condition_variable log_grew_;
  std::string log_;
  bool log_ended_ = false;
  std::thread reader_;
};

}  // namespace quantd::test
