// The matrix product of libopapi_nn.so. Batches, and the modes that Quantd has no use for, are
// refused.
#include "tests/device/ascend/stand_in/aclnn.h"
#include "tests/device/ascend/stand_in/numerics.h"

namespace quantd::stand_in {
namespace {

using enum DType;
using enum Family;

bool IsOcpFloat8(DType dtype) { return OneOf(dtype, {kFloat8E4M3, kFloat8E5M2}); }

struct Product {
  int Check() const;
  int CheckIntegers() const;
  int CheckFloats() const;
  int CheckBlocks() const;
  int CheckMx() const;

  bool is_packed() const { return OneOf(x2_scale->dtype, {kUint64, kInt64}); }
  Shape AsX2(int64_t depth, int64_t columns) const {
    return transposed ? Shape{columns, depth} : Shape{depth, columns};
  }

  In x1, x2, x1_scale, x2_scale, bias, y;
  bool transposed;
  int64_t group_m, group_n, group_k;
  int64_t m = x1->shape[0];
  int64_t k = x1->shape[1];
  int64_t n = y->shape[1];
};

int Product::Check() const {
  STAND_IN_REQUIRE(m > 0 && k > 0 && n > 0 && x2->shape == AsX2(k, n) && y->shape[0] == m);
  STAND_IN_REQUIRE(x1->dtype == x2->dtype || (IsOcpFloat8(x1->dtype) && IsOcpFloat8(x2->dtype)));
  STAND_IN_REQUIRE(family() == k950 || (IsInteger(x1->dtype) && k < 65536 && x2->shape[1] < 65536));
  STAND_IN_REQUIRE(!bias || bias->shape == Shape{n});
  if (!IsInteger(x1->dtype))
    STAND_IN_REQUIRE(IsFloat(y->dtype) && (!bias || bias->dtype == kFloat32));
  if (x2_scale->dtype == kFloat8E8M0) return CheckMx();
  if (x2_scale->rank() > 1) return CheckBlocks();

  STAND_IN_REQUIRE(group_m == 0 && group_n == 0 && group_k == 0);
  STAND_IN_REQUIRE(OneOf(x2_scale->shape, {{1}, {n}}));
  STAND_IN_REQUIRE(is_packed() ? !x1_scale : x2_scale->dtype == kFloat32);
  STAND_IN_REQUIRE(!x1_scale || x1_scale->stored() == TensorSpec{kFloat32, {m}});
  return IsInteger(x1->dtype) ? CheckIntegers() : CheckFloats();
}

int Product::CheckIntegers() const {
  const bool is_int8 = x1->dtype == kInt8;
  STAND_IN_REQUIRE(is_int8 || (x1->dtype == kInt4 && (family() == kA2 || release() >= 91)));
  if (x1_scale != nullptr) {
    STAND_IN_REQUIRE(OneOf(y->dtype, {kFloat16, kBFloat16}));
    STAND_IN_REQUIRE(!bias || OneOf(bias->dtype, {kInt32, kFloat32, y->dtype}));
    return kOk;
  }
  STAND_IN_REQUIRE(!bias || bias->dtype == kInt32);
  if (!is_packed()) {
    STAND_IN_REQUIRE(is_int8 && y->dtype == kInt32 && (family() == kA2 || release() >= 90));
    return kOk;
  }
  STAND_IN_REQUIRE(y->dtype == kFloat16 ||
                   (is_int8 && (y->dtype == kInt8 || (y->dtype == kBFloat16 && family() == k950))));
  return kOk;
}

int Product::CheckFloats() const {
  STAND_IN_REQUIRE(IsFloat8(x1->dtype) && (is_packed() || x1_scale));
  return kOk;
}

int Product::CheckBlocks() const {
  STAND_IN_REQUIRE(IsFloat8(x1->dtype) && x1_scale && !bias);
  STAND_IN_REQUIRE(OneOf<int64_t>(group_m, {1, 128}) && group_n == 128 && group_k == 128);
  STAND_IN_REQUIRE(x1_scale->stored() ==
                   TensorSpec{kFloat32, {CeilDiv(m, group_m), CeilDiv(k, 128)}});
  STAND_IN_REQUIRE(x2_scale->stored() ==
                   TensorSpec{kFloat32, AsX2(CeilDiv(k, 128), CeilDiv(n, 128))});
  return kOk;
}

int Product::CheckMx() const {
  STAND_IN_REQUIRE(x1_scale && group_m == 1 && group_n == 1 && group_k == 32);
  STAND_IN_REQUIRE(x1_scale->stored() == MxScalesOf(x1->shape));
  STAND_IN_REQUIRE(x2_scale->stored() == MxScalesOf(x2->shape, transposed ? -1 : -2));
  if (IsOcpFloat8(x1->dtype)) return kOk;
  STAND_IN_REQUIRE(x1->dtype == kFloat4E2M1 && k > 2);
  STAND_IN_REQUIRE(release() >= 91 || (transposed && CeilDiv(k, 32) % 2 == 0));
  return kOk;
}

}  // namespace

extern "C" {

int aclnnQuantMatmulV5GetWorkspaceSize(In x1, In x2, In x1_scale, In x2_scale, In y_scale,
                                       In x1_offset, In x2_offset, In y_offset, In bias,
                                       bool transpose_x1, bool transpose_x2, int64_t groups, In y,
                                       uint64_t* size, Executor** executor) {
  STAND_IN_REQUIRE(x1 && x2 && x2_scale && y && family() >= kA2 && !transpose_x1);
  STAND_IN_REQUIRE(!y_scale && !x1_offset && !x2_offset && !y_offset);
  STAND_IN_REQUIRE(x1->rank() == 2 && x2->rank() == 2 && y->rank() == 2);
  const Product p = {x1,
                     x2,
                     x1_scale,
                     x2_scale,
                     bias,
                     y,
                     transpose_x2,
                     groups >> 32,
                     groups >> 16 & 0xFFFF,
                     groups & 0xFFFF};
  if (const int refusal = p.Check()) return refusal;
  const auto compute = [p, to = y->dtype](const Operands& in) {
    return std::vector{numerics::QuantMatmul({.x1 = in[0],
                                              .x2 = in[1],
                                              .scale = in[3],
                                              .pertoken_scale = in.inputs[2],
                                              .bias = in.inputs[4],
                                              .dtype = to,
                                              .transpose_x2 = p.transposed,
                                              .group_m = p.group_m,
                                              .group_n = p.group_n,
                                              .group_k = p.group_k},
                                             family())};
  };
  return Plan({"aclnnQuantMatmulV5",
               {x1, x2, x1_scale, x2_scale, bias},
               {y},
               ToString(Shape{transpose_x2 ? 1 : 0, groups})},
              compute, size, executor);
}
STAND_IN_SECOND_PHASE(aclnnQuantMatmulV5)

}  // extern "C"

}  // namespace quantd::stand_in
