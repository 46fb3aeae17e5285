#include "runtime/executor.h"

#include <utility>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace quantd {
namespace {

class MemorySink final : public OutputSink {
 public:
  explicit MemorySink(std::map<std::string, Tensor>& outputs) : outputs_(outputs) {}

  absl::Status Open(absl::Span<const NamedSpec> outputs) override {
    for (const auto& [name, spec] : outputs) by_index_.push_back(&(outputs_[name] = {spec}));
    return absl::OkStatus();
  }

  absl::Status Write(size_t output, int64_t /*offset*/, absl::Cord bytes) override {
    by_index_[output]->bytes.Append(std::move(bytes));
    return absl::OkStatus();
  }

  bool Rewind() override {
    for (Tensor* output : by_index_) output->bytes.Clear();
    return true;
  }

 private:
  std::map<std::string, Tensor>& outputs_;
  std::vector<Tensor*> by_index_;
};

}  // namespace

Input Input::FromTensor(std::string name, Tensor tensor) {
  const auto read = [name, tensor](int64_t offset, int64_t size) -> absl::StatusOr<absl::Cord> {
    if (std::cmp_equal(tensor.bytes.size(), tensor.spec.num_bytes()))
      return tensor.bytes.Subcord(offset, size);
    return Invalid(
        "%s is %s, which has %d bytes, but the tensor holds %d; check its dtype and shape",
        Quote(name), ToString(tensor.spec), tensor.spec.num_bytes(), tensor.bytes.size());
  };
  return {std::move(name), std::move(tensor.spec), read};
}

absl::StatusOr<absl::Cord> Input::Read(int64_t offset, int64_t size) const {
  if (!read)
    return Invalid("the input %s has no reader; make it with Input::FromTensor", Quote(name));
  QUANTD_ASSIGN_OR_RETURN(absl::Cord bytes, read(offset, size));
  if (std::cmp_equal(bytes.size(), size)) return bytes;
  return Invalid("the reader of %s gave %d bytes at offset %d; it must give the %d asked for",
                 Quote(name), bytes.size(), offset, size);
}

absl::StatusOr<RunResult> Executor::Run(const Call& call) const {
  RunResult result;
  MemorySink sink(result.outputs);
  QUANTD_ASSIGN_OR_RETURN(result.summary, Run(call, sink));
  return result;
}

}  // namespace quantd
