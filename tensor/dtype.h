// The logical element types. Device code includes this file, so it needs only the standard library.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace quantd {

enum class DType : uint8_t {
  kBool,
  kInt4,
  kInt4x8,  // The bytes of kInt4, carried as int32 words.
  kInt8,
  kUint8,
  kInt16,
  kUint16,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat4E2M1,
  kFloat4E1M2,
  kFloat8E4M3,
  kFloat8E5M2,
  kFloat8E8M0,
  kHiFloat8,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
};

enum class NumberKind : uint8_t { kBool, kSigned, kUnsigned, kFloat, kComplex };

struct DTypeInfo {
  DType dtype;
  const char* name;
  int bits;
  NumberKind kind;
  // The last dimension is a multiple of this, so that every row fills whole bytes or words.
  int packing = 1;
};

inline constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {DType::kBool, "bool", 8, NumberKind::kBool},
    {DType::kInt4, "int4", 4, NumberKind::kSigned, 2},
    {DType::kInt4x8, "int4x8", 4, NumberKind::kSigned, 8},
    {DType::kInt8, "int8", 8, NumberKind::kSigned},
    {DType::kUint8, "uint8", 8, NumberKind::kUnsigned},
    {DType::kInt16, "int16", 16, NumberKind::kSigned},
    {DType::kUint16, "uint16", 16, NumberKind::kUnsigned},
    {DType::kInt32, "int32", 32, NumberKind::kSigned},
    {DType::kUint32, "uint32", 32, NumberKind::kUnsigned},
    {DType::kInt64, "int64", 64, NumberKind::kSigned},
    {DType::kUint64, "uint64", 64, NumberKind::kUnsigned},
    {DType::kFloat4E2M1, "float4_e2m1", 4, NumberKind::kFloat, 2},
    {DType::kFloat4E1M2, "float4_e1m2", 4, NumberKind::kFloat, 2},
    {DType::kFloat8E4M3, "float8_e4m3fn", 8, NumberKind::kFloat},
    {DType::kFloat8E5M2, "float8_e5m2", 8, NumberKind::kFloat},
    {DType::kFloat8E8M0, "float8_e8m0", 8, NumberKind::kFloat},
    {DType::kHiFloat8, "hifloat8", 8, NumberKind::kFloat},
    {DType::kFloat16, "float16", 16, NumberKind::kFloat},
    {DType::kBFloat16, "bfloat16", 16, NumberKind::kFloat},
    {DType::kFloat32, "float32", 32, NumberKind::kFloat},
    {DType::kFloat64, "float64", 64, NumberKind::kFloat},
    {DType::kComplex64, "complex64", 64, NumberKind::kComplex},
});

constexpr const DTypeInfo& InfoOf(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }
constexpr const char* NameOf(DType dtype) { return InfoOf(dtype).name; }
constexpr int BitsOf(DType dtype) { return InfoOf(dtype).bits; }

// The size of `elements` elements. For a 4-bit dtype their number must be even.
constexpr int64_t BytesOf(DType dtype, int64_t elements) {
  return BitsOf(dtype) == 4 ? elements / 2 : elements * (BitsOf(dtype) / 8);
}

constexpr bool IsInteger(DType dtype) {
  return InfoOf(dtype).kind == NumberKind::kSigned || InfoOf(dtype).kind == NumberKind::kUnsigned;
}

// The dtypes that the operators quantize from and dequantize to.
constexpr bool IsFloatInput(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

}  // namespace quantd
