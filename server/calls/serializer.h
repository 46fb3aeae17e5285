#pragma once

#include <atomic>
#include <cstdint>

namespace quantd {

// Lets events from many threads drive one state machine, with no lock and no thread of its own.
class Serializer {
 public:
  // Makes sure that `step` starts after this call did. If another call is running its step, on any
  // thread or further up this one, that call runs it again; so every call must pass the same step.
  template <class Step>
  void Run(const Step& step) {
    if (requests_++ > 0) return;
    for (int64_t served = 1; served > 0; served = requests_ -= served) step();
  }

 private:
  std::atomic<int64_t> requests_ = 0;
};

}  // namespace quantd
