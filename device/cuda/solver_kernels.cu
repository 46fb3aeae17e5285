// Where scales are searched, each thread tries one candidate, as each lane of a vector does on the
// CPU. Within a row both add in the same order, so without statistics they give the same bytes.
#include <algorithm>

#include "device/cuda/ptx.cuh"
#include "device/cuda/solver_kernels.h"
#include "device/solver/scalar_rounding.h"

namespace quantd::cuda {
namespace {

using scalar::Candidate;
using scalar::Reach;
using solver::kCandidatesAtOnce;
using solver::kWidestPanel;

constexpr uint32_t kElementThreads = 128;
// So many rows of one block are searched at once.
constexpr int kMostSearchedRows = 8;
// Beyond this, a thread block takes several tasks.
constexpr int64_t kMostBlocks = 1 << 16;

template <class... Parameters, class... Arguments>
cudaError_t EnqueueTasks(void (*kernel)(int64_t tasks, Parameters...), int64_t tasks,
                         uint32_t threads, size_t shared_bytes, cudaStream_t stream,
                         const Arguments&... arguments) {
  return Enqueue(kernel, std::min(tasks, kMostBlocks) * threads, threads, shared_bytes, stream,
                 tasks, arguments...);
}

// A task is a run of elements in one row.
template <class Step>
__global__ void EachElementKernel(int64_t tasks, int64_t columns, const Step step) {
  const int64_t runs = CeilDiv(columns, kElementThreads);
  for (int64_t task = blockIdx.x; task < tasks; task += gridDim.x) {
    const int64_t column = task % runs * kElementThreads + threadIdx.x;
    if (column < columns) step(task / runs, column);
  }
}

template <class Step>
cudaError_t EnqueueEachElement(int64_t rows, int64_t columns, const Step& step,
                               cudaStream_t stream) {
  return EnqueueTasks(EachElementKernel<Step>, rows * CeilDiv(columns, kElementThreads),
                      kElementThreads, 0, stream, columns, step);
}

template <class Format>
QUANTD_DEVICE_FN Candidate CandidateAt(const solver::Scales& scales, Reach reach, int index) {
  return scalar::CandidateFor<Format>(scales, reach.height, reach.depth,
                                      scales.height_factors[index], scales.depth_factors[index]);
}

// Follows the earliest candidate with the least loss so far.
class Contest {
 public:
  // Returns which of the next candidates is the best from now on, or -1.
  QUANTD_DEVICE_FN int Offer(const float* losses) {
    int winner = -1;
    for (int i = 0; i < kCandidatesAtOnce; ++i) {
      if (has_begun_ && !(losses[i] < least_)) continue;
      has_begun_ = true;
      least_ = losses[i];
      winner = i;
    }
    return winner;
  }

 private:
  bool has_begun_ = false;
  float least_ = 0;
};

// ---- Searching a block's scale. A task is a block, and a team of threads takes each row.

struct SearchRoom {
  Reach reaches[kMostSearchedRows * kCandidatesAtOnce];
  float row_losses[kMostSearchedRows][kCandidatesAtOnce];
  float losses[kCandidatesAtOnce];
};

QUANTD_DEVICE_FN int TeamCount() { return blockDim.x / kCandidatesAtOnce; }
QUANTD_DEVICE_FN int OwnTeam() { return threadIdx.x / kCandidatesAtOnce; }
QUANTD_DEVICE_FN int OwnCandidate() { return threadIdx.x % kCandidatesAtOnce; }

QUANTD_DEVICE_FN Reach ReachOf(const solver::Matrix& block, SearchRoom& room) {
  Reach reach = {};
  for (int64_t row = OwnTeam(); row < block.rows; row += TeamCount()) {
    for (int64_t column = OwnCandidate(); column < block.columns; column += kCandidatesAtOnce)
      reach.Include(block.Row(row)[column]);
  }
  room.reaches[threadIdx.x] = reach;
  __syncthreads();
  for (uint32_t thread = 0; thread < blockDim.x; ++thread) {
    reach.Include(room.reaches[thread].height);
    reach.Include(-room.reaches[thread].depth);
  }
  return reach;
}

// Leaves each candidate's loss in `room`.
template <class Format>
QUANTD_DEVICE_FN void SumLosses(const Candidate& candidate, const solver::Matrix& block,
                                const float* importance, SearchRoom& room) {
  float loss = 0;
  for (int64_t top = 0; top < block.rows; top += TeamCount()) {
    const int64_t row = top + OwnTeam();
    room.row_losses[OwnTeam()][OwnCandidate()] =
        row < block.rows
            ? scalar::LossOfNearest<Format>(candidate, block.Row(row), importance, block.columns)
            : 0;
    __syncthreads();
    for (int team = 0; team < TeamCount(); ++team) loss += room.row_losses[team][OwnCandidate()];
    if (OwnTeam() == 0) room.losses[OwnCandidate()] = loss;
    __syncthreads();
  }
}

template <class Format>
__global__ __launch_bounds__(kMostSearchedRows* kCandidatesAtOnce) void SearchKernel(
    int64_t tasks, const solver::ScaleSearch search) {
  SearchRoom& room = *reinterpret_cast<SearchRoom*>(SharedMemory());
  const solver::Scales& scales = search.scales;
  const solver::Matrix& weights = search.weights;
  const int64_t across = CeilDiv(weights.columns, scales.block_columns);
  for (int64_t task = blockIdx.x; task < tasks; task += gridDim.x) {
    const int64_t top = task / across * scales.block_rows;
    const int64_t left = task % across * scales.block_columns;
    const solver::Matrix block = {
        weights.Row(top) + left, scalar::Min(scales.block_rows, weights.rows - top),
        scalar::Min(scales.block_columns, weights.columns - left), weights.stride};
    const Reach reach = ReachOf(block, room);
    Contest contest;
    int best = 0;
    for (int first = 0; first < scales.candidates; first += kCandidatesAtOnce) {
      SumLosses<Format>(CandidateAt<Format>(scales, reach, first + OwnCandidate()), block,
                        search.importance + left, room);
      if (const int winner = contest.Offer(room.losses); winner >= 0) best = first + winner;
    }
    if (threadIdx.x != 0) continue;
    const Candidate chosen = CandidateAt<Format>(scales, reach, best);
    scales.Store(scales.IndexOf(top, task % across), chosen.code, chosen.zero_point);
  }
}

// ---- Rounding a panel. A task is a run of coupled rows, which take turns, so a row's latency is
// what counts. The first team rounds a row, while a second sums what earlier rows pass to the next.

// So many columns' sums are in registers at once.
constexpr int kStripColumns = 16;

struct PanelRoom {
  float errors[kWidestPanel][kCandidatesAtOnce];
  float pivots[kWidestPanel];
  float inverse_pivots[kWidestPanel];
  float targets[kWidestPanel];
  float values[kWidestPanel];  // Under the best candidate so far.
  // What the next row gets from the rows that were rounded before the present one.
  float passed_on[kWidestPanel];
  float losses[kCandidatesAtOnce];
};

// Adds what the errors of the columns from `end` to `width` pass to each column of a strip, whose
// rows of the factor start at `feedback`.
QUANTD_DEVICE_FN void SumEarlierColumns(const float* feedback, int end, int width,
                                        const PanelRoom& room, float* sums) {
  const auto error_of = [&](int column) { return room.errors[column][OwnCandidate()]; };
  int done = width - 1;
  for (; done >= end && done % 4 != 3; --done) {
#pragma unroll
    for (int i = 0; i < kStripColumns; ++i)
      sums[i] = scalar::MulAdd(error_of(done), feedback[i * kWidestPanel + done], sums[i]);
  }
  for (; done >= end; done -= 4) {
#pragma unroll
    for (int i = 0; i < kStripColumns; ++i) {
      const uint4 four =
          __ldg(reinterpret_cast<const uint4*>(feedback + i * kWidestPanel + done - 3));
      sums[i] = scalar::MulAdd(error_of(done), scalar::AsFloats(four.w), sums[i]);
      sums[i] = scalar::MulAdd(error_of(done - 1), scalar::AsFloats(four.z), sums[i]);
      sums[i] = scalar::MulAdd(error_of(done - 2), scalar::AsFloats(four.y), sums[i]);
      sums[i] = scalar::MulAdd(error_of(done - 3), scalar::AsFloats(four.x), sums[i]);
    }
  }
}

// RoundWithFeedback, with the same sums in the same order. That waits for each multiply-add in turn
// and this overlaps those of a strip. Returns the loss.
template <class Format>
QUANTD_DEVICE_FN float RoundInStrips(const Candidate& candidate, const float* factor, int width,
                                     PanelRoom& room) {
  float loss = 0;
  for (int left = (width - 1) / kStripColumns * kStripColumns; left >= 0; left -= kStripColumns) {
    const float* const feedback = factor + left * kWidestPanel;
    float sums[kStripColumns] = {};
    SumEarlierColumns(feedback, left + kStripColumns, width, room, sums);
#pragma unroll
    for (int own = kStripColumns - 1; own >= 0; --own) {
      const int column = left + own;
      if (column >= width) continue;
      // These are loaded first, to arrive during the rounding.
      float shares[kStripColumns] = {};
#pragma unroll
      for (int i = 0; i < own; ++i) shares[i] = __ldg(feedback + i * kWidestPanel + column);
      const float target = room.targets[column];
      const float wanted = scalar::MulAdd(sums[own], room.inverse_pivots[column], target);
      const float value =
          scalar::ValueOf<Format>(candidate, scalar::CodeOf<Format>(candidate, wanted));
      const float error = target - value;
#pragma unroll
      for (int i = 0; i < own; ++i) sums[i] = scalar::MulAdd(error, shares[i], sums[i]);
      room.errors[column][OwnCandidate()] = error;
      const float cost = (wanted - value) * room.pivots[column];
      loss = scalar::MulAdd(cost, cost, loss);
    }
  }
  return loss;
}

// A row, and the run from `top` up to `bottom` that it is coupled with.
struct Turn {
  int64_t top;
  int64_t bottom;
  int64_t row;
};

// Fills `passed_on`. Each thread takes two columns, of which `shifts` always has enough.
QUANTD_DEVICE_FN void SumEarlierRows(const solver::PanelRounding& panel, const Turn& turn,
                                     PanelRoom& room) {
  static_assert(kWidestPanel == 2 * kCandidatesAtOnce);
  const float* const feedback = panel.row_factors.Row(turn.row - 1) + (turn.row + 1 - turn.top);
  const auto* const shifts = reinterpret_cast<const float2*>(panel.shifts.Row(turn.row + 1));
  const auto count = static_cast<int>(turn.bottom - turn.row - 1);
  float2 sums = {};
#pragma unroll 24
  for (int64_t i = 0; i < count; ++i) {
    const float2 shift = shifts[i * kCandidatesAtOnce + OwnCandidate()];
    sums = {scalar::MulAdd(shift.x, feedback[i], sums.x),
            scalar::MulAdd(shift.y, feedback[i], sums.y)};
  }
  room.passed_on[2 * OwnCandidate()] = sums.x;
  room.passed_on[2 * OwnCandidate() + 1] = sums.y;
}

// What a weight should come to, after the errors of the panels and the rows that were rounded
// before.
QUANTD_DEVICE_FN float TargetOf(const solver::PanelRounding& panel, const Turn& turn, int column,
                                const PanelRoom& room) {
  float shift = panel.shifts.Row(turn.row)[column];
  const float weight = panel.weights.Row(turn.row)[column];
  if (turn.row + 1 < turn.bottom) {
    const float* const from_pivot = panel.row_factors.Row(turn.row) + (turn.row - turn.top);
    shift += scalar::MulAdd(panel.shifts.Row(turn.row + 1)[column], from_pivot[1],
                            room.passed_on[column]) /
             from_pivot[0];
  }
  return shift + weight;
}

// Each column's weight, shift and value stay with one thread.
template <class Format>
QUANTD_DEVICE_FN void RoundRow(const solver::PanelRounding& panel, const Turn& turn,
                               PanelRoom& room) {
  const solver::Scales& scales = panel.scales;
  const auto width = static_cast<int>(panel.weights.columns);
  const auto for_own_columns = [&](const auto& visit) {
    for (int column = threadIdx.x; column < width; column += blockDim.x) visit(column);
  };
  for_own_columns([&](int column) { room.targets[column] = TargetOf(panel, turn, column, room); });
  __syncthreads();
  const int64_t index = scales.IndexOf(panel.rows[turn.row], panel.block);
  Reach reach = {};
  reach.Include(room.targets, width);
  const auto candidate_at = [&](int i) {
    return panel.chooses_scales ? CandidateAt<Format>(scales, reach, i)
                                : scalar::StoredCandidate(scales, index);
  };

  Contest contest;
  int best = 0;
  const int count = panel.chooses_scales ? scales.candidates : 1;
  for (int first = 0; first < count; first += kCandidatesAtOnce) {
    if (OwnTeam() == 0) {
      room.losses[OwnCandidate()] = RoundInStrips<Format>(candidate_at(first + OwnCandidate()),
                                                          panel.column_factor, width, room);
    } else if (first == 0 && turn.row > turn.top) {
      SumEarlierRows(panel, turn, room);
    }
    __syncthreads();
    if (const int winner = contest.Offer(room.losses); winner >= 0) {
      best = first + winner;
      for_own_columns([&](int i) { room.values[i] = room.targets[i] - room.errors[i][winner]; });
    }
    __syncthreads();
  }
  const Candidate chosen = candidate_at(best);
  if (panel.chooses_scales && threadIdx.x == 0) scales.Store(index, chosen.code, chosen.zero_point);
  for_own_columns(
      [&](int i) { scalar::Settle<Format>(panel, turn.row, i, chosen, room.values[i]); });
}

template <class Format>
__global__ __launch_bounds__(2 * kCandidatesAtOnce,
                             1) void PanelKernel(int64_t tasks, const solver::PanelRounding panel) {
  PanelRoom& room = *reinterpret_cast<PanelRoom*>(SharedMemory());
  for (int column = threadIdx.x; column < panel.weights.columns; column += blockDim.x) {
    room.pivots[column] = panel.column_factor[column * kWidestPanel + column];
    room.inverse_pivots[column] = 1 / room.pivots[column];
  }
  for (int64_t task = blockIdx.x; task < tasks; task += gridDim.x) {
    const int64_t top = task * panel.coupled_rows;
    const int64_t bottom = scalar::Min(top + panel.coupled_rows, panel.weights.rows);
    for (int64_t row = bottom - 1; row >= top; --row)
      RoundRow<Format>(panel, {top, bottom, row}, room);
  }
}

}  // namespace

cudaError_t EnqueueStep(const solver::Gather& step, cudaStream_t stream) {
  return EnqueueEachElement(step.to.rows, step.to.columns, step, stream);
}

cudaError_t EnqueueStep(const solver::PackCodes& step, cudaStream_t stream) {
  return EnqueueEachElement(step.rows, step.pairs, step, stream);
}

cudaError_t EnqueueStep(const solver::ScaleSearch& step, cudaStream_t stream) {
  const solver::Scales& scales = step.scales;
  const int64_t blocks = CeilDiv(step.weights.rows, scales.block_rows) *
                         CeilDiv(step.weights.columns, scales.block_columns);
  const int64_t teams = std::min<int64_t>(scales.block_rows, kMostSearchedRows);
  return WithFormat(solver::CodeFormats{}, scales.y, [&]<class Format>(Format) {
    return EnqueueTasks(SearchKernel<Format>, blocks, teams * kCandidatesAtOnce, sizeof(SearchRoom),
                        stream, step);
  });
}

cudaError_t EnqueueStep(const solver::PanelRounding& step, cudaStream_t stream) {
  const int teams = step.coupled_rows > 1 ? 2 : 1;
  return WithFormat(solver::CodeFormats{}, step.scales.y, [&]<class Format>(Format) {
    return EnqueueTasks(PanelKernel<Format>, CeilDiv(step.weights.rows, step.coupled_rows),
                        teams * kCandidatesAtOnce, sizeof(PanelRoom), stream, step);
  });
}

}  // namespace quantd::cuda
