#pragma once

#include <any>
#include <cstdint>
#include <string>
#include <typeindex>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "device/computation.h"

namespace quantd {

// Where each unit lies in one tensor. Units come in groups, such as the bands of one matrix, and
// the last of a group may be short.
struct Slicing {
  // Units of one size.
  static Slicing Even(DType dtype, int64_t unit_elements);
  // Groups of `group_elements` in `units` units.
  static Slicing Grouped(DType dtype, int64_t unit_elements, int64_t units, int64_t group_elements);

  int64_t unit_bytes = 0;
  int64_t units_per_group = 1;
  int64_t group_bytes = 0;

  int64_t OffsetOf(int64_t unit) const {
    return unit / units_per_group * group_bytes + unit % units_per_group * unit_bytes;
  }
  int64_t SizeOf(int64_t first_unit, int64_t num_units) const {
    return OffsetOf(first_unit + num_units) - OffsetOf(first_unit);
  }
  // How many units end within the first `bytes`. Not for empty units.
  int64_t UnitsEndingBy(int64_t bytes) const {
    return bytes / group_bytes * units_per_group + bytes % group_bytes / unit_bytes;
  }
};

// How a computation splits into units, any run of which can be computed alone.
struct Partition {
  int64_t units = 0;  // None if every output is empty.
  absl::InlinedVector<Slicing, 3> inputs;
  absl::InlinedVector<Slicing, 2> outputs;
  // The float32 values and codes that computing one unit may hold on the side.
  int64_t unit_scratch_bytes = 0;
  // What a unit costs beyond moving its bytes.
  int64_t unit_multiply_adds = 0;
  // Its one unit may take minutes, so a device runs it apart from its other work.
  bool is_long = false;

  // The most bytes that one unit reads, and writes.
  int64_t unit_input_bytes() const;
  int64_t unit_output_bytes() const;

  // How many units keep both the input and the output within `bytes`. At least one.
  int64_t UnitsWithin(int64_t bytes) const;
};

// Holds a description of work, of any type C for which these two are defined:
//
//   Partition PartitionOf(const C&)  depends on the shapes alone, so that the resident values
//                                    may be filled in later
//   std::string KindOf(const C&)     names what a device may get wrong on its own: the dtypes and
//                                    the mode, as in "quantize bfloat16 to int8, dividing"
class Computation {
 public:
  template <class C, class = decltype(KindOf(std::declval<const C&>()))>
  Computation(C description)  // NOLINT(google-explicit-constructor)
      : description_(std::move(description)),
        partition_([](const Computation& self) { return PartitionOf(self.As<C>()); }),
        kind_([](const Computation& self) { return KindOf(self.As<C>()); }) {}

  Partition partition() const { return partition_(*this); }
  std::string kind() const { return kind_(*this); }
  std::type_index type() const { return description_.type(); }

  // Null unless it holds a C.
  template <class C>
  const C* If() const {
    return std::any_cast<C>(&description_);
  }
  // It must hold a C.
  template <class C>
  const C& As() const {
    return std::any_cast<const C&>(description_);
  }
  template <class C>
  C& As() {
    return std::any_cast<C&>(description_);
  }

 private:
  std::any description_;
  Partition (*partition_)(const Computation&);
  std::string (*kind_)(const Computation&);
};

// The computations that a device, or a part of one, has code for.
template <class First, class... Rest>
struct ComputationTable {
  static bool Has(const Computation& computation) {
    return computation.If<First>() != nullptr || ((computation.If<Rest>() != nullptr) || ...);
  }

  // Calls `visit` with the description in `computation`, which the table must have.
  template <class Visitor>
  static auto Visit(const Computation& computation, Visitor&& visit) {
    if constexpr (sizeof...(Rest) > 0) {
      if (computation.If<First>() == nullptr)
        return ComputationTable<Rest...>::Visit(computation, std::forward<Visitor>(visit));
    }
    return visit(computation.As<First>());
  }
};

// A pure function from input bytes to output bytes, which any device that claims it can run.
struct Launch {
  Computation computation = Convert();
  Partition partition;
};

Launch MakeLaunch(Computation computation);

}  // namespace quantd
