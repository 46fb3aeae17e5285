// Calls on memory that is on the GPU already, on the caller's own stream.
#include <cstdint>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "device/cuda/cuda_stream.h"
#include "device/cuda/libraries.h"
#include "gtest/gtest.h"
#include "runtime/in_place.h"
#include "tests/conformance/cases.h"
#include "tests/conformance/compare.h"
#include "tests/device/cuda/on_gpu.h"
#include "tests/reference/call.h"

namespace quantd::test {
namespace {

struct Layout {
  int64_t skipped_elements = 0;  // Before each input, as in a view.
  int64_t slab_bytes = CudaStreamOptions().slab_bytes;
  std::string on_host = "group_list";  // The input that the host has too.
};

class CallOnStream {
 public:
  CallOnStream(const OpCall& call, const Layout& layout)
      : request_(RequestOf(call)),
        planned_(Operators().PlanRequest(request_).value()),
        slab_bytes_(layout.slab_bytes) {
    Require(cudaSetDevice(0));
    Require(cudaStreamCreate(&stream_));
    for (const auto& [name, spec] : request_.inputs) {
      const std::string bytes(call.inputs.at(name).bytes);
      const int64_t skipped = layout.skipped_elements * CeilDiv(BitsOf(spec.dtype), 8);
      uint8_t* const start = Allocate(skipped + std::ssize(bytes)) + skipped;
      Require(cudaMemcpy(start, bytes.data(), bytes.size(), cudaMemcpyHostToDevice));
      if (name == layout.on_host) on_host_ = bytes;
      inputs_.push_back({start, name == layout.on_host ? on_host_.data() : nullptr});
    }
    for (const TensorSpec& spec : planned_.plan.outputs)
      outputs_.push_back(Allocate(spec.num_bytes()));
  }
  ~CallOnStream() { EXPECT_EQ(cudaStreamDestroy(stream_), cudaSuccess); }

  cudaStream_t stream() const { return stream_; }

  absl::Status Enqueue() {
    const auto stream =
        OnCudaStream({stream_, [this](int64_t bytes) { return Allocate(bytes); }, slab_bytes_});
    return EnqueueInPlace(*stream, request_, planned_, inputs_, outputs_);
  }

  Tensors Download() const {
    Require(cudaDeviceSynchronize());
    Tensors tensors;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const TensorSpec& spec = planned_.plan.outputs[i];
      const Buffer bytes = Buffer::Allocate(spec.num_bytes());
      Require(cudaMemcpy(bytes.data(), outputs_[i], bytes.size(), cudaMemcpyDeviceToHost));
      tensors[std::string(planned_.schema->outputs[i].name)] = {spec, bytes.Share()};
    }
    return tensors;
  }

 private:
  static const Registry& Operators() {
    static const Registry registry = Registry::Builtin();
    return registry;
  }

  uint8_t* Allocate(int64_t bytes) { return memory_.emplace_back(AllocateOnGpu(bytes)).get(); }

  const Request request_;
  const PlannedRequest planned_;
  const int64_t slab_bytes_;
  cudaStream_t stream_ = nullptr;
  std::string on_host_;
  std::vector<StreamInput> inputs_;
  std::vector<void*> outputs_;
  std::vector<std::shared_ptr<uint8_t>> memory_;
};

void ExpectReferenceResults(const Calls& calls, Draw& draw) {
  int computed = 0;
  for (const OpCall& call : calls) {
    const int64_t size = reference::MainInput(call).spec.num_bytes();
    CallOnStream on_stream(call, {draw.OneOf({0, 1, 3}), 1 + size / draw.OneOf({1, 1, 3})});
    const absl::Status status = on_stream.Enqueue();
    if (absl::IsUnimplemented(status)) continue;
    ASSERT_EQ(status, absl::OkStatus()) << Describe(call);
    ASSERT_EQ(MatchReference(call, on_stream.Download(), true), absl::OkStatus());
    ++computed;
  }
  EXPECT_GT(2 * computed, std::ssize(calls)) << Describe(calls.front());
}

TEST(OnStream, GivesTheReferenceResultsAtAnyAlignmentAndInAnySlabs) {
  Draw draw(40);
  for (const Calls& calls :
       {QuantizeScaleLayouts(), QuantizeOperandTypes(), QuantizeNz(), TransQuantParam(),
        DynamicQuantRows(), MxQuantTails(), DequantizeScaleLayouts(), FlatQuantExactSums(),
        FlatQuantGroupLists(), EmptyAndScalarTensors(), RandomCalls(/*seed=*/6), UncheckedScales(),
        MxLayouts()}) {
    ExpectReferenceResults(calls, draw);
  }
}

TEST(OnStream, MultipliesAtAnyAlignmentAndInAnySlabs) {
  if (!cuda::FindBlas().ok()) GTEST_SKIP() << cuda::FindBlas().status().message();
  Draw draw(42);
  for (const Calls& calls : {MatmulOfIntegers(), MatmulOfFloats()})
    ExpectReferenceResults(calls, draw);
}

OpCall QuantizeWith(float scale) {
  return {"quantize",
          {{"x", Repeat({DType::kFloat16, {4, 64}}, {1, 2, 3})},
           {"scales", Repeat({DType::kFloat16, {64}}, {scale})}},
          {{"dtype", "hifloat8"}}};
}

void ExpectNoWait(const OpCall& call) {
  // Loading a kernel or a library may wait, once.
  CallOnStream first(call, {.skipped_elements = 1});
  ASSERT_EQ(first.Enqueue(), absl::OkStatus());
  CallOnStream on_stream(call, {.skipped_elements = 1});
  std::promise<void> release;
  std::future<void> released = release.get_future();
  Require(cudaLaunchHostFunc(
      on_stream.stream(), [](void* future) { static_cast<std::future<void>*>(future)->wait(); },
      &released));
  EXPECT_EQ(on_stream.Enqueue(), absl::OkStatus());
  EXPECT_EQ(cudaStreamQuery(on_stream.stream()), cudaErrorNotReady);
  release.set_value();
  EXPECT_EQ(MatchReference(call, on_stream.Download(), true), absl::OkStatus());
}

TEST(OnStream, ReturnsWhileEarlierWorkHoldsTheStream) {
  ExpectNoWait(QuantizeWith(0.5F));
  if (!cuda::FindBlas().ok()) return;
  ExpectNoWait({"quant_matmul",
                {{"x1", Repeat({DType::kInt8, {3, 20}}, {1, -2, 3})},
                 {"x2", Repeat({DType::kInt8, {20, 5}}, {7, 100})},
                 {"scale", Repeat({DType::kFloat32, {5}}, {0.5F, 3})}}});
}

TEST(OnStream, ChecksTheValuesThatTheHostHas) {
  EXPECT_EQ(CallOnStream(QuantizeWith(NAN), {.on_host = "scales"}).Enqueue(),
            absl::InvalidArgumentError("quantize: scales[0] is nan; give finite values"));
}

// With plain scales, a tile has no NaN until its zero points are added.
TEST(OnStream, AZeroPointThatIsNaNGivesCodeZeroHereAndInThePool) {
  const auto gpu = OpenFirstGpu({.lanes = 1}).value();
  for (const DType y :
       {DType::kInt8, DType::kUint8, DType::kInt4, DType::kFloat8E4M3, DType::kHiFloat8}) {
    const OpCall call =
        With(QuantizeWith(0.5F), {{"zero_points", Repeat({DType::kFloat16, {64}}, {1, NAN, 2})}},
             {{"dtype", NameOf(y)}, {"check_finite", false}});
    CallOnStream on_stream(call, {});
    ASSERT_EQ(on_stream.Enqueue(), absl::OkStatus());
    EXPECT_EQ(MatchReference(call, on_stream.Download(), true), absl::OkStatus());
    EXPECT_EQ(MatchReference(call, RunOp(*gpu, call).value(), true), absl::OkStatus());
  }
}

TEST(OnStream, CalibratesToThePoolsBytesAtAnyAlignment) {
  if (const absl::Status found = cuda::FindLapack().status(); !found.ok())
    GTEST_SKIP() << found.message();
  Draw draw(41);
  const auto gpu = OpenFirstGpu({.lanes = 1}).value();
  const auto random = [&](const Shape& shape) { return draw.Normal({DType::kFloat32, shape}); };
  const Tensor tokens = draw.Normal({DType::kBFloat16, {200, 96}});
  const OpCall gram = {"gram", {{"x", tokens}}};
  const OpCall rows = {"gram", {{"x", random({40, 10})}}};
  const OpCall cross = {"cross",
                        {{"x", tokens},
                         {"wanted", draw.Normal({DType::kBFloat16, {200, 10}})},
                         {"total", random({10, 96})}}};
  const auto result = [&](const OpCall& call) { return RunOp(*gpu, call).value(); };
  const OpCall solve = {
      "calibrated_quant",
      {{"x", random({10, 96})},
       {"gram", result(gram).at("y")},
       {"cross", result(cross).at("y")},
       {"output_gram", result(rows).at("y")}},
      {{"dtype", "int4"}, {"col_block_size", int64_t{32}}, {"zero_points", true}}};
  for (const OpCall& call : {gram, rows, cross, solve}) {
    for (const int64_t skipped : {0, 1}) {
      CallOnStream on_stream(call, {skipped});
      ASSERT_EQ(on_stream.Enqueue(), absl::OkStatus()) << Describe(call);
      EXPECT_EQ(MatchBytes(call, result(call), on_stream.Download()), absl::OkStatus());
    }
  }
}

TEST(OnStream, DeclinesWhatHasNoKernel) {
  const Tensor x = Repeat({DType::kFloat32, {4, 64}}, {1});
  for (const char* op : {"amax", "dynamic_asymmetric_quant"})
    EXPECT_TRUE(absl::IsUnimplemented(CallOnStream({op, {{"x", x}}}, {}).Enqueue())) << op;
  const OpCall grouped = {"dynamic_quant",
                          {{"x", x},
                           {"smooth_scales", Repeat({DType::kFloat32, {2, 64}}, {1})},
                           {"group_index", Repeat({DType::kInt32, {2}}, {1, 4})}}};
  EXPECT_EQ(CallOnStream(grouped, {.on_host = "group_index"}).Enqueue(),
            absl::UnimplementedError("dynamic_quant: CUDA takes no group_index"));
}

}  // namespace
}  // namespace quantd::test
