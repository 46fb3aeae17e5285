#pragma once

#include <functional>
#include <thread>

namespace quantd::cli {

// While this object lives, SIGINT, SIGTERM and SIGHUP end the process only after `clean_up` has
// run. That happens on a thread of its own, so it need not wait for work that is stuck. One at a
// time.
class OnInterrupt {
 public:
  explicit OnInterrupt(std::function<void()> clean_up);
  OnInterrupt(const OnInterrupt&) = delete;
  OnInterrupt& operator=(const OnInterrupt&) = delete;
  ~OnInterrupt();

 private:
  std::thread thread_;
};

}  // namespace quantd::cli
