#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <random>
#include <thread>

#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "io/convert.h"
#include "io/output_file.h"
#include "io/safetensors.h"
#include "io/tensor_file.h"
#include "io/tensor_source.h"
#include "tests/io/sample_files.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

std::string RandomBytes(int64_t size, std::mt19937& random) {
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

void ExpectInvalid(const absl::Status& status, const std::string& words) {
  EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument) << status << "; wanted " << words;
  EXPECT_THAT(std::string(status.message()), HasSubstr(words));
}

class FilesTest : public testing::Test {
 protected:
  struct Loaded {
    std::string spec;
    std::string bytes;
  };

  // Loads the tensor "t" of a safetensors file, or the array of a .npy file.
  absl::StatusOr<Loaded> Load(const std::string& content, std::optional<DType> as = {},
                              const ReorderOptions& reorder = {}, int64_t step = 3) const {
    QUANTD_ASSIGN_OR_RETURN(const TensorFile file,
                            TensorFile::Open(directory_.Write("f", content)));
    QUANTD_ASSIGN_OR_RETURN(const StoredTensor tensor, file.Find(file.format == "npy" ? "" : "t"));
    QUANTD_ASSIGN_OR_RETURN(const TensorSource source, OpenTensor(file, tensor, as, reorder));
    QUANTD_RETURN_IF_ERROR(CheckSpec("t", source.spec));
    QUANTD_ASSIGN_OR_RETURN(std::string bytes, ReadAll(source.read, source.spec.num_bytes(), step));
    return Loaded{ToString(source.spec), std::move(bytes)};
  }

  TempDirectory directory_;
};

constexpr char kOneByte[] = "'t':{'dtype':'U8','shape':[1],'data_offsets':[0,1]}";

std::string OneByteWith(const std::string& more) {
  return Safetensors("{"s + kOneByte + "," + more + "}", "a");
}

std::string OneTensor(const std::string& dtype, const std::string& shape,
                      const std::string& offsets, const std::string& data) {
  return Safetensors(
      "{'t':{'dtype':" + dtype + ",'shape':" + shape + ",'data_offsets':" + offsets + "}}", data);
}

TEST_F(FilesTest, ReadsFilesAsPeopleSaveThem) {
  const std::string plain = "{'descr':'<i2','fortran_order':False,'shape':(1,)}";
  const struct {
    const char* why;
    std::string file;
    const char* spec;
    std::string bytes;
    std::optional<DType> as;
  } cases[] = {
      {"npy 2.0", NpyWithHeader(plain, "ab", 2), "int16[1]", "ab"},
      {"npy 3.0", NpyWithHeader(plain, "ab", 3), "int16[1]", "ab"},
      {"another writer's quotes and order",
       NpyWithHeader(R"({ "shape": (1, 1), "fortran_order": False, "descr": "u1" })", "a"),
       "uint8[1, 1]", "a"},
      {"Python 2", Npy("|i1", "1L, 2L", "ab"), "int8[1, 2]", "ab"},
      {"a scalar", Npy("<f4", "", "abcd"), "float32[]", "abcd"},
      {"empty in Fortran order", Npy("<f4", "2, 0, 3", "", true), "float32[2, 0, 3]", ""},
      {"big-endian half", Npy(">f2", "2,", "abcd"), "float16[2]", "badc"},
      {"big-endian double", Npy(">f8", "1,", "abcdefgh"), "float64[1]", "hgfedcba"},
      {"complex parts swap alone", Npy(">c8", "1,", "abcdefgh"), "complex64[1]", "dcbahgfe"},
      {"Fortran order", Npy("|u1", "2, 3", "adbecf", true), "uint8[2, 3]", "abcdef"},
      {"both at once", Npy(">u2", "2, 2", "AaCcBbDd", true), "uint16[2, 2]", "aAbBcCdD"},
      {"ml_dtypes e5m2", Npy("<f1", "2,", "ab"), "float8_e5m2[2]", "ab"},
      {"ml_dtypes bfloat16", Npy("<V2", "1,", "ab"), "bfloat16[1]", "ab", DType::kBFloat16},
      {"ml_dtypes int4 is unpacked", Npy("|V1", "4,", "\x0E\x01\x07\xF8"), "int4[4]", "\x1E\x87",
       DType::kInt4},
      {"unpacked in Fortran order", Npy("<V1", "2, 2", "\1\3\2\4", true), "float4_e2m1[2, 2]",
       "\x21\x43", DType::kFloat4E2M1},
      {"uint8 carries packed int4", Npy("|u1", "2, 1", "ab"), "int4[2, 2]", "ab", DType::kInt4},
      {"bytes as words", Npy("|u1", "4,", "abcd"), "bfloat16[2]", "abcd", DType::kBFloat16},
      {"empty metadata", OneByteWith("'__metadata__':{}"), "uint8[1]", "a"},
      {"null metadata", OneByteWith("'__metadata__':null"), "uint8[1]", "a"},
      {"a note", OneByteWith("'__metadata__':{'quantd.dtype.t':'int4'}"), "int4[2]", "a"},
      {"a stale note", OneByteWith("'__metadata__':{'quantd.dtype.t':'int4x8'}"), "uint8[1]", "a"},
      {"F4 counts elements", OneTensor("'F4'", "[4]", "[0,2]", "ab"), "float4_e2m1[4]", "ab"},
      {"unaligned, among types that we lack",
       Safetensors(" {'a':{'dtype':'F6_E2M3','shape':[4],'data_offsets':[0,3]},"
                   "'t':{'dtype':'F32','shape':[],'data_offsets':[3,7],'extra':[{'shape':1}]},"
                   "'y':{'dtype':'F4','shape':[2,1,1,1,1,1,1,1,1],'data_offsets':[7,8]},"
                   "'z':{'dtype':'NEW','shape':[9],'data_offsets':[8,9]}}  ",
                   "...abcd.."),
       "float32[]", "abcd"},
  };
  for (const auto& [why, file, spec, bytes, as] : cases) {
    SCOPED_TRACE(why);
    const absl::StatusOr<Loaded> loaded = Load(file, as);
    ASSERT_TRUE(loaded.ok()) << loaded.status();
    EXPECT_EQ(loaded->spec, spec);
    EXPECT_EQ(loaded->bytes, bytes);
  }
}

TEST_F(FilesTest, SaysWhatIsWrongWithABadFile) {
  const struct {
    std::string file;
    const char* words;
    std::optional<DType> as;
  } cases[] = {
      {"", "is empty"},
      {"1,2,3\n4,5,6\n", "neither a safetensors nor a .npy"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"PK\3\4\x14\0\0\0arr_0.npy"s, ".npz archive"},
      {"PK\3\4\0\0\x08\x08model/data.pkl"s, "PyTorch pickle"},
      {"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46", "PyTorch pickle"},
      {"GGUF\3\0\0\0"s, "GGUF"},
      {"{\n  \"weight_map\": {}}", "is JSON"},
      {"<!DOCTYPE html>", "web page"},
      {NpyWithHeader("{}", "", 4), "version 4.0"},
      {"\x93NUMPY\2\0\xff\xff\xff\xff"s, "over the limit"},
      {NpyWithHeader("{'descr': '<f4', 'shape': ()}", "abcd"), "malformed"},
      {NpyWithHeader("{'descr': [('a', '<f4')]}", ""), "named fields"},
      {Npy("<f4", "-1,", ""), "malformed"},
      {Npy("<f4", "1.0,", "abcd"), "malformed"},
      {Npy("<f4", "4294967296, 4294967296", ""), "overflows"},
      {Npy("|O", "1,", "a"), "pickled"},
      {Npy("<U1", "1,", "abcd"), "not a number"},
      {Npy("<c16", "", "0123456789abcdef"), "no dtype for '<c16'"},
      {Npy("<f4", "1,", "abc"), "cut short"},
      {Npy("<f4", "1,", "abcde"), "nothing appended"},
      {Npy("<V1", "2,", "ab"), "have 8 bits, but bfloat16 has 16", DType::kBFloat16},
      {Npy("<V1", "2,", "\x01\x38"), "element 1 is the byte 0x38", DType::kInt4},
      {Npy("|u1", "3,", "abc"), "no whole number of float16", DType::kFloat16},
      {Bytes<uint64_t>({100'000'001}), "limit of 100000000"},
      {std::string(64, '\0'), "not a JSON object"},
      {Safetensors("[]", ""), "not a JSON object"},
      {Safetensors("{'\xff':1}", ""), "not a JSON object"},
      {Safetensors("{}", ""), "holds no tensors"},
      {Safetensors("{'t':" + std::string(100'000, '[') + std::string(100'000, ']') + "}", ""),
       "its entry is not a JSON object"},
      {OneTensor("[]", "[1]", "[0,1]", "a"), "dtype is not a string"},
      {OneTensor("'U8'", std::string(100'000, '['), "[0,1]", "a"), "nests more than 16 levels"},
      {OneTensor("'U8'", "[[1]]", "[0,1]", "a"), "not a list of sizes"},
      {OneTensor("'U8'", "[" + absl::StrJoin(std::vector(65, 1), ",") + "]", "[0,1]", "a"),
       "shape has over 64 numbers"},
      {OneByteWith("'__metadata__':[]"), "__metadata__ is not a JSON object"},
      {OneTensor("'U8'", "[1.0]", "[0,1]", "a"), "not a list of sizes"},
      {OneTensor("'U8'", "[-1]", "[0,1]", "a"), "not a list of sizes"},
      {OneTensor("'U8'", "[4294967296,4294967296]", "[0,0]", ""), "overflows"},
      {OneTensor("'F4'", "[3]", "[0,2]", "ab"), "ends within a byte"},
      {OneTensor("'U8'", "[1]", "[1,0]", "a"), "not a beginning and an end"},
      {OneTensor("'F32'", "[1]", "[0,1]", "a"), "takes 4 bytes"},
      {OneTensor("'U8'", "[1]", "[1,2]", "ab"), "starts at offset 1"},
      {OneTensor("'U8'", "[1]", "[0,1]", "ab"), "nothing appended"},
      {OneTensor("'F8_E4M3FNUZ'", "[1]", "[0,1]", "a"), "no dtype for 'F8_E4M3FNUZ'"},
      {OneByteWith("'u':{'dtype':'U8','shape':[1],'data_offsets':[0,1]}"), "ends at 1"},
      {OneByteWith("'__metadata__':{'epoch':3}"), "'epoch' is not a string"},
  };
  for (const auto& [file, words, as] : cases) ExpectInvalid(Load(file, as).status(), words);
}

TEST_F(FilesTest, WritesNoHeaderThatCannotBeRead) {
  constexpr size_t kLimit = 100'000'000;
  const size_t frame = R"({"__metadata__":{"format":""}})"s.size();
  const auto create = [&](size_t header_bytes) {
    return SafetensorsWriter::Create(directory_ / "f", {},
                                     {{"format", std::string(header_bytes - frame, 'x')}});
  };
  ExpectInvalid(create(kLimit + 1).status(), "over the format's limit of 100000000");
  EXPECT_THAT(directory_.List(), IsEmpty());
  ASSERT_TRUE(create(kLimit).value()->Commit().ok());
  EXPECT_TRUE(TensorFile::Open(directory_ / "f").ok());
}

TEST_F(FilesTest, AClosedFileIsReadOnlyWhileItIsTheSame) {
  const auto file = File::OpenForReading(directory_.Write("f", "old")).value()->Closed();
  EXPECT_EQ(file->ReadText(1, 2).value(), "ld");
  fs::rename(directory_.Write("other", "new"), directory_ / "f");
  ExpectInvalid(file->ReadText(1, 2).status(), "changed while it was being read");
  ExpectInvalid(file->CheckUnchanged(), "changed while it was being read");
}

TEST_F(FilesTest, NarrowingMakesNoFiniteValueInfinite) {
  const auto file =
      File::OpenForReading(directory_.Write("f", Bytes<double>({INFINITY, 0.5, -1e39}))).value();
  const ByteSource floats = NarrowFloats(FileBytes(file, 0));
  EXPECT_EQ(ReadAll(floats, 8).value(), Bytes<float>({INFINITY, 0.5}));
  ExpectInvalid(ReadAll(floats, 12).status(), "element 2 is -1e+39, which does not fit float32");
}

TEST_F(FilesTest, RefusesWhatIsNoFile) {
  ASSERT_EQ(mkfifo((directory_ / "pipe").c_str(), 0600), 0);
  ExpectInvalid(TensorFile::Open(directory_ / "pipe").status(), "is a pipe");
  ExpectInvalid(TensorFile::Open(directory_.path()).status(), "is a directory");
  ExpectInvalid(TensorFile::Open(directory_ / "none").status(), "No such file");
}

TEST_F(FilesTest, EveryCutIsRefusedAndNoDamageCrashes) {
  std::mt19937 random(1);
  for (const std::string& file : {Npy(">f2", "2, 2", "abcdefgh", true),
                                  OneByteWith("'__metadata__':{'quantd.dtype.t':'int4'}")}) {
    for (size_t size = 0; size < file.size(); ++size) {
      EXPECT_TRUE(absl::IsInvalidArgument(Load(file.substr(0, size)).status())) << size;
    }
    for (int trial = 0; trial < 500; ++trial) {
      std::string damaged = file;
      damaged[random() % file.size()] = trial % 2 == 0 ? random() : file[random() % file.size()];
      const absl::Status status = Load(damaged).status();
      EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << status;
    }
  }
}

TEST_F(FilesTest, AFileThatShrinksIsAnError) {
  const std::string path = directory_.Write("f", Npy("|u1", "8192,", std::string(8192, 'a')));
  const TensorFile file = TensorFile::Open(path).value();
  const TensorSource source = OpenTensor(file, file.tensors[0]).value();
  EXPECT_TRUE(file.file->CheckUnchanged().ok());
  fs::resize_file(path, 100);
  ExpectInvalid(source.read(0, 8192).status(), "changed while it was being read");
  ExpectInvalid(file.file->CheckUnchanged(), "changed while it was being read");
}

TEST_F(FilesTest, FortranOrderIsUndoneForAnyShapeTileAndChunk) {
  std::mt19937 random(2);
  int through_scratch = 0;
  constexpr int kTrials = 300;
  for (int trial = 0; trial < kTrials; ++trial) {
    Shape shape(2 + random() % 3);
    for (int64_t& extent : shape) extent = 1 + random() % (shape.size() == 2 ? 40 : 7);
    if (trial % 25 == 0) shape = {11, 300};
    const int width = 1 << random() % 4;
    const std::string stored = RandomBytes(NumElements(shape) * width, random);
    std::string expected;
    for (int64_t i = 0; i < NumElements(shape); ++i) {
      int64_t position = 0;
      int64_t rest = i;
      for (size_t d = shape.size(); d-- > 0; rest /= shape[d]) {
        position = position * shape[d] + rest % shape[d];
      }
      expected += stored.substr(position * width, width);
    }
    const ReorderOptions options = {
        .scratch_directory = directory_.path(),
        .on_progress = [&](int64_t done, int64_t total) { through_scratch += done == total; },
        .tile_bytes = int64_t{16} << random() % 12,
        .run_bytes = int64_t{1} << random() % 7};
    const std::string file =
        Npy(absl::StrCat("<u", width), absl::StrJoin(shape, ","), stored, true);
    ASSERT_EQ(Load(file, {}, options, 1 + random() % 999).value().bytes, expected) << trial;
  }
  EXPECT_GT(through_scratch, kTrials / 5);
  EXPECT_LT(through_scratch, kTrials * 4 / 5);
  EXPECT_THAT(directory_.List(), ElementsAre("f"));
}

TEST_F(FilesTest, IntegersConvertOnlyWithoutLoss) {
  const auto convert = [&](const std::string& bytes, DType from, DType to) {
    const auto file = File::OpenForReading(directory_.Write("f", bytes)).value();
    return ReadAll(ConvertIntegers(FileBytes(file, 0), from, to),
                   std::ssize(bytes) * BitsOf(to) / BitsOf(from));
  };
  EXPECT_EQ(convert(Bytes<int64_t>({INT32_MIN, INT32_MAX}), DType::kInt64, DType::kInt32).value(),
            Bytes<int32_t>({INT32_MIN, INT32_MAX}));
  EXPECT_EQ(convert("\xFF", DType::kInt8, DType::kInt64).value(), Bytes<int64_t>({-1}));
  EXPECT_EQ(convert("\xFF", DType::kUint8, DType::kInt64).value(), Bytes<int64_t>({255}));
  ExpectInvalid(convert(Bytes<int64_t>({0, -2147483649}), DType::kInt64, DType::kInt32).status(),
                "element 1 is -2147483649");
  ExpectInvalid(convert(Bytes<uint32_t>({1U << 31}), DType::kUint32, DType::kInt32).status(),
                "is 2147483648");
}

TEST_F(FilesTest, PathsAndTensorNamesMayHoldColons) {
  const std::string path = directory_.Write("12:30.safetensors", "");
  directory_.Write("12", "");
  EXPECT_EQ(SplitTensorPath(path).tensor, std::nullopt);
  EXPECT_EQ(SplitTensorPath(path + ":dense/kernel:0").file, path);
  EXPECT_EQ(SplitTensorPath(path + ":dense/kernel:0").tensor, "dense/kernel:0");
  EXPECT_EQ(SplitTensorPath(":").file, ":");
}

TEST_F(FilesTest, EveryDTypeIsWrittenFromManyThreadsAndReadBack) {
  std::mt19937 random(3);
  std::vector<NamedSpec> specs = {{"scalar", {DType::kInt8, {}}}, {"none", {DType::kInt4, {0, 2}}}};
  for (const DTypeInfo& info : kDTypes) {
    specs.push_back({"\"é\n"s + info.name, {info.dtype, {3, 5 * info.packing}}});
  }
  constexpr int64_t kPiece = 7;
  std::vector<std::string> contents;
  std::vector<std::pair<size_t, int64_t>> pieces;
  for (size_t i = 0; i < specs.size(); ++i) {
    contents.push_back(RandomBytes(specs[i].spec.num_bytes(), random));
    for (int64_t at = 0; at < std::ssize(contents[i]); at += kPiece) pieces.emplace_back(i, at);
  }
  std::ranges::shuffle(pieces, random);

  const auto writer = SafetensorsWriter::Create(directory_ / "f", specs, {{"by", "me"}}).value();
  std::atomic<size_t> next = 0;
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (size_t p = next++; p < pieces.size(); p = next++) {
        const auto [i, at] = pieces[p];
        EXPECT_TRUE(writer->Write(i, at, absl::Cord(contents[i].substr(at, kPiece))).ok());
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  ASSERT_TRUE(writer->Commit().ok());

  const TensorFile file = TensorFile::Open(directory_ / "f").value();
  EXPECT_EQ(file.metadata, (Metadata{{"by", "me"}, {"format", "pt"}}));
  for (size_t i = 0; i < specs.size(); ++i) {
    const StoredTensor tensor = file.Find(specs[i].name).value();
    const TensorSource source = OpenTensor(file, tensor).value();
    EXPECT_EQ(ToString(source.spec), ToString(specs[i].spec));
    EXPECT_EQ(ReadAll(source.read, tensor.size).value(), contents[i]) << specs[i].name;
    EXPECT_EQ(tensor.offset % CeilDiv(tensor.bits, 8), 0) << specs[i].name;
  }
}

TEST_F(FilesTest, TheWriterRefusesAnIncompleteOrAmbiguousFile) {
  const NamedSpec tensor = {"t", {DType::kUint8, {4}}};
  ExpectInvalid(SafetensorsWriter::Create(directory_ / "f", {tensor, tensor}).status(), "is taken");
  const auto writer = SafetensorsWriter::Create(directory_ / "f", {tensor}).value();
  EXPECT_FALSE(writer->Write(0, 3, absl::Cord("ab")).ok());
  EXPECT_TRUE(writer->Write(0, 0, absl::Cord("ab")).ok());
  EXPECT_THAT(writer->Commit().ToString(), HasSubstr("got 2 of its 4 bytes"));
  EXPECT_THAT(directory_.List(), IsEmpty());
}

class OutputFileTest : public testing::TestWithParam<OutputFile::Staging> {
 protected:
  std::unique_ptr<OutputFile> Stage(const std::string& name) const {
    std::unique_ptr<OutputFile> file = OutputFile::Create(directory_ / name, 3, GetParam()).value();
    EXPECT_TRUE(file->WriteAt(0, absl::Cord("new")).ok());
    return file;
  }

  void ExpectUntouched() const {
    EXPECT_THAT(directory_.List(), ElementsAre("out"));
    EXPECT_EQ(directory_.Read("out"), "old bytes");
  }

  TempDirectory directory_;
  const std::string path_ = directory_.Write("out", "old bytes");
};

TEST_P(OutputFileTest, AppearsOnlyOnCommit) {
  Stage("out").reset();
  ExpectUntouched();
  const auto file = Stage("fresh");
  EXPECT_FALSE(fs::exists(directory_ / "fresh"));
  ASSERT_TRUE(file->Commit().ok());
  EXPECT_EQ(directory_.Read("fresh"), "new");
  EXPECT_THAT(directory_.List(), ElementsAre("fresh", "out"));
}

TEST_P(OutputFileTest, ReplacesThroughALinkAndKeepsThePermissions) {
  fs::permissions(path_, fs::perms{0660});
  fs::create_symlink("out", directory_ / "link");
  ASSERT_TRUE(Stage("link")->Commit().ok());
  EXPECT_EQ(directory_.Read("out"), "new");
  EXPECT_EQ(fs::status(path_).permissions(), fs::perms{0660});
  EXPECT_THAT(directory_.List(), ElementsAre("link", "out"));
}

TEST_P(OutputFileTest, RefusesWhatIsNoFile) {
  ASSERT_EQ(mkfifo((directory_ / "pipe").c_str(), 0600), 0);
  ExpectInvalid(OutputFile::Create(directory_ / "pipe", 1, GetParam()).status(), "name a file");
  ExpectInvalid(OutputFile::Create(directory_ / "no/f", 1, GetParam()).status(), "No such file");
}

TEST_P(OutputFileTest, ASignalLeavesNothing) {
  const bool survives_kill = GetParam() == OutputFile::Staging::kUnnamed;
  const int signal = survives_kill ? SIGKILL : SIGTERM;
  const auto die = [&] {
    const auto file = Stage("out");
    std::raise(signal);
  };
  EXPECT_EXIT(die(), testing::KilledBySignal(signal), "");
  ExpectUntouched();
}

TEST_P(OutputFileTest, ALackOfSpaceLeavesNothing) {
  const auto overfill = [&] {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit limit = {kMiB, kMiB};
    setrlimit(RLIMIT_FSIZE, &limit);
    const absl::Status status = [&]() -> absl::Status {
      QUANTD_ASSIGN_OR_RETURN(const auto file, OutputFile::Create(path_, 2 * kMiB, GetParam()));
      return file->WriteAt(kMiB, absl::Cord("new"));
    }();
    std::_Exit(absl::IsResourceExhausted(status) ? 0 : 1);
  };
  EXPECT_EXIT(overfill(), testing::ExitedWithCode(0), "");
  ExpectUntouched();
}

INSTANTIATE_TEST_SUITE_P(Staging, OutputFileTest,
                         testing::Values(OutputFile::Staging::kUnnamed,
                                         OutputFile::Staging::kHidden));

}  // namespace
}  // namespace quantd
