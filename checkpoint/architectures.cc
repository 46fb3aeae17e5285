#include "checkpoint/architectures.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"
#include "base/errors.h"
#include "base/text.h"

namespace quantd {
namespace {

struct Refusal {
  absl::string_view model_types;
  absl::string_view why;
};

constexpr Refusal kRefusals[] = {
    {"llama4 llama4_text", "loaders want its transposed experts stored one by one"},
    {"zamba zamba2", "its blocks share weights that the files hold only once"},
    {"ergo hrm_text minimax_m3_vl molmo2 molmo3 param2moe sarvam_moe",
     "transformers cuts, joins or transposes its matrices as it loads them"},
};

// transformers stacks these models' experts as it loads them.
constexpr absl::string_view kLoadSplitExperts =
    "afmoe cohere2_moe deepseek_v2 deepseek_v3 deepseek_v32 ernie4_5_moe exaone_moe flex_olmo "
    "glm4_moe glm4_moe_lite glm4v_moe glm_moe_dsa olmoe qwen2_moe qwen3_5_moe qwen3_5_moe_text "
    "qwen3_moe qwen3_next solar_open";

bool IsAmong(absl::string_view model_type, absl::string_view model_types) {
  return absl::c_linear_search(absl::StrSplit(model_types, ' '), model_type);
}

}  // namespace

absl::Status CheckArchitecture(const Model& model) {
  for (const char* path : {"/model_type", "/text_config/model_type"}) {
    const std::string type = model.config.StringAt(path);
    for (const auto& [model_types, why] : kRefusals) {
      if (!IsAmong(type, model_types)) continue;
      return Invalid(
          "%s is a %s model, which would not load right, because %s; use a tool that "
          "runs the model's own code, such as llm-compressor's oneshot",
          Quote(model.folder), type, why);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckLoadsSplitExperts(const Model& model) {
  const std::string type = model.config.StringAt("/model_type");
  if (IsAmong(type, kLoadSplitExperts)) return absl::OkStatus();
  return Invalid("model_type %s is not known to load experts one by one", Quote(type));
}

}  // namespace quantd
