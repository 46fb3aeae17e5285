#include "client/cli/quantctl.h"
#include "absl/strings/str_cat.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <random>
#include <sstream>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/cli/progress_bar.h"
#include "io/tensor_source.h"
#include "runtime/engine.h"
#include "server/server.h"
#include "tests/client/cli/run_quantctl.h"
#include "tests/io/sample_files.h"
#include "tests/support/scripted_device.h"

namespace quantd::cli {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::StartsWith;

// Works in a directory of sample files.
class QuantctlTest : public testing::Test {
 protected:
  QuantctlTest() {
    unsetenv("QUANTD_SERVER");
    fs::current_path(directory_.path());
    directory_.Write("x.npy", Npy("<f4", "2, 2", Bytes<float>({2, 4, -6, 8})));
    directory_.Write("f64.npy", Npy("<f8", "2,", Bytes<double>({1, 2})));
    directory_.Write("i64.npy", Npy("<i8", "2,", Bytes<int64_t>({-1, 10})));
    directory_.Write("huge.npy", Npy("<i8", "1,", Bytes<int64_t>({int64_t{1} << 40})));
    directory_.Write("void.npy", Npy("<V2", "2,", Bytes<uint16_t>({0x3F80, 0xC000})));
    directory_.Write("a:b.safetensors",
                     Safetensors("{'w:0':{'dtype':'F32','shape':[1],'data_offsets':[0,4]},"
                                 "'\\u001b[2J':{'dtype':'F8_E5M2FNUZ','shape':[1],"
                                 "'data_offsets':[4,5]}}",
                                 Bytes<float>({3}) + "a"));
  }
  ~QuantctlTest() override { fs::current_path(previous_directory_); }

  Outcome Quantctl(const std::string& line) const { return RunLine(server_flag_ + line); }

  // Returns the standard output of a command that must succeed.
  std::string Output(const std::string& line) const {
    const Outcome outcome = Quantctl(line);
    EXPECT_EQ(outcome.status, kExitDone) << line << ": " << outcome.err;
    return outcome.out;
  }

  // The spec and the bytes of the tensor y in the file "out".
  static std::pair<std::string, std::string> Result() {
    const TensorFile file = TensorFile::Open("out").value();
    const TensorSource y = OpenTensor(file, file.Find("y").value()).value();
    return {ToString(y.spec), ReadAll(y.read, y.spec.num_bytes(), kMiB).value()};
  }

  const fs::path previous_directory_ = fs::current_path();
  TempDirectory directory_;
  std::string server_flag_;
};

// Runs each test with the service in the process, and with a server on loopback.
class ServiceTest : public QuantctlTest, public testing::WithParamInterface<bool> {
 protected:
  ServiceTest() {
    if (!GetParam()) return;
    server_ = Server::Start({.listen = {"127.0.0.1:0"}, .devices = {"cpu"}}).value();
    server_flag_ = "--server " + server_->addresses().front() + " ";
  }

  std::unique_ptr<Server> server_;
};

INSTANTIATE_TEST_SUITE_P(Where, ServiceTest, testing::Bool(),
                         [](const auto& info) { return info.param ? "Remote" : "Embedded"; });

TEST_P(ServiceTest, RunsOperators) {
  const struct {
    const char* line;
    const char* spec;
    std::string bytes;
  } cases[] = {
      {"quantize x=x.npy scales=2 --dtype int8", "int8[2, 2]", Bytes<int8_t>({1, 2, -3, 4})},
      {"quantize --axis -1 --div-mode false x=x.npy scales=1,2 --dtype=int8", "int8[2, 2]",
       Bytes<int8_t>({2, 8, -6, 16})},
      {"quantize x=x.npy scales=1,2 --axis=-2 --div_mode false --dtype int8 --device cpu",
       "int8[2, 2]", Bytes<int8_t>({2, 4, -12, 16})},
      {"quantize x=x.npy scales=f64.npy zero_points=i64.npy --dtype int8", "int8[2, 2]",
       Bytes<int8_t>({1, 12, -7, 14})},
      {"quantize x=x.npy --shape x=1x4 scales=2 --dtype int4", "int4[1, 4]", "\x21\x4D"},
      {"quantize x=void.npy --as x=bf16 scales=0.5 --as scales=half --dtype int8", "int8[2]",
       Bytes<int8_t>({2, -4})},
      {"quantize x=a:b.safetensors:w:0 --shape x= scales=-1e0 --dtype int8", "int8[]", "\xFD"},
      {"dtype_cast x=f64.npy --dtype float64", "float64[2]", Bytes<double>({1, 2})},
      {"dtype_cast x=-128,127 --as x=int8 --dtype int16", "int16[2]", Bytes<int16_t>({-128, 127})},
      {"trans_quant_param scale=0.1", "int64[1]", Bytes<int64_t>({0x40003DCCC000})},
  };
  for (const auto& [line, spec, bytes] : cases) {
    SCOPED_TRACE(line);
    Output(absl::StrCat("run ", line, " -o out"));
    EXPECT_EQ(Result().first, spec);
    EXPECT_EQ(Result().second, bytes);
  }
}

TEST_P(ServiceTest, AnIntegerLiteralTakesTheSchemasDType) {
  const std::string one = Bytes<uint16_t>({0x3C00});
  directory_.Write("ones.npy", Npy("<f2", "2, 2", one + one + one + one));
  Output(
      "run flat_quant x=1,1,1,1,1,1,1,1 --as x=half --shape x=2x2x2 kronecker_p1=ones.npy "
      "kronecker_p2=ones.npy group_list=1,0 --group-list-type 1 -o out");
  EXPECT_EQ(Result().second, Bytes<uint8_t>({0x77, 0x77, 0, 0}));
}

TEST_P(ServiceTest, ReadsItsOwnOutputUnaided) {
  for (const std::string dtype : {"int4", "int4x8", "hifloat8", "float4_e2m1"}) {
    Output("run dtype_cast x=0,1,2,3,4,6,-1,-2 -o small --dtype " + dtype);
    Output("run dtype_cast x=small --dtype int8 -o out");
    EXPECT_EQ(Result().second, Bytes<int8_t>({0, 1, 2, 3, 4, 6, -1, -2})) << dtype;
  }
}

TEST_P(ServiceTest, StreamsATensorOfManyChunks) {
  constexpr int kRows = 1531;
  constexpr int kColumns = 1009;
  std::mt19937 random(1);
  std::vector<float> by_column(kRows * kColumns);
  std::vector<int8_t> expected(by_column.size());
  for (int i = 0; i < kRows * kColumns; ++i) {
    expected[i] = static_cast<int8_t>(random());
    by_column[i % kColumns * kRows + i / kColumns] = expected[i];
  }
  directory_.Write("big.npy", Npy("<f4", "1531, 1009", Bytes(by_column), true));
  Output("run quantize x=big.npy scales=1 --dtype int8 -o out");
  EXPECT_TRUE(Result().second == Bytes(expected));
}

TEST_P(ServiceTest, ReportsARun) {
  const Outcome outcome = Quantctl("run dynamic_quant x=f64.npy --device cpu -o out");
  EXPECT_THAT(outcome.out, AllOf(StartsWith("out: y int8[2], scale float32[]\n8 B in, 6 B out, "),
                                 HasSubstr("/s) on cpu\n")));
  EXPECT_EQ(outcome.err, "quantctl: x is float64; converting it to float32\n");
  EXPECT_THAT(Output("run dtype_cast x=1 --dtype bf16 -o out --device cpu --json"),
              HasSubstr(R"("outputs":[{"name":"y","dtype":"bfloat16","shape":[1],"bytes":2}],)"
                        R"("devices":["cpu"],"seconds":)"));
}

TEST_P(ServiceTest, ABadRequestSaysWhyAndWritesNothing) {
  fs::create_symlink("x.npy", "soft");
  fs::create_hard_link("x.npy", "hard");
  const std::vector<std::string> before = directory_.List();
  // "Q" stands for the start of a call that is right but for its x.
  constexpr std::pair<const char*, const char*> kCases[] = {
      {"", "no command is given"},
      {"rnu", "did you mean 'run'?"},
      {"run", "too few arguments"},
      {"ops a b", "'b' is one argument too many"},
      {"devices --jsno", "did you mean '--json'?"},
      {"devices --device abacus", "abacus"},
      {"run quantise -o out", "did you mean 'quantize'?"},
      {"run quantize x=1 scales=1 --dtype int8", "add -o"},
      {"run quantize x=1 scales=1 -o out", "dtype"},
      {"run quantize x=1 scales=0.1,nan --axis 0 --dtype int8 -o out", "scales"},
      {"run dtype_cast x=x.npy --dtype int8 -o ./x.npy", "would replace the input"},
      {"run dtype_cast x=x.npy --dtype int8 -o soft", "would replace the input"},
      {"run dtype_cast x=soft --dtype int8 -o hard", "would replace the input"},
      {"run dtype_cast x=x.npy --dtype int8 -o y.npy", "the output is a safetensors file"},
      {"run dtype_cast x=x.npy --dtype int8 -o .", "is a directory"},
      {"run dtype_cast x=x.npy -o --dtype int8", "--output needs FILE"},
      {"Q x=1 -o other", "--output is given 2 times"},
      {"Q x.npy", "write it as in x=weights.npy"},
      {"Q x=1 x=2", "'x' is given twice"},
      {"Q x=1 zero_point=1", "did you mean 'zero_points'?"},
      {"Q x=1 --div-mod true", "div_mode"},
      {"Q x=1 --div-mode maybe", "maybe"},
      {"Q --div-mode x=1", "a boolean takes true or false"},
      {"Q x=1 --div-mode true --div_mode true", "given twice"},
      {"Q x=none.npy", "x: cannot open 'none.npy'"},
      {"Q x=x.npy:w", "leave out ':w'"},
      {"Q x=a:b.safetensors", "holds 2 tensors"},
      {"Q x=a:b.safetensors:w:1", "did you mean 'w:0'?"},
      {"Q x=void.npy", "--as x=bfloat16"},
      {"Q x=i64.npy", "int64"},
      {"Q x=1 zero_points=huge.npy", "zero_points: element 0 is 1099511627776"},
      {"Q x=1e39", "would become inf"},
      {"Q x=1 zero_points=128 --as zero_points=int8", "'128' is no int8"},
      {"Q x=1 --as x=bfloat61", "did you mean 'bfloat16'?"},
      {"Q x=1 --as y=half", "--as names 'y'"},
      {"Q x=x.npy --shape x=3", "keep its 4 elements"},
      {"Q x=x.npy --shape x=2x-1", "is not a shape"},
      {"Q x=x.npy --shape x=4294967296x4294967296", "overflows"},
      {"infer dtype_cast x=float32 --dtype int8", "is not DTYPE:SHAPE"},
      {"infer dtype_cast x=float32:3 --dtype int4", "int4"},
  };
  for (const auto& [line, words] : kCases) {
    SCOPED_TRACE(line);
    const Outcome outcome =
        Quantctl(absl::StrReplaceAll(line, {{"Q", "run quantize scales=1 --dtype int8 -o out"}}));
    EXPECT_EQ(outcome.status, kExitBadRequest);
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, HasSubstr(words));
    EXPECT_EQ(directory_.List(), before);
  }
}

TEST_P(ServiceTest, InfersOutputs) {
  EXPECT_EQ(Output("infer dynamic_quant x=bf16:1024x4096 --dtype int4"),
            "y      int4     [1024, 4096]  2.0 MiB\n"
            "scale  float32  [1024]        4.0 KiB\n");
  EXPECT_EQ(Output("infer dtype_cast x=half: --dtype int8 --json"),
            R"({"outputs":[{"name":"y","dtype":"int8","shape":[],"bytes":1}]})"
            "\n");
}

TEST_P(ServiceTest, DescribesOperatorsAndDevices) {
  EXPECT_THAT(Output("ops"), HasSubstr("\nflat_quant "));
  const std::string description = Output("ops quantize");
  EXPECT_THAT(description, AllOf(HasSubstr("zero_points"), HasSubstr("--div-mode true|false")));
  EXPECT_THAT(Output("run quantize --help"), AllOf(HasSubstr(description), HasSubstr("--shape")));
  EXPECT_THAT(Output("ops quantize --json"),
              HasSubstr(R"("type":"bool","choices":[],"default":true,"required":false)"));
  EXPECT_THAT(Output("devices"), ContainsRegex("\ncpu +ready"));
  EXPECT_THAT(Output("devices --device cpu --json"), StartsWith(R"({"devices":[{"name":"cpu",)"));
}

TEST_F(QuantctlTest, InspectsFilesWithoutDrivingTheTerminal) {
  EXPECT_EQ(Output("inspect a:b.safetensors"),
            "\\x1b[2J  F8_E5M2FNUZ  [1]  1 B  a dtype that Quantd lacks\n"
            "w:0      float32      [1]  4 B\n"
            "safetensors, 2 tensors, 5 B\n");
  EXPECT_THAT(Output("inspect a:b.safetensors:w:0"), StartsWith("w:0"));
  EXPECT_THAT(Output("inspect --json void.npy"), HasSubstr(R"("dtype":null,"shape":[2])"));
  fs::rename("void.npy", "--json");
  EXPECT_THAT(Output("inspect -- --json"), HasSubstr("name its dtype with --as"));
}

TEST_F(QuantctlTest, PrintsHelpAndVersion) {
  EXPECT_THAT(Output("--help"), HasSubstr("\n  inspect "));
  EXPECT_THAT(Output("infer -h"), StartsWith("Usage: quantctl infer OP"));
  EXPECT_THAT(Output("--version"), ContainsRegex("^quantctl [0-9]+\\.[0-9]+"));
}

TEST_F(QuantctlTest, TheFlagOverridesTheEnvironmentsServer) {
  const std::string address = "unix:" + directory_ / "nobody";
  setenv("QUANTD_SERVER", address.c_str(), 1);
  const Outcome outcome = Quantctl("ops --retries 0");
  EXPECT_EQ(outcome.status, kExitFailed);
  EXPECT_THAT(outcome.err, HasSubstr("cannot reach quantd at '" + address + "'"));
  EXPECT_EQ(Quantctl("inspect x.npy").status, kExitDone);

  const auto server = Server::Start({.listen = {"unix:" + directory_ / "socket"}}).value();
  EXPECT_EQ(Quantctl("ops --server " + server->addresses().front()).status, kExitDone);
}

TEST_F(QuantctlTest, ATokenComesFromAFlagOrTheEnvironmentAndHealthNeedsNone) {
  directory_.Write("token", "secret\n");
  const auto server =
      Server::Start(
          {.listen = {"127.0.0.1:0"}, .devices = {"cpu"}, .security = {.token_file = "token"}})
          .value();
  server_flag_ = "--server " + server->addresses().front() + " ";
  EXPECT_THAT(Quantctl("ops").err, HasSubstr("needs a token"));
  EXPECT_EQ(Quantctl("ops --token-file token").status, kExitDone);
  setenv("QUANTCTL_TOKEN_FILE", "token", 1);
  EXPECT_EQ(Quantctl("ops").status, kExitDone);
  EXPECT_THAT(Quantctl("ops --token-file missing").err, HasSubstr("cannot read the token file"));
  unsetenv("QUANTCTL_TOKEN_FILE");

  EXPECT_EQ(Output("health"), "serving\n");
  server->DropReadiness();
  EXPECT_EQ(Quantctl("health").status, kExitFailed);
  EXPECT_EQ(Output("health liveness"), "serving\n");
}

TEST_F(QuantctlTest, ARunThatFailsLateIsRepeatedIntoTheSameFile) {
  constexpr int64_t kBytes = 24 * kMiB;
  std::string bytes(kBytes, 0);
  for (int64_t i = 0; i < kBytes; i += 4093) bytes[i] = static_cast<char>(i);
  directory_.Write("large.npy", Npy("|u1", absl::StrCat(kBytes, ","), bytes));
  int attempts = 0;
  Devices devices;
  test::AddScripted(devices, "cpu").script.before = [&](const Launch&, const Slab& slab) {
    if (slab.first_unit == 0) ++attempts;
    const bool fails = attempts == 1 && slab.first_unit * kSpanElements >= kBytes - kMiB;
    return fails ? absl::ResourceExhaustedError("no memory") : absl::OkStatus();
  };
  const auto server =
      Server::Start({.listen = {"127.0.0.1:0"}}, std::make_unique<Engine>(std::move(devices)))
          .value();
  Output("run dtype_cast x=large.npy --dtype uint8 -o out --server " + server->addresses().front());
  EXPECT_EQ(attempts, 2);
  EXPECT_TRUE(Result().second == bytes);
}

TEST_F(QuantctlTest, ALostResultIsAFailure) {
  std::ostream broken(nullptr);
  std::ostringstream err;
  EXPECT_EQ(RunQuantctl({"inspect", "x.npy"}, {broken, err}), kExitFailed);
  EXPECT_THAT(err.str(), HasSubstr("standard output"));
}

std::string DrawnAfter(absl::Duration time, int terminal_columns) {
  std::ostringstream text;
  const Console console = {text, text, terminal_columns};
  ProgressBar(console, absl::UnixEpoch()).Update("op", kGiB, 2 * kGiB, absl::UnixEpoch() + time);
  return text.str();
}

TEST(ProgressBarTest, ShowsOnlyLongWorkOnATerminalAndErasesItself) {
  EXPECT_EQ(DrawnAfter(absl::Seconds(5), 0), "");
  EXPECT_EQ(DrawnAfter(absl::Milliseconds(50), 80), "");
  EXPECT_THAT(DrawnAfter(absl::Seconds(5), 80), HasSubstr("1.0 GiB of 2.0 GiB"));
  EXPECT_EQ(DrawnAfter(absl::Seconds(5), 11), "\rop  50% [#\r          \r");
}

}  // namespace
}  // namespace quantd::cli
