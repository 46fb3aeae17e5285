#include "server/rpc/unary_reactor.h"

#include <thread>
#include <utility>
#include <vector>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace quantd {
namespace {

class UnaryReactor final : public CallReactor {
 public:
  UnaryReactor(const UnaryMethod& method, Gate& gate, grpc::CallbackServerContext& context)
      : CallReactor(gate, context, method.name), method_(method), context_(context) {}

 private:
  absl::Status Advance() override {
    if (const std::optional<grpc::ByteBuffer> message = TakeMessage()) {
      QUANTD_RETURN_IF_ERROR(StartAnswering(*message));
    } else if (!asked_) {
      if (input_ended()) return Invalid("the call has no message; send one");
      Read();
    }
    if (!answered_) return absl::OkStatus();
    QUANTD_RETURN_IF_ERROR(answer_.status());
    const grpc::Slice bytes(*answer_);
    Succeed(grpc::ByteBuffer(&bytes, 1));
    return absl::OkStatus();
  }

  Awaiting awaiting() const override { return asked_ ? Awaiting::kWork : Awaiting::kCaller; }

  void Release() override {}

  bool CanFinish() const override { return !asked_ || answered_; }

  absl::Status StartAnswering(const grpc::ByteBuffer& message) {
    if (message.Length() > kLargestHead) {
      return Invalid("the request has %s, but %s takes no tensor bytes and at most %s",
                     FormatBytes(static_cast<int64_t>(message.Length())), method_.name,
                     FormatBytes(kLargestHead));
    }
    asked_ = true;
    auto answer = [this, self = shared_from_this(), request = std::string(ToCord(message))] {
      answer_ = method_.answer(request, context_);
      answered_ = true;
      Waker()();
    };
    if (method_.is_slow) {
      std::thread(std::move(answer)).detach();
    } else {
      answer();
    }
    return absl::OkStatus();
  }

  const UnaryMethod& method_;
  grpc::CallbackServerContext& context_;
  bool asked_ = false;
  std::atomic<bool> answered_ = false;
  absl::StatusOr<std::string> answer_;
};

}  // namespace

void Route(absl::string_view service, const UnaryMethod& method, Gate& gate, Router& router) {
  router.Add(absl::StrCat("/", service, "/", method.name),
             [method, &gate](grpc::CallbackServerContext& context) {
               return std::make_shared<UnaryReactor>(method, gate, context)->Begin();
             });
}

}  // namespace quantd
