#include "device/ascend/recipes/recipe.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>

#include "absl/strings/str_cat.h"
#include "device/ascend/recipes/call_building.h"
#include "device/device.h"
#include "tensor/scalar_codec.h"

namespace quantd::ascend {

absl::StatusOr<Recipe> RecipeFor(const Computation& computation, Target target) {
  if (!Computations::Has(computation)) return NoKernelFor(computation);
  return Computations::Visit(computation, [&](const auto& c) { return MakeRecipe(c, target); });
}

absl::Status Require(Target target, Work work, DType from, DType to) {
  const Release since = target.chip.Since(work, from, to);
  if (target.Has(since)) return absl::OkStatus();
  return Require(target, since,
                 absl::StrCat("does this, as defined, from ", NameOf(from), " to ", NameOf(to)));
}

absl::Status Require(Target target, Release since, absl::string_view ability) {
  if (target.Has(since)) return absl::OkStatus();
  if (since == Release::kNever)
    return Decline("the %s has no kernel that %s", target.chip.family, ability);
  const std::string& version = target.cann.version();
  return Decline("the %s needs CANN %s for a kernel that %s, and this CANN's version is %s",
                 target.chip.family, VersionOf(since), ability,
                 version.empty() ? "unknown" : version);
}

absl::Status RequireFinite(const char* name, absl::Span<const float> values) {
  for (const float value : values) {
    if (!std::isfinite(value))
      return Decline("the kernel takes finite %s, and one of these is %g", name, value);
  }
  return absl::OkStatus();
}

absl::StatusOr<Resident> Resident::Of(const char* name, absl::Span<const float> values,
                                      DType dtype) {
  const int64_t size = BytesOf(dtype, std::ssize(values));
  if (values.empty()) return Resident(dtype, {});
  if (dtype == DType::kFloat32) {
    return Resident(
        dtype, absl::Cord(absl::string_view(reinterpret_cast<const char*>(values.data()), size)));
  }

  const auto encode = [&]<class Format>(Format format) -> absl::StatusOr<Resident> {
    constexpr size_t kCodeBytes = Format::kBits / 8;
    const Buffer codes = Buffer::Allocate(size);
    for (size_t i = 0; i < values.size(); ++i) {
      const uint32_t code = scalar::Cast<false>(format, values[i]);
      if (scalar::Decode(format, code) != values[i]) {
        return Decline("the kernel takes %s as %s, which cannot hold %.9g", name, NameOf(dtype),
                       values[i]);
      }
      std::memcpy(codes.data() + i * kCodeBytes, &code, kCodeBytes);
    }
    return Resident(dtype, codes.Share());
  };
  return WithFormat(FormatList<Float16, BFloat16, Int32>{}, dtype, encode);
}

void Resident::AddTo(Call& call, const Shape& shape, int64_t first) const {
  const TensorSpec spec = {dtype_, shape};
  if (bytes_.empty() && spec.num_elements() > 0) return;
  call.inputs.push_back({spec, bytes_.Subcord(BytesOf(dtype_, first), spec.num_bytes())});
}

Call::Operand<absl::Cord> SlabCursor::Read(size_t input, TensorSpec spec) {
  const int64_t size = spec.num_bytes();
  const int64_t offset = std::exchange(read_[input], read_[input] + size);
  return {std::move(spec), slab_.inputs[input].Subcord(offset, size)};
}

Call::Operand<Buffer> SlabCursor::Write(size_t output, TensorSpec spec) {
  const int64_t size = spec.num_bytes();
  const int64_t offset = std::exchange(written_[output], written_[output] + size);
  return {std::move(spec), slab_.outputs[output].Slice(offset, size)};
}

void SlabCursor::WriteZeros() {
  for (size_t i = 0; i < slab_.outputs.size(); ++i) {
    const Buffer& output = slab_.outputs[i];
    std::memset(output.data() + written_[i], 0, output.size() - written_[i]);
  }
}

int64_t ElementsIn(const Slab& slab, int64_t elements) {
  return std::min(slab.num_units * kSpanElements, elements - slab.first_unit * kSpanElements);
}

}  // namespace quantd::ascend
