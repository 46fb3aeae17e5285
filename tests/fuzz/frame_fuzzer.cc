// One message of Run, against Protobuf's own parser. The first byte sets the size of its slices.
#include <algorithm>

#include "base/status_macros.h"
#include "quantd/v1/quantd.pb.h"
#include "tests/fuzz/fuzzer.h"
#include "transport/convert.h"
#include "transport/frame.h"

namespace quantd::test {
namespace {

using Chunks = std::vector<TensorChunk>;

grpc::ByteBuffer Sliced(absl::string_view bytes, size_t slice_bytes) {
  std::vector<grpc::Slice> slices;
  for (size_t i = 0; i < bytes.size(); i += slice_bytes)
    slices.emplace_back(bytes.data() + i, std::min(slice_bytes, bytes.size() - i));
  return {slices.data(), slices.size()};
}

// Whether a generated client could have sent `bytes`, which must then be accepted.
bool IsPlain(v1::RunRequest request, absl::string_view bytes) {
  request.DiscardUnknownFields();
  return request.SerializeAsString() == bytes && std::cmp_less(bytes.size(), kLargestHead) &&
         std::ranges::all_of(request.chunks(), [](const v1::Chunk& chunk) {
           return chunk.has_data() || chunk.has_shared();
         });
}

bool Same(const v1::RunRequest& left, const v1::RunRequest& right) {
  // The order of a map's entries on the wire is not fixed, but that in the text is.
  return left.SerializeAsString() == right.SerializeAsString() ||
         left.DebugString() == right.DebugString();
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  v1::RunRequest request;
  v1::Call& call = *request.mutable_call();
  call.set_op("quantize");
  (*call.mutable_attributes())["dtype"].set_string_value("int8");
  call.add_inputs()->add_shape(300);
  for (const size_t size : {0, 1, 127, 600}) {
    v1::Chunk& chunk = *request.add_chunks();
    chunk.set_tensor("x");
    chunk.set_data(std::string(size, 'd'));
    for (const char* slicing : {"\x01", "\xFF"})
      seeds.push_back(slicing + request.SerializeAsString());
    request.clear_call();
  }
  *request.mutable_chunks(1)->mutable_shared() = ToProto(SharedRange{"handle", 64, 1000});
  seeds.push_back("\x02" + request.SerializeAsString());
  // A chunk whose tags and lengths are padded to five bytes.
  using std::string_literals::operator""s;
  seeds.push_back("\x01\x92\x80\x80\x80\0\x8B\x80\x80\x80\0\x92\x80\x80\x80\0\x81\x80\x80\x80\0x"s);
  return seeds;
}

absl::StatusOr<Verdict> Try(absl::string_view input) {
  if (input.empty()) return Verdict::kRefused;
  const size_t slice_bytes = 1 + 3 * static_cast<uint8_t>(input.front());
  const absl::string_view bytes = input.substr(1);
  v1::RunRequest want;
  const bool is_protobuf = want.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  v1::RunRequest head;
  const absl::StatusOr<Chunks> chunks = DecodeFrame(Sliced(bytes, slice_bytes), head);
  if (!chunks.ok()) {
    QUANTD_REQUIRE(!is_protobuf || !IsPlain(want, bytes));
    return Refusal(chunks.status());
  }

  QUANTD_REQUIRE(head.chunks().empty());
  if (is_protobuf) {
    Chunks wanted_chunks;
    for (const v1::Chunk& chunk : want.chunks()) {
      wanted_chunks.push_back({chunk.tensor(), absl::Cord(chunk.data())});
      if (chunk.has_shared()) wanted_chunks.back().shared = FromProto(chunk.shared());
    }
    want.clear_chunks();
    QUANTD_REQUIRE(*chunks == wanted_chunks);
    QUANTD_REQUIRE(Same(head, want));
  }

  v1::RunRequest head_again;
  QUANTD_ASSIGN_OR_RETURN(const Chunks again, DecodeFrame(EncodeFrame(head, *chunks), head_again));
  QUANTD_REQUIRE(again == *chunks);
  QUANTD_REQUIRE(Same(head_again, head));
  return Verdict::kAccepted;
}

}  // namespace quantd::test
