// Calls to the Open Inference Protocol, for which no stub is generated.
#pragma once

#include <future>
#include <memory>
#include <string>
#include <vector>

#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/impl/codegen/proto_utils.h"
#include "inference/open_inference.pb.h"
#include "transport/convert.h"

namespace quantd::test {

inline std::string InferencePath(const std::string& method) {
  return "/inference.GRPCInferenceService/" + method;
}

template <class Out = inference::ModelInferResponse, class In>
absl::StatusOr<Out> CallInference(const std::shared_ptr<grpc::Channel>& channel, const In& request,
                                  const std::string& method = "ModelInfer") {
  grpc::ClientContext context;
  Out response;
  const auto done = std::make_shared<std::promise<grpc::Status>>();
  grpc::TemplatedGenericStub<In, Out> stub(channel);
  const std::string path = InferencePath(method);
  stub.UnaryCall(&context, path, {}, &request, &response,
                 [done](const grpc::Status& status) { done->set_value(status); });
  if (const grpc::Status status = done->get_future().get(); !status.ok()) return FromGrpc(status);
  return response;
}

// A request whose input `x` has no elements yet.
inline inference::ModelInferRequest InferRequestOf(const std::string& model,
                                                   const std::string& datatype,
                                                   const std::vector<int64_t>& shape) {
  inference::ModelInferRequest request;
  request.set_model_name(model);
  inference::InferTensor& x = *request.add_inputs();
  x.set_name("x");
  x.set_datatype(datatype);
  x.mutable_shape()->Add(shape.begin(), shape.end());
  return request;
}

}  // namespace quantd::test
