#include "client/cpp/receiver.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "transport/convert.h"

namespace quantd {
namespace {

absl::Status ServerFault(absl::string_view what) {
  return absl::InternalError(absl::StrCat("the server broke the protocol: ", what));
}

}  // namespace

absl::Status Receiver::Receive(const grpc::ByteBuffer& message, const Rings* rings) {
  v1::RunResponse head;
  absl::StatusOr<std::vector<TensorChunk>> chunks = DecodeFrame(message, head);
  if (!chunks.ok()) return ServerFault(chunks.status().message());
  if (head.has_plan()) QUANTD_RETURN_IF_ERROR(Open(std::move(*head.mutable_plan())));
  if (!plan_) return ServerFault("no plan");
  for (TensorChunk& chunk : *chunks) {
    if (chunk.shared) {
      std::optional<absl::Cord> copy = rings ? rings->Copy(*chunk.shared) : std::nullopt;
      if (!copy) return ServerFault("bytes outside the destination");
      chunk.data = *std::move(copy);
    }
    QUANTD_RETURN_IF_ERROR(Write(std::move(chunk)));
  }
  if (head.has_summary()) {
    const v1::Summary& summary = head.summary();
    summary_ = {{summary.devices().begin(), summary.devices().end()},
                absl::Seconds(summary.seconds()),
                summary.request_id()};
  }
  return absl::OkStatus();
}

absl::Status Receiver::Close() const {
  if (!summary_) return ServerFault("no summary");
  for (size_t i = 0; i < outputs_->size(); ++i) {
    const auto& [name, spec] = (*outputs_)[i];
    if (received_[i] < spec.num_bytes()) return ServerFault("too few bytes of " + Quote(name));
  }
  return absl::OkStatus();
}

bool Receiver::Rewind() {
  const bool has_written = absl::c_any_of(received_, [](int64_t bytes) { return bytes > 0; });
  received_.clear();
  plan_.reset();
  summary_.reset();
  return !has_written || sink_.Rewind();
}

absl::Status Receiver::Open(v1::Plan plan) {
  absl::StatusOr<std::vector<NamedSpec>> outputs = FromProto(plan.outputs());
  if (plan_ || !outputs.ok()) return ServerFault("an unexpected plan");
  for (const auto& [name, spec] : *outputs) {
    if (!CheckSpec(name, spec).ok()) return ServerFault("an impossible shape for " + Quote(name));
  }
  plan_ = std::move(plan);
  received_.resize(outputs->size());
  if (!outputs_) return sink_.Open(outputs_.emplace(*std::move(outputs)));
  return *outputs == *outputs_ ? absl::OkStatus() : ServerFault("other outputs on a retry");
}

absl::Status Receiver::Write(TensorChunk chunk) {
  const auto output =
      absl::c_find_if(*outputs_, [&](const NamedSpec& one) { return one.name == chunk.tensor; });
  const size_t i = output - outputs_->begin();
  const auto size = static_cast<int64_t>(chunk.data.size());
  if (output == outputs_->end() || size > output->spec.num_bytes() - received_[i])
    return ServerFault("unplanned bytes of " + Quote(chunk.tensor));
  return sink_.Write(i, std::exchange(received_[i], received_[i] + size), std::move(chunk.data));
}

}  // namespace quantd
