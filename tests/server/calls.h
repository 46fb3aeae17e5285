// What the tests of a real server share.
#pragma once

#include <functional>
#include <string>
#include <utility>

#include "client/cpp/client.h"
#include "quantd/v1/quantd.grpc.pb.h"
#include "tests/support/run_op.h"
#include "transport/convert.h"

namespace quantd::test {

using Stream = grpc::ClientReaderWriter<v1::RunRequest, v1::RunResponse>;

inline constexpr int64_t kEndless = int64_t{1} << 40;

inline Call CallOf(const OpCall& op_call) {
  Call call = {.op = op_call.op, .attributes = op_call.attributes};
  for (const auto& [name, tensor] : op_call.inputs)
    call.inputs.push_back(Input::FromTensor(name, tensor));
  return call;
}

// The first message of a call whose output is its input.
inline v1::RunRequest Copying(int64_t bytes) {
  v1::RunRequest request;
  request.mutable_call()->set_op("dtype_cast");
  *request.mutable_call()->add_inputs() = ToProto(NamedSpec{"x", {DType::kUint8, {bytes}}});
  (*request.mutable_call()->mutable_attributes())["dtype"].set_string_value("uint8");
  return request;
}

inline v1::RunRequest WithChunk(v1::RunRequest request, const std::string& data,
                                const std::string& tensor = "x") {
  v1::Chunk& chunk = *request.add_chunks();
  chunk.set_tensor(tensor);
  chunk.set_data(data);
  return request;
}

// An input of zeros that counts what is read of it.
inline Call EndlessCall(int64_t& bytes_read) {
  const auto read = [&bytes_read](int64_t /*offset*/, int64_t size) {
    bytes_read += size;
    return absl::Cord(std::string(size, 0));
  };
  return {"dtype_cast", {{"x", {DType::kUint8, {kEndless}}, read}}, {{"dtype", "int8"}}};
}

class FunctionSink final : public OutputSink {
 public:
  explicit FunctionSink(std::function<absl::Status(int64_t end)> on_write)
      : on_write_(std::move(on_write)) {}
  absl::Status Open(absl::Span<const NamedSpec> /*outputs*/) override { return absl::OkStatus(); }
  absl::Status Write(size_t /*output*/, int64_t offset, absl::Cord bytes) override {
    return on_write_(offset + static_cast<int64_t>(bytes.size()));
  }

 private:
  std::function<absl::Status(int64_t)> on_write_;
};

}  // namespace quantd::test
