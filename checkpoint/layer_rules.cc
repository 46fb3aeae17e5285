#include "checkpoint/layer_rules.h"

#include <re2/re2.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "checkpoint/names.h"

namespace quantd {
namespace {

struct Rule {
  const char* reason;
  LazyRE2 part;  // Found within any one part of the name.
};

// The first that fits gives the reason.
const Rule kRules[] = {
    {"embedding", {"embed|(^|_)emb(s|$)|^(wte|wpe)$|relative_(attention_)?bias"}},
    {"output head", {"(^|_)heads?$"}},
    {"norm", {"(^|_)(layer)?norm|^ln(_|$)"}},
    {"router", {"router|^(gate|shared_expert_gate|indexer)$"}},
    // Loaders read these weights directly, or always make them unquantized. ConvBERT is no such
    // layer.
    {"read as floats by loaders", {"conv($|[^b])|^(dt_proj|x_proj|eh_proj|altup)$"}},
};

// The leaves that vLLM or vllm-ascend stack into one matrix.
constexpr absl::string_view kFusedLeaves[] = {
    "q_proj k_proj v_proj",
    "query key value",
    "q k v",
    "wq wk wv",
    "attn_q_proj attn_k_proj attn_v_proj",
    "gate_proj up_proj",
    "w1 w3",
    "c_fc_0 c_fc_1",
    "q_a_proj kv_a_proj_with_mqa",
    "wq_a wkv_a_with_mqa wkv",
    "in_proj_qkv in_proj_z",
    "in_proj_b in_proj_a",
    "in_proj_qkvz in_proj_ba",
};

const LazyRE2 kExpert = {R"((.*experts)\.\d+\.[^.]+)"};

bool Finds(const LazyRE2& pattern, absl::string_view text) {
  return RE2::PartialMatch({text.data(), text.size()}, *pattern);
}

}  // namespace

bool IsInNumberedBlock(absl::string_view module) {
  static const LazyRE2 number = {R"((^|\.)\d+(\.|$))"};
  return Finds(number, module);
}

bool IsInTower(absl::string_view module) {
  static const LazyRE2 tower = {
      "vision|visual|image|video|audio|speech|projector|connector|merger|aligner|resampler|"
      R"(perceiver|qformer|(^|\.)(vit|vpm|apm|mlp1|sam_model|vqmodel|protein_encoder)(\.|$))"};
  return Finds(tower, module);
}

bool IsExpert(absl::string_view module) {
  return RE2::FullMatch({module.data(), module.size()}, *kExpert);
}

bool IsDownProjection(absl::string_view module) {
  return LeafOf(module) == "down_proj" || LeafOf(module) == "w2";
}

std::optional<absl::string_view> WhyLeftAlone(absl::string_view module) {
  for (const Rule& rule : kRules) {
    for (const absl::string_view part : absl::StrSplit(module, '.')) {
      if (Finds(rule.part, part)) return rule.reason;
    }
  }
  // Embeddings and heads go by many names, but they never lie among the repeated blocks.
  if (!IsInNumberedBlock(module)) return "outside the numbered blocks";
  return std::nullopt;
}

bool HasConv1DName(absl::string_view module) {
  static const LazyRE2 leaves = {"^(c_attn|q_attn|c_proj|c_fc)$"};
  return Finds(leaves, LeafOf(module));
}

std::string FusionKey(absl::string_view module, absl::Span<const absl::string_view> fused) {
  if (std::string all; RE2::FullMatch({module.data(), module.size()}, *kExpert, &all)) return all;
  for (const auto sets : {fused, absl::MakeConstSpan(kFusedLeaves)}) {
    for (const absl::string_view leaves : sets) {
      for (const absl::string_view leaf : absl::StrSplit(leaves, ' ')) {
        if (leaf == LeafOf(module)) return absl::StrCat(ParentOf(module), ".", leaves);
      }
    }
  }
  return std::string(module);
}

}  // namespace quantd
