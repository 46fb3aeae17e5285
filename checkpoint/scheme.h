// The quantization schemes, and the tensors in which each stores a layer.
#pragma once

#include <array>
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
  kLikeWeight,  // Of the weight's own dtype.
  kFloat32,
  kWidenedBFloat16,  // float32, but exact in the bfloat16 that the loader casts it to.
  kFloat8,           // E4M3, under a global scale.
  kExponent,         // The E8M0 byte of an MX block, as uint8.
};

// A tensor that a layer has beside its codes and scales.
enum class Extra {
  kNone,
  kShape,        // The rows and columns before packing.
  kZeroOffsets,  // A zero for each scale.
  kZeroPoints,   // One for each scale, plus 8. A word holds those of 8 rows.
  kGlobalScale,  // What every scale is divided by.
  kScaleBias,    // 8 times the sum of each row's weights, or of each sixteenth of the row.
  // These two come from calibration.
  kInputScale,        // The one scale of all its activations.
  kInputGlobalScale,  // What the scale of every group of its activations is divided by.
};

// Its name within the layer's module.
absl::string_view NameOf(Extra extra);

struct Scheme {
  bool quantizes() const { return layout != Layout::kFloat; }
  // Whether a layer has no tensor named `weight`.
  bool is_packed() const { return codes_name != "weight"; }
  bool is_fp8() const { return codes == DType::kFloat8E4M3; }
  bool has_row_scales() const { return block == Block(); }
  bool has(Extra extra) const { return extras[0] == extra || extras[1] == extra; }
  bool needs_data() const { return has(Extra::kInputScale) || has(Extra::kInputGlobalScale); }
  // What the operators round the scales of a `weight` to. The files may hold them as another dtype.
  DType scale_dtype(DType weight) const;
  // The fewest rows that are stored together.
  int64_t band_rows() const { return has(Extra::kZeroPoints) ? 8 : pairs_rows ? 2 : block.rows; }
  // With its scales and zero points, for a wide layer of a 16-bit model.
  double bits_per_weight() const;

  absl::string_view name;
  Layout layout;
  absl::string_view summary;
  absl::string_view runs_on;
  // How many percent it adds to SmolLM2's perplexity, as docs/checkpoints.md has it. 0 is unknown.
  double perplexity_rise = 0;

  DType codes;
  Block block;
  bool takes_any_group_size = false;  // Of kGroupSizes, for `block.columns`.
  double dst_type_max = 0;            // As the operators take it.
  ScaleKind scale = ScaleKind::kLikeWeight;
  float global_scale = 1;  // That of one layer, in a copy of the scheme that is made for it.

  absl::string_view codes_name = "weight";
  DType carrier;
  bool offsets_codes = false;  // Stores each above the lowest code, instead of in two's complement.
  bool pairs_rows = false;     // A byte holds two rows of one column, instead of two columns.
  std::array<Extra, 2> extras = {};

  absl::string_view format;          // For compressed-tensors' config.
  std::optional<DType> activations;  // What a loader quantizes them to at run time.

  // Whether its weights decode to bfloat16 whatever the model's dtype, which must then be that too.
  bool decodes_only_to_bfloat16 = false;
};

// Those that quantize from the weights alone.
absl::Span<const Scheme> Schemes();

// Those, and then the ones that need data.
absl::Span<const Scheme> AllSchemes();

// The scheme that turns a quantized model back into floats.
const Scheme& FloatScheme();

// Ignores letter case. A `layout` that is not empty must be the scheme's own. `argument` is
// where the name came from, for the error.
absl::StatusOr<const Scheme*> FindScheme(absl::string_view name, absl::string_view layout,
                                         absl::string_view argument = "--scheme");

// The sizes that vLLM's kernels take, from the largest down.
inline constexpr int64_t kGroupSizes[] = {128, 64, 32};

// `scheme` with one of kGroupSizes, if it takes any. The result is never destroyed.
const Scheme& WithGroupSize(const Scheme& scheme, int64_t size);

// Its name, and the size of its groups where that is a choice.
std::string Describe(const Scheme& scheme);

// Says why loaders could not take a weight of `shape` in this scheme, if so. A `fused` layer is one
// that they stack on others.
std::optional<std::string> WhyNotFit(const Scheme& scheme, const Shape& shape, bool fused);

// How many blocks a weight of `shape` has down its rows and across its columns.
Shape BlockCounts(const Block& block, const Shape& shape);

// What stands for `module`.weight: the codes, the scales, and then the scheme's extras.
std::vector<NamedSpec> StoredTensors(const Scheme& scheme, absl::string_view module,
                                     const TensorSpec& weight);
inline constexpr size_t kCodes = 0;
inline constexpr size_t kScales = 1;
inline constexpr size_t kFirstExtra = 2;

// vllm-ascend shares out the columns of a down projection among at most so many devices.
inline constexpr int64_t kScaleBiasParts = 16;

}  // namespace quantd
