// The solver's algebra on the CPU. It cuts each step into tiles of fixed sizes for a team of
// threads, so that the result does not depend on their number.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <vector>

#include "device/cpu/dense.h"
#include "device/cpu/rounding.h"
#include "device/cpu/routine.h"
#include "device/solver/solver.h"

namespace quantd::cpu {
namespace {

using solver::Matrix;
using solver::Product;
using solver::View;

// A tile of a product: large against the cost of packing its factors.
constexpr int64_t kTileRows = 192;
constexpr int64_t kTileColumns = 1536;
// A tile on the diagonal of a triangular factor.
constexpr int64_t kTriangle = 128;
// The rows of a task that goes element by element.
constexpr int64_t kTaskRows = 32;

class CpuAlgebra final : public solver::Algebra {
 public:
  explicit CpuAlgebra(const Team& team) : team_(team) {}

  absl::Status status() const override {
    const std::lock_guard lock(mutex_);
    return status_;
  }

  void* Allocate(int64_t bytes) override {
    void* const memory = memory_.emplace_back(std::calloc(bytes + 1, 1), std::free).get();
    if (memory == nullptr) Note(absl::ResourceExhaustedError("the solver is out of memory"));
    return memory;
  }

  void Copy(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0 && status().ok()) std::memcpy(to, from, bytes);
  }

  void Run(const Product& step) override {
    const Matrix& c = step.c;
    const int64_t across = CeilDiv(c.columns, kTileColumns);
    const int64_t down = CeilDiv(c.rows, kTileRows);
    ForEach(down * across, [&](int64_t tile) {
      // The widest tiles of a triangle start first.
      const int64_t top = (down - 1 - tile / across) * kTileRows;
      const int64_t left = tile % across * kTileColumns;
      const int64_t height = std::min(kTileRows, c.rows - top);
      const int64_t right = step.is_lower_enough ? top + height : c.columns;
      const int64_t width = std::min(kTileColumns, right - left);
      if (width <= 0) return;
      const int64_t depth = step.a.columns;
      Note(Multiply({step.a.Part(top, 0, height, depth), step.b.Part(0, left, depth, width),
                     c.Part(top, left, height, width), step.factor, step.adds}));
    });
  }

  void Run(const solver::Gather& step) override {
    ForEachElement(step.to.rows, step.to.columns, step);
  }

  void Run(const solver::PackCodes& step) override { ForEachElement(step.rows, step.pairs, step); }

  void Run(const solver::ScaleSearch& step) override {
    ForEach(CeilDiv(step.weights.rows, step.scales.block_rows),
            [&](int64_t band) { SearchBand(step, band); });
  }

  void Run(const solver::PanelRounding& step) override {
    ForEachRun(step.weights.rows, RoundUp(kTaskRows, step.coupled_rows),
               [&](int64_t first, int64_t count) { RoundRows(step, first, count); });
  }

  bool Factor(const Matrix& m) override {
    for (int64_t first = 0; first < m.rows; first += kTriangle) {
      const int64_t width = std::min(kTriangle, m.rows - first);
      const Matrix columns = m.Part(first, first, m.rows - first, width);
      const Matrix before = m.Part(first, 0, columns.rows, first);
      if (first > 0)
        Run(Product{before, View(before.Rows(0, width)).Transposed(), columns, -1, /*adds=*/true});
      if (!is_running() || !FactorTile(columns.Rows(0, width))) return false;
      Divide(columns.Rows(width, columns.rows - width), columns.Rows(0, width), true);
    }
    return true;
  }

  void Divide(const Matrix& m, const Matrix& factor, bool transposed) override {
    const int64_t size = factor.rows;
    std::vector<float> room(size * kTriangle);
    const Matrix inverses = {room.data(), size, kTriangle, kTriangle};
    ForEachRun(size, kTriangle, [&](int64_t first, int64_t width) {
      InvertTile(factor.Part(first, first, width, width), inverses.Part(first, 0, width, width));
    });
    ForEachRun(m.rows, kTileRows, [&](int64_t top, int64_t height) {
      const Matrix rows = m.Rows(top, height);
      std::vector<float> copy(height * kTriangle);
      for (int64_t i = 0, tiles = CeilDiv(size, kTriangle); i < tiles && is_running(); ++i) {
        const int64_t first = (transposed ? i : tiles - 1 - i) * kTriangle;
        const int64_t width = std::min(kTriangle, size - first);
        const int64_t end = first + width;
        const Matrix rest = {copy.data(), height, width, width};
        for (int64_t row = 0; row < height; ++row)
          std::copy_n(rows.Row(row) + first, width, rest.Row(row));
        const View inverse = inverses.Part(first, 0, width, width);
        const Matrix solved = transposed ? rows.Columns(0, first) : rows.Columns(end, size - end);
        const View links = transposed ? View(factor.Part(first, 0, width, first)).Transposed()
                                      : factor.Part(end, first, size - end, width);
        if (solved.columns > 0) Note(Multiply({solved, links, rest, -1, /*adds=*/true}));
        Note(Multiply(
            {rest, transposed ? inverse.Transposed() : inverse, rows.Columns(first, width)}));
      }
    });
  }

 private:
  bool is_running() const { return !team_.is_abandoned() && status().ok(); }

  void Note(const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    status_.Update(status);
  }

  void ForEach(int64_t count, absl::FunctionRef<void(int64_t)> run) const {
    if (is_running()) team_.ForEach(count, run);
  }

  void ForEachRun(int64_t total, int64_t length,
                  absl::FunctionRef<void(int64_t first, int64_t count)> run) const {
    ForEach(CeilDiv(total, length),
            [&](int64_t i) { run(i * length, std::min(length, total - i * length)); });
  }

  template <class Step>
  void ForEachElement(int64_t rows, int64_t columns, const Step& shared) const {
    ForEachRun(rows, kTaskRows, [&](int64_t first, int64_t count) {
      const Step step = shared;  // Its own stores cannot change a copy, which stays in registers.
      for (int64_t row = first; row < first + count; ++row) {
        for (int64_t column = 0; column < columns; ++column) step(row, column);
      }
    });
  }

  const Team& team_;
  std::vector<std::unique_ptr<void, void (*)(void*)>> memory_;
  mutable std::mutex mutex_;
  absl::Status status_;
};

template <class C>
Routine MakeRoutine(const C& c) {
  return [&c](const Work& work) {
    CpuAlgebra algebra(*work.team);
    return solver::Compute(c, {work.inputs, work.outputs}, algebra);
  };
}

}  // namespace

namespace routines {

void calibration(RoutineTable& table) {
  table.Add<TokenProduct>(MakeRoutine);
  table.Add<CalibratedQuantize>(MakeRoutine);
}

}  // namespace routines
}  // namespace quantd::cpu
