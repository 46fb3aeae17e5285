#include "server/calls/router.h"

#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/text.h"

namespace quantd {
namespace {

std::string PathOf(absl::string_view service, absl::string_view method) {
  return absl::StrCat("/", service, "/", method);
}

class RefusingReactor final : public CallReactor {
 public:
  RefusingReactor(absl::Status refusal, Gate& gate, grpc::CallbackServerContext& context)
      : CallReactor(gate, context, "unknown", Access::kAnyone), refusal_(std::move(refusal)) {}

 private:
  absl::Status Advance() override { return refusal_; }
  Awaiting awaiting() const override { return Awaiting::kCaller; }
  void Release() override {}

  const absl::Status refusal_;
};

}  // namespace

void Router::Add(absl::string_view service, absl::string_view method, Handler handler) {
  services_.emplace(service);
  handlers_[PathOf(service, method)] = std::move(handler);
}

void Router::Redirect(absl::string_view service, absl::string_view prefix,
                      absl::string_view instead) {
  redirections_[PathOf(service, prefix)] = std::string(instead);
}

RawReactor* Router::CreateReactor(grpc::GenericCallbackServerContext* context) {
  const std::string& path = context->method();
  if (const auto found = handlers_.find(path); found != handlers_.end())
    return found->second(*context);
  absl::Status refusal = absl::UnimplementedError(
      absl::StrCat(Quote(path), " is not offered on this port; ", AdviceFor(path)));
  return std::make_shared<RefusingReactor>(std::move(refusal), gate_, *context)->Begin();
}

std::string Router::AdviceFor(const std::string& path) const {
  for (const auto& [prefix, instead] : redirections_) {
    if (path.starts_with(prefix)) return instead;
  }
  std::vector<absl::string_view> paths;
  paths.reserve(handlers_.size());
  for (const auto& [known, handler] : handlers_) paths.emplace_back(known);
  return SuggestName(path, paths);
}

}  // namespace quantd
