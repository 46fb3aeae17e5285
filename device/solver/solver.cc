// With W the weights, Q their rounded values, H the Gram matrix of the layer's inputs and F that of
// the gradients at its output, the solver makes tr(F (W - Q) H (W - Q)ᵀ) small.
//
// For H = C Cᵀ with C lower triangular, column j of (W - Q) C has only the errors of columns j and
// above. So columns are rounded from the last to the first, each to the value that best cancels the
// errors so far. The first to be rounded are the best made up for, so they are the most important
// ones. F does the same for rows.
//
// A block's columns stay together. Where they fit one panel, their scale is chosen when their turn
// comes, by rounding them under each candidate, so the choice sees the very errors that remain.
#include "device/solver/solver.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "base/errors.h"
#include "base/status_macros.h"
#include "device/scalar_rules.h"
#include "device/solver/candidates.h"

namespace quantd::solver {
namespace {

using Cross = CalibratedQuantize::Cross;
using Order = std::vector<int32_t>;

// Blocks that are no panel are cut into panels this wide.
constexpr int64_t kUsualPanel = 64;
// Rounding can leave a Gram matrix slightly indefinite, and a caller may give any matrix. Each
// further try damps ten times as much.
constexpr int kFactoringTries = 6;
constexpr float kLeastDamping = 1e-4F;

struct Panel {
  int64_t first = 0;  // In the solver's order of columns.
  int64_t width = 0;
  int64_t block = 0;
};

// The indices from `first` on, by rising value.
Order Rising(absl::Span<const float> values, int64_t first, int64_t count) {
  Order order(count);
  std::iota(order.begin(), order.end(), static_cast<int32_t>(first));
  std::ranges::stable_sort(order, {}, [&](int32_t i) { return values[i]; });
  return order;
}

// What gives a diagonal the mean 1, or 0 if it tells nothing.
float Normalizer(absl::Span<const float> diagonal) {
  const double mean =
      std::accumulate(diagonal.begin(), diagonal.end(), 0.0) / static_cast<double>(diagonal.size());
  return mean >= std::numeric_limits<float>::min() ? static_cast<float>(1 / mean) : 0;
}

class Solver {
 public:
  Solver(const CalibratedQuantize& c, const Tensors& tensors, Algebra& algebra)
      : c_(c), grid_(c.format.scales.grid), algebra_(algebra), outputs_(tensors.outputs) {
    const uint8_t* const* next = tensors.inputs.data();
    x_ = {*next++, c.format.x, c.rows(), c.columns()};
    if (c.has_gram) gram_ = {*next++, DType::kFloat32, c.columns(), c.columns()};
    if (c.cross != Cross::kNone) {
      const int64_t rows = c.cross == Cross::kOfInputs ? c.columns() : c.rows();
      cross_ = {*next++, DType::kFloat32, rows, c.columns()};
    }
    if (c.coupled_rows > 0) output_gram_ = {*next, DType::kFloat32, c.rows(), c.coupled_rows};
  }

  absl::Status Run() {
    const Matrix target = NewMatrix(c_.rows(), c_.columns());
    const Matrix errors = NewMatrix(c_.rows(), c_.columns());
    if (c_.has_gram) factor_ = NewMatrix(c_.columns(), c_.columns());
    QUANTD_RETURN_IF_ERROR(CheckInputs(target));
    std::vector<float> importance =
        c_.has_gram ? DiagonalOf(gram_) : std::vector<float>(c_.columns());
    normalizer_ = Normalizer(importance);
    for (float& value : importance) value = normalizer_ > 0 ? value * normalizer_ + c_.damping : 1;
    if (c_.cross != Cross::kNone && normalizer_ > 0) Correct(target, errors);

    const bool packs = BitsOf(c_.format.y) == 4;
    PanelRounding rounding = {
        .scales = MakeScales(),
        .chooses_scales = grid_.block_rows == 1 && grid_.block_columns <= kWidestPanel,
        .shifts = NewMatrix(c_.rows(), kWidestPanel),
        .codes = packs ? New<uint8_t>(c_.rows() * c_.columns()) : outputs_[0],
        .codes_stride = c_.columns()};
    if (!rounding.chooses_scales)
      algebra_.Run(ScaleSearch{rounding.scales, target, Upload(importance)});
    CoupleRows(rounding);
    std::vector<Panel> panels;
    rounding.columns = Upload(OrderColumns(importance, rounding.chooses_scales, panels));
    algebra_.Run(Gather{target, errors, rounding.rows, rounding.columns});
    RoundPanels(errors, panels, rounding);
    if (packs) algebra_.Run(PackCodes{rounding.codes, outputs_[0], c_.rows(), c_.columns() / 2});
    return algebra_.status();
  }

 private:
  template <class T>
  T* New(int64_t count) {
    return static_cast<T*>(algebra_.Allocate(count * int64_t{sizeof(T)}));
  }

  Matrix NewMatrix(int64_t rows, int64_t columns) {
    return {New<float>(rows * columns), rows, columns, columns};
  }

  template <class T>
  T* Upload(const std::vector<T>& values) {
    T* const copy = New<T>(std::ssize(values));
    algebra_.Copy(copy, values.data(), std::ssize(values) * int64_t{sizeof(T)});
    return copy;
  }

  // With nothing below zero.
  std::vector<float> DiagonalOf(View square) {
    square.column_step += square.row_step;
    const Matrix diagonal = NewMatrix(1, square.columns);
    algebra_.Run(Gather{square, diagonal});
    std::vector<float> values(square.columns);
    algebra_.Copy(values.data(), diagonal.data, BytesOf(DType::kFloat32, square.columns));
    for (float& value : values) value = std::max(value, 0.0F);
    return values;
  }

  // Leaves the weights in `target`.
  absl::Status CheckInputs(const Matrix& target) {
    row_factors_ = NewMatrix(c_.rows(), c_.coupled_rows);
    const bool is_of_inputs = c_.cross == Cross::kOfInputs;
    const struct {
      const char* name;
      Gather copy;
    } inputs[] = {
        {"gram", {gram_, factor_}},
        {is_of_inputs ? "input_cross" : "cross", {cross_, is_of_inputs ? factor_ : target}},
        {"output_gram", {output_gram_, row_factors_}},
        {"x", {x_, target}}};
    auto* const flag = New<int32_t>(1);
    for (auto [name, copy] : inputs) {
      if (copy.from.data == nullptr) continue;
      copy.not_finite = flag;
      algebra_.Run(copy);
      int32_t is_set = 0;
      algebra_.Copy(&is_set, flag, sizeof(is_set));
      if (is_set != 0) return Invalid("%s has a NaN or an infinity; give finite values", name);
    }
    return algebra_.status();
  }

  // Leaves in `copy.to` the Cholesky factor of what `copy` gathers, with as much more damping as
  // that needs. Returns false if there is no such amount.
  bool FactorDamped(Gather copy) {
    copy.diagonal_addend = std::max(copy.diagonal_addend, kLeastDamping);
    for (int i = 0; i < kFactoringTries; ++i, copy.diagonal_addend *= 10) {
      algebra_.Run(copy);
      if (algebra_.Factor(copy.to)) return true;
    }
    return false;
  }

  bool FactorGram(const int32_t* order, float damping, float diagonal_damping) {
    return normalizer_ > 0 && FactorDamped({gram_, factor_, order, order, normalizer_,
                                            1 + diagonal_damping, /*diagonal_addend=*/damping});
  }

  // Moves the weights to the ridge regression of the wanted outputs on the real inputs:
  // W += (cross - W H) (H + damping)⁻¹.
  void Correct(const Matrix& weights, const Matrix& change) {
    if (c_.cross == Cross::kOfInputs) {
      algebra_.Run(Gather{.from = cross_, .to = factor_, .factor = normalizer_});
      algebra_.Run(Gather{.from = gram_, .to = factor_, .factor = -normalizer_, .adds = true});
      algebra_.Run(Product{weights, factor_, change});
    } else {
      algebra_.Run(Gather{.from = cross_, .to = change, .factor = normalizer_});
      algebra_.Run(Product{weights, gram_, change, -normalizer_, /*adds=*/true});
    }
    if (!FactorGram(nullptr, c_.cross_damping, /*diagonal_damping=*/0)) return;
    algebra_.Divide(change, factor_, /*transposed=*/true);
    algebra_.Divide(change, factor_, /*transposed=*/false);
    algebra_.Run(Gather{.from = change, .to = weights, .adds = true});
  }

  Scales MakeScales() {
    const BlockQuantize& format = c_.format;
    const Candidates candidates = CandidatesFor(c_);
    // An MX row may end in an empty block, which nothing else writes.
    const int64_t bytes =
        BytesOf(format.scales.dtype, grid_.bands_per_batch() * grid_.blocks_per_band);
    algebra_.Copy(outputs_[1], New<uint8_t>(bytes), bytes);
    return {.y = FormatDType(format.y),
            .dtype = format.scales.dtype,
            .code_bytes = static_cast<int>(BytesOf(format.scales.dtype, 1)),
            .dst_type_max = format.scales.is_mx() ? MxLimit(format.y, format.dst_type_max)
                                                  : format.dst_type_max,
            .floor = format.scale_floor,
            .global_scale = format.scales.global_scale,
            .block_rows = grid_.block_rows,
            .block_columns = grid_.block_columns,
            .blocks_per_band = grid_.blocks_per_band,
            .candidates = candidates.count,
            .height_factors = Upload(candidates.height_factors),
            .depth_factors = Upload(candidates.depth_factors),
            .codes = outputs_[1],
            .zero_points =
                format.scales.zero_points ? reinterpret_cast<int8_t*>(outputs_[2]) : nullptr};
  }

  // Orders the rows, and factors each square of output_gram.
  void CoupleRows(PanelRounding& rounding) {
    Order rows(c_.rows());
    std::iota(rows.begin(), rows.end(), 0);
    for (int64_t first = 0; c_.coupled_rows > 1 && first < c_.rows(); first += c_.coupled_rows) {
      const int64_t count = std::min(c_.coupled_rows, c_.rows() - first);
      const View square = output_gram_.Part(first, 0, count, count);
      const std::vector<float> diagonal = DiagonalOf(square);
      const Order order = Rising(diagonal, 0, count);
      for (int64_t i = 0; i < count; ++i) rows[first + i] = static_cast<int32_t>(first + order[i]);
      const int32_t* const uploaded = Upload(order);
      const Matrix factor = row_factors_.Part(first, 0, count, count);
      if (!FactorDamped(
              {square, factor, uploaded, uploaded, Normalizer(diagonal), 1 + c_.output_damping}))
        algebra_.Run(Identity(factor));
      algebra_.Run(
          Gather{.from = View(factor).Transposed(), .to = factor, .above_diagonal_only = true});
    }
    rounding.rows = Upload(rows);
    rounding.row_factors = row_factors_;
    rounding.coupled_rows = std::max<int64_t>(c_.coupled_rows, 1);
  }

  Gather Identity(const Matrix& to) {
    View zeros(New<float>(1), DType::kFloat32, to.rows, to.columns);
    zeros.row_step = zeros.column_step = 0;
    return {.from = zeros, .to = to, .diagonal_addend = 1};
  }

  // Blocks go by their most important column, and their columns by their own importance.
  Order OrderColumns(absl::Span<const float> importance, bool are_blocks_panels,
                     std::vector<Panel>& panels) const {
    std::vector<Order> blocks;
    std::vector<float> peaks;
    for (int64_t first = 0; first < c_.columns(); first += grid_.block_columns) {
      blocks.push_back(
          Rising(importance, first, std::min(grid_.block_columns, c_.columns() - first)));
      peaks.push_back(importance[blocks.back().back()]);
    }
    const int64_t width = are_blocks_panels ? grid_.block_columns : kUsualPanel;
    Order columns;
    for (const int32_t block : Rising(peaks, 0, std::ssize(peaks))) {
      const Order& own = blocks[block];
      for (int64_t i = 0; i < std::ssize(own); i += width)
        panels.push_back({std::ssize(columns) + i, std::min(width, std::ssize(own) - i), block});
      columns.insert(columns.end(), own.begin(), own.end());
    }
    return columns;
  }

  void RoundPanels(const Matrix& errors, absl::Span<const Panel> panels, PanelRounding rounding) {
    const int32_t* const columns = rounding.columns;
    const bool has_feedback = FactorGram(columns, c_.damping, c_.diagonal_damping);
    const Matrix own_factor = NewMatrix(kWidestPanel, kWidestPanel);
    rounding.column_factor = own_factor.data;
    algebra_.Run(Identity(own_factor));
    for (auto panel = panels.rbegin(); panel != panels.rend(); ++panel) {
      const auto [first, width, block] = *panel;
      const int64_t end = first + width;
      const int64_t done = c_.columns() - end;
      rounding.shifts.columns = width;
      if (has_feedback) {
        const Matrix own = factor_.Part(first, first, width, width);
        const Matrix below = factor_.Part(end, first, done, width);
        algebra_.Run(Gather{View(own).Transposed(), own_factor.Part(0, 0, width, width)});
        if (done > 0) {
          algebra_.Divide(below, own, /*transposed=*/false);
          algebra_.Run(Product{errors.Columns(end, done), below, rounding.shifts});
        }
      } else {
        algebra_.Run(Gather{.from = errors, .to = rounding.shifts, .factor = 0});
      }
      rounding.block = block;
      rounding.weights = errors.Columns(first, width);
      rounding.columns = columns + first;
      algebra_.Run(rounding);
    }
  }

  const CalibratedQuantize& c_;
  const BlockGrid& grid_;
  Algebra& algebra_;
  const absl::Span<uint8_t* const> outputs_;
  View x_;
  View gram_;
  View cross_;
  View output_gram_;
  float normalizer_ = 0;  // For gram and the cross matrices.
  Matrix factor_;         // Room for one matrix of gram's size.
  Matrix row_factors_;
};

}  // namespace

absl::Status Compute(const TokenProduct& c, const Tensors& tensors, Algebra& algebra) {
  const Matrix sum = {reinterpret_cast<float*>(tensors.outputs[0]), c.rows(), c.x_columns,
                      c.x_columns};
  const int64_t bytes = BytesOf(DType::kFloat32, sum.rows * sum.columns);
  if (c.has_total || c.tokens == 0)
    algebra.Copy(sum.data, c.has_total ? tensors.inputs.back() : algebra.Allocate(bytes), bytes);
  const View x(tensors.inputs[0], c.x, c.tokens, c.x_columns);
  const View y = c.y_columns ? View(tensors.inputs[1], c.x, c.tokens, *c.y_columns) : x;
  if (c.tokens > 0)
    algebra.Run(Product{y.Transposed(), x, sum, 1, c.has_total, /*is_lower_enough=*/!c.y_columns});
  if (!c.y_columns)
    algebra.Run(Gather{.from = View(sum).Transposed(), .to = sum, .above_diagonal_only = true});
  return algebra.status();
}

absl::Status Compute(const CalibratedQuantize& c, const Tensors& tensors, Algebra& algebra) {
  return Solver(c, tensors, algebra).Run();
}

}  // namespace quantd::solver
