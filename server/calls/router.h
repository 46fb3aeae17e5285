#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "absl/strings/string_view.h"
#include "grpcpp/generic/async_generic_service.h"
#include "server/calls/call_reactor.h"

namespace quantd {

// Gives each call to the handler of its method, before any message is read. A port has one, which
// its protocols share. Set it up before the server starts.
class Router final : public grpc::CallbackGenericService {
 public:
  using Handler = std::function<RawReactor*(grpc::CallbackServerContext&)>;

  explicit Router(Gate& gate) : gate_(gate) {}

  // `service` is a full name, such as "quantd.v1.Quantd".
  void Add(absl::string_view service, absl::string_view method, Handler handler);
  // Says what to do `instead` of calling the methods of `service` whose names start with `prefix`.
  void Redirect(absl::string_view service, absl::string_view prefix, absl::string_view instead);

  const std::set<std::string>& services() const { return services_; }

 private:
  RawReactor* CreateReactor(grpc::GenericCallbackServerContext* context) override;
  std::string AdviceFor(const std::string& path) const;

  Gate& gate_;
  std::set<std::string> services_;
  std::map<std::string, Handler> handlers_;
  std::map<std::string, std::string> redirections_;
};

}  // namespace quantd
