#include "checkpoint/experts.h"

#include <re2/re2.h>

#include "base/errors.h"

namespace quantd {
namespace {

constexpr absl::string_view kGateUp = ".gate_up_proj";
constexpr absl::string_view kDown = ".down_proj";
constexpr int64_t kMostExperts = 1 << 16;

// `rows` rows of a stack, from its row `first`.
ModelTensor Slice(ModelTensor stack, int64_t first, int64_t rows) {
  const int64_t columns = stack.spec.shape[2];
  stack.offset += BytesOf(stack.spec.dtype, first * columns);
  stack.spec.shape = {rows, columns};
  return stack;
}

}  // namespace

bool IsExpertStack(absl::string_view name, const TensorSpec& spec) {
  static const RE2 experts(R"((^|[._])(experts|moe)\.)");
  return spec.rank() == 3 && RE2::PartialMatch(std::string(name), experts);
}

absl::StatusOr<ModelTensors> SplitExperts(const ModelTensors& tensors, absl::string_view experts) {
  const auto gate_up = tensors.find(absl::StrCat(experts, kGateUp));
  const auto down = tensors.find(absl::StrCat(experts, kDown));
  const auto first = tensors.lower_bound(absl::StrCat(experts, "."));
  const auto end = tensors.lower_bound(absl::StrCat(experts, "/"));  // '/' follows '.'.
  if (gate_up == tensors.end() || down == tensors.end() || std::distance(first, end) != 2 ||
      down->second.spec.rank() != 3) {
    return Invalid("only a gate_up_proj and a down_proj without biases can be split");
  }
  const Shape& shape = down->second.spec.shape;
  const int64_t count = shape[0];
  const int64_t hidden = shape[1];
  const int64_t inner = shape[2];
  // Transposed stacks, [E, H, 2I] and [E, I, H], cannot pass this, whatever their sizes.
  if (gate_up->second.spec.shape != Shape{count, 2 * inner, hidden} || NumElements(shape) == 0 ||
      count > kMostExperts) {
    return Invalid("the stacks are %s and %s, not [E, 2I, H] and [E, H, I]",
                   ToString(gate_up->second.spec.shape), ToString(shape));
  }
  ModelTensors split;
  for (int64_t e = 0; e < count; ++e) {
    const auto name = [&](const char* leaf) { return absl::StrCat(experts, ".", e, leaf); };
    split[name(".gate_proj.weight")] = Slice(gate_up->second, 2 * e * inner, inner);
    split[name(".up_proj.weight")] = Slice(gate_up->second, (2 * e + 1) * inner, inner);
    split[name(".down_proj.weight")] = Slice(down->second, e * hidden, hidden);
  }
  return split;
}

void ReplaceStacks(ModelTensors& tensors, absl::string_view experts, ModelTensors split) {
  for (const absl::string_view leaf : {kGateUp, kDown}) tensors.erase(absl::StrCat(experts, leaf));
  tensors.merge(split);
}

}  // namespace quantd
