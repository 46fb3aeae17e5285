// quantctl checkpoint and quantctl compare. tests/interop holds the checks against real loaders.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <cmath>
#include <csignal>
#include <filesystem>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "checkpoint/model.h"
#include "tests/client/cli/run_quantctl.h"
#include "tests/io/sample_files.h"

namespace quantd::cli {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// A float32 tensor that repeats `pattern`, or one of another dtype that has exactly `bytes`.
struct Weight {
  std::string name;
  Shape shape = {2, 128};
  std::vector<float> pattern = {1, -2, 3};
  std::string dtype = "F32";
  std::string bytes;
};
using Weights = std::vector<Weight>;

std::string FileOf(const Weights& weights) {
  std::vector<std::string> entries;
  std::string data;
  for (const auto& [name, shape, pattern, dtype, bytes] : weights) {
    const size_t begin = data.size();
    const size_t size = bytes.empty() ? NumElements(shape) * sizeof(float) : bytes.size();
    const std::string period = bytes.empty() ? Bytes(pattern) : bytes;
    while (data.size() < begin + size) data += period;
    data.resize(begin + size);
    entries.push_back(absl::StrFormat("'%s':{'dtype':'%s','shape':%s,'data_offsets':[%d,%d]}", name,
                                      dtype, ToString(shape), begin, data.size()));
  }
  return Safetensors("{" + absl::StrJoin(entries, ",") + "}", data);
}

Weight Raw(std::string name, std::string dtype, Shape shape, std::string bytes) {
  return {std::move(name), std::move(shape), {}, std::move(dtype), std::move(bytes)};
}

std::string OfType(const std::string& model_type) {
  return absl::StrFormat(R"({"model_type": "%s"})", model_type);
}

const Weight kLayer = {"layers.0.o_proj.weight"};

// The module of a layer that can have this scheme.
std::string ModuleFor(const Scheme& scheme, int block) {
  return absl::StrCat("layers.", block, scheme.pairs_rows ? ".experts.0.down_proj" : ".o_proj");
}

// Works in a directory whose folder "src" holds a model of one layer.
class CheckpointTest : public testing::Test {
 protected:
  CheckpointTest() {
    unsetenv("QUANTD_SERVER");
    fs::current_path(directory_.path());
    Source({kLayer});
  }
  ~CheckpointTest() override { fs::current_path(previous_directory_); }

  void Source(const Weights& weights, const std::string& config = "{}") const {
    fs::remove_all("src");
    fs::create_directory("src");
    directory_.Write("src/config.json", config);
    directory_.Write("src/model.safetensors", FileOf(weights));
  }

  // Puts each weight in a shard of its own, s0 and up.
  void ShardedSource(const Weights& weights) const {
    fs::remove("src/model.safetensors");
    std::vector<std::string> entries;
    for (const Weight& weight : weights) {
      const std::string file = absl::StrCat("s", entries.size());
      directory_.Write("src/" + file, FileOf({weight}));
      entries.push_back(absl::StrFormat(R"("%s": "%s")", weight.name, file));
    }
    directory_.Write("src/model.safetensors.index.json",
                     absl::StrFormat(R"({"weight_map": {%s}, "metadata": {"note": 1}})",
                                     absl::StrJoin(entries, ",")));
  }

  static std::string Output(const std::string& line) {
    const Outcome outcome = RunLine(line + " --device cpu");
    EXPECT_EQ(outcome.status, kExitDone) << line << ": " << outcome.err;
    return outcome.out;
  }

  static std::string Quantize(const std::string& flags) {
    return Output("checkpoint src dst --overwrite --scheme " + flags);
  }

  // The message of a run that must blame its request and leave no folder.
  static std::string Refusal(const std::string& flags = "W8A8") {
    const Outcome outcome = RunLine("checkpoint src new --device cpu --scheme " + flags);
    EXPECT_EQ(outcome.status, kExitBadRequest) << outcome.err;
    EXPECT_FALSE(fs::exists("new"));
    return outcome.err;
  }

  static std::string ErrorOf(const std::string& destination_and_flags) {
    return RunLine("checkpoint src --scheme W8A8 --device cpu " + destination_and_flags).err;
  }

  // Makes small files, and their folders.
  void Touch(const fs::path& folder, const std::vector<std::string>& names) const {
    for (const std::string& name : names) {
      fs::create_directories((folder / name).parent_path());
      directory_.Write(folder / name, "x");
    }
  }

  static Tensor Stored(const std::string& name) {
    const ModelTensor tensor = Model::Open("dst").value().tensors.at(name);
    return {tensor.spec, tensor.ReadElements(0, tensor.spec.num_elements()).value().bytes};
  }

  static bool IsStored(const std::string& name) {
    return Model::Open("dst").value().tensors.contains(name);
  }

  // Makes the last result the source of the next run.
  static void StartFromResult() {
    fs::remove_all("src");
    fs::rename("dst", "src");
  }

  static std::vector<std::string> List(const std::string& folder) {
    std::vector<std::string> names;
    for (const auto& entry : fs::directory_iterator(folder)) {
      names.push_back(entry.path().filename());
    }
    std::ranges::sort(names);
    return names;
  }

  const fs::path previous_directory_ = fs::current_path();
  TempDirectory directory_;
};

TEST_F(CheckpointTest, StoresKnownAnswers) {
  Source({{kLayer.name, {1, 128}, {-7.5, -1, 0, 1, 2, 3, 4, 7}}});
  Quantize("W4A16");
  EXPECT_EQ(Stored("layers.0.o_proj.weight_packed").bytes.Subcord(0, 4),
            Bytes<uint32_t>({0xFCBA9870}));
  EXPECT_EQ(Stored("layers.0.o_proj.weight_shape").bytes, Bytes<int64_t>({1, 128}));

  // Three blocks a row, whose largest values lie at 7, just below it, and at 0.
  std::vector<float> row(96);
  row[0] = 7;
  row[32] = std::nextafter(7.0F, 0.0F);
  Source({{kLayer.name, {2, 96}, row}});
  Quantize("MXFP4A16");
  EXPECT_EQ(Stored("layers.0.o_proj.weight_scale").bytes,
            Bytes<uint8_t>({128, 127, 0, 128, 127, 0}));
}

TEST_F(CheckpointTest, EverySchemeDecodesAcrossBandsAndKeepsZeros) {
  // The pattern's period divides no band, so a band in the wrong place would be all noise.
  for (const Scheme& scheme : Schemes()) {
    SCOPED_TRACE(scheme.name);
    Source({{ModuleFor(scheme, 0) + ".weight", {1112, 2048}, {1, -2, 3, 50, -40, 0.5, -30}},
            {ModuleFor(scheme, 1) + ".weight", {128, 128}, {0}}});
    Quantize(std::string(scheme.name));
    EXPECT_THAT(Output("compare src dst"),
                ContainsRegex(R"( 0% +#+.1 equal, 1 differing \((1[89]|[2-5][0-9])\.[0-9]+ dB)"));
    const Tensor scales = Stored(ModuleFor(scheme, 1) + ".weight_scale");
    if (scheme.scale == ScaleKind::kFloat8) {
      EXPECT_THAT(std::string(scales.bytes), testing::Each(1));
    } else if (scheme.scale != ScaleKind::kExponent) {
      EXPECT_THAT(ToFloats(scales), testing::Each(0x1p-23F));
    }
  }
}

TEST_F(CheckpointTest, StoresCodesAndZeroPointsAboveTheLowestCode) {
  Source({{kLayer.name, {1, 32}, {-127.5, -1, 0, 127}}});
  Quantize("W8A16");
  EXPECT_EQ(Stored("layers.0.o_proj.weight_packed").bytes.Subcord(0, 4),
            Bytes<uint32_t>({0xFF807F00}));

  // Row r runs from -r to 15 - r, so its scale is 1 and its zero point r - 8.
  std::vector<float> rows;
  for (int row = 0; row < 9; ++row) {
    for (int column = 0; column < 32; ++column) rows.push_back(column % 16 - row);
  }
  Source({{kLayer.name, {9, 32}, rows}});
  Quantize("W4A16_ASYM");
  EXPECT_EQ(Stored("layers.0.o_proj.weight_zero_point").bytes, Bytes<uint32_t>({0x76543210, 8}));
  EXPECT_THAT(Output("compare src dst"), HasSubstr("1 equal"));
}

TEST_F(CheckpointTest, PairsTheRowsOfExpertsAndSumsThem) {
  std::vector<float> rows(64, -3);
  std::fill_n(rows.begin() + 32, 32, 5);
  rows[30] = rows[62] = -7.5;
  Source({{"l.0.experts.0.down_proj.weight", {8, 32}, rows},
          {"l.0.experts.0.up_proj.weight", {8, 32}, rows},
          kLayer});
  EXPECT_THAT(Quantize("W4A8_DYNAMIC"), HasSubstr("as W8A8_DYNAMIC: only routed experts"));
  const Tensor codes = Stored("l.0.experts.0.up_proj.weight");
  EXPECT_EQ(codes.spec.shape, (Shape{4, 32}));
  EXPECT_EQ(codes.bytes.Subcord(0, 2), "\x5D\x5D");
  const std::vector<float> whole = ToFloats(Stored("l.0.experts.0.up_proj.scale_bias"));
  EXPECT_THAT(absl::MakeConstSpan(whole).first(2), ElementsAre(8 * (-93 - 8), 8 * (155 - 8)));
  const std::vector<float> parts = ToFloats(Stored("l.0.experts.0.down_proj.scale_bias"));
  EXPECT_THAT(absl::MakeConstSpan(parts).subspan(14, 3), ElementsAre(8 * -6, 8 * -11, 8 * 10));
  EXPECT_THAT(directory_.Read("dst/quant_model_description.json"),
              AllOf(HasSubstr(R"("model_quant_type": "W8A8_DYNAMIC")"),
                    HasSubstr(R"("group_size": 0)"), HasSubstr(R"(scale_bias": "W4A8_DYNAMIC")")));

  Source({kLayer});
  EXPECT_THAT(Refusal("W4A8_DYNAMIC"), HasSubstr("only routed experts"));
}

TEST_F(CheckpointTest, LayersThatAreJoinedShareAGlobalScaleAcrossShards) {
  const std::tuple<std::string, float, float> layers[] = {{"l.0.q_proj", 1, 672},
                                                          {"l.0.k_proj", 4, 672},
                                                          {"l.0.o_proj", 2, 1344},
                                                          {"l.0.experts.0.gate_proj", 3, 448},
                                                          {"l.0.experts.0.up_proj", 6, 448},
                                                          {"l.0.experts.0.down_proj", 12, 224},
                                                          {"l.0.experts.1.up_proj", 1, 2688}};
  Weights weights;
  for (const auto& [module, amax, scale] : layers)
    weights.push_back({module + ".weight", {2, 16}, {0.5, -amax}});
  ShardedSource(weights);
  Quantize("NVFP4A16");
  for (const auto& [module, amax, scale] : layers)
    EXPECT_THAT(ToFloats(Stored(module + ".weight_global_scale")), ElementsAre(scale)) << module;
}

TEST_F(CheckpointTest, TakesTheLargestGroupThatDividesALayer) {
  Source({{"l.0.a.weight", {64, 384}},
          {"l.0.b.weight", {1, 192}},
          {"l.0.c.weight", {1, 96}},
          {"l.0.d.weight", {1, 80}},
          {"l.0.experts.0.up_proj.weight", {1, 256}},
          {"l.1.experts.0.up_proj.weight", {1, 192}}});
  EXPECT_THAT(Quantize("W4A16"), HasSubstr("80 columns are no multiple of 32"));
  for (const auto& [module, groups] :
       {std::pair("l.0.a", 3), {"l.0.b", 3}, {"l.0.c", 3}, {"l.0.experts.0.up_proj", 4}})
    EXPECT_EQ(Stored(module + ".weight_scale"s).spec.shape[1], groups) << module;
  EXPECT_THAT(Quantize("W4A16 --group-size 64"), HasSubstr("96 columns are no multiple of 64"));
  EXPECT_EQ(Stored("l.0.a.weight_scale").spec.shape[1], 6);

  // transformers decodes every layer of such a model by one description.
  Source({{"l.0.a.weight", {64, 384}}, {"l.0.b.weight", {1, 192}}}, OfType("falcon"));
  Quantize("W4A16");
  EXPECT_EQ(Stored("l.0.a.weight_scale").spec.shape[1], 6);
  EXPECT_THAT(Refusal("W4A16 --set b=W8A16"), ContainsRegex("by one scheme.*only --for vllm"));
}

TEST_F(CheckpointTest, SetsASchemeForFusedLayersTogether) {
  Source({{"l.0.q_proj.weight"},
          {"l.0.k_proj.weight"},
          {"l.1.q_proj.weight"},
          {"l.1.o_proj.weight", {64, 128}},
          {"embed.weight"}});
  EXPECT_THAT(Quantize("W4A16 --set q_proj=W8A8 --set re:l.0.k=fp8_dynamic"),
              ContainsRegex(R"(stored 2 [^\n]* as FP8_DYNAMIC: --set)"));
  EXPECT_EQ(Stored("l.0.q_proj.weight").spec.dtype, DType::kFloat8E4M3);
  EXPECT_EQ(Stored("l.1.q_proj.weight").spec.dtype, DType::kInt8);
  EXPECT_THAT(directory_.Read("dst/config.json"), HasSubstr("mixed-precision"));

  const std::pair<const char*, const char*> refusals[] = {
      {"W4A16 --set q_proj", "give PATTERN=SCHEME"},
      {"W4A16 --set q_proj=W8A9", "the scheme of --set is 'W8A9'"},
      {"W4A16 --set q_proj=BF16", "use --ignore"},
      {"W4A16 --set q_proj=W8A8_DYNAMIC", "belongs to modelslim"},
      {"W4A16 --set v_proj=W8A8", "--set 'v_proj' matches no module"},
      {"W4A16 --set embed=W8A8", "--set 'embed' changes no layer"},
      {"W4A8_DYNAMIC --set q_proj=W8A8_MXFP8", "ModelSlim cannot describe"},
      {"W4A16 --group-size 48", "give one of 128, 64, 32"},
      {"W4A16 --group-size many", "--group-size is 'many'"},
      {"W8A8 --group-size 64", "W8A8 has no choice of groups"}};
  for (const auto& [flags, fix] : refusals) EXPECT_THAT(Refusal(flags), HasSubstr(fix));
}

TEST_F(CheckpointTest, TheCardSaysHowTheModelWasQuantizedAndFromWhat) {
  const std::string cached = "hub/models--some-one--Tiny-1.5B/snapshots/abc";
  fs::create_directories(cached);
  fs::copy("src", cached);
  for (const char* card :
       {"---\nlicense: mit\nbase_model:\n- a/b\ntags:\n  - x\n---\n# Tiny\n\n---\n",
        "\xEF\xBB\xBF---\r\nlicense: mit\nbase_model: a/b\r\ntags:\n  - x\n---\r\n# "
        "Tiny\n\n---\n"}) {
    directory_.Write(cached + "/README.md", card);
    Output("checkpoint " + cached + " dst --overwrite --scheme W4A16");
    EXPECT_THAT(directory_.Read("dst/README.md"),
                AllOf(testing::StartsWith("---\nlicense: mit\ntags:\n  - x\n"
                                          "base_model: some-one/Tiny-1.5B\n"
                                          "base_model_relation: quantized\n---\n"),
                      HasSubstr("100% of its weights are stored as W4A16 in groups of 128"),
                      testing::EndsWith("\n\n# Tiny\n\n---\n")));
  }
  StartFromResult();
  Quantize("W8A8");
  EXPECT_THAT(directory_.Read("dst/README.md"),
              AllOf(HasSubstr("base_model: some-one/"), HasSubstr("This is `src`"),
                    HasSubstr("W8A8"), Not(HasSubstr("W4A16")), Not(HasSubstr(directory_.path()))));
}

TEST_F(CheckpointTest, KnowsWhatToLeaveAlone) {
  const std::map<std::string, std::string> actions = {
      {"model.embed_tokens", "keep: embedding"},
      {"model.layers.9.embed_tokens", "keep: embedding"},
      {"block.0.relative_attention_bias", "keep: embedding"},
      {"lm_head", "keep: output head"},
      {"output", "keep: outside the numbered blocks"},
      {"layers.0.q_norm", "keep: norm"},
      {"layers.0.mlp.gate", "keep: router"},
      {"layers.0.mlp.shared_expert_gate", "keep: router"},
      {"visual.blocks.0.qkv", "keep: vision or audio tower"},
      {"layers.0.mlp.gate_proj", "quantize"},
      {"layers.0.mlp.c_proj", "quantize"},
      {"layers.1.mlp.up_proj", "keep: --ignore"},
      {"layers.1.mlp.gate_proj", "keep: fused with up_proj"},
      {"layers.11.mlp.down_proj", "quantize"},
      {"layers.2.experts.0.w1", "keep: fused with w2"},
      {"layers.2.experts.1.w2", "keep: --ignore"},
  };
  Weights weights;
  for (const auto& [module, action] : actions) weights.push_back({module + ".weight"});
  Source(weights);
  const std::string plan =
      Quantize("W8A8 --dry-run --ignore 1.mlp.up_proj --ignore re:.*w2$ --ignore lm_head");
  for (const auto& [module, action] : actions) {
    EXPECT_THAT(plan, ContainsRegex(absl::StrCat("\n", module, " [^\n]*B +", action, "\n")));
  }
  EXPECT_FALSE(fs::exists("dst"));
}

TEST_F(CheckpointTest, AnExpressionMatchesFromTheStartAndInItsOwnCase) {
  Source({{"l.0.Up.weight"}, {"l.0.up.weight"}, {"l.1.up.weight"}, {"l.22.up.weight"}});
  const std::pair<std::string, int> kept[] = {{"re:.*Up", 1},
                                              {"re:(?i).*UP$ --ignore 22", 4},
                                              {"re:l.1|0.up", 1},
                                              {R"(re:.\W\d\d)", 1},
                                              {"re:.*[01].up", 2}};
  for (const auto& [patterns, count] : kept) {
    const Outcome outcome =
        RunLine("checkpoint src dst --scheme W8A8 --dry-run --ignore " + patterns);
    EXPECT_THAT(outcome.out + outcome.err,
                HasSubstr(count == 4 ? "nothing for W8A8" : absl::StrCat("kept ", count, " (")))
        << patterns;
  }
  EXPECT_THAT(Refusal("W8A8 --ignore re:0.up"), HasSubstr("matches no module"));
}

TEST_F(CheckpointTest, KeepsShapesThatLoadersCannotTake) {
  Source({{"l.0.a.weight", {128, 96}},
          {"l.0.b.weight", {192, 128}},
          {"l.0.c.weight", {576, 128}},
          {"l.0.d.weight", {0, 128}},
          {"l.0.q_proj.weight", {128, 128}},
          {"l.0.k_proj.weight", {64, 128}}});
  EXPECT_THAT(Quantize("FP8_BLOCK"),
              AllOf(HasSubstr("stored 1 ("), HasSubstr("96 columns"), HasSubstr("192 rows"),
                    HasSubstr("64 rows"), HasSubstr("empty"), HasSubstr("fused with k_proj")));
}

TEST_F(CheckpointTest, TreatsFusedLayersAlikeAcrossShards) {
  ShardedSource({{"l.0.q_proj.weight"}, {"l.0.k_proj.weight"}, kLayer});
  Quantize("W8A8 --ignore k_proj");
  EXPECT_EQ(Stored("l.0.q_proj.weight").spec.dtype, DType::kFloat32);
  EXPECT_THAT(directory_.Read("dst/config.json"), HasSubstr(R"("l.0.q_proj")"));
  EXPECT_THAT(directory_.Read("dst/model.safetensors.index.json"),
              AllOf(HasSubstr(R"(o_proj.weight_scale": "model-00003-of-00003.safetensors")"),
                    HasSubstr(R"("note": 1)"), HasSubstr(R"("total_size": 2312)")));
}

TEST_F(CheckpointTest, SplitsStacksOfEachArrangement) {
  const std::vector<float> by_row = {127, 0, 0, 254, 381, 0, 0, 508};
  const std::vector<float> by_column = {0, 254, 127, 0, 0, 508, 381, 0};
  const std::pair<std::string, Weights> cases[] = {
      {"l.0.experts",
       {{"l.0.experts.gate_up_proj", {2, 2, 2}, by_row}, {"l.0.experts.down_proj", {2, 2, 1}}}},
      {"l.0.experts",
       {{"l.0.experts.gate_up_proj", {2, 2, 2}, by_column}, {"l.0.experts.down_proj", {2, 1, 2}}}},
      {"l.0.block_sparse_moe.experts",
       {{"l.0.block_sparse_moe.input_linear.weight", {2, 2, 2}, by_row},
        {"l.0.block_sparse_moe.output_linear.weight", {2, 2, 1}}}},
  };
  for (const auto& [experts, stacks] : cases) {
    SCOPED_TRACE(ToString(stacks[1].shape) + stacks[1].name);
    Source(stacks);
    Quantize("W8A8_DYNAMIC");
    EXPECT_THAT(ToFloats(Stored(experts + ".0.up_proj.weight_scale")), ElementsAre(2));
    EXPECT_THAT(ToFloats(Stored(experts + ".1.gate_proj.weight_scale")), ElementsAre(3));
    EXPECT_EQ(Stored(experts + ".1.down_proj.weight").spec.shape, (Shape{2, 1}));
    EXPECT_THAT(Output("compare src dst"), Not(HasSubstr("unmatched")));
    EXPECT_THAT(directory_.Read("dst/quant_model_description.json"),
                HasSubstr(experts + R"(.weight": "W8A8_DYNAMIC")"));
  }
}

TEST_F(CheckpointTest, ExpertsWithBiasesAreStoredAsVllmReadsThem) {
  // Each stack is several bands, and the pattern's period divides none of their sizes.
  const std::vector<float> pattern = {1, -2, 3, 50, -40, 0.5, -30};
  Source({{"l.0.o_proj.weight"},
          {"l.0.experts.gate_up_proj", {2, 2048, 1280}, pattern},
          {"l.0.experts.gate_up_proj_bias", {2, 1280}},
          {"l.0.experts.down_proj", {2, 640, 2048}, pattern}},
         OfType("gpt_oss"));
  EXPECT_THAT(Refusal("W4A16"), ContainsRegex("only as float stacks in transformers.*--for vllm"));

  Quantize("W4A16 --for vllm");
  EXPECT_EQ(Stored("l.0.experts.1.w13_weight_packed").spec.shape, (Shape{1280, 256}));
  EXPECT_THAT(Output("compare src dst"), ContainsRegex(R"(1 equal, 5 differing \(2[0-9]\.)"));

  EXPECT_THAT(Quantize("FP8_DYNAMIC --for vllm"),
              ContainsRegex("stored 4 .* as W8A8: experts with biases"));
  EXPECT_EQ(Stored("l.0.experts.1.gate_up_proj.weight").spec,
            (TensorSpec{DType::kInt8, {2048, 1280}}));
  EXPECT_EQ(Stored("l.0.experts.1.down_proj.weight_scale").spec.shape, (Shape{1, 2048}));
  EXPECT_EQ(Stored("l.0.experts.gate_up_proj_bias").spec.shape, (Shape{2, 1280}));
  EXPECT_THAT(Output("compare src dst"), ContainsRegex(R"(1 equal, 5 differing \(4[0-9]\.)"));
  EXPECT_THAT(directory_.Read("dst/config.json"),
              AllOf(HasSubstr("mixed-precision"), HasSubstr(R"()?experts\\.\\d+\\.down_proj$)")));
}

TEST_F(CheckpointTest, FloatExpertsStayAsTheSourceHasThem) {
  const Weight large = {kLayer.name, {512, 128}};
  const Weights narrow = {
      large, {"l.0.experts.gate_up_proj", {2, 192, 128}}, {"l.0.experts.down_proj", {2, 128, 96}}};
  Source(narrow, OfType("qwen3_moe"));
  EXPECT_THAT(Quantize("W4A16 --group-size 128"), HasSubstr("kept 2 ("));
  EXPECT_EQ(Stored("l.0.experts.down_proj").spec.shape, (Shape{2, 128, 96}));
  Quantize("W8A8_DYNAMIC --ignore experts");
  EXPECT_THAT(directory_.Read("dst/quant_model_description.json"),
              HasSubstr(R"("l.0.experts.0.up_proj.weight": "FLOAT")"));

  // Unless the loaders of a quantized model take no stacks.
  Source(narrow, OfType("llama4_text"));
  Quantize("W4A16 --group-size 128");
  EXPECT_EQ(Stored("l.0.experts.1.down_proj.weight").spec,
            (TensorSpec{DType::kFloat32, {128, 96}}));
  EXPECT_FALSE(IsStored("l.0.experts.down_proj"));

  Source({large, {"l.0.experts.0.up_proj.weight"}}, OfType("qwen3_moe"));
  EXPECT_THAT(Refusal("W4A16 --ignore experts"),
              ContainsRegex("stored one by one.*--for vllm, or take --scheme FP8_DYNAMIC"));
  Quantize("FP8_DYNAMIC --ignore experts");
}

TEST_F(CheckpointTest, RefusesToLeaveMostWeightsInFloatForALoader) {
  const auto with_expert_rows = [&](int64_t rows) {
    Source({{kLayer.name, {4, 128}},
            {"l.0.experts.gate_up_proj", {1, 2 * rows, 128}},
            {"l.0.experts.down_proj", {1, 128, rows}}},
           OfType("qwen3_moe"));
  };
  with_expert_rows(1);
  EXPECT_THAT(Quantize("W8A8"), HasSubstr("packed, or FP8 by row in transformers 5."));
  with_expert_rows(2);
  EXPECT_THAT(Refusal(), ContainsRegex("60% of its linear weights.*only --for vllm, or"));
  Quantize("W8A8 --for vllm");
  EXPECT_EQ(Stored("l.0.experts.0.up_proj.weight").spec.dtype, DType::kInt8);
  Quantize("W8A8 --ignore experts");

  Source({kLayer, {"l.0.experts.w13", {4, 4, 128}}});
  EXPECT_THAT(Refusal(), ContainsRegex("does not know.*add --ignore experts"));
}

TEST_F(CheckpointTest, KeepsALayerOnlyForTheLoaderThatNeedsIt) {
  Source({kLayer, {"l.0.kv_b_proj.weight"}});
  Quantize("W8A8");
  EXPECT_EQ(Stored("l.0.kv_b_proj.weight").spec.dtype, DType::kInt8);
  Quantize("W8A8 --for vllm --for vllm-ascend");
  EXPECT_EQ(Stored("l.0.kv_b_proj.weight").spec.dtype, DType::kFloat32);
}

TEST_F(CheckpointTest, AsksForDecodingAtLoadOnlyWhereItIsNeeded) {
  const std::tuple<std::string, std::string, bool> cases[] = {
      {OfType("llama"), "W4A16", false},
      {OfType("falcon"), "W4A16", true},
      {OfType("falcon"), "W8A8", false},
      {OfType("falcon"), "W4A16 --for vllm", false},
      {R"({"is_encoder_decoder": true})", "W8A8", true},
      {R"({"is_encoder_decoder": true})", "W8A8 --ignore encoder", false},
      {OfType("vit"), "W8A8", false},
      {OfType("vit"), "W8A8 --ignore query", true},
  };
  for (const auto& [config, flags, is_needed] : cases) {
    Source({kLayer, {"encoder.0.attention.query.weight"}}, config);
    Quantize(flags);
    EXPECT_EQ(JsonObject::Read("dst/config.json")->Has("/quantization_config/dequantize"),
              is_needed)
        << config << flags;
  }
}

TEST_F(CheckpointTest, SaysWhenAModelTypeWasNeverChecked) {
  Source({kLayer}, OfType("llama"));
  EXPECT_THAT(Quantize("W8A8"), Not(HasSubstr("never been checked")));
  Source({kLayer}, OfType("novel"));
  EXPECT_THAT(Quantize("W8A8"),
              HasSubstr("'novel' has never been checked with transformers and vllm"));
}

TEST_F(CheckpointTest, QuantizesATowerThatIsTheWholeModel) {
  Source({{"vision_tower.layers.0.fc1.weight"}, {"vision_tower.layers.0.norm.weight"}});
  Quantize("W8A8");
  EXPECT_EQ(Stored("vision_tower.layers.0.fc1.weight").spec.dtype, DType::kInt8);
  EXPECT_THAT(directory_.Read("dst/config.json"), Not(HasSubstr(")?vision_tower")));
}

TEST_F(CheckpointTest, DecodesAndRequantizesEveryScheme) {
  for (const Scheme& scheme : Schemes()) {
    SCOPED_TRACE(scheme.name);
    Source({{ModuleFor(scheme, 0) + ".weight", {256, 256}, {1, -2, 3, 50, -40, 0.5, -30}},
            {"norm.weight", {4}}});
    Quantize(std::string(scheme.name));
    StartFromResult();
    Quantize("BF16");
    EXPECT_THAT(List("dst"), ElementsAre("config.json", "model.safetensors"));
    EXPECT_EQ(directory_.Read("dst/config.json"), "{\n  \"dtype\": \"bfloat16\"\n}\n");
    EXPECT_EQ(Model::Open("dst")->tensors.size(), 2);
    EXPECT_THAT(Output("compare src dst"), ContainsRegex(R"(2 equal|differing \([5-9][0-9]\.)"));

    // Quantizing again gives what quantizing the decoded floats gives.
    Output("checkpoint dst twice --overwrite --scheme W4A16");
    Quantize("W4A16");
    EXPECT_THAT(Output("compare dst twice"), HasSubstr("2 equal, 0 differing"));
  }
}

TEST_F(CheckpointTest, DecodesWhatOtherToolsWrote) {
  const std::string ones(9, '\x38');  // In FP8.
  const Weight codes = Raw("l.0.up.weight", "F8_E4M3", {3, 3}, ones);
  const std::pair<Weights, std::vector<float>> cases[] = {
      // Tiles of the config's size, which are ragged at both edges.
      {{codes, {"l.0.up.weight_scale_inv", {2, 2}, {1, 2, 3, 4}}}, {1, 1, 2, 1, 1, 2, 3, 3, 4}},
      {{codes, Raw("l.0.up.weight_scale_inv", "F8_E8M0", {2, 2}, "\x7F\x80\x81\x82")},
       {1, 1, 2, 1, 1, 2, 4, 4, 8}},
      {{codes, {"l.0.up.weight_scale", {}, {5}}, {"l.0.up.input_scale", {}}, {"l.0.k_scale", {}}},
       std::vector<float>(9, 5)},
      {{codes, {"l.0.up.weight_scale", {3}, {1, 2, 3}}}, {1, 1, 1, 2, 2, 2, 3, 3, 3}},
  };
  const std::string config =
      R"({"quantization_config": {"quant_method": "fp8", "weight_block_size": [2, 2]}})";
  for (const auto& [weights, expected] : cases) {
    Source(weights, config);
    Quantize("BF16");
    EXPECT_EQ(ToFloats(Stored(codes.name)), expected) << weights[1].name;
    EXPECT_EQ(Model::Open("dst")->tensors.size(), 1);
  }

  // A transposed stack in tiles: gate is the first 2 of 4 columns, and up the others.
  Source({Raw("l.0.experts.gate_up_proj", "F8_E4M3", {1, 1, 4}, ones.substr(5)),
          {"l.0.experts.gate_up_proj_scale_inv", {1, 1, 2}, {127, 254}},
          {"l.0.experts.down_proj", {1, 2, 1}}},
         config);
  Quantize("W8A8_DYNAMIC");
  EXPECT_THAT(ToFloats(Stored("l.0.experts.0.gate_proj.weight_scale")), ElementsAre(1, 1));
  EXPECT_THAT(ToFloats(Stored("l.0.experts.0.up_proj.weight_scale")), ElementsAre(2, 2));

  // GPT-OSS's MXFP4, whose two rows of 1 and 2 become the columns of the float stack.
  Source({Raw("l.0.experts.down_proj_blocks", "U8", {1, 2, 1, 16}, std::string(32, '\x22')),
          Raw("l.0.experts.down_proj_scales", "U8", {1, 2, 1}, "\x7F\x80")});
  Quantize("BF16");
  const Tensor stack = Stored("l.0.experts.down_proj");
  EXPECT_EQ(stack.spec.shape, (Shape{1, 32, 2}));
  const std::vector<float> values = ToFloats(stack);
  EXPECT_THAT(absl::MakeConstSpan(values).first(4), ElementsAre(1, 2, 1, 2));
}

TEST_F(CheckpointTest, DecodesNothingThatItWouldMisread) {
  const Weight codes = Raw("l.0.up.weight", "I8", {1, 2}, "ab");
  const Weight scales = {"l.0.up.weight_scale", {1, 1}};
  const std::pair<Weights, const char*> cases[] = {
      {{codes, scales, {"l.0.up.weight_zero_point", {1, 1}}}, "weight_scale"},
      {{codes, scales, {"l.0.up.weight_offset", {1, 1}, {3}}}, "weight_offset"},
      {{codes, scales, {"l.0.up.left_trans"}}, "left_trans"},
      // Codes of 2 bits, in words that could as well hold fewer of 4 or 8.
      {{{"l.0.up.weight_packed", {1, 16}, {0}, "I32"},
        scales,
        Raw("l.0.up.weight_shape", "I64", {2}, Bytes<int64_t>({1, 256}))},
       "weight_scale"},
  };
  for (const auto& [weights, culprit] : cases) {
    Source(weights);
    EXPECT_THAT(Refusal(), ContainsRegex(absl::StrCat(culprit, "' is .*cannot decode")));
  }
}

TEST_F(CheckpointTest, DropsALeftoverQuantizationConfig) {
  Source({kLayer}, R"({"text_config": {"quantization_config": {"quant_method": "awq"}},
                       "quantization_config": {"quant_method": "bitsandbytes"}})");
  Quantize("W8A8");
  EXPECT_THAT(directory_.Read("dst/config.json"),
              AllOf(Not(HasSubstr("awq")), Not(HasSubstr("bitsandbytes"))));
}

TEST_F(CheckpointTest, TakesATiedHeadInTheIndexAndShardsInAFolder) {
  fs::create_directory("src/weights");
  fs::rename("src/model.safetensors", "src/weights/a");
  Touch("src", {"weights/notes"});
  directory_.Write("src/model.safetensors.index.json",
                   R"({"weight_map": {"layers.0.o_proj.weight": "weights/a",
                                      "lm_head.weight": "./weights/a"}})");
  EXPECT_THAT(Quantize("W8A8"), HasSubstr("left behind: weights/notes\n"));
  EXPECT_THAT(List("dst"), ElementsAre("config.json", "model.safetensors"));
  directory_.Write("src/config.json", R"({"tie_word_embeddings": false})");
  EXPECT_THAT(Refusal(),
              HasSubstr("puts tensor 'lm_head.weight' in './weights/a', which lacks it"));
}

TEST_F(CheckpointTest, NamesOtherDownloadsForWhatTheyAre) {
  const std::pair<std::vector<std::string>, const char*> cases[] = {
      {{"adapter_config.json", "adapter_model.safetensors"}, "PEFT adapter.*merge_and_unload"},
      {{"model_index.json", "unet/config.json"}, "diffusers pipeline.*text_encoder"},
      {{"config.json", "diffusion_pytorch_model.safetensors"}, "a diffusers model"},
      {{"config.json", "pytorch_model.bin", "onnx/model.onnx"}, "convert its PyTorch files"},
      {{"params.json", "consolidated.safetensors"}, "Mistral's or Meta's own format"},
      {{"config.json", "tiny-Q4_K_M.gguf"}, "GGUF"},
      {{"modules.json", "0_Transformer/config.json", "0_Transformer/model.safetensors"},
       "name that one, 'src/0_Transformer'"},
      {{"config.json", "model-00001-of-00002.safetensors", "model.onnx"}, "with their index"},
  };
  for (const auto& [files, message] : cases) {
    fs::remove_all("src");
    Touch("src", files);
    for (const std::string& file : files) directory_.Write("src/" + file, OfType("bert"));
    EXPECT_THAT(Refusal(), ContainsRegex(message));
  }
}

TEST_F(CheckpointTest, StopsAtWeightsThatAreNotFinite) {
  for (const float bad : {NAN, -INFINITY}) {
    std::vector<float> values(256, 1);
    values[133] = bad;
    for (const Scheme& scheme : Schemes()) {
      const std::string name = ModuleFor(scheme, 0) + ".weight";
      Source({{name, {128, 128}, values}});
      EXPECT_THAT(Refusal(std::string(scheme.name)),
                  HasSubstr("tensor '" + name + "': element [1, 5]"));
    }
    Source({kLayer, {"norm.weight", {256}, values}});
    EXPECT_THAT(Refusal(), HasSubstr("tensor 'norm.weight': element [133]"));
  }
  Source({kLayer, {"masked_bias", {1}, {-INFINITY}}, {"input_max", {}, {INFINITY}}});
  Quantize("W8A8");
}

TEST_F(CheckpointTest, RefusesModelsByTheNameAtFault) {
  const struct {
    Weights weights;
    std::string config;
    const char* message;
  } cases[] = {
      {{kLayer, {"l.1.codes", {1, 1}, {0}, "I32"}},
       R"({"quantization_config": {"quant_method": "aqlm"}})",
       "already (tensor 'l.1.codes' is int32[1, 1]) by 'aqlm'"},
      {{kLayer}, R"({"quantization_config": {"quant_method": "bitnet"}})", "are ternary"},
      {{kLayer}, R"({"quantization_config": {"weight_block_size": [0, 1]}})", "not two integers"},
      {{kLayer, {"l.0.up.lora_A.default.weight"}}, "{}", "a LoRA that was never merged"},
      {{kLayer, {"l.1.weight", {1, 1}, {0}, "I32"}}, "{}", "already (tensor 'l.1.weight' is int32"},
      {{kLayer, {"l.1.weight_scale_inv"}}, "{}", "already (tensor 'l.1.weight_scale_inv'"},
      {{{"embed.weight"}}, "{}", "nothing for W8A8 to quantize ('embed': embedding)"},
      {{{"h.0.c_attn.weight", {128, 384}}, {"h.0.c_proj.weight"}}, "{}", "'h.0.c_attn': Conv1D"},
      {{kLayer}, R"({"text_config": {"model_type": "olmo_hybrid"}})", "only FP8 schemes keep"},
      {{kLayer}, "{\n\"a\": 1,\n}", "config.json': it is not JSON in UTF-8 (parse error at line 3"},
      {{kLayer}, "[]", "config.json' holds no JSON object"},
      {{kLayer}, std::string(100000, '['), "nests more than 100 levels"},
  };
  for (const auto& [weights, config, message] : cases) {
    Source(weights, config);
    EXPECT_THAT(Refusal(), HasSubstr(message));
  }
}

TEST_F(CheckpointTest, RefusesFlagsWithTheFix) {
  EXPECT_THAT(Refusal("fp8_dynamik"), HasSubstr("FP8_DYNAMIC"));
  EXPECT_THAT(Refusal("W8A8 --layout modelslim"), HasSubstr("belongs to compressed-tensors"));
  EXPECT_THAT(Refusal("W8A8 --for vlm"), ContainsRegex("--for is 'vlm'.*vllm"));
  EXPECT_THAT(Refusal("W8A8_DYNAMIC --for transformers"), HasSubstr("only --for vllm-ascend"));
  EXPECT_THAT(Refusal("BF16"), HasSubstr("has no quantized weight"));
  EXPECT_THAT(Refusal("W8A8 --ignore o_pro"), HasSubstr("'o_pro' matches no module"));
  EXPECT_THAT(Refusal("W8A8 --ignore re:("), HasSubstr("'re:(' is no regular expression"));
}

TEST_F(CheckpointTest, RefusesShardsThatDisagreeWithTheirIndex) {
  ShardedSource({kLayer, {"b"}});
  directory_.Write("src/s1", FileOf({{"c"}}));
  EXPECT_THAT(Refusal(), HasSubstr("puts tensor 'b' in 's1', which lacks it"));
  directory_.Write("src/s1", FileOf({{"b"}, kLayer}));
  EXPECT_THAT(Refusal(), HasSubstr("is in both 'src/s0' and 'src/s1'"));
  fs::remove("src/s1");
  EXPECT_THAT(Refusal(), HasSubstr("the shard 's1' is missing"));
  directory_.Write("src/model.safetensors.index.json", R"({"weight_map": {"a": "../src/s0"}})");
  EXPECT_THAT(Refusal(), HasSubstr("a shard must lie beside its index"));
}

TEST_F(CheckpointTest, KeepsTheConfigAsPythonReadsIt) {
  Source({kLayer},
         "\xEF\xBB\xBF{\"z\": 0, \"limit\": [NaN, -Infinity, Infinity],\r\n"
         "\"a\": \"NaN \\\" [ \xC3\xA9\", \"quantization_config\": null, \"z\": 1e-05}\r\n");
  Quantize("W8A8_MXFP8");
  EXPECT_EQ(directory_.Read("dst/config.json"), R"({
  "z": 1e-05,
  "limit": [
    NaN,
    -Infinity,
    Infinity
  ],
  "a": "NaN \" [ \u00e9"
}
)");
}

TEST_F(CheckpointTest, ADeepConfigDoesNotGrowWithItsDepth) {
  const std::string config =
      absl::StrCat(R"({"a":)", std::string(98, '['), absl::StrJoin(std::vector(10'000, 0), ","),
                   std::string(98, ']'), "}");
  Source({kLayer}, config);
  Quantize("W8A8_MXFP8");
  EXPECT_EQ(directory_.Read("dst/config.json"), config + "\n");
}

TEST_F(CheckpointTest, CarriesFilesThroughTheLinksOfACache) {
  for (const char* folder : {"blobs", "src/templates", "src/original"})
    fs::create_directory(folder);
  fs::rename("src/model.safetensors", "blobs/1");
  fs::create_symlink("../blobs/1", "src/model.safetensors");
  fs::create_symlink(directory_.Write("blobs/2", "words"), "src/tokenizer.json");
  Touch("src", {"templates/a.jinja", "original/a.pth", "pytorch_model.bin", ".git"});
  EXPECT_THAT(Quantize("W8A8"), HasSubstr("left behind: original, pytorch_model.bin\n"));
  EXPECT_THAT(List("dst"),
              ElementsAre("config.json", "model.safetensors", "templates", "tokenizer.json"));
  EXPECT_FALSE(fs::is_symlink("dst/tokenizer.json"));
  EXPECT_EQ(directory_.Read("dst/tokenizer.json") + directory_.Read("dst/templates/a.jinja"),
            "wordsx");
  EXPECT_THAT(RunLine("checkpoint src blobs --scheme W8A8 --overwrite").err,
              HasSubstr("holds the source"));
}

TEST_F(CheckpointTest, CarriesWhatAModelNeedsAndNamesTheRest) {
  Source({kLayer}, R"({"auto_map": {"AutoModel": "net.MyModel"}, "trainer": "train.Trainer"})");
  Touch("src",
        {"LICENSE", "README.md", "generation_config.json", "spiece.model", "rope.py",
         "pool/config.json", "words.txt", "ops/attention.py", "secrets.env", "train.py",
         "aws_config.json", "data/train.jsonl", "pool/notes.txt", "license.key", "token.txt"});
  directory_.Write("src/modules.json", R"([{"path": ""}, {"path": "pool"}, {"path": "../up"}])");
  directory_.Write("src/net.py", "import train\nfrom . import (\n  layers,\n)\n");
  directory_.Write("src/layers.py",
                   "from .rope import f\nfrom .ops.attention import g\nfrom .net import h\n"
                   "NAMES = {'vocab_file': 'words.txt'}\n");
  EXPECT_THAT(Quantize("W8A8"),
              HasSubstr("left behind: aws_config.json, data, license.key, pool/notes.txt, "
                        "secrets.env, token.txt, train.py\n"));
  EXPECT_THAT(List("dst"),
              ElementsAre("LICENSE", "README.md", "config.json", "generation_config.json",
                          "layers.py", "model.safetensors", "modules.json", "net.py", "ops", "pool",
                          "rope.py", "spiece.model", "words.txt"));
  EXPECT_THAT(List("dst/pool"), ElementsAre("config.json"));
}

TEST_F(CheckpointTest, TellsAModelsFilesFromOthersOfLikeNames) {
  const std::vector<std::string> models = {"ACCEPTABLE_USE_POLICY.md",
                                           "LICENSE-CC-BY-NC-4.0",
                                           "LICENSE.DeepSeek",
                                           "README_zh.md",
                                           "helpers.py",
                                           "license.txt",
                                           "ops/__init__.py",
                                           "query_0_Transformer/config.json"};
  const std::vector<std::string> others = {"2024_Backup/model.safetensors",
                                           "LICENSE_KEY.txt",
                                           "configuration.py",
                                           "deploy.yaml.jinja",
                                           "email_templates/a.jinja",
                                           "processing_customer_data.py",
                                           "sentence_splitter_config.json"};
  Source({kLayer}, R"({"auto_map": {"AutoConfig": "my-conf.Config"}})");
  Touch("src", models);
  Touch("src", others);
  directory_.Write("src/my-conf.py", "from .ops.attention import f\n");
  directory_.Write("src/ops/attention.py", "from ..helpers import g\n");
  directory_.Write("src/router_config.json", R"({"types": {"query_0_Transformer": "a.b.C"}})");
  Quantize("W8A8");
  for (const std::string& name : models) EXPECT_TRUE(fs::exists("dst/" + name)) << name;
  for (const std::string& name : others) EXPECT_FALSE(fs::exists("dst/" + name)) << name;
}

TEST_F(CheckpointTest, ALinkBringsInNoSecret) {
  Touch(".", {"key", "private.md", "base/vocab.json", "src/.env"});
  for (const char* name : {"key", "private.md"}) fs::permissions(name, fs::perms::owner_all);
  fs::permissions("base/vocab.json", fs::perms::all);
  fs::create_symlink("../key", "src/README.md");
  fs::create_symlink("../private.md", "src/NOTICE.md");
  fs::create_symlink(".env", "src/LICENSE");
  Touch(".", {"home/notes/README.txt", "home/blobs/id_rsa"});
  fs::permissions("home", fs::perms::owner_all);
  fs::create_symlink("../home/notes/README.txt", "src/README.txt");
  fs::create_symlink("../home/blobs/id_rsa", "src/merges.txt");
  fs::create_symlink("../base/vocab.json", "src/vocab.json");
  EXPECT_THAT(Quantize("W8A8"),
              HasSubstr("left behind: LICENSE, NOTICE.md, README.md, README.txt, merges.txt\n"));
  EXPECT_THAT(List("dst"), ElementsAre("config.json", "model.safetensors", "vocab.json"));
}

TEST_F(CheckpointTest, NothingIsMoreReadableThanItsSource) {
  const mode_t usual_mask = umask(022);
  Touch("src", {"LICENSE", "vocab.json", "merges.txt", "1_Pooling/config.json"});
  const std::tuple<const char*, int, int> modes[] = {
      {"LICENSE", 0755, 0644},           {"vocab.json", 0640, 0640},
      {"merges.txt", 0400, 0600},        {"config.json", 0600, 0600},
      {"model.safetensors", 0600, 0600}, {"1_Pooling/config.json", 0644, 0600}};
  for (const auto& [name, before, after] : modes)
    fs::permissions(fs::path("src") / name, static_cast<fs::perms>(before));
  fs::permissions("src", static_cast<fs::perms>(0755));
  fs::permissions("src/1_Pooling", fs::perms::owner_all);
  Quantize("W8A8");
  umask(usual_mask);
  for (const auto& [name, before, after] : modes)
    EXPECT_EQ(static_cast<int>(fs::status(fs::path("dst") / name).permissions()), after) << name;

  // Nor does overwriting open up a model that was private.
  Source({kLayer});
  Quantize("W8A8");
  EXPECT_EQ(static_cast<int>(fs::status("dst/model.safetensors").permissions()), 0600);
}

TEST_F(CheckpointTest, ReplacesOnlyAModelAndOnlyWhenAsked) {
  Quantize("W8A8_DYNAMIC");
  EXPECT_THAT(ErrorOf("dst"), HasSubstr("add --overwrite"));
  Touch("dst", {"notes/mine"});
  EXPECT_THAT(ErrorOf("dst/notes --overwrite"), HasSubstr("no model, such as 'mine'"));
  Touch("thesis", {"chapter1.tex", "embeddings.safetensors", "pytorch_model.bin"});
  directory_.Write("thesis/config.json", R"({"theme": "dark"})");
  EXPECT_THAT(ErrorOf("thesis --overwrite"), HasSubstr("no model, such as 'chapter1.tex'"));
  EXPECT_THAT(List("thesis"), ElementsAre("chapter1.tex", "config.json", "embeddings.safetensors",
                                          "pytorch_model.bin"));

  fs::create_symlink("../src/model.safetensors", "dst/model.safetensors");
  Quantize("W8A8");
  EXPECT_THAT(List("dst"), ElementsAre("config.json", "model.safetensors", "notes"));
  EXPECT_EQ(directory_.Read("src/model.safetensors"), FileOf({kLayer}));
}

TEST_F(CheckpointTest, LeavesTheWorkOfCalibrationAlone) {
  const std::vector<std::string> work = {".quantctl-calibration/model.safetensors",
                                         ".quantctl-calibration/config.json"};
  Touch("dst", work);
  Touch("src", {".quantctl-calibration/README.md"});
  EXPECT_THAT(Output("checkpoint src dst --scheme W8A8 --json"), Not(HasSubstr("calibration")));
  EXPECT_THAT(Quantize("W4A16 --json"), Not(HasSubstr("calibration")));
  EXPECT_THAT(List("dst/.quantctl-calibration"), ElementsAre("config.json", "model.safetensors"));
}

TEST_F(CheckpointTest, SendsSchemesThatNeedDataToCalibrate) {
  EXPECT_THAT(Refusal("FP8"), HasSubstr("use `quantctl calibrate`, or take FP8_DYNAMIC"));
  EXPECT_THAT(Refusal("W4A16 --set o_proj=NVFP4"), HasSubstr("the scheme of --set is NVFP4"));
}

TEST_F(CheckpointTest, ChecksWhatItCanBeforeItStartsPython) {
  setenv("QUANTD_PYTHON", "./absent", /*replace=*/1);
  const std::string calibrate = "calibrate src dst --scheme ";
  const std::pair<std::string, std::string> cases[] = {
      {calibrate + "BF16", "has nothing to calibrate"},
      {calibrate + "W4A16 --kv-cache int8", "--kv-cache is int8"},
      {calibrate + "W8A8_DYNAMIC --kv-cache fp8", "leave --kv-cache out"},
      {calibrate + "W4A16 --samples 0", "--samples is '0'; give a whole number from 1"},
      {calibrate + "W4A16 --length 1", "--length is '1'; give a whole number from 2"},
      {calibrate + "W4A16 --text absent.txt", "absent.txt"},
      {calibrate + "W4A16 --text src", "which is a folder"},
      {calibrate + "W4A16 --device ascend", "--device is 'ascend'"},
      {calibrate + "W4A16 --server unix:socket", "which a server cannot do"},
      {"calibrate src src --scheme W4A16", "holds the source"},
      {"evaluate src src --max-kl -1", "--max-kl is '-1'"},
      {"evaluate src absent", "'absent'"},
  };
  for (const auto& [line, words] : cases) {
    const Outcome outcome = RunLine(line);
    EXPECT_EQ(outcome.status, kExitBadRequest) << line;
    EXPECT_THAT(outcome.err, HasSubstr(words)) << line;
  }
  EXPECT_THAT(RunLine("evaluate src src").err,
              AllOf(HasSubstr("'./absent' does not start"), HasSubstr("quantd[calibrate]")));
  EXPECT_FALSE(fs::exists("dst"));
}

TEST_F(CheckpointTest, HandsItsArgumentsToPython) {
  directory_.Write("python", "#!/bin/sh\nshift 2\necho \"$@\" >&2\nexit 7\n");
  fs::permissions("python", fs::perms::owner_all);
  setenv("QUANTD_PYTHON", "./python", /*replace=*/1);
  EXPECT_EXIT(RunLine("calibrate src dst --scheme FP8 --for vllm --for transformers --quick "
                      "--kv-cache fp8 --device cuda:1 --json"),
              testing::ExitedWithCode(7),
              "calibrate source=src destination=dst scheme=FP8 for=vllm for=transformers quick=1 "
              "kv_cache=fp8 device=cuda:1 json=1");
  EXPECT_EXIT(RunLine("evaluate src src --max-kl 0.1"), testing::ExitedWithCode(7),
              "evaluate source=src quantized=src max_kl=0.1");
}

TEST_F(CheckpointTest, NeverWritesToItsSource) {
  Touch("src", {"1_Pooling/config.json", "1_Pooling/model.safetensors"});
  fs::create_directory_symlink("src", "alias");
  for (const char* folder : {"src/.", ".", "alias", "src/1_Pooling"})
    EXPECT_THAT(ErrorOf(folder + " --overwrite"s), HasSubstr("holds the source")) << folder;
  for (const char* folder : {"src/new", "alias/new/deeper", "other/../src/new"})
    EXPECT_THAT(ErrorOf(folder), HasSubstr("lies inside the source")) << folder;

  // The source reaches its weights by way of a link in the destination.
  fs::create_directory("dst");
  fs::rename("src/model.safetensors", "weights");
  fs::create_symlink("../weights", "dst/model.safetensors");
  fs::create_symlink("../dst/model.safetensors", "src/model.safetensors");
  EXPECT_THAT(ErrorOf("dst --overwrite"), HasSubstr("holds the source"));

  fs::rename("weights", "src/model.safetensors");
  fs::create_directory_symlink("../src/1_Pooling", "dst/1_Pooling");
  EXPECT_THAT(ErrorOf("dst --overwrite"), HasSubstr("a link to another folder"));
  EXPECT_THAT(List("src"), ElementsAre("1_Pooling", "config.json", "model.safetensors"));
  EXPECT_THAT(List("src/1_Pooling"), ElementsAre("config.json", "model.safetensors"));
}

TEST_F(CheckpointTest, OverwritingKeepsTheUsersFilesAndNoneOfTheOldModels) {
  ShardedSource({kLayer, {"b"}});
  Touch("src", {"README.md", "NOTICE", "added_tokens.json", "1_Pooling/config.json"});
  Quantize("W8A8");
  const bool knows_its_copies = getxattr("dst/NOTICE", "user.quantd.copy", nullptr, 0) > 0;
  for (const char* name :
       {"LICENSE", "README.md", "train.py", "1_Pooling/notes", "lora.safetensors"})
    directory_.Write("dst/"s + name, "mine");

  Source({kLayer});
  Touch("src", {"README.md", "LICENSE"});
  EXPECT_THAT(Quantize("W8A8"), ContainsRegex("keeps its own: 1_Pooling/notes, LICENSE, (NOTICE, )?"
                                              "README.md, lora.safetensors, train.py\n"));
  for (const char* name :
       {"LICENSE", "README.md", "train.py", "1_Pooling/notes", "lora.safetensors"})
    EXPECT_EQ(directory_.Read("dst/"s + name), "mine") << name;
  EXPECT_NE(fs::remove("dst/NOTICE"), knows_its_copies);
  EXPECT_THAT(List("dst"), ElementsAre("1_Pooling", "LICENSE", "README.md", "config.json",
                                       "lora.safetensors", "model.safetensors", "train.py"));

  Source({kLayer}, R"({"auto_map": {"AutoModel": "train.Model"}})");
  Touch("src", {"train.py"});
  EXPECT_THAT(ErrorOf("dst --overwrite"), HasSubstr("the new model needs 'train.py'"));
  EXPECT_EQ(directory_.Read("dst/train.py"), "mine");
}

TEST_F(CheckpointTest, AFullDiskLeavesTheOlderModel) {
  Quantize("W4A16");
  directory_.Write("src/tokenizer.json", std::string(8192, 'x'));
  rlimit usual = {};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small = {4096, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const Outcome outcome = RunLine("checkpoint src dst --scheme W8A8 --overwrite --device cpu");
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_EQ(outcome.status, kExitFailed);
  EXPECT_THAT(outcome.err, HasSubstr("tokenizer.json"));
  EXPECT_THAT(List("dst"), ElementsAre("config.json", "model.safetensors"));
  EXPECT_EQ(Stored("layers.0.o_proj.weight_packed").spec.dtype, DType::kInt32);
}

using CompareTest = CheckpointTest;

TEST_F(CompareTest, RanksTensorsWorstFirst) {
  directory_.Write("a", FileOf({{"near", {2}, {0, 100}},
                                {"far", {4}, {5}},
                                {"nan", {2}},
                                {"same", {2}, {NAN, INFINITY}},
                                {"gone"},
                                {"shape", {1}}}));
  directory_.Write("b", FileOf({{"near", {2}, {1, 100}},
                                {"far", {4}, {5, 5, 5, 6}},
                                {"nan", {2}, {NAN}},
                                {"same", {2}, {NAN, INFINITY}},
                                {"shape", {2}}}));
  EXPECT_EQ(Output("compare a b"),
            "tensor  A        B        SNR dB  largest error  codes differ  noise\n"
            "nan     float32  float32  -inf    inf            100%          ####################\n"
            "far     float32  float32  20.00   1              25%           ####################\n"
            "near    float32  float32  40.00   1              50%           ##\n"
            "gone   only in A\n"
            "shape  [1] in A, but [2] in B\n"
            "1 equal, 3 differing (-inf dB together), 2 unmatched\n");
  EXPECT_EQ(Output("compare a:far b:far --json"),
            R"({"tensors":[{"name":"far","shape":[4],"a":"float32","b":"float32","equal":false,)"
            R"("snr_db":20.0,"largest_error":1.0,"differing_codes":0.25}],"unmatched":[]})"
            "\n");
  EXPECT_THAT(RunLine("compare a:far b:near").err, HasSubstr("'far' is [4] in A, but [2] in B"));
}

TEST_F(CompareTest, TakesAnyDTypes) {
  directory_.Write("wide", Npy("<i8", "2,", Bytes<int64_t>({int64_t{1} << 40, 3})));
  directory_.Write("next", Npy("<f8", "2,", Bytes<double>({0x1p40 + 1, 3})));
  EXPECT_THAT(Output("compare wide next"), ContainsRegex("int64 +float64 +240.82 +1 +- "));
  const char* const header = "{'y':{'dtype':'F4','shape':[4],'data_offsets':[0,2]}}";
  directory_.Write("a", Safetensors(header, "\x21\x43"));
  directory_.Write("b", Safetensors(header, "\x21\x73"));
  EXPECT_THAT(Output("compare a b"), ContainsRegex(" 4 +25% "));
}

TEST_F(CompareTest, CountsCodesOnlyWithinOneScheme) {
  Quantize("W8A8");
  fs::rename("dst", "first");
  Source({{kLayer.name, {2, 128}, {1, -2, 3, 1}}});
  Quantize("FP8_DYNAMIC");
  EXPECT_THAT(Output("compare first dst"), ContainsRegex("W8A8 +FP8_DYNAMIC [^\n]* - "));
  EXPECT_THAT(Output("compare first src"), ContainsRegex("W8A8 +float32 [^\n]* 65.6% "));

  Source({{"l.0.weight"}, {"l.0.weight_scale", {1}}});
  EXPECT_THAT(RunLine("compare src dst").err,
              ContainsRegex("'l.0.weight_scale' is .*cannot decode.*compare single files"));
}

}  // namespace
}  // namespace quantd::cli
