#include "server/oip/datatypes.h"

#include <vector>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace quantd::oip {
namespace {

using Contents = inference::InferTensorContents;

constexpr Datatype kDatatypes[] = {
    {DType::kBool, "BOOL", inference::TYPE_BOOL, Contents::kBoolContentsFieldNumber},
    {DType::kUint8, "UINT8", inference::TYPE_UINT8, Contents::kUintContentsFieldNumber},
    {DType::kUint16, "UINT16", inference::TYPE_UINT16, Contents::kUintContentsFieldNumber},
    {DType::kUint32, "UINT32", inference::TYPE_UINT32, Contents::kUintContentsFieldNumber},
    {DType::kUint64, "UINT64", inference::TYPE_UINT64, Contents::kUint64ContentsFieldNumber},
    {DType::kInt8, "INT8", inference::TYPE_INT8, Contents::kIntContentsFieldNumber},
    {DType::kInt16, "INT16", inference::TYPE_INT16, Contents::kIntContentsFieldNumber},
    {DType::kInt32, "INT32", inference::TYPE_INT32, Contents::kIntContentsFieldNumber},
    {DType::kInt64, "INT64", inference::TYPE_INT64, Contents::kInt64ContentsFieldNumber},
    {DType::kFloat16, "FP16", inference::TYPE_FP16, 0},
    {DType::kBFloat16, "BF16", inference::TYPE_BF16, 0},
    {DType::kFloat32, "FP32", inference::TYPE_FP32, Contents::kFp32ContentsFieldNumber},
    {DType::kFloat64, "FP64", inference::TYPE_FP64, Contents::kFp64ContentsFieldNumber},
};

}  // namespace

absl::StatusOr<Datatype> ParseDatatype(absl::string_view name) {
  std::vector<absl::string_view> names;
  for (const Datatype& datatype : kDatatypes) {
    if (name == datatype.name) return datatype;
    names.emplace_back(datatype.name);
  }
  return Invalid("%s is not a datatype that Quantd takes; %s", Quote(name),
                 SuggestName(name, names));
}

const Datatype& CarrierOf(DType dtype) {
  for (const Datatype& datatype : kDatatypes) {
    if (datatype.dtype == dtype) return datatype;
  }
  if (dtype == DType::kComplex64) return CarrierOf(DType::kFloat32);
  return CarrierOf(dtype == DType::kInt4x8 ? DType::kInt32 : DType::kUint8);
}

TensorSpec ToCarrier(TensorSpec spec) {
  if (spec.dtype == DType::kComplex64) spec.shape.push_back(2);
  if (!spec.shape.empty()) spec.shape.back() /= InfoOf(spec.dtype).packing;
  spec.dtype = CarrierOf(spec.dtype).dtype;
  return spec;
}

absl::StatusOr<TensorSpec> FromCarrier(absl::string_view name, TensorSpec carrier, DType dtype) {
  if (carrier.dtype != CarrierOf(dtype).dtype) {
    return Invalid("%s has the dtype %s, but the datatype %s; send it as %s", name, NameOf(dtype),
                   CarrierOf(carrier.dtype).name, CarrierOf(dtype).name);
  }
  if (dtype == DType::kComplex64) {
    if (carrier.shape.empty() || carrier.shape.back() != 2) {
      return Invalid("%s is complex64 with the shape %s; give it a last dimension of 2", name,
                     ToString(carrier.shape));
    }
    carrier.shape.pop_back();
  }
  QUANTD_RETURN_IF_ERROR(CheckSpec(name, carrier));
  if (!carrier.shape.empty()) carrier.shape.back() *= InfoOf(dtype).packing;
  carrier.dtype = dtype;
  return carrier;
}

}  // namespace quantd::oip
