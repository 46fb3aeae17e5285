#include "tests/bench/echo.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/log.h"
#include "grpcpp/generic/async_generic_service.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/grpcpp.h"
#include "server/calls/serializer.h"
#include "transport/convert.h"
#include "transport/frame.h"

namespace quantd::bench {
namespace {

grpc::ByteBuffer Message(int64_t size) {
  static const std::vector<char> bytes(kFrameBytes, 'q');
  const grpc::Slice slice(bytes.data(), std::min(size, kFrameBytes), grpc::Slice::STATIC_SLICE);
  return {&slice, 1};
}

// Replies in step with what it reads. The method's name holds the two sizes.
class EchoReactor final : public grpc::ServerGenericBidiReactor {
 public:
  explicit EchoReactor(const std::string& method) {
    size_t slash = 0;
    bytes_in_ = std::stoll(method.substr(1), &slash);
    bytes_out_ = std::stoll(method.substr(slash + 2));
    StartRead(&incoming_);
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return;
    received_ += static_cast<int64_t>(incoming_.Length());
    if (received_ < bytes_in_) StartRead(&incoming_);
    serializer_.Run([this] { Reply(); });
  }

  void OnWriteDone(bool /*ok*/) override {
    writing_ = false;
    serializer_.Run([this] { Reply(); });
  }

  void OnDone() override { delete this; }

  void Reply() {
    const double share = static_cast<double>(received_) / static_cast<double>(bytes_in_);
    const int64_t due = static_cast<int64_t>(share * static_cast<double>(bytes_out_)) - sent_;
    if (due == 0 || writing_.exchange(true)) return;
    outgoing_ = Message(due);
    sent_ += static_cast<int64_t>(outgoing_.Length());
    if (sent_ < bytes_out_) return StartWrite(&outgoing_);
    StartWriteAndFinish(&outgoing_, {}, grpc::Status::OK);
  }

  int64_t bytes_in_ = 0;
  int64_t bytes_out_ = 0;
  std::atomic<int64_t> received_ = 0;
  int64_t sent_ = 0;
  std::atomic<bool> writing_ = false;
  Serializer serializer_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
};

class EchoService final : public grpc::CallbackGenericService {
  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    return new EchoReactor(context->method());
  }
};

}  // namespace

void ServeEcho() {
  EchoService service;
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);  // As in quantd.
  builder.RegisterCallbackGenericService(&service);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  SetLogLevel(LogLevel::kInfo);
  Log(LogLevel::kInfo, "listening on 127.0.0.1:%d", port);
  server->Wait();
}

absl::Status CallEcho(const std::shared_ptr<grpc::Channel>& channel, absl::Cord input,
                      int64_t bytes_out) {
  grpc::ClientContext context;
  context.set_initial_metadata_corked(true);
  grpc::CompletionQueue queue;
  const auto call = grpc::GenericStub(channel).PrepareCall(
      &context, absl::StrFormat("/%d/%d", input.size(), bytes_out), &queue);
  call->StartCall(nullptr);

  const auto write = [&] {
    const absl::Cord bytes = input.Subcord(0, kFrameBytes);
    input.RemovePrefix(bytes.size());
    MessageBuilder message;
    message.Share(bytes);
    call->Write(std::move(message).Build(),
                input.empty() ? grpc::WriteOptions().set_last_message() : grpc::WriteOptions(),
                &input);
  };
  grpc::ByteBuffer reply;
  write();
  call->Read(&reply, &reply);
  void* tag = nullptr;
  bool ok = false;
  for (int open_directions = 2; open_directions > 0 && queue.Next(&tag, &ok);) {
    if (ok && tag == &reply) {
      call->Read(&reply, &reply);
    } else if (ok && !input.empty()) {
      write();
    } else {
      --open_directions;
    }
  }
  grpc::Status status;
  call->Finish(&status, &status);
  queue.Next(&tag, &ok);
  return FromGrpc(status);
}

}  // namespace quantd::bench
