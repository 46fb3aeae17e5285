// All that is known about particular loaders and types of model. It is only data.
//
// `./dev sweep` checks the facts about transformers, and `./dev loaders` those about the servers.
// For a type that is not in kCheckedTypes, a fact comes from that version's source or from a
// sibling model. So do those about compressed-tensors in vllm-ascend.
#include "checkpoint/loaders.h"

namespace quantd {
namespace {

using enum LoaderFact::Remedy;

constexpr Release kTransformers[] = {{Loader::kTransformers, "5.27"}};  // compressed-tensors 0.21
constexpr Release kVllm[] = {{Loader::kVllm, "0.36"}};
constexpr Release kVllmAscend[] = {{Loader::kVllmAscend, "0.23"}};
constexpr Release kServers[] = {kVllm[0], kVllmAscend[0]};
constexpr Release kAllButAscend[] = {kTransformers[0], kVllm[0]};

// When a fact holds.

bool Always(const Writing& /*w*/) { return true; }
bool Quantized(const Writing& w) { return w.scheme.quantizes(); }
bool BackInFloat(const Writing& w) { return !w.scheme.quantizes(); }
bool InModelSlim(const Writing& w) { return w.scheme.layout == Layout::kModelSlim; }
bool Packed(const Writing& w) { return w.scheme.is_packed(); }
bool Fp8(const Writing& w) { return w.scheme.is_fp8(); }
bool NotFp8(const Writing& w) { return Quantized(w) && !Fp8(w); }
bool JoinsRows(const Writing& w) { return w.scheme.band_rows() > 1; }
bool PairsRows(const Writing& w) { return w.scheme.pairs_rows; }
bool NamedAndDecodedAtLoad(const Writing& w) { return w.is_named && w.decodes_at_load; }
bool UnlikeOtherExperts(const Writing& w) { return w.is_unlike_other_experts; }
bool BytesByRow(const Writing& w) { return !Packed(w) && w.scheme.has_row_scales(); }
bool NeitherPackedNorFp8ByRow(const Writing& w) { return !Packed(w) && !(Fp8(w) && BytesByRow(w)); }

bool NeedsMoreThanScales(const Writing& w) {
  return w.scheme.has(Extra::kZeroPoints) || w.scheme.has(Extra::kGlobalScale);
}

bool WithFp8Cache(const Writing& w) { return w.has_fp8_cache; }
bool StaticFp8(const Writing& w) { return w.scheme.has(Extra::kInputScale); }

bool Int4WithFp8(const Writing& w) {
  return w.scheme.codes == DType::kInt4 && w.scheme.activations == DType::kFloat8E4M3;
}
bool UnfitInt4WithFp8(const Writing& w) {
  return Int4WithFp8(w) && (w.scheme.block.columns != 128 || w.rows % 128 != 0);
}
bool UnfitInt4WithFp8Experts(const Writing& w) { return Int4WithFp8(w) && w.columns % 256 != 0; }

bool NeitherWeightOnlyNorInt8(const Writing& w) {
  return w.scheme.activations && w.scheme.codes != DType::kInt8;
}

// Only codes and scales that have a row for each row, and that are loaded as they are, can be cut.
bool CannotBeCut(const Writing& w) { return !BytesByRow(w) || w.decodes_at_load; }

bool NoAscendLinear(const Writing& w) { return !InModelSlim(w) && !BytesByRow(w); }
bool NoAscendExperts(const Writing& w) {
  return NoAscendLinear(w) &&
         (w.scheme.codes != DType::kInt4 || Int4WithFp8(w) || NeedsMoreThanScales(w));
}

bool HasOddMxBlocks(const Writing& w) {
  return w.scheme.scale == ScaleKind::kExponent && w.columns % 64 != 0;
}
bool HasOddMxfp4Blocks(const Writing& w) { return HasOddMxBlocks(w) && !Fp8(w); }

constexpr int kExperts = Layer::kExpert | Layer::kStackedExpert;

// How transformers holds a model's experts.

// As linear layers, but only in a quantized model.
constexpr absl::string_view kLinearExperts = "llama4 llama4_text";

// In stacks, which it builds as it loads, from the names that Quantd splits a stack into.
constexpr absl::string_view kStackOnLoad =
    "afmoe axk1 axk2 bailing_hybrid beam cohere2_moe deepseek_ocr2 deepseek_v2 deepseek_v3 "
    "deepseek_v32 dots1 dots3_note dots3_note_text ernie4_5_moe exaone_moe flex_olmo flint "
    "glm4_moe glm4_moe_lite glm4v_moe glm5_next glm5_next_text glm_moe_dsa hunyuan_v1_moe hy_v3 "
    "jamba kimi_k25 kolibri1 kolibri1_1 laguna longcat_flash mellum mimo_v2_flash minicpm5_moe "
    "olmoe param2moe qwen2_moe qwen3_5_moe qwen3_5_moe_text qwen3_moe qwen3_next qwen3_omni_moe "
    "qwen3_omni_moe_text qwen3_omni_moe_thinker qwen4_exp_text qwen4_moe_text sarvam_mla "
    "sarvam_moe solar_open";

// The same, from other names, such as w1, w2 and w3.
constexpr absl::string_view kStackOthersOnLoad =
    "deepseek_v4 kimi_linear lfm2_moe minimax minimax_m2 minimax_m3_vl mistral_large4 "
    "mistral_large4_text mixtral nemotron_h phimoe unlimited_ocr";

// In stacks that the files must have too.
constexpr absl::string_view kOnlyStacks =
    "gemma4_text gpt_oss granitemoe granitemoe_swa granitemoehybrid granitemoeshared inkling_text "
    "lara_mini qwen3_vl_moe zaya";

// Kinds of fact that have many rows.

constexpr LoaderFact Renamed(absl::string_view model_types, const char* modules) {
  return {
      .checked_on = kTransformers,
      .model_types = {model_types},
      .when = Quantized,
      .modules = modules,
      .if_float = true,
      .renames = true,
      .remedy = kDecodeAtLoad,
      .why = "a layer that the config names is renamed, and then taken for one like the others"};
}

constexpr LoaderFact CutOnLoad(absl::string_view model_types, const char* modules) {
  return {.checked_on = kTransformers,
          .model_types = {model_types},
          .when = CannotBeCut,
          .modules = modules,
          .remedy = kKeepInFloat,
          .why = "it is cut into several layers, and these scales cannot be"};
}

constexpr LoaderFact NeverQuantized(absl::string_view model_types, const char* modules) {
  return {.checked_on = kServers,
          .model_types = {model_types},
          .when = Quantized,
          .modules = modules,
          .remedy = kKeepInFloat,
          .why = "it is always a float layer"};
}

// Where several facts have one remedy for a layer, the first gives the reason.
constexpr LoaderFact kFacts[] = {
    {.checked_on = kAllButAscend,
     .when = InModelSlim,
     .remedy = kRefuse,
     .why = "ModelSlim's layout is unknown"},

    // transformers: experts.
    {.checked_on = kTransformers,
     .other_than = {kStackOnLoad, kLinearExperts},
     .when = Quantized,
     .kinds = Layer::kStackedExpert,
     .remedy = kKeepInFloat,
     .why = "this model's experts load only as float stacks"},
    {.checked_on = kTransformers,
     .model_types = {kOnlyStacks},
     .when = Quantized,
     .kinds = Layer::kExpert,
     .remedy = kRefuse,
     .why = "this model's experts load only as float stacks"},
    {.checked_on = kTransformers,
     .model_types = {kOnlyStacks},
     .when = Always,
     .kinds = Layer::kExpert,
     .if_float = true,
     .remedy = kRefuse,
     .why = "this model's experts load only as stacks"},
    {.checked_on = kTransformers,
     .model_types = {kLinearExperts},
     .when = BackInFloat,
     .kinds = Layer::kExpert,
     .if_float = true,
     .remedy = kRefuse,
     .why = "a float model's experts load only as stacks"},
    {.checked_on = kTransformers,
     .model_types = {kLinearExperts},
     .when = Quantized,
     .kinds = Layer::kStackedExpert,
     .if_float = true,
     .remedy = kSplitStacks,
     .why = "a quantized model's experts load only one by one"},
    {.checked_on = kTransformers,
     .model_types = {kStackOnLoad, kStackOthersOnLoad},
     .when = NeitherPackedNorFp8ByRow,
     .kinds = kExperts,
     .remedy = kKeepInFloat,
     .why = "experts are decoded only if they are packed, or FP8 by row"},
    {.checked_on = kTransformers,
     .model_types = {kStackOnLoad, kStackOthersOnLoad},
     .when = NotFp8,
     .kinds = Layer::kExpert,
     .if_float = true,
     .remedy = kRefuse,
     .why = "only FP8 schemes keep float experts that are stored one by one"},
    {.checked_on = kTransformers,
     .model_types = {kStackOnLoad, kStackOthersOnLoad},
     .when = NeedsMoreThanScales,
     .kinds = kExperts,
     .remedy = kKeepInFloat,
     .why = "experts are decoded without zero points or a global scale"},
    {.checked_on = kTransformers,
     .model_types = {kStackOnLoad, kStackOthersOnLoad},
     .when = UnlikeOtherExperts,
     .kinds = kExperts,
     .remedy = kRefuse,
     .why = "all experts are decoded by one scheme"},

    // transformers: checkpoints with several schemes or group sizes.
    {.checked_on = kTransformers,
     .when = NamedAndDecodedAtLoad,
     .remedy = kOneGroupSize,
     .why =
         "this model must be decoded as it loads, and then all layers are decoded by one scheme"},

    // transformers: models that touch their weights before the first forward pass decodes them.
    {.checked_on = kTransformers,
     .model_types = {"encoder-decoder"},
     .other_than = {"fastspeech2_conformer"},
     .when = Quantized,
     .modules = "encoder",
     .remedy = kDecodeAtLoad,
     .why = "generate() runs the encoder before its weights are decoded"},
    {.checked_on = kTransformers,
     .model_types = {"aimv2 align altclip blip chinese_clip clap clip clipseg flava groupvit "
                     "metaclip_2 owlv2 owlvit siglip siglip2 vision-text-dual-encoder xclip"},
     .when = Quantized,
     .modules = "text_",
     .remedy = kDecodeAtLoad,
     .why = "get_text_features() runs before the weights are decoded"},
    {.checked_on = kTransformers,
     .model_types =
         {"aimv2 bit bridgetower chinese_clip_vision_model cvt dinov3_vit falcon falcon_mamba "
          "fastspeech2_conformer fastspeech2_conformer_with_hifigan gpt_bigcode ijepa longt5 mamba "
          "mamba2 mgp-str mlcd mlcd_vision_model modernbert modernbert-decoder mt5 nanochat "
          "pop2piano pvt pvt_v2 recurrent_gemma regnet resnet rwkv siglip siglip2 "
          "siglip_vision_model switch_transformers t5 timesformer umt5 vitdet xlstm"},
     .when = Packed,
     .remedy = kDecodeAtLoad,
     .why = "the model's code reads a weight that a packed layer lacks"},
    {.checked_on = kTransformers,
     .model_types = {"ctrl hy_v4 hy_v4_vl hy_v4_vl_text"},
     .when = Quantized,
     .remedy = kDecodeAtLoad,
     .why = "the first forward pass would mix float32 with the model's dtype"},
    {.checked_on = kTransformers,
     .when = Quantized,
     .kinds = Layer::kConv1D,
     .remedy = kDecodeAtLoad,
     .why = "Conv1D layers have no quantized form"},
    {.checked_on = kTransformers,
     .model_types = {"ergo ibert tipsv2_text_model"},
     .when = Quantized,
     .remedy = kDecodeAtLoad,
     .why = "the model's linear layers are not those that the files suggest"},

    // transformers: tensors that it cuts, joins or renames as it loads them.
    {.checked_on = kTransformers,
     .model_types = {"dinov2 dinov2_with_registers ernie4_5_vl_moe qianfan_ocr sapiens2 tipsv2 "
                     "tipsv2_vision_model"},
     .when = Quantized,
     .remedy = kRefuse,
     .why = "this model's weights cannot be rearranged once any is quantized"},
    {.checked_on = kTransformers,
     .model_types = {"bailing_hybrid glm5_next glm5_next_text inkling2 inkling2_loop_text "
                     "inkling2_text kimi_linear olmo_hybrid ovis2_5 qwen4_exp_text qwen4_moe_text"},
     .when = NotFp8,
     .remedy = kRefuse,
     .why = "only FP8 schemes keep the float tensors that this model rearranges"},
    {.checked_on = kTransformers,
     .model_types =
         {"gradium_phonon_tts hrm_text minimax_m3_vl molmo2 molmo2_text molmo3 molmo3_text"},
     .when = CannotBeCut,
     .remedy = kRefuse,
     .why = "this model's layers are cut or joined, which works only if all of them have 8 bits "
            "and a scale for each row"},
    CutOnLoad("gte", R"(\.(qkv_proj|up_gate_proj)$)"),
    CutOnLoad("jina_embeddings_v3 nomic_bert", R"(\.Wqkv$)"),
    CutOnLoad("lara_mini", R"(linear_attn\.in_proj$)"),
    CutOnLoad("param2moe sarvam_moe", R"(\.query_key_value$)"),
    CutOnLoad("radio", R"(attn\.qkv$)"),
    Renamed("audio-spectrogram-transformer beit deit ijepa pixio segformer swin vit vit_mae "
            "vit_msn vivit",
            R"(\.attention\.|\.(intermediate|output)\.dense|mlp\.dense)"),
    Renamed("axk2", R"(self_attn\.q_b_proj)"),
    Renamed("bailing_hybrid param2moe sarvam_moe", R"(\.attention\.\w*(proj|dense|value))"),
    Renamed("cosmos3_edge cosmos3_omni", R"(^layers\.\d+\.(self_attn\.to_|mlp\.(up|down)_proj))"),
    Renamed("deepseek_v4", R"(attn\.(compressor\.)?w|shared_experts)"),
    Renamed("dory", R"(self_attn\.g_proj)"),
    Renamed("exaone", R"(\.attn\.attention\.|\.(c_fc_\d|c_proj)$)"),
    Renamed("gradium_phonon_tts", R"(self_attn\.in_proj)"),
    Renamed("gte jina_embeddings_v3 nomic_bert radio",
            R"(qkv|up_gate_proj|\.(out_proj|proj|fc\d+)$)"),
    Renamed("hrm_text", R"(gqkv_proj|gate_up_proj)"),
    Renamed("hy_v3 laguna minimax_m3_vl", R"(\.shared_(mlp|experts?)\.)"),
    Renamed("kimi_linear", R"(block_sparse_moe\.\w+_proj|\.f_[ab]_proj)"),
    Renamed("lara_mini", R"(linear_attn\.in_proj$)"),
    Renamed("lfm3 lfm3_vl", R"(self_attn\.gate_proj)"),
    Renamed("minicpm5_moe", R"(self_attn\.q_proj)"),
    Renamed("mistral_large4 mistral_large4_text",
            R"((^|model\.)layers\.\d+\.(attention|feed_forward|shared_experts)\.(w|\w+_proj))"),
    Renamed("molmo2 molmo2_text molmo3 molmo3_text", R"(\.(att_proj|attn_out|ff_proj|ff_out)$)"),
    {.checked_on = kTransformers,
     .model_types = {"zamba zamba2"},
     .when = Quantized,
     .modules = "shared_transf",
     .remedy = kDecodeAtLoad,
     .why = "blocks share weights that the files hold only once"},

    // vLLM, and vllm-ascend, which runs its models' code.
    {.checked_on = kServers,
     .when = Quantized,
     .kinds = Layer::kConv1D,
     .remedy = kKeepInFloat,
     .why = "Conv1D layers load only as floats"},
    NeverQuantized("alice_ai kimi_k3", R"([._]res_proj$)"),
    NeverQuantized("deepseek_v41", R"(compressor\.(wkv|wgate)$)"),
    NeverQuantized("hy_v4", R"(\.hc_fn$)"),
    NeverQuantized("inkling2 inkling2_text", R"(\.(wq_du|wk_dv|wv_dv|wr_du|wo_ud)$)"),
    NeverQuantized("mimo_v2", R"(mtp\.layers\..*\.o_proj$)"),
    NeverQuantized("qwen4_exp", R"(\.(input_mix_weight_(down|up)|block_inject_weight)$)"),
    NeverQuantized("step5", R"(\.sparse_indexer_w$)"),
    {.checked_on = kServers,
     .model_types = {"zamba2"},
     .when = Quantized,
     .remedy = kRefuse,
     .why = "the shared block's layers have names that the config cannot tell apart"},
    {.checked_on = kServers,
     .model_types = {kStackOthersOnLoad, "minimax_m3_vl_text zaya"},
     .when = Quantized,
     .kinds = Layer::kStackedExpert,
     .remedy = kKeepInFloat,
     .why = "this model's experts load only as float stacks"},
    {.checked_on = kServers,
     .model_types = {kLinearExperts},
     .when = JoinsRows,
     .modules = R"(self_attn\.[qk]_proj$)",
     .remedy = kKeepInFloat,
     .why = "its rows are reordered, and the scales of tiles and zero points cannot be"},
    {.checked_on = kServers,
     .model_types = {kLinearExperts},
     .when = Quantized,
     .kinds = Layer::kStackedExpert,
     .remedy = kSplitStacks,
     .why = "no split expert is read after a stack"},
    {.checked_on = kServers,
     .model_types = {"gpt_oss"},
     .when = Always,
     .kinds = Layer::kExpert,
     .if_float = true,
     .remedy = kRefuse,
     .why = "float experts with biases load only as stacks"},
    {.checked_on = kVllm,
     .model_types = {"gpt_oss"},
     .when = NeitherWeightOnlyNorInt8,
     .kinds = kExperts,
     .remedy = kUseInstead,
     .instead = "W8A8",
     .why = "experts with biases have no kernel for this scheme"},
    {.checked_on = kVllm,
     .model_types = {"gpt_oss"},
     .when = NeedsMoreThanScales,
     .kinds = kExperts,
     .remedy = kUseInstead,
     .instead = "W4A16",
     .why = "experts with biases have no kernel for this scheme"},
    {.checked_on = kVllm,
     .when = UnfitInt4WithFp8,
     .remedy = kUseInstead,
     .instead = "W4A16",
     .why = "FP8 activations need a multiple of 128 rows, and groups of 128,"},
    {.checked_on = kVllm,
     .when = UnfitInt4WithFp8Experts,
     .kinds = kExperts,
     .remedy = kUseInstead,
     .instead = "W4A16",
     .why = "FP8 activations need experts of a multiple of 256 columns"},

    {.checked_on = kVllm,
     .when = StaticFp8,
     .kinds = kExperts,
     .remedy = kUseInstead,
     .instead = "FP8_DYNAMIC",
     .why = "experts with a scale for each row take no fixed scale of activations"},

    // vllm-ascend alone.
    {.checked_on = kVllmAscend,
     .when = WithFp8Cache,
     .remedy = kRefuse,
     .why = "there is no method for the scales of an FP8 KV cache"},
    {.checked_on = kVllmAscend,
     .when = StaticFp8,
     .remedy = kUseInstead,
     .instead = "FP8_DYNAMIC",
     .why = "FP8 with a fixed scale of activations is taken for int8"},
    {.checked_on = kVllmAscend,
     .when = PairsRows,
     .kinds = Layer::kLinear | Layer::kConv1D,
     .remedy = kUseInstead,
     .instead = "W8A8_DYNAMIC",
     .why = "only routed experts take 4 bits by row"},
    {.checked_on = kVllmAscend,
     .model_types = {kLinearExperts},
     .when = PairsRows,
     .kinds = kExperts,
     .remedy = kUseInstead,
     .instead = "W8A8_DYNAMIC",
     .why = "this model's experts load no scale_bias"},
    {.checked_on = kVllmAscend,
     .when = Quantized,
     .modules = R"(\.kv_b_proj$)",
     .remedy = kKeepInFloat,
     .why = "it is folded into the attention as floats"},
    {.checked_on = kVllmAscend,
     .model_types = {"gpt_oss granitemoe granitemoeshared"},
     .when = Quantized,
     .kinds = kExperts,
     .remedy = kKeepInFloat,
     .why = "this model's experts load only as float stacks"},
    {.checked_on = kVllmAscend,
     .model_types = {"qwen3_5_moe qwen3_5_moe_text qwen3_vl_moe"},
     .when = Quantized,
     .kinds = Layer::kStackedExpert,
     .remedy = kSplitStacks,
     .why = "no split expert is read after a stack"},
    {.checked_on = kVllmAscend,
     .when = NoAscendLinear,
     .kinds = Layer::kLinear,
     .remedy = kKeepInFloat,
     .why = "linear layers have no method for this scheme"},
    {.checked_on = kVllmAscend,
     .when = NoAscendExperts,
     .kinds = kExperts,
     .remedy = kKeepInFloat,
     .why = "experts have no method for this scheme"},
    {.checked_on = kVllmAscend,
     .when = HasOddMxBlocks,
     .kinds = kExperts,
     .remedy = kKeepInFloat,
     .why = "MX experts need a multiple of 64 columns"},
    {.checked_on = kVllmAscend,
     .when = HasOddMxfp4Blocks,
     .remedy = kKeepInFloat,
     .why = "MXFP4 layers need a multiple of 64 columns"},
};

constexpr FusedLeaves kFusedLeaves[] = {
    {kVllm, "olmo_hybrid ricursive", "q_proj k_proj v_proj g_proj"},
    {kVllm, "alice_ai bailing_moe_v3 glm5_next glm5_next_text kimi_linear",
     "q_proj k_proj v_proj b_proj f_a_proj g_a_proj"},
    {kVllm, "kimi_k3",
     "q_proj k_proj v_proj b_proj f_a_proj g_a_proj g_proj q_a_proj kv_a_proj_with_mqa"},
    {kVllm, "beam", "q_proj k_proj v_proj output_gate_proj"},
    {kVllm, "deepseek_v4", "wq_a wkv wgate"},
    {kVllm, "qwen4_exp", "key_proj value_proj"},
    {kVllm, "glm4v", "gate_proj up_proj dense_h_to_4h"},
};

constexpr CheckedTypes kCheckedTypes[] = {
    {kTransformers,
     "afmoe aimv2 aimv2_vision_model albert altclip apertus apertus1p5_text arcee aria aria_text "
     "audioflamingo3 axk1 axk2 aya_vision bailing_hybrid bamba bart beam beit bert "
     "bert-generation big_bird bigbird_pegasus biogpt bit bitnet blenderbot blenderbot-small "
     "blip bloom bridgetower camembert canine chameleon chinese_clip chinese_clip_vision_model "
     "clip clip_text_model clip_vision_model clipseg codegen cohere cohere2 cohere2_moe "
     "cohere2_vision convbert convnext convnextv2 cosmos3_edge cosmos3_edge_text cosmos3_omni "
     "cpmant ctrl cvt cwm data2vec-audio data2vec-text data2vec-vision deberta deberta-v2 "
     "deepseek_v2 deepseek_v3 deepseek_v32 deepseek_v4 deepseek_vl deepseek_vl_hybrid deit "
     "diffllama dinov2 dinov2_with_registers dinov3_convnext dinov3_vit distilbert doge "
     "donut-swin dory dots1 dots3_note_text dpr dpt electra embedding_gemma2_text "
     "emu3_text_model encoder-decoder ergo ernie ernie4_5 ernie4_5_moe ernie4_5_vl_moe esm esmc "
     "eurobert evolla exaone exaone4 exaone4_5 exaone_moe falcon falcon_h1 falcon_mamba "
     "fastspeech2_conformer fastspeech2_conformer_with_hifigan flaubert flex_olmo flint fnet "
     "focalnet fsmt funnel fuyu gemma gemma2 gemma3 gemma3_text gemma3n_text gemma4 gemma4_text "
     "gemma4_unified gemma4_unified_text git glm glm4 glm46v glm4_moe glm4_moe_lite glm4v "
     "glm4v_moe glm4v_moe_text glm4v_text glm5_next glm5_next_text glm_moe_dsa glm_ocr "
     "glm_ocr_text glmasr glmasr_encoder glmga glpn got_ocr2 gpt-sw3 gpt2 gpt_bigcode gpt_neo "
     "gpt_neox gpt_neox_japanese gpt_oss gptj gradium_phonon_tts granite granite_docling "
     "granite_docling_text granite_docling_vision granite_speech granite_speech_plus granite_swa "
     "granitemoe granitemoe_swa granitemoehybrid granitemoeshared groupvit gte helium hgnet_v2 "
     "higgs_audio_v2 hrm_text hubert hunyuan_v1_dense hunyuan_v1_moe hy_v3 hy_v4 hy_v4_vl "
     "hy_v4_vl_text hyperclovax hyperclovax_vision_v2 ibert idefics2 idefics3 idefics3_vision "
     "ijepa imagegpt inkling2 inkling2_loop inkling2_loop_text inkling2_text inkling_text "
     "internlm3 internvl iquestcoder jais2 jamba jetmoe jina_embeddings_v3 kimi_k25 kimi_linear "
     "kolibri1 kolibri1_1 kosmos-2.5 laguna lara_mini layoutlm led levit lfm2 lfm2_moe lfm2_vl "
     "lfm3 lfm3_vl lighton_ocr llama llama4 llama4_text llava llava_next llava_next_video "
     "llava_onevision llava_onevision1_5 longcat_flash longformer longt5 luke m2m_100 mamba "
     "mamba2 marian markuplm maskformer-swin mbart megatron-bert mellum metaclip_2 mgp-str "
     "mimo_v2_flash minicpm3 minicpm5_moe minicpm_ocr minicpmv4_6 minicpmv4_7 minimax minimax_m2 "
     "minimax_m3_vl minimax_m3_vl_text ministral ministral3 mistral mistral3 mistral4 "
     "mistral_large4 mistral_large4_text mixtral mlcd_vision_model mllama mllama_text_model "
     "mobilebert mobilenet_v1 mobilenet_v2 modernbert modernbert-decoder molmo2 molmo2_text "
     "molmo3_text moonshine moshi moss_transcribe_diarize moss_transcribe_diarize_audio mpnet "
     "mpt mra mt5 muse_glimmer muse_glimmer_text muse_spark_text musicflamingo mvp nanochat "
     "nemotron nemotron_h nllb-moe nomic_bert nystromformer olmo olmo2 olmo3 olmo_hybrid olmoe "
     "omniasr openai-gpt openai_privacy_filter opt ovis2 ovis2_5 owlv2 owlvit paddleocr_vl "
     "param2moe pegasus pegasus_x persimmon phi phi3 phi4_multimodal phimoe pixio pixtral plbart "
     "pocket_tts poolformer pop2piano pp_chart2table pp_formulanet pp_lcnet pp_ocrv6_small_rec "
     "pp_ocrv6_tiny_rec prophetnet pvt pvt_v2 qianfan_ocr qwen2 qwen2_5_omni_thinker qwen2_5_vl "
     "qwen2_5_vl_text qwen2_audio qwen2_audio_encoder qwen2_moe qwen2_vl qwen2_vl_text qwen3 "
     "qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen3_asr qwen3_moe qwen3_next "
     "qwen3_omni_moe_thinker qwen3_vl qwen3_vl_moe qwen3_vl_moe_text qwen3_vl_text qwen4 "
     "qwen4_exp qwen4_exp_text qwen4_moe qwen4_moe_text qwen4_text radio recurrent_gemma "
     "reformer regnet rembert resnet roberta roberta-prelayernorm roc_bert roformer rwkv sam "
     "sam2_vision_model sam3_lite_text_text_model sam3_vision_model sam3_vit_model sam_hq "
     "sam_hq_vision_model sam_vision_model sarvam_mla sarvam_moe seamless_m4t seamless_m4t_v2 "
     "seed_oss segformer sew sew-d siglip siglip_vision_model smollm3 smolvlm smolvlm_vision "
     "solar_open speech_to_text speecht5 splinter squeezebert stablelm starcoder2 swiftformer "
     "swin swinv2 switch_transformers t5 t5gemma t5gemma2 tapas timesformer tipsv2 "
     "tipsv2_text_model tipsv2_vision_model trocr ultrabert umt5 unispeech unispeech-sat "
     "unlimited_ocr vaultgemma video_llama_3 video_llava videomae vilt vipllava "
     "vision-text-dual-encoder visual_bert vit vit_mae vit_msn vitdet vivit voxtral "
     "voxtral_encoder voxtral_realtime_encoder wav2vec2 wav2vec2-conformer wavlm whisper xclip "
     "xglm xlm xlm-roberta xlm-roberta-xl xlnet xlstm xmod yoso youtu zamba zamba2 zaya"},
    {kVllm,
     "apertus arcee bloom cohere cohere2 cohere2_moe cwm deepseek_v3 ernie4_5 exaone exaone4 "
     "exaone_moe falcon_h1 flex_olmo gemma gemma2 gemma3_text gemma4_text glm glm4 gpt_bigcode "
     "gpt_neox gpt_oss gptj granite granite_swa granitemoe granitemoe_swa granitemoehybrid "
     "granitemoeshared hrm_text hunyuan_v1_dense hunyuan_v1_moe hyperclovax internlm3 iquestcoder "
     "jais2 kolibri1 lfm3 llama llama4 llama4_text mellum minicpm3 ministral3 mistral mixtral "
     "modernbert-decoder nemotron nemotron_h olmo olmo2 olmo3 olmoe opt phi phi3 qwen2 qwen2_moe "
     "qwen3 qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen3_moe qwen3_next qwen3_vl_moe "
     "seed_oss smollm3 stablelm starcoder2 vaultgemma youtu"},
    {kVllmAscend, "deepseek_v3 llama llama4_text mixtral qwen2_moe qwen3 qwen3_moe qwen3_vl_moe"},
};

}  // namespace

absl::Span<const LoaderFact> AllFacts() { return kFacts; }
absl::Span<const FusedLeaves> AllFusedLeaves() { return kFusedLeaves; }
absl::Span<const CheckedTypes> AllCheckedTypes() { return kCheckedTypes; }

}  // namespace quantd
