#include "checkpoint/downloads.h"

#include <re2/re2.h>

#include <filesystem>
#include <vector>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "io/folders.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

struct Download {
  LazyRE2 file;
  const char* what;
  const char* next_step;
};

constexpr char kMerge[] =
    "merge it into its base model with PEFT's merge_and_unload, save that with save_pretrained, "
    "and quantize the result";
constexpr char kGetOriginal[] = "download the transformers model that it was made from";

// The first that fits names the folder, so those that come with others' files are first.
const Download kDownloads[] = {
    {{R"(adapter_(config\.json|model\.\w+))"}, "a PEFT adapter, such as a LoRA", kMerge},
    {{R"((modular_)?model_index\.json)"},
     "a diffusers pipeline",
     "name the folder of one of its transformers models, such as text_encoder, or quantize the "
     "pipeline with diffusers"},
    {{R"(diffusion_pytorch_model\b.*)"},
     "a diffusers model, which transformers and vLLM do not load",
     "quantize it with diffusers"},
    {{R"(pytorch_lora_weights\.\w+)"}, "a LoRA for diffusers", "quantize its base model instead"},
    {{R"(model\.[\w]+(-\d+-of-\d+)?\.safetensors)"},
     "a variant of a model's weights",
     "load it with from_pretrained and that variant, and save it with save_pretrained"},
    {{R"(pytorch_model\b.*\.bin(\.index\.json)?)"},
     "a model in PyTorch's pickles",
     "convert its PyTorch files with from_pretrained and save_pretrained"},
    {{R"(consolidated\b.*\.(safetensors|pth))"},
     "a model in Mistral's or Meta's own format",
     "download its transformers edition, which has model.safetensors or an index"},
    {{R"(.*\.gguf)"}, "a GGUF model for llama.cpp", kGetOriginal},
    {{R"(openvino_\w*model\.xml)"}, "an OpenVINO model", kGetOriginal},
    {{R"(.*\.onnx|onnx)"}, "an ONNX model", kGetOriginal},
    {{R"(.*\.(mlpackage|mlmodelc?))"}, "a Core ML model", kGetOriginal},
    {{R"(rank\d+\.(engine|safetensors))"}, "a TensorRT-LLM model", kGetOriginal},
    {{R"(model\.bin)"}, "a CTranslate2 model", kGetOriginal},
    {{R"((tf_model|flax_model)\b.*\.(h5|msgpack))"},
     "a TensorFlow or Flax model",
     "download its PyTorch edition, in safetensors"},
    {{R"(.*\.nemo)"}, "a NeMo model", "export it to transformers with NeMo"},
    {{R"(zero_to_fp32\.py|.*\.distcp|pytorch_model_fsdp\w*)"},
     "the sharded state of a training run",
     "gather it into one model, and save that with save_pretrained"},
};

// As a sentence-transformers model with 0_Transformer has, or a training run with its checkpoints.
absl::Status CheckNoModelBelow(const std::string& folder, const std::vector<fs::path>& entries) {
  for (const fs::path& entry : entries) {
    std::error_code ignored;
    const bool has_weights =
        fs::exists(entry / ShardFileName(Layout::kCompressedTensors, 0, 1), ignored) ||
        fs::exists(entry / IndexFileName(Layout::kCompressedTensors), ignored);
    if (!has_weights || !fs::exists(entry / kConfigFile, ignored)) continue;
    const absl::StatusOr<JsonObject> config = JsonObject::Read(entry / kConfigFile);
    if (!config.ok() || !config->Has("/model_type")) continue;
    return Invalid("%s keeps its model in a folder below it; name that one, %s", Quote(folder),
                   Quote(entry.string()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckIsNoOtherDownload(const std::string& folder) {
  QUANTD_ASSIGN_OR_RETURN(const std::vector<fs::path> entries, VisibleEntries(folder));
  static const LazyRE2 usual_weights = {R"(model(-\d+-of-\d+)?\.safetensors)"};
  for (const fs::path& entry : entries) {
    // Then it is a transformers model that lacks a file, whatever other formats come with it.
    if (RE2::FullMatch(entry.filename().string(), *usual_weights)) return absl::OkStatus();
  }
  for (const auto& [file, what, next_step] : kDownloads) {
    for (const fs::path& entry : entries) {
      if (!RE2::FullMatch(entry.filename().string(), *file)) continue;
      return Invalid("%s holds %s (%s); %s", Quote(folder), what, Quote(entry.filename().string()),
                     next_step);
    }
  }
  return CheckNoModelBelow(folder, entries);
}

absl::Status CheckIsWholeModel(const Model& model) {
  // Phi-4-multimodal's own code keeps a LoRA for each kind of input.
  if (model.config.Has("/vision_lora")) return absl::OkStatus();
  static const LazyRE2 of_peft = {R"(\.(base_layer|lora_[AB](\.\w+)?)\.weight$)"};
  for (const auto& [name, tensor] : model.tensors) {
    if (!RE2::PartialMatch(name, *of_peft)) continue;
    return Invalid("%s holds a LoRA that was never merged (tensor %s), which no loader takes; %s",
                   Quote(model.folder), Quote(name), kMerge);
  }
  return absl::OkStatus();
}

}  // namespace quantd
