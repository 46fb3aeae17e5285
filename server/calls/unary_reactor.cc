#include "server/calls/unary_reactor.h"

#include <thread>
#include <utility>
#include <vector>

#include "base/errors.h"
#include "base/status_macros.h"

namespace quantd {
namespace {

class UnaryReactor final : public CallReactor {
 public:
  UnaryReactor(const UnaryMethod& method, Gate& gate, grpc::CallbackServerContext& context)
      : CallReactor(gate, context, method.name, method.access),
        method_(method),
        context_(context) {}

 private:
  absl::Status Advance() override {
    if (!asked_) {
      QUANTD_ASSIGN_OR_RETURN(std::optional<std::string> request, TakeSmallMessage());
      if (!request && input_ended()) return Invalid("the call has no message; send one");
      if (request) StartAnswering(*std::move(request));
    }
    if (!answered_) return absl::OkStatus();
    QUANTD_RETURN_IF_ERROR(answer_.status());
    Succeed(ToByteBuffer(*answer_));
    return absl::OkStatus();
  }

  Awaiting awaiting() const override { return asked_ ? Awaiting::kWork : Awaiting::kCaller; }

  void Release() override {}

  bool CanFinish() const override { return !asked_ || answered_; }

  void StartAnswering(std::string request) {
    asked_ = true;
    auto answer = [this, self = shared_from_this(), request = std::move(request)] {
      answer_ = method_.answer(request, context_);
      answered_ = true;
      Waker()();
    };
    if (method_.is_slow) {
      std::thread(std::move(answer)).detach();
    } else {
      answer();
    }
  }

  const UnaryMethod& method_;
  grpc::CallbackServerContext& context_;
  bool asked_ = false;
  std::atomic<bool> answered_ = false;
  absl::StatusOr<std::string> answer_;
};

}  // namespace

void Route(absl::string_view service, const UnaryMethod& method, Gate& gate, Router& router) {
  router.Add(service, method.name, [method, &gate](grpc::CallbackServerContext& context) {
    return std::make_shared<UnaryReactor>(method, gate, context)->Begin();
  });
}

}  // namespace quantd
