// The messages of one Run, sent to a real server. It must succeed exactly when they keep to the
// protocol and the engine accepts the whole call, and then with the engine's and the reference's
// bytes. An input is a Call in Protobuf's text format, a script and the tensors' data, with a zero
// byte between them.
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <future>
#include <map>
#include <thread>

#include "absl/strings/str_split.h"
#include "base/log.h"
#include "base/status_macros.h"
#include "client/cpp/region_pool.h"
#include "device/cpu/cpu_device.h"
#include "google/protobuf/text_format.h"
#include "grpcpp/grpcpp.h"
#include "quantd/v1/quantd.grpc.pb.h"
#include "runtime/engine.h"
#include "server/server.h"
#include "tests/conformance/cases.h"
#include "tests/conformance/compare.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/reference/call.h"
#include "transport/convert.h"
#include "transport/descriptions.h"

namespace quantd::test {
namespace {

using google::protobuf::TextFormat;
using Requests = std::vector<v1::RunRequest>;
using Responses = std::vector<v1::RunResponse>;

constexpr int64_t kLargestTensor = 16 * kKiB;
// The shared region has room for each input that a script can name, and then for any first output.
constexpr int64_t kDestination = 10 * kLargestTensor;
constexpr int64_t kRegionBytes = kDestination + 16 * kLargestTensor;

std::unique_ptr<Engine> MakeEngine(const Window& window) {
  Devices devices;
  devices.push_back(MakeCpuDevice(1));
  return std::make_unique<Engine>(std::move(devices),
                                  EngineOptions{.memory_budget = 256 * kMiB, .window = window});
}

struct Service {
  Service() {
    SetLogLevel(LogLevel::kError);
    // A window this small makes short tensors fill it.
    std::unique_ptr<Engine> served = MakeEngine({.slab_bytes = 256, .slabs = 2});
    budget = &served->budget();
    // In-process, gRPC lets the status overtake the last message to a client with callbacks.
    const std::filesystem::path folder =
        std::filesystem::temp_directory_path() / absl::StrCat("quantd-fuzz-", getpid());
    std::filesystem::create_directory(folder);
    const std::string socket = "unix:" + (folder / "socket").string();
    server = Server::Start({.listen = {"127.0.0.1:0", socket}}, std::move(served)).value();
    region = Region::Register(socket, kRegionBytes).value();
    std::filesystem::remove_all(folder);
    idle_bytes = budget->reserved_bytes();
    stub = v1::Quantd::NewStub(
        grpc::CreateChannel(server->addresses()[0], grpc::InsecureChannelCredentials()));
  }

  const std::unique_ptr<Engine> uncut_engine = MakeEngine({});
  const MemoryBudget* budget;
  int64_t idle_bytes;
  std::unique_ptr<Server> server;
  std::unique_ptr<Region> region;
  std::unique_ptr<v1::Quantd::Stub> stub;
};

// Writes while it reads.
class Exchange final : public grpc::ClientBidiReactor<v1::RunRequest, v1::RunResponse> {
 public:
  explicit Exchange(const Requests& requests) : unsent_(requests) {}

  absl::StatusOr<Responses> Run(v1::Quantd::Stub& stub) {
    std::future<absl::Status> status = done_.get_future();
    stub.async()->Run(&context_, this);
    OnWriteDone(true);
    StartRead(&incoming_);
    StartCall();
    QUANTD_RETURN_IF_ERROR(status.get());
    return responses_;
  }

 private:
  void OnWriteDone(bool ok) override {
    if (!ok) return;
    if (unsent_.empty()) return StartWritesDone();
    StartWrite(std::exchange(unsent_, unsent_.subspan(1)).data());
  }
  void OnReadDone(bool ok) override {
    if (!ok) return;
    responses_.push_back(incoming_);
    StartRead(&incoming_);
  }
  void OnDone(const grpc::Status& status) override {
    // The waiting thread destroys this as soon as it wakes.
    std::promise<absl::Status> done = std::move(done_);
    done.set_value({static_cast<absl::StatusCode>(status.error_code()), status.error_message()});
  }

  grpc::ClientContext context_;
  absl::Span<const v1::RunRequest> unsent_;
  v1::RunResponse incoming_;
  Responses responses_;
  std::promise<absl::Status> done_;
};

// Each input's bytes, taken from `data` in turn and again. An input that is too large gets none.
std::vector<std::string> Fill(const v1::Call& call, absl::string_view data) {
  std::vector<std::string> inputs(call.inputs_size());
  const absl::StatusOr<std::vector<NamedSpec>> specs = FromProto(call.inputs());
  size_t next = 0;
  for (size_t i = 0; specs.ok() && !data.empty() && i < inputs.size(); ++i) {
    const TensorSpec& spec = (*specs)[i].spec;
    if (!CheckSpec("it", spec).ok() || spec.num_bytes() > kLargestTensor) continue;
    while (std::ssize(inputs[i]) < spec.num_bytes()) inputs[i] += data[next++ % data.size()];
  }
  return inputs;
}

// In a script, 'M' starts a message and 'C' puts the call in it. A digit picks an input, a small
// letter sends some of it, 'R' the rest of it, and 'S' a surplus byte. 'L' marks the last message.
// 'H' moves the last chunk to shared memory, and 'X' makes it overrun that. 'D' offers a
// destination.
Requests Play(absl::string_view script, const v1::Call& call, std::vector<std::string> unsent,
              const Region& region) {
  Requests requests;
  size_t input = 0;
  int64_t shared = 0;
  for (const char step : script) {
    if (step == 'M') requests.emplace_back();
    if (step >= '0' && step <= '9') input = step - '0';
    if (requests.empty()) continue;
    if (step == 'L') {
      requests.back().set_last(true);
      break;
    }
    if (step == 'C') *requests.back().mutable_call() = call;
    if (step == 'D') {
      *requests.back().mutable_destination() =
          ToProto(SharedRange{region.handle, kDestination, kRegionBytes - kDestination});
    }
    if ((step == 'H' || step == 'X') && !requests.back().chunks().empty()) {
      v1::Chunk& last = *requests.back().mutable_chunks()->rbegin();
      const int64_t size = std::ssize(last.data());
      if (size == 0 || shared + size > kDestination) continue;
      std::ranges::copy(last.data(), region.memory.data() + shared);
      const int64_t offset = step == 'H' ? shared : kRegionBytes - size + 1;
      *last.mutable_shared() = ToProto(SharedRange{region.handle, offset, size});
      shared += size;
    }
    const bool is_some = step >= 'a' && step <= 'z';
    if (!is_some && step != 'R' && step != 'S') continue;
    v1::Chunk& chunk = *requests.back().add_chunks();
    chunk.set_data(step == 'S' ? "s" : "");
    if (input >= unsent.size()) continue;
    chunk.set_tensor(call.inputs(static_cast<int>(input)).name());
    if (step == 'S') continue;
    chunk.set_data(unsent[input].substr(0, is_some ? (step - 'a') * (step - 'a') : SIZE_MAX));
    unsent[input].erase(0, chunk.data().size());
  }
  return requests;
}

std::optional<std::string> BytesOf(const v1::Chunk& chunk, const Region& region) {
  if (!chunk.has_shared()) return chunk.data();
  const SharedRange range = FromProto(chunk.shared());
  if (range.offset + range.size > kRegionBytes) return std::nullopt;
  const uint8_t* first = region.memory.data() + range.offset;
  return std::string(first, first + range.size);
}

// Returns the call that `requests` make, if they keep to the protocol.
std::optional<OpCall> Assemble(const Requests& requests, const Region& region) {
  if (requests.empty() || std::ranges::count_if(requests, &v1::RunRequest::has_destination) > 1)
    return std::nullopt;
  const absl::StatusOr<Request> request = FromProto(requests.front().call());
  if (!request.ok()) return std::nullopt;
  OpCall call = {.op = request->op, .attributes = request->attributes};
  for (const auto& [name, spec] : request->inputs) {
    if (!CheckSpec(name, spec).ok() || !call.inputs.emplace(name, Tensor{spec}).second)
      return std::nullopt;
  }
  for (const v1::RunRequest& message : requests) {
    if (message.has_call() != (&message == &requests.front())) return std::nullopt;
    for (const v1::Chunk& chunk : message.chunks()) {
      const std::optional<std::string> bytes = BytesOf(chunk, region);
      if (!bytes || !call.inputs.contains(chunk.tensor())) return std::nullopt;
      call.inputs[chunk.tensor()].bytes.Append(*bytes);
    }
  }
  for (const auto& [name, tensor] : call.inputs) {
    if (std::cmp_not_equal(tensor.bytes.size(), tensor.spec.num_bytes())) return std::nullopt;
  }
  return call;
}

absl::StatusOr<Tensors> Assemble(const Responses& responses, const Region& region) {
  QUANTD_REQUIRE(!responses.empty());
  QUANTD_ASSIGN_OR_RETURN(const auto specs, FromProto(responses.front().plan().outputs()));
  Tensors outputs;
  for (const auto& [name, spec] : specs) outputs[name].spec = spec;
  for (const v1::RunResponse& message : responses) {
    QUANTD_REQUIRE(message.has_plan() == (&message == &responses.front()));
    QUANTD_REQUIRE(message.has_summary() == (&message == &responses.back()));
    for (const v1::Chunk& chunk : message.chunks())
      outputs.at(chunk.tensor()).bytes.Append(BytesOf(chunk, region).value());
  }
  return outputs;
}

// An empty input can have outputs of any size.
bool HasLargeOutput(const Registry& registry, const v1::Call& call) {
  const absl::StatusOr<Request> request = FromProto(call);
  if (!request.ok()) return false;
  const absl::StatusOr<PlannedRequest> planned = registry.PlanRequest(*request);
  return planned.ok() && std::ranges::any_of(planned->plan.outputs, [](const TensorSpec& spec) {
           return spec.num_bytes() > 16 * kLargestTensor;
         });
}

absl::Status MatchReferenceWhereItApplies(const OpCall& call, const Tensors& got) {
  // FlatQuant's sums may round either way, and the reference walks the rows of an empty tensor.
  const auto is_empty = [](const auto& input) { return input.second.bytes.empty(); };
  if (call.op == "flat_quant" || std::ranges::any_of(call.inputs, is_empty))
    return absl::OkStatus();
  try {
    return MatchReference(call, got, /*exact=*/true);
  } catch (const std::bad_variant_access&) {
    return absl::OkStatus();  // It reads no attribute that is spelled as text.
  }
}

std::string SeedOf(const OpCall& op_call) {
  v1::Call call;
  call.set_op(op_call.op);
  for (const auto& [name, value] : op_call.attributes)
    (*call.mutable_attributes())[name] = ToProto(value);
  const bool is_shared = reference::MainInput(op_call).bytes.size() % 5 < 2;
  std::string script = is_shared ? "MCD" : "MC";
  std::string data;
  for (const auto& [name, tensor] : op_call.inputs) {
    absl::StrAppend(&script, call.inputs_size(), is_shared ? "dMpHMRH" : "dMpMR");
    *call.add_inputs() = ToProto(NamedSpec{name, tensor.spec});
    data += std::string(tensor.bytes);
  }
  if (data.size() % 3 == 0) script += 'L';
  TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  std::string text;
  printer.PrintToString(call, &text);
  return text + '\0' + script + '\0' + data;
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  std::map<std::string, int> seeds_of_op;
  for (const Calls& calls : {RandomCalls(1), EmptyAndScalarTensors(), FlatQuantGroupLists()}) {
    for (const OpCall& call : calls) {
      std::string seed = SeedOf(call);
      if (seed.size() <= 3 * kKiB && ++seeds_of_op[call.op] <= 40) seeds.push_back(std::move(seed));
    }
  }
  return seeds;
}

absl::StatusOr<Verdict> Try(absl::string_view input) {
  static Service& service = *new Service;
  const std::vector<absl::string_view> parts = absl::StrSplit(input, absl::MaxSplits('\0', 2));
  v1::Call call;
  if (parts.size() < 3 || !TextFormat::ParseFromString(std::string(parts[0]), &call) ||
      !v1::Call().ParseFromString(call.SerializeAsString()) ||
      HasLargeOutput(service.uncut_engine->registry(), call)) {
    return Verdict::kRefused;
  }
  const Requests requests = Play(parts[1], call, Fill(call, parts[2]), *service.region);
  const absl::StatusOr<Responses> responses = Exchange(requests).Run(*service.stub);
  // Memory that is never given back shows as a hang.
  while (service.budget->reserved_bytes() > service.idle_bytes) std::this_thread::yield();

  const std::optional<OpCall> whole = Assemble(requests, *service.region);
  const absl::StatusOr<Tensors> want = whole
                                           ? RunOp(*service.uncut_engine, *whole, {}, call.device())
                                           : absl::InvalidArgumentError("");
  QUANTD_REQUIRE(responses.ok() == want.ok());
  if (!responses.ok()) {
    const absl::Status& status = responses.status();
    QUANTD_REQUIRE(!absl::IsInternal(status) && !absl::IsUnknown(status));
    return Refusal(absl::InvalidArgumentError(status.message()));
  }
  QUANTD_ASSIGN_OR_RETURN(const Tensors got, Assemble(*responses, *service.region));
  QUANTD_RETURN_IF_ERROR(MatchBytes(*whole, *want, got));
  QUANTD_RETURN_IF_ERROR(MatchReferenceWhereItApplies(*whole, got));
  return Verdict::kAccepted;
}

}  // namespace quantd::test
