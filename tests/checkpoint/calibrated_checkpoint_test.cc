// Writing what calibration found into a checkpoint, and reading a checkpoint back as floats.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "checkpoint/band_codec.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/model_reader.h"
#include "io/safetensors.h"
#include "runtime/local_executor.h"
#include "tests/conformance/inputs.h"
#include "tests/io/sample_files.h"
#include "tests/support/status_matchers.h"

namespace quantd::test {
namespace {

using enum absl::StatusCode;
using enum DType;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Tensors = Operators::Tensors;

const std::string kAttention = "layers.0.self_attn";
const std::string kQuery = kAttention + ".q_proj";
const std::string kKey = kAttention + ".k_proj";
const std::string kOutput = kAttention + ".o_proj";

Tensor Number(float value) { return Repeat({kFloat32, {1}}, {value}); }
Tensor AsBytes(const Tensor& tensor) { return {{kUint8, {tensor.spec.num_bytes()}}, tensor.bytes}; }

class CalibratedCheckpointTest : public testing::Test {
 protected:
  CalibratedCheckpointTest() { Source({kQuery, kKey, kOutput}); }

  void Save(const std::string& name, const Tensors& tensors) const {
    std::vector<NamedSpec> specs;
    for (const auto& [key, tensor] : tensors) specs.push_back({key, tensor.spec});
    const auto writer = SafetensorsWriter::Create(directory_ / name, specs).value();
    for (size_t i = 0; i < specs.size(); ++i)
      ASSERT_TRUE(IsOk(writer->Write(i, 0, tensors.at(specs[i].name).bytes)));
    ASSERT_TRUE(IsOk(writer->Commit()));
  }

  void Source(const std::vector<std::string>& modules, const Shape& shape = {128, 128}) {
    weights_ = {{"norm.weight", Repeat({kBFloat16, {4}}, {1})}};
    for (const std::string& module : modules)
      weights_[module + ".weight"] = draw_.Normal({kBFloat16, shape});
    std::filesystem::create_directory(directory_ / "src");
    directory_.Write("src/config.json", R"({"dtype": "bfloat16"})");
    Save("src/model.safetensors", weights_);
  }

  CheckpointRequest RequestFor(absl::string_view scheme) const {
    return {.source = directory_ / "src",
            .destination = directory_ / "dst",
            .scheme = std::string(scheme),
            .overwrite = true,
            .calibration = CalibrationRequest()};
  }

  absl::Status Write(const CheckpointRequest& request, const Tensors& results,
                     const std::string& card = "") const {
    Save("results.safetensors", results);
    QUANTD_ASSIGN_OR_RETURN(const auto checkpoint, Checkpoint::Plan(request));
    const auto go_on = [](int64_t /*done*/, int64_t /*total*/) { return absl::OkStatus(); };
    return checkpoint->Write(operators_, go_on, {{directory_ / "results.safetensors"}, card})
        .status();
  }

  std::vector<float> Stored(const std::string& name) const {
    const ModelTensor tensor = Model::Open(directory_ / "dst").value().tensors.at(name);
    return ToFloats(tensor.ReadElements(0, tensor.spec.num_elements()).value());
  }

  // The config without its spaces and line breaks.
  std::string Config() const {
    std::string text = directory_.Read("dst/config.json");
    std::erase_if(text, [](char letter) { return letter == ' ' || letter == '\n'; });
    return text;
  }

  TempDirectory directory_;
  Draw draw_{1};
  Tensors weights_;
  const LocalExecutor executor_ = LocalExecutor::Open({.devices = {"cpu"}}).value();
  const Operators operators_{executor_, ""};
};

TEST_F(CalibratedCheckpointTest, EverySchemeReadsBackAsTheSolversValues) {
  // Its rows fill more than one band.
  const std::string module = "layers.0.experts.0.down_proj";
  const std::string name = module + ".weight";
  Source({module}, {1152, 2048});
  const Tensor other = draw_.Normal(weights_[name].spec);
  for (const Scheme& listed : AllSchemes()) {
    SCOPED_TRACE(listed.name);
    CheckpointRequest request = RequestFor(listed.name);
    if (listed.layout == Layout::kCompressedTensors) request.loaders = {"transformers"};
    const auto checkpoint = Checkpoint::Plan(request).value();
    const Scheme& scheme = *checkpoint->plan().steps.at(0).scheme;
    Attributes attributes = QuantizationAttributes(scheme, other.spec);
    Attributes decoding = {{"dtype", "bfloat16"}};
    for (const char* size : {"row_block_size", "col_block_size"}) {
      if (attributes.contains(size)) decoding[size] = attributes[size];
    }
    Tensors results;
    if (scheme.has(Extra::kGlobalScale)) {
      decoding["global_scale"] = attributes["global_scale"] = 256.0;
      results[name + ":global_scale"] = Number(256);
    }
    attributes.insert({{"scale_dtype", NameOf(scheme.scale_dtype(kBFloat16))},
                       {"zero_points", scheme.has(Extra::kZeroPoints)},
                       {"negative_scales", scheme.name == "W4A16"},
                       {"candidates", int64_t{2}}});
    const Tensors solved = operators_.Run("calibrated_quant", {{"x", other}}, attributes).value();
    for (const auto& [part, tensor] : solved)
      results[absl::StrCat(name, ":", part)] = AsBytes(tensor);
    ASSERT_TRUE(IsOk(Write(request, results)));

    Tensors codes = {{"x", solved.at("y")}, {"scales", solved.at("scale")}};
    if (solved.contains("zero_point")) codes["zero_points"] = solved.at("zero_point");
    const Tensor want = operators_.Run("dequantize", codes, decoding).value().at("y");
    std::string got(want.bytes.size(), '\0');
    ASSERT_TRUE(IsOk(ModelReader::Open(directory_ / "dst")->Read(operators_, name, got.data())));
    EXPECT_TRUE(want.bytes == got);
  }
}

TEST_F(CalibratedCheckpointTest, WithoutCodesItHasThePlainBytes) {
  for (const char* scheme : {"W4A16", "NVFP4A16", "MXFP4", "FP8_BLOCK", "W8A8_DYNAMIC"}) {
    CheckpointRequest request = RequestFor(scheme);
    const auto files = [&] {
      EXPECT_TRUE(IsOk(Write(request, {})));
      const Model model = Model::Open(directory_ / "dst").value();
      return Config() + directory_.Read("dst/" + model.ShardNames().at(0));
    };
    const std::string calibrated = files();
    request.calibration.reset();
    EXPECT_TRUE(files() == calibrated) << scheme;
  }
}

TEST_F(CalibratedCheckpointTest, OtherFloatsTakeThePlaceOfTheSources) {
  ASSERT_TRUE(IsOk(Write(RequestFor("FP8_DYNAMIC"),
                         {{"norm.weight", Repeat({kBFloat16, {4}}, {2, 3})},
                          {kKey + ".weight", Repeat({kBFloat16, {128, 128}}, {896})}})));
  EXPECT_THAT(Stored("norm.weight"), ElementsAre(2, 3, 2, 3));
  EXPECT_THAT(Stored(kKey + ".weight_scale"), testing::Each(2));
}

TEST_F(CalibratedCheckpointTest, JoinedLayersShareTheScaleOfTheirActivations) {
  const Tensors amaxes = {{kQuery + ".weight:input_amax", Number(7)},
                          {kKey + ".weight:input_amax", Number(28)},
                          {kOutput + ".weight:input_amax", Number(NAN)}};
  ASSERT_TRUE(IsOk(Write(RequestFor("FP8"), amaxes)));
  EXPECT_THAT(Stored(kQuery + ".input_scale"), ElementsAre(28.0 / 448));
  EXPECT_THAT(Stored(kKey + ".input_scale"), ElementsAre(28.0 / 448));
  EXPECT_THAT(Stored(kOutput + ".input_scale"), ElementsAre(1));
  EXPECT_THAT(Config(), HasSubstr(R"("dynamic":false,"strategy":"tensor")"));
  EXPECT_THAT(ModelReader::Open(directory_ / "dst")->ActivationScales()->text(),
              HasSubstr(R"(q_proj.input_scale":[0.0625])"));

  ASSERT_TRUE(IsOk(Write(RequestFor("NVFP4"), amaxes)));
  EXPECT_THAT(Stored(kQuery + ".input_global_scale"), ElementsAre(2688.0 / 28));
  EXPECT_THAT(Stored(kOutput + ".input_global_scale"), ElementsAre(1));
  EXPECT_THAT(Config(), HasSubstr(R"("dynamic":"local","strategy":"tensor_group")"));
}

TEST_F(CalibratedCheckpointTest, AnExpertThatSawNoTokenTakesItsNeighboursScale) {
  Source({"l.0.experts.0.up_proj", "l.0.experts.0.down_proj", "l.0.experts.1.up_proj",
          "l.0.experts.1.down_proj"});
  ASSERT_TRUE(IsOk(
      Write(RequestFor("NVFP4"), {{"l.0.experts.0.up_proj.weight:input_amax", Number(6)},
                                  {"l.0.experts.0.down_proj.weight:input_amax", Number(448)}})));
  EXPECT_THAT(Stored("l.0.experts.1.up_proj.input_global_scale"), ElementsAre(448));
  EXPECT_THAT(Stored("l.0.experts.1.down_proj.input_global_scale"), ElementsAre(6));
}

TEST_F(CalibratedCheckpointTest, StoresTheScalesOfAnFp8Cache) {
  CheckpointRequest request = RequestFor("W4A16");
  request.calibration = {.kv_cache = "FP8", .attention = {kAttention}};
  ASSERT_TRUE(IsOk(Write(
      request, {{kAttention + ":k_amax", Number(56)}, {kAttention + ":v_amax", Number(896)}})));
  EXPECT_THAT(Stored(kAttention + ".k_scale"), ElementsAre(0.125));
  EXPECT_THAT(Stored(kAttention + ".v_scale"), ElementsAre(2));
  EXPECT_THAT(Config(), HasSubstr(R"("kv_cache_scheme":{"num_bits":8,"type":"float")"));
  EXPECT_THAT(ModelReader::Open(directory_ / "dst")->ListTensors().text(), Not(HasSubstr("scale")));

  request.calibration->attention = {};
  EXPECT_TRUE(Fails(Write(request, {}), kInvalidArgument, "no module of this model has a KV"));
  request.calibration->attention = {"layers.1.self_attn"};
  EXPECT_TRUE(Fails(Write(request, {}), kInvalidArgument, "'layers.1.self_attn' has no weight"));
}

TEST_F(CalibratedCheckpointTest, GivesVllmAscendNothingThatItWouldMisread) {
  CheckpointRequest request = RequestFor("FP8");
  request.loaders = {"vllm-ascend"};
  EXPECT_THAT(Checkpoint::Plan(request).value()->ListLayers().text(),
              AllOf(HasSubstr(R"("FP8_DYNAMIC")"), Not(HasSubstr(R"("FP8")"))));
  request.calibration->kv_cache = "fp8";
  EXPECT_TRUE(Fails(Checkpoint::Plan(request), kInvalidArgument, "leave out --kv-cache"));
}

TEST_F(CalibratedCheckpointTest, AllowsNegativeScalesOnlyWhereLoadersAreKnownToTakeThem) {
  const auto allows = [](const CheckpointRequest& request) {
    return Checkpoint::Plan(request).value()->ListLayers().text().contains("negative_scales");
  };
  for (const Scheme& scheme : AllSchemes()) {
    if (scheme.pairs_rows) continue;
    EXPECT_EQ(allows(RequestFor(scheme.name)), scheme.name == "W4A16" || scheme.name == "W8A16")
        << scheme.name;
  }
  Source({"l.0.experts.0.up_proj"});
  CheckpointRequest request = RequestFor("W4A16");
  request.loaders = {"vllm-ascend"};
  EXPECT_FALSE(allows(request));
}

TEST_F(CalibratedCheckpointTest, RefusesResultsThatDoNotFitThePlan) {
  const auto codes_of = [](const std::string& module, float global_scale, float scale = 1) {
    return Tensors{{module + ".weight:y", Repeat({kUint8, {128 * 64}}, {0})},
                   {module + ".weight:scale", AsBytes(Repeat({kFloat8E4M3, {128, 8}}, {scale}))},
                   {module + ".weight:global_scale", Number(global_scale)}};
  };
  Tensors unequal = codes_of(kQuery, 1);
  unequal.merge(codes_of(kKey, 2));
  const std::pair<Tensors, std::string> cases[] = {
      {{{"absent:y", Number(1)}}, "'absent:y' among the results of calibration has no place"},
      {{{"norm.weight", Number(1)}}, "is float32[1], not bfloat16[4]"},
      {{{kKey + ".weight:y", Repeat({kUint8, {128 * 64}}, {0})}}, "calibration is missing"},
      {codes_of(kKey, 0), "is 0, not a finite number above 0"},
      {codes_of(kKey, 1, NAN), "holds a NaN or an infinity"},
      {unequal, "but a layer that vLLM joins with it has 2"},
  };
  for (const auto& [results, words] : cases) {
    EXPECT_TRUE(Fails(Write(RequestFor("NVFP4A16"), results), kInvalidArgument, words));
    EXPECT_FALSE(std::filesystem::exists(directory_ / "dst"));
  }
}

TEST_F(CalibratedCheckpointTest, TheCardHasTheLatestPassageOnce) {
  ASSERT_TRUE(IsOk(Write(RequestFor("W4A16"), {}, "First <!-- /quantd --> figures\n")));
  const std::string first = directory_.Read("dst/README.md");
  EXPECT_THAT(first, AllOf(HasSubstr("with calibration."), HasSubstr("figures\n<!-- /quantd -->"),
                           Not(HasSubstr("original's"))));

  std::filesystem::remove_all(directory_ / "dst");
  directory_.Write("src/README.md", first + "Its own text");
  ASSERT_TRUE(IsOk(Write(RequestFor("W4A16"), {}, "Second")));
  EXPECT_THAT(directory_.Read("dst/README.md"),
              AllOf(HasSubstr("\n\nSecond\n\nThe rest of this card is the original's."),
                    testing::EndsWith("Its own text"), Not(HasSubstr("figures"))));
}

TEST_F(CalibratedCheckpointTest, TheReaderSplitsStacksAndNoticesChanges) {
  const Tensor stack = draw_.Normal({kBFloat16, {2, 6, 4}});
  Save("src/model.safetensors", {{"l.0.experts.gate_up_proj", stack},
                                 {"l.0.experts.down_proj", draw_.Normal({kBFloat16, {2, 4, 3}})}});
  const ModelReader reader = ModelReader::Open(directory_ / "src").value();
  EXPECT_THAT(
      reader.ListTensors().text(),
      HasSubstr(R"({"name":"l.0.experts.1.up_proj.weight","dtype":"bfloat16","shape":[3,4],)"
                R"("quantized":false,"stack":{"name":"l.0.experts.gate_up_proj",)"
                R"("matrix":1,"first_row":3,"transposed":false}})"));
  std::string bytes(24, '\0');
  ASSERT_TRUE(IsOk(reader.Read(operators_, "l.0.experts.1.up_proj.weight", bytes.data())));
  EXPECT_EQ(stack.bytes.Subcord(72, 24), bytes);
  EXPECT_TRUE(Fails(reader.Read(operators_, "absent", nullptr), kInvalidArgument, "no tensor"));

  EXPECT_TRUE(IsOk(reader.model().CheckUnchanged()));
  directory_.Write("src/model.safetensors", "other bytes");
  EXPECT_FALSE(reader.model().CheckUnchanged().ok());
}

}  // namespace
}  // namespace quantd::test
