#include "device/cpu/dense.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "device/cpu/pipeline.h"

// From <omp.h>, which Clang and its tools have only in a package of their own.
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int threads);

namespace quantd::cpu {
namespace {

using solver::Product;
using solver::View;

// How much of the factors' depth is widened to float32 at a time.
constexpr int64_t kWidenedDepth = 512;

auto AsEigen(const solver::Matrix& m) {
  using Dense = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  return Eigen::Map<Dense, 0, Eigen::OuterStride<>>(m.data, m.rows, m.columns,
                                                    Eigen::OuterStride<>(m.stride));
}

// The rows of a view as they lie in memory. Both its steps are 1 if it is one row or one column.
bool IsTransposed(const View& view) {
  return view.column_step != 1 || view.row_step < view.columns;
}
View AsStored(const View& view) { return IsTransposed(view) ? view.Transposed() : view; }

void MultiplyFloats(const Product& p) {
  const auto floats = [](const View& view) { return reinterpret_cast<const float*>(view.data); };
  dnnl::error::wrap_c_api(
      dnnl_sgemm(IsTransposed(p.a) ? 'T' : 'N', IsTransposed(p.b) ? 'T' : 'N', p.c.rows,
                 p.c.columns, p.a.columns, p.factor, floats(p.a), AsStored(p.a).row_step,
                 floats(p.b), AsStored(p.b).row_step, p.adds ? 1 : 0, p.c.data, p.c.stride),
      "sgemm");
}

void MultiplyBFloat16(const Product& p) {
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  const auto memory_of = [](const View& view) {
    using enum dnnl::memory::data_type;
    return dnnl::memory({{view.rows, view.columns},
                         view.dtype == DType::kFloat32 ? f32 : bf16,
                         {view.row_step, view.column_step}},
                        *engine, const_cast<uint8_t*>(view.data));
  };
  const dnnl::memory a = memory_of(p.a);
  const dnnl::memory b = memory_of(p.b);
  const dnnl::memory c = memory_of(p.c);
  dnnl::post_ops afterwards;
  if (p.adds) afterwards.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(afterwards);
  // The library's own scratch memory would belong to the thread that first made the primitive.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR < 3
  const dnnl::matmul::primitive_desc plan({a.get_desc(), b.get_desc(), c.get_desc()}, attributes,
                                          *engine);
#else
  const dnnl::matmul::primitive_desc plan(*engine, a.get_desc(), b.get_desc(), c.get_desc(),
                                          attributes);
#endif
  dnnl::stream stream(*engine);
  dnnl::matmul(plan).execute(stream, {{DNNL_ARG_SRC, a},
                                      {DNNL_ARG_WEIGHTS, b},
                                      {DNNL_ARG_DST, c},
                                      {DNNL_ARG_SCRATCHPAD, {plan.scratchpad_desc(), *engine}}});
  stream.wait();
}

View Widened(const View& view, std::vector<float>& room) {
  const View stored = AsStored(view);
  const Pipeline widen = Pipeline::Casting(view.dtype, DType::kFloat32);
  room.resize(view.rows * view.columns);
  const solver::Matrix wide = {room.data(), stored.rows, stored.columns, stored.columns};
  for (int64_t row = 0; row < stored.rows; ++row)
    widen.Run(stored.Part(row, 0, 1, stored.columns).data, stored.columns, wide.Row(row));
  return IsTransposed(view) ? View(wide).Transposed() : wide;
}

void MultiplyWidened(const Product& p) {
  std::vector<float> a;
  std::vector<float> b;
  for (int64_t first = 0; first < p.a.columns; first += kWidenedDepth) {
    const int64_t depth = std::min(kWidenedDepth, p.a.columns - first);
    MultiplyFloats({Widened(p.a.Part(0, first, p.a.rows, depth), a),
                    Widened(p.b.Part(first, 0, depth, p.b.columns), b), p.c, p.factor,
                    p.adds || first > 0});
  }
}

bool Has(dnnl::cpu_isa instructions) {
  const auto needed = static_cast<unsigned>(instructions);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

absl::Status OnThisThread(absl::FunctionRef<void()> call_library) {
  // Our own threads share out the tiles, so that no sum depends on their number.
  const absl::Cleanup restore = [before = omp_get_max_threads()] { omp_set_num_threads(before); };
  omp_set_num_threads(1);
  try {
    call_library();
  } catch (const dnnl::error& error) {
    return {error.status == dnnl_out_of_memory ? absl::StatusCode::kResourceExhausted
                                               : absl::StatusCode::kInternal,
            absl::StrCat("oneDNN failed with status ", error.status, ": ", error.what())};
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Multiply(const Product& product) {
  return OnThisThread([&] {
    if (product.a.dtype == DType::kFloat32) {
      MultiplyFloats(product);
    } else if (product.a.dtype == DType::kBFloat16 && product.factor == 1 &&
               Has(dnnl::cpu_isa::avx512_core_bf16)) {
      MultiplyBFloat16(product);
    } else {
      MultiplyWidened(product);
    }
  });
}

bool HasExactInt8Products() { return Has(dnnl::cpu_isa::avx512_core_vnni); }

absl::Status AddIntegerProduct(const View& a, const View& b, int32_t* c, int64_t c_stride) {
  return OnThisThread([&] {
    const auto codes = [](const View& view) { return reinterpret_cast<const int8_t*>(view.data); };
    constexpr int32_t kNoOffset = 0;
    dnnl::error::wrap_c_api(
        dnnl_gemm_s8s8s32(IsTransposed(a) ? 'T' : 'N', IsTransposed(b) ? 'T' : 'N', 'F', a.rows,
                          b.columns, a.columns, 1, codes(a), AsStored(a).row_step, 0, codes(b),
                          AsStored(b).row_step, 0, 1, c, c_stride, &kNoOffset),
        "gemm_s8s8s32");
  });
}

bool FactorTile(const solver::Matrix& m) {
  const Eigen::LLT<Eigen::MatrixXf> cholesky(AsEigen(m));
  AsEigen(m) = cholesky.matrixLLT();
  return cholesky.info() == Eigen::Success && AsEigen(m).diagonal().allFinite();
}

void InvertTile(const solver::Matrix& factor, const solver::Matrix& inverse) {
  const Eigen::MatrixXf lower = AsEigen(factor);
  Eigen::MatrixXf result = Eigen::MatrixXf::Identity(factor.rows, factor.rows);
  lower.triangularView<Eigen::Lower>().solveInPlace(result);
  AsEigen(inverse) = result;
}

}  // namespace quantd::cpu
