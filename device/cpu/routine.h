// What the files in routines/ have in common. Each computes some computations on the CPU, and adds
// them to the device's table in a function of the file's own name.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <type_traits>
#include <typeindex>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "device/cpu/team.h"
#include "device/cpu/tile.h"
#include "device/launch.h"

namespace quantd::cpu {

// A slab, or a part of one, in contiguous memory.
struct Work {
  int64_t first_unit = 0;
  int64_t num_units = 0;
  absl::InlinedVector<const uint8_t*, 3> inputs;
  absl::InlinedVector<uint8_t*, 3> outputs;
  Access access;               // For the first output.
  const Team* team = nullptr;  // For a long launch.
};

// Computes on the calling thread, and may be called on several at once. It refers to the
// computation that it was made from.
class Routine {
 public:
  // `compute` takes a Work. It returns nothing, or a status if some data has no result.
  template <std::invocable<const Work&> Compute>
  Routine(Compute compute) {  // NOLINT(google-explicit-constructor)
    if constexpr (std::is_void_v<std::invoke_result_t<Compute, const Work&>>) {
      compute_ = [compute = std::move(compute)](const Work& work) {
        compute(work);
        return absl::OkStatus();
      };
    } else {
      compute_ = std::move(compute);
    }
  }

  absl::Status Run(const Work& work) const { return compute_(work); }

 private:
  std::function<absl::Status(const Work&)> compute_;
};

class RoutineTable {
 public:
  template <class C>
  void Add(Routine (*make)(const C&)) {
    makers_[typeid(C)] = [make](const Computation& computation) {
      return make(computation.As<C>());
    };
  }

  bool Has(const Computation& computation) const { return makers_.contains(computation.type()); }
  // The table must have it.
  Routine Make(const Computation& computation) const {
    return makers_.at(computation.type())(computation);
  }

 private:
  std::map<std::type_index, std::function<Routine(const Computation&)>> makers_;
};

// The elements of work whose units are spans.
struct ElementRange {
  ElementRange(const Work& work, int64_t elements)
      : first(work.first_unit * kSpanElements),
        count(std::min(work.num_units * kSpanElements, elements - first)) {}

  int64_t first;
  int64_t count;
};

}  // namespace quantd::cpu
