// The extension quantd_engine. Only the package quantd calls it, and that is the public interface.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "runtime/local_executor.h"

namespace quantd::bindings {

namespace nb = nanobind;

void DefineOperators(nb::module_& module);
void DefineCheckpoint(nb::module_& module);
void DefineModelReader(nb::module_& module);

// A path need not be valid UTF-8, so Python passes its bytes.
inline std::string PathOf(const nb::bytes& path) { return {path.c_str(), path.size()}; }

// Gives up the GIL while it lives. Unlike nanobind's, it lets a daemon thread be in a call when the
// interpreter exits.
class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ~ReleasedGil() { Retake(); }

  // Runs Python's signal handlers. If one raises, this returns false and its exception is set.
  bool RunSignalHandlers();

 private:
  void Retake();

  PyThreadState* state_;
};

// The rest need the GIL.

template <class Work>
auto WithoutGil(Work work) {
  const ReleasedGil released;
  return work();
}

// Starts the CPU device on first use, and again in a forked child, which lacks its threads.
const LocalExecutor& ExecutorOfProcess();

// Raises the quantd.QuantdError that a server's status would have become.
void RaiseIfError(const absl::Status& status);

template <class T>
T ValueOrRaise(absl::StatusOr<T> value) {
  RaiseIfError(value.status());
  return *std::move(value);
}

}  // namespace quantd::bindings
