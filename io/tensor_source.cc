#include "io/tensor_source.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "io/convert.h"

namespace quantd {
namespace {

absl::StatusOr<TensorSpec> SpecAs(const StoredTensor& tensor, DType dtype) {
  TensorSpec spec{dtype, tensor.shape};
  const int bits = BitsOf(dtype);
  if (tensor.untyped) {
    if (tensor.bits == std::max(bits, 8)) return spec;
    return Invalid("its elements have %d bits, but %s has %d; name the type that it was saved from",
                   tensor.bits, NameOf(dtype), bits);
  }
  if (bits == tensor.bits) return spec;
  if (spec.shape.empty()) spec.shape = {1};
  const int64_t row_bits = spec.shape.back() * tensor.bits;
  if (row_bits % bits != 0) {
    return Invalid(
        "its rows have %d bits, which is no whole number of %s elements; name another type",
        row_bits, NameOf(dtype));
  }
  spec.shape.back() = row_bits / bits;
  return spec;
}

}  // namespace

absl::StatusOr<TensorSource> OpenTensor(const TensorFile& file, const StoredTensor& tensor,
                                        std::optional<DType> as, const ReorderOptions& reorder) {
  const std::string context = Quote(file.file->path());
  const std::optional<DType> dtype = as ? as : tensor.dtype;
  if (!dtype || tensor.bits > 64 || !std::has_single_bit(static_cast<unsigned>(tensor.bits))) {
    return Invalid("%s: Quantd has no dtype for %s; save the tensor as float32 or complex64",
                   context, Quote(tensor.stored_dtype));
  }
  absl::StatusOr<TensorSpec> spec = SpecAs(tensor, *dtype);
  if (!spec.ok()) return WithContext(context, spec.status());

  ByteSource read = tensor.fortran_order ? FromFortranOrder(file.file, tensor, reorder)
                                         : FileBytes(file.file, tensor.offset);
  if (tensor.big_endian) {
    const int parts = tensor.dtype == DType::kComplex64 ? 2 : 1;
    read = SwapBytes(std::move(read), tensor.bits / 8 / parts);
  }
  if (tensor.untyped && BitsOf(*dtype) == 4) read = PackNibbles(std::move(read), *dtype);
  return TensorSource{*std::move(spec), std::move(read)};
}

}  // namespace quantd
