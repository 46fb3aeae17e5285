#include "bindings/module.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "absl/strings/numbers.h"
#include "base/errors.h"
#include "base/text.h"

namespace quantd::bindings {
namespace {

// Never destroyed: at exit a daemon thread may still be in a call, and a child cannot join its
// parent's threads.
const LocalExecutor* executor = nullptr;

absl::StatusOr<LocalExecutor> Open() {
  RuntimeOptions options = {.devices = {"cpu"}};
  const char* const threads = std::getenv("QUANTD_THREADS");
  if (threads != nullptr && *threads != '\0' &&
      (!absl::SimpleAtoi(threads, &options.threads) || options.threads < 0 ||
       options.threads > RuntimeOptions::kMostThreads)) {
    return Invalid("QUANTD_THREADS is %s; give a number up to %d, or 0 for one on each core",
                   Quote(threads), RuntimeOptions::kMostThreads);
  }
  return LocalExecutor::Open(options);
}

}  // namespace

bool ReleasedGil::RunSignalHandlers() {
  Retake();
  const bool is_ok = PyErr_CheckSignals() == 0;
  state_ = PyEval_SaveThread();
  return is_ok;
}

void ReleasedGil::Retake() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // Python is exiting, and ends this thread by unwinding it, through frames that the devices may
    // still use. It waits for the end instead, as it does from Python 3.14 on.
    while (true) pause();
  }
}

const LocalExecutor& ExecutorOfProcess() {
  if (executor == nullptr) executor = new LocalExecutor(ValueOrRaise(Open()));
  return *executor;
}

void RaiseIfError(const absl::Status& status) {
  if (status.ok()) return;
  const std::string code = absl::StatusCodeToString(status.code());
  const nb::bytes message(status.message().data(), status.message().size());
  const nb::object error =
      nb::module_::import_("quantd._errors")
          .attr("error_for")(code.c_str(), message.attr("decode")("utf-8", "replace"));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

NB_MODULE(quantd_engine, module) {
  pthread_atfork(nullptr, nullptr, [] { executor = nullptr; });
  DefineOperators(module);
  DefineCheckpoint(module);
  DefineModelReader(module);
}

}  // namespace quantd::bindings
