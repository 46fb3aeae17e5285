#include "transport/frame.h"

#include <random>

#include "gtest/gtest.h"
#include "quantd/v1/quantd.pb.h"
#include "tests/support/status_matchers.h"
#include "transport/convert.h"

namespace quantd::test {
namespace {

using Chunks = std::vector<TensorChunk>;

std::string Flat(const grpc::ByteBuffer& message) {
  grpc::Slice slice;
  EXPECT_TRUE(message.DumpToSingleSlice(&slice).ok());
  return {slice.begin(), slice.end()};
}

// In slices of up to `longest` bytes, as a socket might deliver it.
grpc::ByteBuffer Sliced(const std::string& bytes, size_t longest, std::mt19937& random) {
  std::vector<grpc::Slice> slices;
  for (size_t i = 0; i < bytes.size(); i += slices.back().size())
    slices.emplace_back(bytes.substr(i, 1 + random() % longest));
  return {slices.data(), slices.size()};
}

v1::RunRequest RandomRequest(std::mt19937& random) {
  v1::RunRequest request;
  if (random() % 2 == 0) request.mutable_call()->set_op("quantize");
  for (size_t i = random() % 4; i > 0; --i) {
    v1::Chunk& chunk = *request.add_chunks();
    chunk.set_tensor(std::string(random() % 3, 'x'));
    chunk.mutable_data()->resize(random() % (size_t{2} << random() % 14));
    for (char& c : *chunk.mutable_data()) c = static_cast<char>(random());
    if (random() % 4 == 0) *chunk.mutable_shared() = ToProto(SharedRange{"handle", 64, 1000});
  }
  return request;
}

Chunks TakeChunks(v1::RunRequest& request) {
  Chunks chunks;
  for (const v1::Chunk& chunk : request.chunks()) {
    chunks.push_back({chunk.tensor(), absl::Cord(chunk.data())});
    if (chunk.has_shared()) chunks.back().shared = FromProto(chunk.shared());
  }
  request.clear_chunks();
  return chunks;
}

TEST(Frame, AgreesWithProtobufBothWays) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 300; ++trial) {
    v1::RunRequest head = RandomRequest(random);
    const std::string bytes = head.SerializeAsString();
    const Chunks chunks = TakeChunks(head);

    v1::RunRequest parsed;
    ASSERT_TRUE(parsed.ParseFromString(Flat(EncodeFrame(head, chunks))));
    EXPECT_EQ(parsed.SerializeAsString(), bytes);
    EXPECT_EQ(DecodeFrame(Sliced(bytes, size_t{1} << trial % 13, random), parsed).value(), chunks);
    EXPECT_EQ(parsed.SerializeAsString(), head.SerializeAsString());
  }
}

TEST(Frame, ReadsADamagedMessageAsProtobufDoesOrNotAtAll) {
  std::mt19937 random(4);
  int agreed = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string bytes =
        RandomRequest(random).SerializeAsString() + "\x78\x01";  // And an unknown field.
    bytes[random() % std::min<size_t>(bytes.size(), 24)] = static_cast<char>(random() % 128);
    if (random() % 4 == 0) bytes.resize(random() % bytes.size());
    v1::RunRequest head;
    v1::RunRequest whole;
    const absl::StatusOr<Chunks> chunks = DecodeFrame(Sliced(bytes, 700, random), head);
    if (!chunks.ok() || !whole.ParseFromString(bytes)) continue;
    EXPECT_EQ(*chunks, TakeChunks(whole));
    EXPECT_EQ(head.SerializeAsString(), whole.SerializeAsString());
    ++agreed;
  }
  EXPECT_GT(agreed, 300);
}

TEST(Frame, SharesTensorBytesAndKeepsThemAlive) {
  const std::string data(4096, 'd');
  bool released = false;
  v1::RunRequest head;
  Chunks chunks = {{"x", absl::MakeCordFromExternal(data, [&] { released = true; })}};
  chunks = DecodeFrame(EncodeFrame(head, chunks), head).value();
  EXPECT_EQ(chunks[0].data.TryFlat()->data(), data.data());
  EXPECT_FALSE(released);
  chunks.clear();
  EXPECT_TRUE(released);
}

TEST(Frame, RefusesWhatIsCutOrPastItsLimits) {
  std::mt19937 random(5);
  v1::RunRequest head;
  const auto refused = [&](const grpc::ByteBuffer& message, const std::string& words) {
    v1::RunRequest ignored;
    return Fails(DecodeFrame(message, ignored), absl::StatusCode::kInvalidArgument, words);
  };
  EXPECT_TRUE(refused(Sliced("\x12\x05\x12\x09x", 9, random), "not valid Protobuf"));
  EXPECT_TRUE(refused(Sliced(std::string(11, '\xFF'), 9, random), "not valid Protobuf"));
  const std::string chunk_with_33_bit_tag = "\x92\x80\x80\x80\x10\x03\x12\x01x";
  EXPECT_TRUE(refused(Sliced(chunk_with_33_bit_tag, 9, random), "not valid Protobuf"));
  EXPECT_TRUE(refused(EncodeFrame(head, Chunks(kMostChunks + 1)), "more than 65536 chunks"));
  EXPECT_TRUE(refused(EncodeFrame(head, {{std::string(kLargestHead + 1, 'x')}}),
                      "more than 64.0 KiB beside"));
  head.mutable_call()->set_op(std::string(kLargestHead, 'x'));
  EXPECT_TRUE(refused(EncodeFrame(head, {}), "more than 64.0 KiB beside"));
}

}  // namespace
}  // namespace quantd::test
