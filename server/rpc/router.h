#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "grpcpp/generic/async_generic_service.h"
#include "server/rpc/call_reactor.h"

namespace quantd {

// Gives each call that no registered method takes to the handler of its path, before any message is
// read. A server has one, which its protocols share.
class Router final : public grpc::CallbackGenericService {
 public:
  using Handler = std::function<RawReactor*(grpc::CallbackServerContext&)>;

  // `path` is such as "/quantd.v1.Quantd/Infer". Call it before the server starts.
  void Add(const std::string& path, Handler handler) { handlers_[path] = std::move(handler); }

 private:
  RawReactor* CreateReactor(grpc::GenericCallbackServerContext* context) override {
    const auto found = handlers_.find(context->method());
    return found == handlers_.end() ? CallbackGenericService::CreateReactor(context)
                                    : found->second(*context);
  }

  std::map<std::string, Handler> handlers_;
};

}  // namespace quantd
