// Calls whose results are known, and a count of how they went.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/cpp/client.h"

namespace quantd::test {

// How long each soak goes on beyond its least number of calls: $QUANTD_SOAK_SECONDS, or not at all.
absl::Duration SoakTime();

struct KnownCall {
  // dynamic_quant of a random bfloat16 tensor of `rows` by 4096.
  static KnownCall Make(int64_t rows, int seed);

  // Runs it, and returns kDataLoss if a byte is wrong.
  absl::Status Check(const Client& client) const;
  absl::Status Compare(const std::map<std::string, Tensor>& outputs) const;

  Call call;
  absl::Cord x;
  std::map<std::string, Tensor> expected;
};

// Thread-safe.
class Tally {
 public:
  void Add(const absl::Status& outcome);
  // Waits for `calls` more outcomes other than kUnavailable, and until `time`. Returns false if
  // those calls have not come long after that, as when the server has died.
  [[nodiscard]] bool Await(int64_t calls, absl::Time time);

  // The rest are for when no thread adds any more.
  int64_t count(absl::StatusCode code) { return counts_[code]; }
  int64_t total() const { return total_; }
  // The first message of each code.
  std::string examples() const { return examples_; }

 private:
  std::mutex mutex_;
  std::condition_variable added_;
  std::map<absl::StatusCode, int64_t> counts_;
  int64_t total_ = 0;
  std::string examples_;
};

}  // namespace quantd::test
