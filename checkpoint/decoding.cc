#include "checkpoint/decoding.h"

#include <re2/re2.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "base/errors.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "checkpoint/experts.h"
#include "checkpoint/names.h"

namespace quantd {
namespace {

// The values of quant_method whose weights are just codes times scales.
constexpr absl::string_view kDecodedMethods[] = {"",           "compressed-tensors", "fp8",
                                                 "fbgemm_fp8", "modelopt",           "mxfp4"};

// As transposed experts have their scales.
constexpr Block kByColumn = {Block::kAllRows, 1};

// What the config says of the model's quantization, at `key`.
std::string QuantizationPath(const Model& model, absl::string_view key) {
  for (const char* path : kQuantizationConfigPaths) {
    if (model.config.Has(path)) return absl::StrCat(path, "/", key);
  }
  return absl::StrCat(kQuantizationConfigPaths[0], "/", key);
}

std::string MethodOf(const Model& model) {
  return model.config.StringAt(QuantizationPath(model, "quant_method"));
}

absl::Status Undecodable(const Model& model, const std::string& evidence) {
  const std::string method = MethodOf(model);
  return Invalid(
      "%s is quantized already (%s)%s, in a way that Quantd cannot decode; start from "
      "the original model",
      Quote(model.folder), evidence, method.empty() ? "" : " by " + Quote(method));
}

absl::Status Undecodable(const Model& model, const ModelTensors::value_type& tensor) {
  return Undecodable(
      model, absl::StrCat("tensor ", Quote(tensor.first), " is ", ToString(tensor.second.spec)));
}

// The weights that share a weight_scale_inv.
absl::StatusOr<Block> TileOf(const Model& model) {
  constexpr int64_t kLargest = 1 << 16;
  const std::string path = QuantizationPath(model, "weight_block_size");
  if (!model.config.Has(path)) return Block{128, 128};
  const std::vector<int64_t> sizes = model.config.IntegersAt(path);
  if (sizes.size() == 2 && std::min(sizes[0], sizes[1]) > 0 &&
      std::max(sizes[0], sizes[1]) <= kLargest)
    return Block{sizes[0], sizes[1]};
  return Invalid(
      "weight_block_size in the %s of %s is not two integers from 1 to %d; write it as in [128, "
      "128]",
      kConfigFile, Quote(model.folder), kLargest);
}

// Whether a tensor that was not decoded holds codes or scales.
bool IsQuantized(absl::string_view name, const TensorSpec& spec, bool config_says_so) {
  const absl::string_view leaf = LeafOf(name);
  if (leaf == "qweight" || leaf == "weight_packed" || absl::StartsWith(leaf, "weight_scale")) {
    return true;
  }
  if (IsFloatInput(spec.dtype) || spec.dtype == DType::kFloat64) return false;
  if (leaf == "weight" || IsExpertStack(name, spec)) return true;
  // Other tools have other names for codes. Float models have integers too: positions and masks.
  const bool is_buffer = leaf == "bias" || absl::StrContains(leaf, "mask") ||
                         spec.dtype == DType::kInt64 || spec.dtype == DType::kBool;
  return config_says_so && spec.rank() >= 2 && !is_buffer;
}

// The tensors of one quantized weight.
struct Parts {
  std::string weight;  // Its name in a float model.
  ModelTensor codes;
  ModelTensor scales;
  bool has_packed_name = false;
  bool has_tiles_of_config = false;
  std::vector<std::string> names;  // Of the scales, the codes, and whatever goes with them.
  // From the extras, if there are such.
  Shape shape;
  std::optional<float> global_scale;
  bool has_idle_zero_points = false;  // Some tools store zeros for a symmetric scheme.
};

class Decoder {
 public:
  Decoder(const Model& model, DType dtype, Block tile)
      : model_(model), dtype_(dtype), tile_(tile), rest_(model.tensors) {
    // Of several schemes that fit, the first gives the name: one of the model's own layout, and one
    // that accounts for the scales of its activations.
    for (const Scheme& scheme : AllSchemes()) schemes_.push_back(&scheme);
    std::ranges::stable_partition(schemes_, &Scheme::needs_data);
    std::ranges::stable_partition(schemes_,
                                  [&](const Scheme* each) { return each->layout == model.layout; });
  }

  absl::StatusOr<SourceTensors> Run() && {
    for (const auto& tensor : model_.tensors) {
      if (std::optional<Parts> parts = PartsWithScales(tensor.first, tensor.second)) {
        QUANTD_RETURN_IF_ERROR(ReadSmallExtras(*parts));
        QUANTD_RETURN_IF_ERROR(Decode(*parts, tensor));
      }
    }
    const bool has_codes = !decoded_.empty();
    const bool config_says_so = absl::c_any_of(
        kQuantizationConfigPaths, [&](const char* path) { return model_.config.Has(path); });
    for (const auto& tensor : rest_) {
      if (has_codes && IsForActivations(tensor.first)) continue;
      if (IsQuantized(tensor.first, tensor.second.spec, config_says_so))
        return Undecodable(model_, tensor);
      decoded_.emplace(tensor.first, SourceTensor(tensor.second));
    }
    if (has_codes && !absl::c_linear_search(kDecodedMethods, MethodOf(model_)))
      return Undecodable(model_, "its weights have scales");
    return std::move(decoded_);
  }

 private:
  const ModelTensor* Find(const std::string& name) const {
    const auto found = model_.tensors.find(name);
    return found == model_.tensors.end() ? nullptr : &found->second;
  }

  // A stack's extras are named after it, as a layer's are after its weight.
  static std::string NameOfExtra(const Parts& parts, Extra extra) {
    absl::string_view name = NameOf(extra);
    return absl::ConsumePrefix(&name, "weight") ? absl::StrCat(parts.weight, name)
                                                : absl::StrCat(ParentOf(parts.weight), ".", name);
  }

  const ModelTensor* Find(const Parts& parts, Extra extra) const {
    return Find(NameOfExtra(parts, extra));
  }

  absl::Status ReadSmallExtras(Parts& parts) const {
    if (const ModelTensor* shape = Find(parts, Extra::kShape)) {
      QUANTD_ASSIGN_OR_RETURN(parts.shape, ReadShape(*shape));
    }
    // In packed words, a zero stands for the lowest code instead.
    if (const ModelTensor* points = Find(parts, Extra::kZeroPoints);
        points != nullptr && points->spec.dtype != DType::kInt32) {
      QUANTD_ASSIGN_OR_RETURN(parts.has_idle_zero_points, HoldsZeros(*points, parts.scales));
      if (parts.has_idle_zero_points) parts.names.push_back(NameOfExtra(parts, Extra::kZeroPoints));
    }
    const ModelTensor* scale = Find(parts, Extra::kGlobalScale);
    if (scale == nullptr || scale->spec.num_elements() != 1 || !IsFloatInput(scale->spec.dtype))
      return absl::OkStatus();
    QUANTD_ASSIGN_OR_RETURN(const Tensor value, scale->ReadElements(0, 1));
    parts.global_scale = ToFloats(value)[0];
    return absl::OkStatus();
  }

  // Unset unless `name` is the scales of some codes.
  std::optional<Parts> PartsWithScales(const std::string& name, const ModelTensor& scales) const {
    constexpr struct {
      absl::string_view scales;
      absl::string_view codes;
    } kSuffixes[] = {
        {"_scale", ""}, {"_scale", "_packed"}, {"_scale_inv", ""}, {"_scales", "_blocks"}};
    for (const auto& suffixes : kSuffixes) {
      absl::string_view weight = name;
      if (!absl::ConsumeSuffix(&weight, suffixes.scales)) continue;
      std::string codes_name = absl::StrCat(weight, suffixes.codes);
      if (suffixes.codes == "_packed" && !Find(codes_name))
        codes_name = PackedCodesWithBiases(weight);
      const ModelTensor* codes = Find(codes_name);
      if (codes == nullptr || IsFloatInput(codes->spec.dtype)) continue;
      Parts parts = {.weight = std::string(weight),
                     .codes = *codes,
                     .scales = scales,
                     .has_packed_name = !suffixes.codes.empty(),
                     .has_tiles_of_config = suffixes.scales == "_scale_inv",
                     .names = {name, codes_name}};
      if (Shape& shape = parts.codes.spec.shape; suffixes.codes == "_blocks" && shape.size() == 4) {
        shape = {shape[0], shape[1], shape[2] * shape[3]};  // A dimension for each block's bytes.
      }
      return parts;
    }
    return std::nullopt;
  }

  absl::Status Decode(const Parts& parts, const ModelTensors::value_type& scales) {
    std::optional<SourceTensor> weight = Match(parts);
    if (!weight) return Undecodable(model_, scales);
    for (const std::string& name : parts.names) rest_.erase(name);
    for (const Extra extra : weight->encoding()->scheme.extras) {
      // Offsets are looked at first.
      if (extra != Extra::kNone && extra != Extra::kZeroOffsets)
        rest_.erase(NameOfExtra(parts, extra));
    }
    if (LeafOf(parts.weight) == "weight")
      QUANTD_RETURN_IF_ERROR(TakeCompanions(ParentOf(parts.weight), *weight));
    const Block& block = weight->encoding()->scheme.block;
    // GPT-OSS publishes its MXFP4 experts transposed from its float ones, and vLLM wants its other
    // quantized experts transposed from a linear layer's.
    const bool is_transposed =
        parts.names[1].ends_with("_blocks") || (block == kByColumn && weight->spec().rank() == 2);
    decoded_.emplace(parts.weight, is_transposed ? weight->Transposed() : *weight);
    return absl::OkStatus();
  }

  // Fails for any tensor of the module that changes what the codes mean, such as an order of
  // its columns.
  absl::Status TakeCompanions(absl::string_view module, const SourceTensor& weight) {
    const std::string prefix = absl::StrCat(module, ".");
    for (auto at = rest_.lower_bound(prefix); at != rest_.end() && at->first.starts_with(prefix);) {
      const auto& [name, tensor] = *at;
      const absl::string_view leaf = LeafOf(name);
      if (ParentOf(name) != module || leaf == "bias" || IsForActivations(name)) {
        ++at;
        continue;
      }
      bool is_harmless = false;
      if (leaf == NameOf(Extra::kZeroOffsets)) {
        QUANTD_ASSIGN_OR_RETURN(is_harmless, HoldsZeros(tensor, weight.encoding()->scales));
      }
      if (!is_harmless) return Undecodable(model_, *at);
      at = rest_.erase(at);
    }
    return absl::OkStatus();
  }

  // Empty if the tensor holds no shape.
  static absl::StatusOr<Shape> ReadShape(const ModelTensor& tensor) {
    const DType dtype = tensor.spec.dtype;
    const int64_t rank = tensor.spec.num_elements();
    if (rank > 3 || (dtype != DType::kInt64 && dtype != DType::kInt32)) return Shape();
    QUANTD_ASSIGN_OR_RETURN(const Tensor stored, tensor.ReadElements(0, rank));
    const std::string bytes(stored.bytes);
    Shape shape(rank);
    for (int64_t i = 0; i < rank; ++i)
      std::memcpy(&shape[i], bytes.data() + BytesOf(dtype, i), BytesOf(dtype, 1));
    return shape;
  }

  static absl::StatusOr<bool> HoldsZeros(const ModelTensor& offsets, const ModelTensor& scales) {
    const int64_t count = offsets.spec.num_elements();
    const DType dtype = offsets.spec.dtype;
    if (count > scales.spec.num_elements() || (!IsFloatInput(dtype) && BitsOf(dtype) != 8))
      return false;
    QUANTD_ASSIGN_OR_RETURN(const Tensor values, offsets.ReadElements(0, count));
    return absl::c_all_of(ToFloats(values), [](float value) { return value == 0; });
  }

  // A scheme that fits with its usual block comes before one that needs another.
  std::optional<SourceTensor> Match(const Parts& parts) const {
    const int rank = parts.codes.spec.rank();
    if ((rank != 2 && rank != 3) || parts.codes.spec.num_elements() == 0) return std::nullopt;
    for (const bool is_usual : {true, false}) {
      for (const Scheme* scheme : schemes_) {
        if (!HasDTypesOf(*scheme, parts)) continue;
        ModelTensor codes = parts.codes;
        codes.spec.dtype = scheme->codes;
        codes.spec.shape.end()[scheme->pairs_rows ? -2 : -1] *=
            BitsOf(scheme->carrier) / BitsOf(scheme->codes);
        // Only this tells codes of 4 bits from those of 8 in the same words.
        if (scheme->has(Extra::kShape) && parts.shape != codes.spec.shape) continue;
        for (const Block& block :
             is_usual ? std::vector{scheme->block} : OtherBlocks(*scheme, codes.spec, parts)) {
          if (std::optional<Encoding> encoding = EncodingOf(*scheme, block, codes.spec, parts))
            return SourceTensor(codes, *std::move(encoding), dtype_);
        }
      }
    }
    return std::nullopt;
  }

  bool HasDTypesOf(const Scheme& scheme, const Parts& parts) const {
    if (parts.codes.spec.dtype != scheme.carrier || parts.has_packed_name != scheme.is_packed())
      return false;
    const bool has_zero_points = Find(parts, Extra::kZeroPoints) && !parts.has_idle_zero_points;
    if (scheme.has(Extra::kZeroPoints) != has_zero_points) return false;
    for (const Extra extra : {Extra::kGlobalScale, Extra::kScaleBias}) {
      if (scheme.has(extra) != (Find(parts, extra) != nullptr)) return false;
    }
    for (const Extra extra : {Extra::kInputScale, Extra::kInputGlobalScale}) {
      if (scheme.has(extra) && Find(parts, extra) == nullptr) return false;
    }
    const DType scales = parts.scales.spec.dtype;
    if (scheme.scale == ScaleKind::kFloat8)
      return scales == DType::kFloat8E4M3 && parts.global_scale > 0;
    if (scales == DType::kFloat8E8M0) return true;
    return scheme.scale == ScaleKind::kExponent ? scales == DType::kUint8 : IsFloatInput(scales);
  }

  std::vector<Block> OtherBlocks(const Scheme& scheme, const TensorSpec& codes,
                                 const Parts& parts) const {
    if (scheme.scale == ScaleKind::kExponent) return {};
    std::vector<Block> blocks = {{1, Block::kWholeRow}, {Block::kAllRows, Block::kWholeRow}};
    if (parts.has_tiles_of_config) {
      blocks.push_back(tile_);
      return blocks;
    }
    const TensorSpec& scales = parts.scales.spec;
    if (scales.rank() != codes.rank() || scales.num_elements() == 0) return blocks;
    if (const int64_t groups = ColumnsOf(scales); groups < ColumnsOf(codes)) {
      if (ColumnsOf(codes) % groups == 0) blocks.push_back({1, ColumnsOf(codes) / groups});
    } else if (codes.rank() == 3 || Find(BiasesOf(ParentOf(ParentOf(ParentOf(parts.weight)))))) {
      blocks.push_back(kByColumn);
    }
    return blocks;
  }

  // Unset unless there is one scale for each block of the codes.
  std::optional<Encoding> EncodingOf(const Scheme& scheme, const Block& block,
                                     const TensorSpec& codes, const Parts& parts) const {
    const bool is_tiled = block.rows > 1;
    if (is_tiled && parts.has_tiles_of_config && block != tile_) return std::nullopt;
    Shape expected = codes.shape;
    expected.end()[-2] = block.rows == Block::kAllRows ? 1 : CeilDiv(RowsOf(codes), block.rows);
    expected.back() = block.is_whole_row() ? 1 : CeilDiv(ColumnsOf(codes), block.columns);
    Shape found = parts.scales.spec.shape;
    if (block.is_whole_row() && found.size() < expected.size()) found.resize(expected.size(), 1);
    if (found != expected) return std::nullopt;

    const bool is_of_scheme =
        block.rows == scheme.block.rows && block.is_whole_row() == scheme.block.is_whole_row();
    Encoding encoding = {is_of_scheme ? std::string(scheme.name) : NameOf(scheme.codes), scheme,
                         parts.scales};
    encoding.scheme.block = block;
    encoding.scheme.global_scale = parts.global_scale.value_or(1);
    encoding.scales.spec.shape = expected;
    if (scheme.has(Extra::kZeroPoints)) {
      encoding.zero_points = *Find(parts, Extra::kZeroPoints);
      expected.end()[-2] = CeilDiv(RowsOf(codes), scheme.band_rows());
      if (block.rows != 1 || encoding.zero_points->spec != TensorSpec{DType::kInt32, expected})
        return std::nullopt;
    }
    if (scheme.scale == ScaleKind::kExponent) encoding.scales.spec.dtype = DType::kFloat8E8M0;
    return encoding;
  }

  const Model& model_;
  const DType dtype_;
  const Block tile_;
  std::vector<const Scheme*> schemes_;
  ModelTensors rest_;  // Those that belong to no quantized weight, so far.
  SourceTensors decoded_;
};

}  // namespace

DType FloatDType(const Model& model) {
  for (const char* path :
       {"dtype", "torch_dtype", "text_config/dtype", "text_config/torch_dtype"}) {
    for (const DType dtype : {DType::kBFloat16, DType::kFloat16, DType::kFloat32}) {
      if (model.config.StringAt(path) == NameOf(dtype)) return dtype;
    }
  }
  return DType::kBFloat16;
}

bool IsForActivations(absl::string_view name) {
  static const LazyRE2 leaves = {
      R"((\w+_)?(input|activation)_(scale|scale_ub|global_scale|zero_point))"
      R"(|(output|[qkv]|kv|kv_cache|prob)_(scale|zero_point)|kv_cache_offset)"};
  return RE2::FullMatch(std::string(LeafOf(name)), *leaves);
}

absl::StatusOr<SourceTensors> DecodedTensors(const Model& model, DType dtype) {
  // These models compute something else without their config, even if their weights are floats.
  if (model.config.Has(QuantizationPath(model, "transform_config/config_groups")))
    return Undecodable(model, absl::StrCat(kConfigFile, " has a transform_config"));
  if (MethodOf(model) == "bitnet") return Undecodable(model, "its weights are ternary");
  QUANTD_ASSIGN_OR_RETURN(const Block tile, TileOf(model));
  return Decoder(model, dtype, tile).Run();
}

}  // namespace quantd
