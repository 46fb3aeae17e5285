// The quantization schemes, and the tensors in which each stores a layer.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "tensor/spec.h"

namespace quantd {

enum class Layout { kCompressedTensors, kModelSlim, kFloat };

absl::string_view NameOf(Layout layout);

// The weights that share a scale.
struct Block {
  static constexpr int64_t kWholeRow = 0;
  static constexpr int64_t kAllRows = 0;  // Only in what other tools wrote.

  bool is_whole_row() const { return columns == kWholeRow; }
  friend bool operator==(const Block&, const Block&) = default;

  int64_t rows = 1;
  int64_t columns = kWholeRow;
};

enum class ScaleKind {
  kLikeWeight,       // Of the weight's own dtype.
  kWidenedBFloat16,  // float32, but exact in the bfloat16 that the loader casts it to.
  kExponent,         // The E8M0 byte of an MX block, as uint8.
};

enum class Extra {
  kNone,
  kShape,        // weight_shape: the rows and columns before packing.
  kZeroOffsets,  // weight_offset: a zero for each scale.
};

struct Scheme {
  bool quantizes() const { return layout != Layout::kFloat; }
  // Whether a layer has no tensor named `weight`.
  bool is_packed() const { return codes_name != "weight"; }
  bool is_fp8() const { return codes == DType::kFloat8E4M3; }
  bool has_row_scales() const { return block == Block(); }

  absl::string_view name;
  Layout layout;
  absl::string_view summary;

  DType codes;
  Block block;
  double dst_type_max = 0;  // As the operators take it.
  ScaleKind scale = ScaleKind::kLikeWeight;

  absl::string_view codes_name = "weight";
  DType carrier;
  bool offset_nibbles = false;  // Stores code + 8 instead of two's complement.
  Extra extra = Extra::kNone;

  // For compressed-tensors' config: the format, and whether activations are quantized at run time.
  absl::string_view format;
  bool quantizes_activations = false;

  // Whether its weights decode to bfloat16 whatever the model's dtype, which must then be that too.
  bool decodes_only_to_bfloat16 = false;
};

// Those that quantize.
absl::Span<const Scheme> Schemes();

// The scheme that turns a quantized model back into floats.
const Scheme& FloatScheme();

// Ignores letter case. A `layout` that is not empty must be the scheme's own.
absl::StatusOr<const Scheme*> FindScheme(absl::string_view name, absl::string_view layout);

// Says why loaders could not take a weight of `shape` in this scheme, if so. A `fused` layer is one
// that they stack on others.
std::optional<std::string> WhyNotFit(const Scheme& scheme, const Shape& shape, bool fused);

// What stands for `module`.weight: the codes, the scales, and then the scheme's extra, if any.
std::vector<NamedSpec> StoredTensors(const Scheme& scheme, absl::string_view module,
                                     const TensorSpec& weight);
inline constexpr size_t kCodes = 0;
inline constexpr size_t kScales = 1;
inline constexpr size_t kExtra = 2;

}  // namespace quantd
